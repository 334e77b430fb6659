-- A project with one Postgres source, app:pg, on the slot "test".
--
--   local it = fixture.new(db, [settings], [more entries])   `tables` is { "public.t" } unless set; false unsets
--   it:configure(settings)      rewrites the manifest with these on top
--   it:start([options])         starts it.host, and waits until the source runs
--   it:start_faulted(text)      the same, until the source has failed with that text; returns the error
--   it:stop()
--   it:status()                 the source's object in `status --json`
--   it:await(state)             until it is in that state; returns the status
--   it:tail([args])             a running `moontail tail` that is attached
--   it:journal([count])         every change in the journal, once there are at least so many
--   it:snapshot()               the rows of a snapshot, as changes
--   it:warned(text)             until status has a warning with that text
--   fixture.summary(changes)    { "insert 1", "delete 1", ... } by the column id
local json = require("spec.support.json")
local process = require("spec.support.process")
local project = require("spec.support.project")
local wait = require("spec.support.wait")

local fixture = {}

local Fixture = {}
Fixture.__index = Fixture

function fixture.new(db, settings, entries)
    local self = setmetatable({ db = db, app = project.new(), entries = entries or {} }, Fixture)
    self.source = { name = "pg", kind = "db.cdc.postgres", url = db.url, slot_name = "test", tables = { "public.t" } }
    self:configure(settings)
    return self
end

function Fixture:configure(settings)
    for name, value in pairs(settings or {}) do
        self.source[name] = value or nil
    end
    self.source.lifecycle = { restart = { initial_delay = "20ms", max_delay = "100ms" } }
    self.app:manifest({ self.source, table.unpack(self.entries) })
end

function Fixture:status()
    return json.decode(self.app:run({ "status", "--json" }).stdout).entries[1]
end

function Fixture:await(state)
    return wait.eventually(function()
        local status = self:status()
        assert(status.state == state, json.encode(status))
        return status
    end, "the source to be " .. state)
end

function Fixture:start(options)
    self.host = self.app:start_host(options)
    self:await("running")
    return self
end

function Fixture:start_faulted(text)
    self.host = self.app:start_host():wait_for(text)
    return self:await("faulted").error
end

function Fixture:stop()
    self.host:stop():succeed()
end

function Fixture:tail(args)
    return self.app:start(process.argv("tail", "app:pg", args)):wait_for("listening")
end

-- Returns once the journal has everything that was committed before the call.
function Fixture:catch_up()
    local position = self.db:sql("SELECT pg_logical_emit_message(true, 'spec', '')")
    local query = "SELECT confirmed_flush_lsn > '%s' FROM pg_replication_slots WHERE slot_name = '%s'"
    wait.eventually(function()
        return self.db:value(query:format(position, self.source.slot_name)) == true
    end, "the slot to be acknowledged")
end

function Fixture:journal(count)
    self:catch_up()
    local tail = self:tail({ "--since", "2000-01-01" })
    tail:wait_lines(count)
    return tail:stop():json()
end

function Fixture:snapshot(count)
    local tail = self:tail({ "--snapshot" })
    tail:wait_lines(count)
    return tail:stop():json()
end

function Fixture:warned(text)
    wait.passes(function()
        local warnings = table.concat(self:status().warnings or {}, "\n")
        assert(warnings:find(text, 1, true), warnings)
    end, "the warning " .. text)
end

function fixture.summary(changes)
    local lines = {}
    for index, change in ipairs(changes) do
        local row = change.after ~= json.null and change.after or change.before ~= json.null and change.before
        lines[index] = change.op .. " " .. (row and tostring(row.id) or change.table)
    end
    return lines
end

return fixture
