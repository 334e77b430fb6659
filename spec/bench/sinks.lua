-- What the benchmarks of sinks, connectors and Kafka share.
local backlog = require("spec.bench.backlog")
local kafka = require("spec.support.kafka")
local measure = require("spec.bench.measure")
local process = require("spec.support.process")
local readers = require("spec.bench.readers")
local tcp = require("spec.support.tcp")
local vendor = require("spec.support.vendor")

local sinks = {}

-- The manifest entry of a sink on a backlog's source. `grant` is a further capability.
function sinks.entry(fields, grant)
    return process.merged({
        name = "sink",
        kind = "cdc.sink",
        from = "app:pg",
        capabilities = { "cdc:subscribe:*", grant },
    }, fields)
end

-- Runs a host whose sink is scripts/sink.lua, and returns its figures. make_project(entry) gives
-- the project with that sink's entry.
function sinks.count(log, fields, make_project)
    local app = make_project(sinks.entry(process.merged({ source = "sink.lua", config = log.expected }, fields)))
    app:write("sink.lua", backlog.script("sink"))
    app:write("tally.lua", backlog.script("tally"))
    return measure.consumer(app:start_host(), log.expected)
end

function sinks.start_broker()
    return kafka.start({ java_options = { "-Xmx1g" }, settings = { ["num.partitions"] = 1 } })
end

function sinks.kafka_output(broker, prefix, schemas)
    return {
        name = "out",
        kind = "cdc.kafka.output",
        from = "app:pg",
        brokers = broker.address,
        topic_prefix = prefix,
        snapshot = false,
        schemas = schemas,
        options = { ["compression.type"] = "lz4" },
    }
end

-- Starts a counter that receives requests. Returns it, and its address.
function sinks.start_receiver(log)
    local address = tcp.host .. ":" .. tcp.free_port()
    return readers.start_counter(log, "receive", address):wait_for("listening"), address
end

-- Checks the rows in what a command prints.
function sinks.verify_output(log, argv)
    local counter = vendor.install("go-peers") .. "/counter"
    local pipeline = ('"$@" | "$0" %d read /dev/stdin'):format(log.expected.count)
    measure.verify(process.start(process.argv("sh", "-c", pipeline, counter, argv)), log.expected)
end

return sinks
