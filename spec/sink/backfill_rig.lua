-- A source of either engine with one sink, whose every call is kept in a file, and the copy of the
-- tables that those calls make.
--
--   local rig = backfill_rig.new({ engine, db, sql, tables, source = {...}, sink = {...}, entries })
--   rig.db  rig.app  rig.host (after :start)
--   rig:calls()           every call so far: changes, and { op = "begin" | "end", table, backfill }
--   rig:count(op)         how many of them have that op
--   rig:status()          the subscription in `status --json`
--   rig:waiting(text)     waits until its backfill says that it waits for that
--   rig:settle()          waits until it has no backfill and no lag
--   rig:copy(name)        a table's rows as the calls leave them, as sorted lines of `columns`
--   rig:assert_equal()    waits until the copy of each table is what the database has
--
-- A table's copy starts empty with each backfill, so an earlier one hides nothing. A row's `n` must
-- rise with every write: the copy raises an error for a change that is older than its row, and for
-- a snapshot row that differs from what the changes gave.
local files = require("spec.support.files")
local json = require("spec.support.json")
local process = require("spec.support.process")
local project = require("spec.support.project")
local support = require("spec.support.rig")
local wait = require("spec.support.wait")

local backfill_rig = {}

local Rig = support.class()

-- A call that a kill cut short leaves part of a line, which the next call's newline ends.
local SCRIPT = [[
    local json = require("json")
    local folder
    local function keep(calls)
        assert(folder:append("calls", "\n" .. json.encode(calls) .. "$"))
    end
    local function announce(op)
        return function(tables)
            local calls = {}
            for index, each in ipairs(tables) do
                calls[index] = { op = op, table = each.table, backfill = each.backfill,
                    has_key = #(each.primary_key or {}) > 0 }
            end
            keep(calls)
        end
    end
    return {
        sweeps = true,
        init = function() folder = assert(require("fs").get("app:out")) end,
        snapshot_begin = announce("begin"),
        snapshot_end = announce("end"),
        schema_changed = function() end,
        handler = function(events)
            local calls = {}
            for index, event in ipairs(events) do
                calls[index] = { op = event.op, table = event.table, cursor = event.cursor, before = event.before,
                    after = event.after, unchanged = event.unchanged, key = event.primary_key }
            end
            keep(calls)
        end,
    }
]]

function backfill_rig.new(options)
    local self = setmetatable({ app = project.new(), tables = options.tables or { "t" } }, Rig)
    self.columns = options.columns or { "k", "n" }
    self.read, self.log, self.copies, self.begun = 0, {}, {}, {}
    local entry
    self.db, entry = support.database(self.app, options.engine or "postgres", "db", options.db)
    self.db:sql(options.sql)
    self.app:write("sink.lua", SCRIPT)
    self.app:manifest({
        entry,
        process.merged(support.source(self.db, entry, self.tables), options.source),
        { name = "out", kind = "fs.directory", directory = "out" },
        process.merged({
            name = "sink",
            kind = "cdc.sink",
            from = "app:changes",
            source = "sink.lua",
            snapshot = true,
            capabilities = { "cdc:subscribe:*", "fs:app:out" },
            retry = { initial_delay = "20ms", max_delay = "100ms" },
        }, options.sink),
    })
    return self
end

local function line_of(row, columns)
    local parts = {}
    for index, column in ipairs(columns) do
        local value = row[column]
        parts[index] = (value == nil or value == json.null) and "" or tostring(value)
    end
    return table.concat(parts, "|")
end

local function apply_without_key(copy, call, columns)
    if call.before then
        local line = line_of(call.before, columns)
        assert(table.remove(copy.rows[line] or {}), "a change of a row that the copy lacks: " .. line:sub(1, 80))
    end
    if call.after then
        local line = line_of(call.after, columns)
        copy.rows[line] = copy.rows[line] or {}
        table.insert(copy.rows[line], call.after)
    end
end

local function apply_with_key(copy, call)
    local old_key = line_of(call.before or call.after, call.key)
    local old = (copy.rows[old_key] or {})[1]
    copy.rows[old_key] = nil
    if not call.after then
        return
    end
    if old and call.op == "snapshot" then
        assert(old.n == call.after.n, ("the row %s has version %s, not %s"):format(old_key, call.after.n, old.n))
    elseif old then
        assert(old.n < call.after.n, ("a change of %s has version %s, after %s"):format(old_key, call.after.n, old.n))
    end
    local row = process.merged(call.after, {})
    for _, column in ipairs(call.unchanged or {}) do
        row[column] = old and old[column]
    end
    copy.rows[line_of(row, call.key)] = { row }
end

-- The rows of a table without a key replace the copy only when the first of them comes.
function Rig:apply(call)
    local copy = self.copies[call.table] or {}
    if call.op == "begin" then
        self.begun[call.table] = call.backfill
    end
    local backfill = self.begun[call.table]
    local replaces = call.op == "snapshot" or call.op == "end" or call.op == "begin" and call.has_key
    if not copy.rows or replaces and copy.backfill ~= backfill then
        copy = { backfill = replaces and backfill, rows = {}, cursors = {} }
        self.copies[call.table] = copy
    end
    if not call.cursor or copy.cursors[call.cursor] then
        return
    end
    copy.cursors[call.cursor] = true
    if call.op == "truncate" then
        copy.rows = {}
    elseif #(call.key or {}) == 0 then
        apply_without_key(copy, call, self.columns)
    else
        apply_with_key(copy, call)
    end
end

function Rig:calls()
    local found, text = pcall(files.read, self.app:path("out/calls"))
    for line, stop in (found and text or ""):gmatch("\n([^\n]*%])%$()", self.read + 1) do
        self.read = stop - 1
        for _, call in ipairs(json.decode(line)) do
            table.insert(self.log, call)
        end
    end
    return self.log
end

function Rig:count(op)
    local count = 0
    for _, call in ipairs(self:calls()) do
        count = count + (call.op == op and 1 or 0)
    end
    return count
end

function Rig:copy(name)
    local calls = self:calls()
    for index = (self.applied or 0) + 1, #calls do
        local applied, problem = pcall(self.apply, self, calls[index])
        self.applied, self.problem = index, self.problem or not applied and problem
    end
    assert(not self.problem, self.problem) -- for good, so that a wait cannot outlast it
    local lines = {}
    for _, rows in pairs((self.copies[name] or {}).rows or {}) do
        for _, row in ipairs(rows) do
            table.insert(lines, line_of(row, self.columns))
        end
    end
    table.sort(lines)
    return lines
end

function Rig:status()
    return self.app:subscription("ext:sink")
end

function Rig:waiting(text)
    wait.passes(function() assert(json.encode(self:status().backfill):find(text, 1, true)) end, "a wait for " .. text)
end

function Rig:settle()
    wait.passes(function()
        local status = self:status()
        assert(status.snapshot == json.null and status.lag.events == 0, json.encode(status))
    end, "the backfill to end")
    return self
end

local function first_difference(name, wanted, copied)
    for index = 1, math.max(#wanted, #copied) do
        if wanted[index] ~= copied[index] then
            return ("%s has %d rows and its copy %d; first %.99s, but %.99s")
                :format(name, #wanted, #copied, wanted[index], copied[index])
        end
    end
end

-- `where` picks the rows that the copy should have.
function Rig:assert_equal(where)
    self:settle()
    for _, name in ipairs(self.tables) do
        local wanted = {}
        for index, row in ipairs(self.db:query(("SELECT * FROM %s WHERE %s"):format(name, where or "true"))) do
            wanted[index] = line_of(row, self.columns)
        end
        table.sort(wanted)
        wait.passes(function()
            local difference = first_difference(name, wanted, self:copy(name))
            assert(not difference, difference)
        end, "an equal copy")
    end
end

return backfill_rig
