local backlog = require("spec.bench.backlog")
local json = require("spec.support.json")
local measure = require("spec.bench.measure")
local process = require("spec.support.process")
local readers = require("spec.bench.readers")
local shapes = require("spec.bench.shapes")
local sinks = require("spec.bench.sinks")

return {
    about = "The backlog into Kafka, with acks=all, lz4 and no schema wrapper",
    run = function(bench)
        local log = backlog.new(shapes.orders(), bench:size(1000000))
        local broker = sinks.start_broker()
        local runs = 0

        -- start(prefix) returns the producer, and how many marker rows it sends first.
        local function contender(name, start, leave_out_startup)
            return { name, function()
                runs = runs + 1
                local topic = ("run%d.public.orders"):format(runs)
                local producer, markers = start("run" .. runs)
                measure.poll(function()
                    assert(not producer.code, producer:describe())
                    return broker:count(topic) >= log.expected.count + markers
                end, 0.1)
                local figures, finished = measure.figures(producer, log.expected.count), measure.wall_micros()
                local read = { "-C", "-e", "-q", "-t", topic }
                if leave_out_startup then
                    figures.seconds = (finished - json.decode(broker:kcat(process.argv(read, "-c1"))).ts_us) / 1e6
                    figures.rate = log.expected.count / figures.seconds
                end
                sinks.verify_output(log, process.argv("kcat", "-b", broker.address, read))
                return figures
            end }
        end

        local results = bench:race(readers.label(log), {
            contender("moontail", function(prefix)
                return log:project({ sinks.kafka_output(broker, prefix, false) }):start_host(), 1
            end),
            contender("Debezium", function(prefix)
                return readers.start_debezium("Debezium", log, {
                    ["topic.prefix"] = prefix,
                    ["converter.schemas.enable"] = false,
                    ["producer.bootstrap.servers"] = broker.address,
                    ["producer.acks"] = "all",
                    ["producer.compression.type"] = "lz4",
                    ["producer.batch.size"] = 512 * 1024,
                }), 0
            end, true),
        })
        bench:at_least("Rate ÷ Debezium's", results.moontail.rate / results.Debezium.rate, 2)
    end,
}
