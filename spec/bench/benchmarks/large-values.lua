local backlog = require("spec.bench.backlog")
local readers = require("spec.bench.readers")
local shapes = require("spec.bench.shapes")

return {
    about = "A backlog of 100 KB values",
    run = function(bench)
        local log = backlog.new(shapes.large_values(), bench:size(3000))
        local results = bench:race(readers.label(log), { readers.moontail(log), readers.pg_recvlogical(log, true) })
        bench:at_least("Rate ÷ pg_recvlogical's into a synced file",
            results.moontail.rate / results.pg_recvlogical.rate, 1)
        bench:at_most("Peak memory, MB", results.moontail.memory / 1e6, 40)
    end,
}
