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
--   it:events()                 the changes and schema events since the last call, up to this moment. The source
--                               must capture a table `mark`, which fixture.MARK makes.
--   fixture.summary(changes)    { "insert 1", "delete 1", ... } by the column id, and "same t" for a schema event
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

fixture.MARK = "CREATE TABLE mark (c0 int PRIMARY KEY);"

-- The event for a column of `mark` comes with, or after, those for every earlier migration.
function Fixture:events()
    self.marks = (self.marks or 0) + 1
    self.db:sql(("ALTER TABLE mark RENAME c%d TO c%d"):format(self.marks - 1, self.marks))
    local start = self.read_to and { "--after", self.read_to } or { "--since", "2000-01-01" }
    local tail = self:tail({ "--ops", "insert,update,delete,truncate,schema", table.unpack(start) })
    tail:wait_for(('"primary_key":["c%d"]'):format(self.marks))
    self.db:sql(("INSERT INTO mark VALUES (%d)"):format(self.marks))
    tail:wait_for(('"after":{"c%d":%d}'):format(self.marks, self.marks))
    local events = {}
    for _, event in ipairs(tail:stop():json()) do
        self.read_to = event.cursor
        events[#events + 1] = event.table ~= "mark" and event or nil
    end
    return events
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
        local fate = change.uncaptured and "uncaptured" or change.dropped and "dropped" or change.rows
        lines[index] = (fate or change.op) .. " " .. (row and tostring(row.id) or change.table)
    end
    return lines
end

return fixture
