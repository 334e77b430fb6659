-- What the benchmarks of sinks, connectors and Kafka share.
local backlog = require("spec.bench.backlog")
local files = require("spec.support.files")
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

-- These three give the entries of a sink with that connector. The sink is the last.
function sinks.jsonl(folder, columns)
    local config = { fs = "app:out", path = "changes.jsonl", columns = columns }
    return {
        { name = "out", kind = "fs.directory", directory = folder },
        sinks.entry({ use = "jsonl", config = config }, "fs:app:out"),
    }
end

function sinks.http(address)
    return { sinks.entry({ use = "http", config = { url = "http://" .. address } }, "http:fetch:" .. address) }
end

function sinks.sql(replica, snapshot)
    return {
        { name = "replica", kind = "db.sql.postgres", url = replica.url },
        sinks.entry({ use = "sql", config = { db = "app:replica" }, snapshot = snapshot }, "db:app:replica"),
    }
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

-- The figures of a host with sinks.jsonl(folder), once it has written the last row.
function sinks.jsonl_figures(log, folder, host)
    measure.poll(function()
        local file <close> = io.open(folder .. "/changes.jsonl", "rb")
        return file and file:seek("end", -1500) and file:read("a"):find('"id":' .. log.expected.count, 1, true)
    end)
    local figures = measure.figures(host, log.expected.count)
    sinks.verify_output(log, process.argv("cat", files.list(folder)))
    return figures
end

return sinks
