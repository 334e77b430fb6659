-- A source, a sink named "out" with a shipped connector, and its destination.
--
--   local rig = Rig.new(destination, sql, [fields], [engine])   `fields` add to the sink's entry and its config,
--                                                               as do the destination's own `fields`
--   rig.db  rig.app  rig.host (after :start)
--   rig:command(...)         a `moontail subscription ...` that succeeds
--   rig:settle()             waits until the sink has nothing left to do; gives its status
--   rig:await_equal(...)     waits until the destination has just the rows of these tables
--   rig:await_rows(name, rows)   the same for the given rows
--   rig:await_error(text)    waits until the sink's error holds that text; gives its status
local json = require("spec.support.json")
local process = require("spec.support.process")
local project = require("spec.support.project")
local rigs = require("spec.support.rig")
local wait = require("spec.support.wait")

local Rig = rigs.class()

function Rig.new(destination, sql, fields, engine)
    local app = project.new()
    local db, entry = rigs.database(app, engine or "postgres", "main")
    db:sql(sql)
    local source = rigs.source(db, entry, { "public.*" })
    source.tables = entry.url and source.tables or nil
    local sink = process.merged({
        name = "out",
        kind = "cdc.sink",
        from = "app:changes",
        use = destination.use,
        capabilities = { "cdc:subscribe:*", destination.capability },
        retry = { initial_delay = "20ms", max_delay = "200ms" },
    }, process.merged(destination.fields or {}, fields))
    sink.config = process.merged(destination.config, sink.config)
    app:manifest({ entry, source, sink, table.unpack(destination.entries or {}) })
    local schema = entry.url and "public" or "main"
    return setmetatable({ app = app, db = db, destination = destination, schema = schema }, Rig)
end

function Rig:command(...)
    return self.app:run({ "subscription", ... }):succeed()
end

function Rig:settle()
    return wait.eventually(function()
        local status = self.app:subscription("ext:out")
        assert(status.lag.events == 0 and status.snapshot == json.null and status.failures == 0, json.encode(status))
        return status
    end, "the sink to settle")
end

function Rig:await_error(text)
    return wait.eventually(function()
        local status = self.app:subscription("ext:out")
        assert(tostring(status.error):find(text, 1, true), json.encode(status))
        return status
    end, "the sink's error")
end

local function canonical(value)
    if type(value) ~= "table" or value == json.null then
        return json.encode(value)
    end
    local parts = {}
    for key, item in pairs(value) do
        parts[#parts + 1] = key .. "=" .. canonical(item)
    end
    table.sort(parts)
    return "{" .. table.concat(parts, " ") .. "}"
end

local function differences(wanted, found)
    local counts, lines = {}, {}
    for sign, rows in pairs({ [1] = wanted, [-1] = found }) do
        for _, row in ipairs(rows) do
            counts[canonical(row)] = (counts[canonical(row)] or 0) + sign
        end
    end
    for text, count in pairs(counts) do
        local excess = count > 0 and "few" or "many"
        local brief = text:gsub("%x+", function(run) return run:sub(1, 20) end)
        lines[#lines + 1] = count ~= 0 and ("%d too %s of %s"):format(math.abs(count), excess, brief) or nil
    end
    return lines
end

function Rig:await_rows(name, rows)
    wait.eventually(function()
        local lines = differences(rows, self.destination:rows(self.schema, name))
        local log = self.host.stderr:sub(-1500)
        return #lines == 0, table.concat(lines, "\n", 1, math.min(#lines, 8)) .. "\n" .. log
    end, "the copy of " .. name)
end

function Rig:await_equal(...)
    for _, name in ipairs({ ... }) do
        self:await_rows(name, self.db:query(('SELECT * FROM "%s"'):format(name)))
    end
end

return Rig
