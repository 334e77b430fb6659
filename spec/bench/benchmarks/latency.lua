local backlog = require("spec.bench.backlog")
local measure = require("spec.bench.measure")
local project = require("spec.support.project")
local readers = require("spec.bench.readers")
local shapes = require("spec.bench.shapes")

local RATE = 1000

return {
    about = "From commit to ch:receive(), at 1,000 transactions a second",
    run = function(bench)
        local log, count = backlog.new(shapes.orders(), 0), bench:size(20 * RATE, RATE)
        log.expected.count = count

        local function contender(name, start)
            return { name, function()
                log:skip_to_end()
                local consumer = start()
                log:wait_for_slot(true)
                log:write_at(RATE, count)
                return measure.consumer_latency(consumer, count)
            end }
        end

        local results = bench:race(count .. " transactions", {
            contender("moontail", function()
                log:copy_slot()
                local app = project.new(log:manifest())
                return backlog.start_stream(app, "app:pg", count, { latency = true }):wait_for("attached")
            end),
            contender("Debezium", function()
                return readers.start_debezium("DebeziumReader", log, { ["reader.latency"] = true })
            end),
            contender("libpq", function() return readers.start_peer(readers.LIBPQ, log, count, "latency") end),
        })
        bench:at_most("p99 ÷ Debezium's", results.moontail.p99 / results.Debezium.p99, 0.5)
        bench:at_most("p99 − a bare libpq reader's, ms", results.moontail.p99 - results.libpq.p99, 2)
    end,
}
