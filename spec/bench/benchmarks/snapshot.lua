local backlog = require("spec.bench.backlog")
local measure = require("spec.bench.measure")
local process = require("spec.support.process")
local project = require("spec.support.project")
local readers = require("spec.bench.readers")
local shapes = require("spec.bench.shapes")

return {
    about = "A snapshot into ch:receive()",
    run = function(bench)
        local log = backlog.new(shapes.orders(), bench:size(1000000))
        log.db:sql("VACUUM (FREEZE) orders")
        log:skip_to_end()
        local results = bench:race(log.expected.count .. " rows", {
            { "moontail", function()
                log:copy_slot()
                local app = project.new(log:manifest())
                return measure.consumer(log:start_stream(app, { snapshot = true, after = false }), log.expected)
            end },
            { "COPY TO STDOUT", function()
                local copy = process.argv(log.db:psql(), "-o", "/dev/null", "-c", "COPY orders TO STDOUT")
                return measure.command(copy, log.expected.count)
            end },
            readers.debezium(log, { ["snapshot.mode"] = "initial" }),
        })
        bench:at_most("Time ÷ COPY's", results.moontail.seconds / results["COPY TO STDOUT"].seconds, 1.5)
        bench:at_least("Rate ÷ Debezium's", results.moontail.rate / results.Debezium.rate, 3)
        bench:at_most("Peak memory, MB", results.moontail.memory / 1e6, 40)
    end,
}
