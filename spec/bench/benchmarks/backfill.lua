local backlog = require("spec.bench.backlog")
local measure = require("spec.bench.measure")
local process = require("spec.support.process")
local project = require("spec.support.project")
local proxy = require("spec.support.proxy")
local readers = require("spec.bench.readers")
local shapes = require("spec.bench.shapes")
local sinks = require("spec.bench.sinks")

local STREAM, LIVE, KILLED = "moontail, a stream's snapshot", "moontail, beside live writes", "moontail, killed"
local ROUND_TRIP_S = 0.01
local CHUNK_SIZES = { 8192, 65536 }

-- Samples the oldest transaction of moontail's ordinary connections every 5 ms, until the table
-- `stop` has a row.
local WATCH = [[
    CREATE FUNCTION longest_transaction() RETURNS float8 LANGUAGE plpgsql AS $$
    DECLARE longest float8 := 0;
    BEGIN
        WHILE NOT EXISTS (TABLE stop) LOOP
            PERFORM pg_stat_clear_snapshot(), pg_sleep(0.005);
            SELECT greatest(longest, max(extract(epoch FROM clock_timestamp() - xact_start))) INTO longest
            FROM pg_stat_activity WHERE application_name LIKE 'moontail%' AND backend_type = 'client backend';
        END LOOP;
        RETURN longest;
    END $$;
    CREATE TABLE stop ()]]

local function sink_project(log, config)
    log:copy_slot()
    config = process.merged(log.expected, config)
    local app = project.new(log:manifest({ sinks.entry({ source = "sink.lua", snapshot = true, config = config }) }))
    app:write("sink.lua", backlog.script("backfill"))
    app:write("tally.lua", backlog.script("tally"))
    return app
end

local function copies(log)
    return {
        { "moontail", function() return measure.consumer(sink_project(log):start({ "run" }), log.expected) end },
        { STREAM, function()
            log:copy_slot()
            local app = project.new(log:manifest())
            return measure.consumer(log:start_stream(app, { snapshot = true, after = false }), log.expected)
        end },
    }
end

-- Debezium takes its orders from a table, and writes its watermarks there too.
local SIGNALS = [[
    CREATE TABLE signals (id text PRIMARY KEY, type text, data text);
    CREATE PUBLICATION signalled FOR TABLE orders, signals]]

local function debezium(log, chunk_size)
    return { "Debezium, chunks of " .. chunk_size, function()
        log:skip_to_end()
        local peer = readers.start_debezium("DebeziumReader", log, {
            ["publication.name"] = "signalled",
            ["signal.data.collection"] = "public.signals",
            ["incremental.snapshot.chunk.size"] = chunk_size,
            ["max.queue.size"] = 4 * chunk_size,
            ["transforms"] = "drop",
            ["transforms.drop.type"] = "org.apache.kafka.connect.transforms.Filter",
            ["transforms.drop.predicate"] = "signal",
            ["predicates"] = "signal",
            ["predicates.signal.type"] = "org.apache.kafka.connect.transforms.predicates.TopicNameMatches",
            ["predicates.signal.pattern"] = ".*signals",
        }):wait_for("polling", 1, 180)
        log:wait_for_slot(true)
        log.db:sql([[INSERT INTO signals VALUES (gen_random_uuid(), 'execute-snapshot',
            '{"data-collections": ["public.orders"], "type": "incremental"}')]])
        return measure.consumer(peer, log.expected)
    end }
end

local function new_table(rows)
    local log = backlog.new(shapes.orders(), rows)
    log.db:sql(WATCH .. ";" .. SIGNALS)
    log.db:sql("VACUUM (FREEZE, ANALYZE) orders")
    log:skip_to_end()
    return log
end

-- Debezium would take many minutes over the whole table, so it reads a smaller one.
local function debezium_best_rate(bench, rows)
    local log, contenders, fastest = new_table(rows // 20), {}, 0 / 0
    for index, chunk_size in ipairs(CHUNK_SIZES) do
        contenders[index] = debezium(log, chunk_size)
    end
    for _, figures in pairs(bench:race(log.expected.count .. " rows", contenders)) do
        fastest = fastest > figures.rate and fastest or figures.rate
    end
    return fastest
end

local function beside_live_writes(log)
    local watcher = log.db:session()
    log.db:sql("TRUNCATE stop")
    log:skip_to_end()
    watcher:send("SELECT longest_transaction()")
    log:write_at(1000, 1000000000)
    local host = sink_project(log):start({ "run" })
    local figures = measure.consumer(host, log.expected)
    local micros = {}
    for value in host:wait_for("ended").stdout:gmatch("latency (%-?%d+)") do
        micros[#micros + 1] = tonumber(value)
    end
    log.db:sql("INSERT INTO stop DEFAULT VALUES")
    return process.merged(process.merged(figures, measure.latency(micros)), { longest = tonumber(watcher:wait()) })
end

local function last_id(host)
    return tonumber(host.stdout:match(".*ids %d+ (%d+)\n")) or 0
end

local function killed_halfway(log)
    log:skip_to_end()
    local host = sink_project(log, { prints_ids = true }):start({ "run" })
    measure.poll(function() return last_id(host) >= log.expected.count // 2 end, 0.005)
    local again = host:restart():wait_for("\nids")
    return { repeated = math.max(last_id(host) - tonumber(again.stdout:match("ids (%d+)")) + 1, 0) }
end

return {
    about = "A backfill into a sink that only counts",
    run = function(bench)
        local fastest = debezium_best_rate(bench, bench:size(10000000))
        local log = new_table(bench:size(10000000))
        local label = log.expected.count .. " rows"
        local results = bench:race(label, copies(log))
        bench:at_least("Rate ÷ Debezium's best", results.moontail.rate / fastest, 5)
        bench:at_least("Rate ÷ a stream's snapshot's", results.moontail.rate / results[STREAM].rate, 0.7)
        bench:at_most("Peak memory, MB", results.moontail.memory / 1e6, 64)

        local link = proxy.start(log.db.port)
        link:delay(ROUND_TRIP_S / 2)
        log:skip_to_end()
        log.url = log.db:url_with({ port = link.port })
        results = bench:race(label .. ", 10 ms away", copies(log))
        log.url = log.db.url
        bench:note("The same at a 10 ms round trip", results.moontail.rate / results[STREAM].rate)

        results = bench:race(label .. ", disturbed", {
            { KILLED, function() return killed_halfway(log) end },
            { LIVE, function() return beside_live_writes(log) end },
        })
        bench:at_most("Rows that a kill repeats, %", results[KILLED].repeated / log.expected.count * 100, 1)
        bench:at_most("Live p99 meanwhile, ms", results[LIVE].p99, 250)
        bench:at_most("Longest transaction in the source, s", results[LIVE].longest, 1)
        bench:at_most("Peak memory beside live writes, MB", results[LIVE].memory / 1e6, 64)
    end,
}
