local backlog = require("spec.bench.backlog")
local measure = require("spec.bench.measure")
local readers = require("spec.bench.readers")
local shapes = require("spec.bench.shapes")
local sinks = require("spec.bench.sinks")

return {
    about = "The backlog into a sink that only counts",
    run = function(bench)
        local log = backlog.new(shapes.orders(), bench:size(1000000))
        local results = bench:race(readers.label(log), {
            { "moontail, sink", function()
                local app = log:project({ sinks.entry({ source = "sink.lua", config = log.expected }) })
                app:write("sink.lua", backlog.script("sink"))
                app:write("tally.lua", backlog.script("tally"))
                return measure.consumer(app:start_host(), log.expected)
            end },
            readers.moontail(log, "moontail, ch:receive()"),
        })
        bench:at_least("Rate ÷ ch:receive()'s",
            results["moontail, sink"].rate / results["moontail, ch:receive()"].rate, 0.9)
    end,
}
