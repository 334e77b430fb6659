local backlog = require("spec.bench.backlog")
local measure = require("spec.bench.measure")
local process = require("spec.support.process")
local project = require("spec.support.project")
local readers = require("spec.bench.readers")
local shapes = require("spec.bench.shapes")
local sinks = require("spec.bench.sinks")

local TOPIC = "shop.public.orders"

return {
    about = "A Kafka topic, with the schema wrapper, into a sink that only counts",
    run = function(bench)
        local log, broker = backlog.new(shapes.orders(), bench:size(300000)), sinks.start_broker()
        local producer = log:project({ sinks.kafka_output(broker, "shop", true) }):start_host()
        measure.poll(function() return broker:count(TOPIC) > log.expected.count end, 0.1)
        producer:stop()

        local runs = 0
        local input = { name = "bus", kind = "cdc.kafka.input", brokers = broker.address, topic_prefix = "shop" }
        local results = bench:race(readers.label(log), {
            { "moontail", function()
                runs = runs + 1
                return sinks.count(log, { from = "app:bus", group_id = "run" .. runs }, function(sink)
                    return project.new({ input, sink })
                end)
            end },
            { "kcat, unparsed", function()
                local kcat = { "kcat", "-b", broker.address, "-C", "-q", "-f", "", "-t", TOPIC }
                return measure.command(process.argv(kcat, "-c", log.expected.count), log.expected.count)
            end },
        })
        bench:note("Rate ÷ kcat's", results.moontail.rate / results["kcat, unparsed"].rate)
    end,
}
