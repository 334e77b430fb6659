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
        ["database.port"] = log.port,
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

-- The server's CPU includes what it does after the last row, until it streams from the end of the WAL.
function readers.moontail(log, name, config)
    return { name or "moontail", function()
        local app = log:project()
        local before = log:server_cpu()
        local figures = measure.consumer(log:start_stream(app, config), log.expected)
        local is_idle = ("SELECT count(*) = 1 FROM pg_stat_replication WHERE sent_lsn >= '%s'"):format(log.last_lsn)
        measure.poll(function() return log.db:value(is_idle) end, 0.25)
        figures.server_cpu = log:server_cpu() - before
        return figures
    end }
end

-- It decodes nothing, so it has no checksum. It writes to /dev/null, or to a file that it syncs at the end.
function readers.pg_recvlogical(log, to_file)
    return { "pg_recvlogical", function()
        log:copy_slot()
        local output = to_file and { "--file", files.temporary_folder() .. "/changes" }
            or { "--file=/dev/null", "--fsync-interval=0" }
        local before = log:server_cpu()
        local figures = measure.command(process.argv(log.db.server:program("pg_recvlogical"), "--dbname", log.url,
            "--slot=bench", "--start", "--no-loop", "--endpos", log.last_lsn, output,
            "--option=proto_version=1", "--option=publication_names=bench"), log.expected.count)
        figures.server_cpu = log:server_cpu() - before
        return figures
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

-- Races ch:receive() against the peers that can use the log's link, and returns the results.
function readers.against_all(bench, log, without_debezium)
    local contenders = { readers.moontail(log), readers.pg_recvlogical(log), readers.go(log), readers.node(log) }
    contenders[#contenders + 1] = not without_debezium and readers.debezium(log) or nil
    local results = bench:race(readers.label(log), contenders)
    local ours, fastest = results.moontail, 0
    for name, theirs in pairs(results) do
        fastest = name ~= "moontail" and theirs.rate > fastest and theirs.rate or fastest
    end
    bench:at_least("Rate ÷ the fastest peer's", fastest > 0 and ours.rate / fastest or 0 / 0, 2)
    bench:at_least("Rate ÷ pg_recvlogical's", ours.rate / results.pg_recvlogical.rate, 2)
    bench:at_most("The server's CPU ÷ that for pg_recvlogical",
        ours.server_cpu / results.pg_recvlogical.server_cpu, 0.5)
    bench:at_most("Peak memory, MB", ours.memory / 1e6, 40)
    return results
end

-- Races another way out of moontail, run(), against pg_recvlogical.
function readers.beside_pg_recvlogical(bench, log, run, target)
    local results = bench:race(readers.label(log), { { "moontail", run }, readers.pg_recvlogical(log) })
    local judge = target and bench.at_least or bench.note
    judge(bench, "Rate ÷ pg_recvlogical's", results.moontail.rate / results.pg_recvlogical.rate, target)
end

return readers
