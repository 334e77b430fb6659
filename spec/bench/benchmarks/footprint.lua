local backlog = require("spec.bench.backlog")
local measure = require("spec.bench.measure")
local process = require("spec.support.process")
local shapes = require("spec.bench.shapes")
local wait = require("spec.support.wait")

return {
    about = "Start-up and idling, with a Postgres source",
    run = function(bench)
        local log, seconds = backlog.new(shapes.orders(), 0), bench:size(30, 2)
        local results = bench:race(seconds .. " s idle", {
            { "moontail", function()
                local host = log:project():start_exec('print("source runs") require("time").sleep("1h")')
                host:wait_for("source runs")
                local startup = (wait.now() - host.started) * 1000
                return process.merged(measure.idle(host, seconds), { startup = startup })
            end },
        })
        bench:at_most("Until the source runs, ms", results.moontail.startup, 50)
        bench:at_most("Idle CPU, % of a core", results.moontail.idle, 0.1)
    end,
}
