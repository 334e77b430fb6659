-- What the benchmarks of sinks and connectors share.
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
