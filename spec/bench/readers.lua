-- The contenders that read a backlog. Each function takes a Backlog and gives a contender for
-- bench:race.
local debezium = require("spec.support.debezium")
local files = require("spec.support.files")
local measure = require("spec.bench.measure")
local process = require("spec.support.process")
local vendor = require("spec.support.vendor")

local readers = {}

-- The JVM keeps its defaults, which are the fastest.
function readers.start_debezium(class, log, properties)
    log:copy_slot()
    return debezium.launch(class, log.db, process.merged({
        ["slot.name"] = "bench",
        ["publication.name"] = "bench",
        ["publication.autocreate.mode"] = "disabled",
        ["snapshot.mode"] = "no_data",
        ["poll.interval.ms"] = 1,
        ["max.batch.size"] = 8192,
        ["max.queue.size"] = 32768,
        ["tombstones.on.delete"] = false,
        ["extended.headers.enabled"] = false,
        ["reader.count"] = log.expected.count,
    }, properties), {})
end

function readers.start_peer(argv, log, count, ...)
    log:copy_slot()
    return process.start(process.argv(argv, log.url, "bench", "bench", count, ...))
end

-- Starts spec/peers/go/counter.
function readers.start_counter(log, ...)
    return process.start(process.argv(vendor.install("go-peers") .. "/counter", log.expected.count, ...))
end

readers.LIBPQ = files.root .. "/build/programs/libpq_peer"

function readers.moontail(log, name, config)
    return { name or "moontail", function()
        return measure.consumer(log:start_stream(log:project(), config), log.expected)
    end }
end

-- It decodes nothing and stores nothing, so it has no checksum.
function readers.pg_recvlogical(log)
    return { "pg_recvlogical", function()
        log:copy_slot()
        return measure.command({ log.db.server:program("pg_recvlogical"), "--dbname", log.url, "--slot=bench",
            "--start", "--no-loop", "--endpos", log.last_lsn, "--file=/dev/null", "--fsync-interval=0",
            "--option=proto_version=1", "--option=publication_names=bench" }, log.expected.count)
    end }
end

function readers.debezium(log, properties)
    return { "Debezium", function()
        return measure.consumer(readers.start_debezium("DebeziumReader", log, properties), log.expected)
    end }
end

local function peer(name, command)
    return function(log)
        return { name, function()
            return measure.consumer(readers.start_peer(command(), log, log.expected.count), log.expected)
        end }
    end
end

readers.libpq = peer("libpq", function() return readers.LIBPQ end)
readers.go = peer("Go pglogrepl", function() return vendor.install("go-peers") .. "/pgreader" end)
readers.node = peer("Node.js", function() return vendor.node(files.root .. "/spec/peers/pg_reader.js") end)

function readers.label(log)
    return ("%d changes"):format(log.expected.count)
end

-- Races ch:receive() against pg_recvlogical, and returns the results.
function readers.duel(bench, log)
    local results = bench:race(readers.label(log), { readers.moontail(log), readers.pg_recvlogical(log) })
    bench:at_least("Rate ÷ pg_recvlogical's", results.moontail.rate / results.pg_recvlogical.rate, 2)
    bench:at_most("Peak memory, MB", results.moontail.memory / 1e6, 40)
    return results
end

-- Races another way out of moontail, run(), against pg_recvlogical.
function readers.beside_pg_recvlogical(bench, log, run, target)
    local results = bench:race(readers.label(log), { { "moontail", run }, readers.pg_recvlogical(log) })
    local judge = target and bench.at_least or bench.note
    judge(bench, "Rate ÷ pg_recvlogical's", results.moontail.rate / results.pg_recvlogical.rate, target)
end

return readers
