-- A Postgres database with a source, and sinks on it.
--
--   local rig = fixture.new({ sql = ..., source = {...}, sinks = { a = { script = ..., ... } } })
--   rig.db  rig.app  rig.host (after :start)
--   rig:configure(sinks)        writes the manifest and scripts again
--   rig:insert(from, to)        rows with these ids into t, in one transaction
--   rig:rows(name)              a table's rows by id, as fixture.apply(events) gives them
--   rig:command(...)            a finished `moontail subscription ...`
--   rig:json(...)               the same with --json, decoded
--   rig:status(name)            a sink's subscription in `status --json`
--   rig:await(name, fields)     that, once it has these fields
--   rig:await_lag(name, events) that, once so many events wait and no snapshot is due
--   rig:entry(name)             an entry in `status --json`
--   rig:printed(count)          what the sinks have printed, in brief, once it is so many events
--   fixture.printer(body)       a script that prints each event, after running `body` on `event`
--   fixture.brief(events)       "insert t 1" for each; fixture.lines("insert", 1, 3) makes such a list
local postgres = require("spec.support.postgres")
local process = require("spec.support.process")
local project = require("spec.support.project")
local wait = require("spec.support.wait")
local json = require("spec.support.json")

local fixture = {}

local Rig = require("spec.support.rig").class()

function fixture.printer(body)
    return ([[
        local json = require("json")
        return { handler = function(events, ctx)
            for _, event in ipairs(events) do %s end
            for _, event in ipairs(events) do print(json.encode(event)) end
        end }
    ]]):format(body or "")
end

function fixture.brief(events)
    local lines = {}
    for index, event in ipairs(events) do
        local row = event.after or event.before
        lines[index] = event.op .. " " .. event.table .. (row and " " .. row.id or "")
    end
    return lines
end

function fixture.lines(op, from, to)
    local lines = {}
    for id = from, to do
        lines[#lines + 1] = op .. " t " .. id
    end
    return lines
end

-- The rows of each table, by id, that applying the events gives.
function fixture.apply(events, tables)
    tables = tables or {}
    for _, event in ipairs(events) do
        local rows = event.op ~= "truncate" and tables[event.table] or {}
        tables[event.table] = rows
        if event.before then
            rows[event.before.id] = nil
        end
        if event.after then
            rows[event.after.id] = event.after
        end
    end
    return tables
end

function fixture.new(options)
    local self = setmetatable({ db = options.db or postgres.database(), app = project.new() }, Rig)
    self.db:sql(options.sql or "CREATE TABLE t (id int PRIMARY KEY, v text)")
    self.source = process.merged({
        name = "pg",
        kind = "db.cdc.postgres",
        url = self.db.url,
        slot_name = self.db.name,
        tables = { "public.t" },
    }, options.source)
    self.others = options.entries or {}
    self:configure(options.sinks or { a = {} })
    return self
end

function Rig:configure(sinks)
    local entries = { self.source, table.unpack(self.others) }
    for name, fields in pairs(sinks) do
        local entry = process.merged({
            name = name,
            kind = "cdc.sink",
            from = "app:pg",
            capabilities = { "cdc:subscribe:*" },
            retry = { initial_delay = "20ms", max_delay = "100ms" },
        }, fields)
        if not entry.use then
            entry.source, entry.script = name .. ".lua", nil
            self.app:write(entry.source, fields.script or fixture.printer())
        end
        entries[#entries + 1] = entry
    end
    self.app:manifest(entries)
end

function Rig:restart()
    self.host:stop():succeed()
    return self:start()
end

function Rig:insert(from, to)
    self.db:sql(("INSERT INTO t SELECT i, 'v' FROM generate_series(%d, %d) i"):format(from, to))
    return self
end

function Rig:rows(name)
    local rows = {}
    for _, row in ipairs(self.db:query("SELECT * FROM " .. name)) do
        rows[row.id] = row
    end
    return rows
end

function Rig:command(...)
    return self.app:run({ "subscription", ... })
end

function Rig:json(...)
    return json.decode(self.app:run(process.argv("subscription", { ... }, "--json")):succeed().stdout)
end

function Rig:entry(name)
    return self.app:entry("app:" .. name)
end

function Rig:status(name)
    return self.app:subscription("ext:" .. name)
end

-- A field given as true must be there and not null.
function Rig:await(name, fields)
    return wait.eventually(function()
        local status = self:status(name)
        for field, wanted in pairs(fields) do
            local found = status[field]
            assert(found == wanted or wanted == true and found and found ~= json.null, json.encode(status))
        end
        return status
    end, "the subscription " .. name)
end

function Rig:await_lag(name, events)
    return wait.eventually(function()
        local status = self:status(name)
        assert(status.lag.events == events and status.snapshot == json.null, json.encode(status))
        return status
    end, "the lag of " .. name)
end

-- What the sinks have printed, once that is so many events.
function Rig:printed(count)
    return fixture.brief(self.host:wait_json(count))
end

return fixture
