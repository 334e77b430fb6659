-- Manifest entries and small readers that the Kafka specs share.
local json = require("spec.support.json")
local process = require("spec.support.process")
local project = require("spec.support.project")
local wait = require("spec.support.wait")

local fixture = {}

fixture.RETRY = { initial_delay = "50ms", max_delay = "500ms" }

fixture.FILES = { ["printer.lua"] = [[
    local json = require("json")
    return { handler = function(events)
        for _, event in ipairs(events) do print(json.encode(event)) end
    end }
]] }

function fixture.postgres(db, tables, more)
    local entry = { name = "src", kind = "db.cdc.postgres", url = db.url, slot_name = db.name, tables = tables }
    return process.merged(entry, more)
end

function fixture.output(broker, prefix, more)
    return process.merged({
        name = "out", kind = "cdc.kafka.output", from = "app:src", brokers = broker.address, topic_prefix = prefix,
        snapshot = true, retry = fixture.RETRY,
    }, more)
end

function fixture.input(broker, prefix, options)
    return {
        name = "bus", kind = "cdc.kafka.input", brokers = broker.address, topic_prefix = prefix,
        options = process.merged({
            ["topic.metadata.refresh.interval.ms"] = 300,
            ["heartbeat.interval.ms"] = 200,
            ["fetch.wait.max.ms"] = 50,
        }, options),
    }
end

-- A sink that prints each change; its script is in fixture.FILES.
function fixture.printer(from, more)
    return process.merged({
        name = "printer", kind = "cdc.sink", from = from, source = "printer.lua", capabilities = { "cdc:subscribe:*" },
        retry = fixture.RETRY,
    }, more)
end

-- A host that prints what a prefix's topics hold, or one table's, in a consumer group named for those.
function fixture.read(broker, prefix, table_name)
    local grant = "cdc:subscribe:" .. (table_name or "*")
    local app = project.new({
        fixture.input(broker, prefix),
        fixture.printer("app:bus", { group_id = prefix .. (table_name or ""), capabilities = { grant } }),
    }, fixture.FILES)
    return app:start_host(), app
end

-- A project that mirrors a prefix's topics into a Postgres database.
function fixture.mirror(broker, prefix, replica)
    return project.new({
        fixture.input(broker, prefix),
        { name = "replica", kind = "db.sql.postgres", url = replica.url },
        {
            name = "mirror", kind = "cdc.sink", group_id = prefix, from = "app:bus", use = "sql",
            config = { db = "app:replica" }, capabilities = { "cdc:subscribe:*", "db:app:replica" },
            retry = fixture.RETRY,
        },
    })
end

-- A host that has sent its snapshot, so that later writes arrive as changes.
function fixture.publish(entries)
    local app = project.new(entries, fixture.FILES)
    return app:start_host():wait_for("the snapshot for kafka:out is complete"), app
end

function fixture.wait_for_error(app, id, text)
    return wait.eventually(function()
        local subscription = app:subscription(id)
        return subscription.error ~= json.null and subscription.error:find(text, 1, true) and subscription,
            json.encode(subscription)
    end, ("%s to report %q"):format(id, text))
end

-- The same, for an error that one event causes.
function fixture.wait_until_blocked(app, id, text)
    wait.eventually(function() return fixture.wait_for_error(app, id, text).blocked_by or false end, id .. " to block")
end

-- An insert as another producer writes it.
function fixture.insert(id)
    local schema = '{"fields": [{"field": "after", "fields": [{"field": "id", "type": "int32"}]}]}'
    return {
        key = ('{"id": %d}'):format(id),
        value = ('{"schema": %s, "payload": {"op": "c", "after": {"id": %d}}}'):format(schema, id),
    }
end

function fixture.payload(text)
    return text and json.decode(text).payload
end

return fixture
