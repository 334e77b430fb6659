local backlog = require("spec.bench.backlog")
local measure = require("spec.bench.measure")
local process = require("spec.support.process")
local readers = require("spec.bench.readers")
local shapes = require("spec.bench.shapes")

local PGOUTPUT_BYTES = [[SELECT sum(length(data))
    FROM pg_logical_slot_peek_binary_changes('origin', NULL, NULL, 'proto_version', '1', 'publication_names', 'bench')]]

return {
    about = "Replay from the journal into ch:receive()",
    run = function(bench)
        local log = backlog.new(shapes.orders(), bench:size(1000000))
        local stored
        readers.beside_pg_recvlogical(bench, log, function()
            local app = log:captured()
            stored = tonumber(process.output({ "du", "-sb", app:path(".moontail") }):match("%d+"))
            return measure.consumer(log:start_stream(app), log.expected)
        end, 4)
        bench:at_most("Stored bytes ÷ pgoutput's", (stored or 0 / 0) / log.db:value(PGOUTPUT_BYTES), 0.5)
    end,
}
