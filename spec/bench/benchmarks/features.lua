local backlog = require("spec.bench.backlog")
local feed = require("spec.bench.feed")
local files = require("spec.support.files")
local measure = require("spec.bench.measure")
local process = require("spec.support.process")
local project = require("spec.support.project")
local readers = require("spec.bench.readers")
local shapes = require("spec.bench.shapes")
local sinks = require("spec.bench.sinks")
local wait = require("spec.support.wait")

local REFUSED_EVERY = 5000
local TRANSFORM = "return function(change) change.after.status = change.after.status and 'seen' return change end"

-- The fields of each, and the ways that have it. None drops a row, so that the same checksum holds for all.
local ALL = "script jsonl http sql webhook events"
local FEATURES = {
    { "plain", {}, ALL .. " tail" },
    { "columns", { tables = { ["public.orders"] = { exclude = { "total" } } } }, ALL },
    { "as", { tables = { ["public.orders"] = { as = "sales" } } }, "script jsonl http sql" },
    { "where", { tables = { ["public.orders"] = { where = 'row.status ~= "void" and row.id >= 0' } } }, ALL },
    { "transform", { transform = "transform.lua" }, "jsonl http sql" },
    { "concurrency", { concurrency = 8 }, "script http webhook" },
    { "dead_letter", { dead_letter = true }, "script jsonl http webhook" },
    { "refusing some rows", { dead_letter = true }, "script", refuses = true },
    { "existing rows", {}, "script jsonl http sql webhook tail", snapshot = true },
}

local function copy_project(log, captured, entries)
    log:copy_slot()
    local app = project.new(log:manifest(entries))
    process.output({ "cp", "-a", captured:path(".moontail"), app.dir })
    app:write("sink.lua", backlog.script("sink"))
    app:write("tally.lua", backlog.script("tally"))
    app:write("transform.lua", TRANSFORM)
    return app
end

local function through_script(log, start, feature)
    local expected = log.expected
    if feature.refuses then
        local count, checksum = log.db:sql(("SELECT count(*), sum(id + length(note)) FROM orders WHERE id %% %d > 0")
            :format(REFUSED_EVERY)):match("(%d+)|(%d+)")
        expected = { count = tonumber(count), checksum = tonumber(checksum), refuses = REFUSED_EVERY }
    end
    return measure.consumer(start({ sinks.entry({ source = "sink.lua", config = expected }) }), expected)
end

local function through_webhook(log, start, feature)
    local api, receiver, address = feed.new(), sinks.start_receiver(log)
    local host = start(api.entries)
    local webhook = api:call("POST", "/webhooks", { name = "bench", url = "http://" .. address, secret = api.token })
    local started = wait.now()
    api:call("POST", "/cdc/subscriptions", { name = "bench", kind = "webhook", payload_mode = "snapshot",
        webhook_id = webhook.data.id, start = feature.snapshot and "snapshot" or "oldest" })
    measure.verify(receiver, log.expected)
    return measure.figures(host, log.expected.count, wait.now() - started)
end

local function through_events(log, start)
    local api = feed.new()
    local host = start(api.entries)
    local client = readers.start_counter(log, "page", api.url .. "/cdc/events?limit=500", api.token, api.site)
    measure.verify(client, log.expected)
    return measure.figures(host, log.expected.count, wait.now() - client.started)
end

local function through_tail(log, _, feature, captured)
    local app = copy_project(log, captured, {})
    process.output({ "mkfifo", app:path("pipe") })
    local counter = readers.start_counter(log, "read", app:path("pipe"))
    local tail = process.start({ "sh", "-c", 'exec "$0" tail app:pg "$1" 1<>pipe', project.binary,
        feature.snapshot and "--snapshot" or "--after=" .. log.cursor }, { cwd = app.dir, name = "moontail tail" })
    return measure.consumer(counter, log.expected, tail)
end

-- Each starts a host with start(entries), waits for the last row and checks them all.
local WAYS = {
    { "script", through_script },
    { "jsonl", function(log, start)
        local folder = files.temporary_folder()
        return sinks.jsonl_figures(log, folder, start(sinks.jsonl(folder)))
    end },
    { "http", function(log, start)
        local receiver, address = sinks.start_receiver(log)
        return measure.consumer(receiver, log.expected, start(sinks.http(address)))
    end },
    { "sql", function(log, start, feature)
        local replica = log.db.server:database()
        local session, host = replica:session(), start(sinks.sql(replica))
        local name = feature[1] == "as" and "sales" or "orders"
        local last_row = name .. " WHERE id = " .. log.expected.count
        for _, query in ipairs({ "pg_tables WHERE tablename = '" .. name .. "'", last_row }) do
            measure.poll(function() return session:sql("SELECT 1 FROM " .. query) == "1" end)
        end
        local figures = measure.figures(host, log.expected.count)
        assert(replica:value("SELECT sum(id + length(note))::bigint FROM " .. name) == log.expected.checksum,
            "the replica differs")
        return figures
    end },
    { "webhook", through_webhook },
    { "events", through_events },
    { "tail", through_tail },
}

-- The feature goes to the last of the entries, which is a sink or a feed.
local function starter(log, captured, feature)
    return function(entries)
        local last = process.merged(entries[#entries], feature[2])
        last.snapshot = last.kind == "cdc.sink" and feature.snapshot or nil
        entries[#entries] = last
        return copy_project(log, captured, entries):start_host()
    end
end

return {
    about = "The journal through each way out, with each of its features in turn",
    run = function(bench)
        local log = backlog.new(shapes.orders(), bench:size(300000))
        log.db:sql("VACUUM (FREEZE, ANALYZE)")
        local captured = log:captured()
        log:wait_for_slot(false) -- every run starts from the slot as it goes with that journal
        log.db:sql("SELECT pg_drop_replication_slot('origin')")
        log.db:sql("SELECT pg_copy_logical_replication_slot('bench', 'origin')")
        for _, way in ipairs(WAYS) do
            local contenders = {}
            for _, feature in ipairs(FEATURES) do
                contenders[#contenders + 1] = feature[3]:find(way[1]) and {
                    way[1] .. ": " .. feature[1],
                    function() return way[2](log, starter(log, captured, feature), feature, captured) end,
                } or nil
            end
            local results = bench:race(("%d changes through %s"):format(log.expected.count, way[1]), contenders)
            for i = 2, #contenders do
                local name = contenders[i][1]
                bench:note(name .. ": Rate ÷ the plain one's", results[name].rate / results[contenders[1][1]].rate)
            end
        end
    end,
}
