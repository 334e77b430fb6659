local backlog = require("spec.bench.backlog")
local measure = require("spec.bench.measure")
local readers = require("spec.bench.readers")
local shapes = require("spec.bench.shapes")

local STREAMS = 1000

return {
    about = "1,000 streams on one source",
    run = function(bench)
        local log = backlog.new(shapes.orders(), bench:size(1000) * STREAMS)
        local each = log.expected.count // STREAMS * 2
        local checksum = log.db:value("SELECT sum(id + length(note)) FROM orders WHERE id <= " .. each)
        local replays = bench:race(("replay of %d changes to one, or %d to each"):format(log.expected.count, each), {
            { "moontail, 1 stream", function()
                return measure.consumer(log:start_stream(log:captured()), log.expected)
            end },
            { "moontail, 1,000 streams", function()
                local reader = log:start_stream(log:captured(), { streams = STREAMS, count = each * STREAMS })
                return measure.consumer(reader, { count = each * STREAMS, checksum = checksum * STREAMS })
            end },
        })
        local growth = replays["moontail, 1,000 streams"].cpu / replays["moontail, 1 stream"].cpu
        bench:at_most("CPU per delivered event ÷ one stream's", growth * log.expected.count / (each * STREAMS), 1)

        local drains = bench:race(readers.label(log), {
            readers.moontail(log, "moontail, alone"),
            readers.moontail(log, "moontail, 999 idle streams", { idle = STREAMS - 1 }),
        })
        bench:at_most("CPU beside 999 streams that match nothing ÷ alone",
            drains["moontail, 999 idle streams"].cpu / drains["moontail, alone"].cpu, 1.1)
    end,
}
