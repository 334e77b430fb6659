local backlog = require("spec.bench.backlog")
local readers = require("spec.bench.readers")
local shapes = require("spec.bench.shapes")
local sinks = require("spec.bench.sinks")

return {
    about = "The backlog into a sink that only counts",
    run = function(bench)
        local log = backlog.new(shapes.orders(), bench:size(1000000))
        local results = bench:race(readers.label(log), {
            { "moontail, sink", function()
                return sinks.count(log, {}, function(sink) return log:project({ sink }) end)
            end },
            readers.moontail(log, "moontail, ch:receive()"),
        })
        bench:at_least("Rate ÷ ch:receive()'s",
            results["moontail, sink"].rate / results["moontail, ch:receive()"].rate, 0.9)
    end,
}
