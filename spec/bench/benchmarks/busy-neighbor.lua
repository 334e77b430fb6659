local backlog = require("spec.bench.backlog")
local measure = require("spec.bench.measure")
local project = require("spec.support.project")
local shapes = require("spec.bench.shapes")
local sinks = require("spec.bench.sinks")

local RATE = 50

return {
    about = "From commit to a sink, alone and beside a script that computes",
    run = function(bench)
        local log, count = backlog.new(shapes.orders(), 0), bench:size(10 * RATE, RATE)
        local sink = sinks.entry({ source = "sink.lua", config = { count = count, latency = true } })

        local function contender(name, neighbor)
            return { name, function()
                log:skip_to_end()
                log:copy_slot()
                local host = project.new(log:manifest({ sink, neighbor }), {
                    ["sink.lua"] = backlog.script("sink"),
                    ["tally.lua"] = backlog.script("tally"),
                    ["busy.lua"] = "while true do end",
                }):start_host()
                log:wait_for_slot(true)
                log:write_at(RATE, count)
                return measure.consumer_latency(host, count)
            end }
        end

        local results = bench:race(count .. " transactions", {
            contender("alone"),
            contender("beside it", { name = "busy", kind = "process.lua", source = "busy.lua", busy_limit = "1h" }),
        })
        bench:at_most("Median beside it, ms", results["beside it"].p50, 10)
        bench:note("Median beside it ÷ alone", results["beside it"].p50 / results.alone.p50)
    end,
}
