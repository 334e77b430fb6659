-- A database of either engine with a source on it, and projections.
--
--   local rig = fixture.new(engine, { sql = ..., source = {...}, projections = { name = fields } })
--   rig.db  rig.app  rig.host (after :start)
--   rig:configure(projections)   writes the manifest again; a projection's `script` is the text of its source
--   rig:entry([name])            a projection in `status --json`
--   rig:await(query, expected)   until the query gives those "a|b" lines
--   rig:command(verb, [name])    a finished `moontail projection VERB`
--   rig:subscription([name])     its subscription in `status --json`
--   rig:await_healthy([name])    until that has no error, backfill or need of one
--   rig:snapshot(...)            a finished `moontail subscription snapshot` with those options
--   rig:rebuilds()               how many the host has begun
--   fixture.points(fields)       the sum of ledger's amounts for each user, in the query form
--   fixture.scripted(parts)      the same in the script form, with some of its functions' bodies replaced
local process = require("spec.support.process")
local project = require("spec.support.project")
local rig = require("spec.support.rig")
local wait = require("spec.support.wait")

local fixture = { engines = { "postgres", "sqlite" } }

fixture.ledger = [[
    CREATE TABLE ledger (id int PRIMARY KEY, user_id int, amount int);
    CREATE INDEX ledger_user ON ledger (user_id);
    CREATE TABLE mat_scripted (user_id int PRIMARY KEY, total bigint);
]]

function fixture.points(fields)
    return process.merged({
        tables = { ledger = "user_id" },
        key = "user_id",
        query = "SELECT sum(amount) AS total FROM ledger WHERE user_id = $1 GROUP BY user_id",
    }, fields)
end

function fixture.scripted(parts, fields)
    local script = ([[
        local json = require("json")
        %s
        local function route(relation, row, db)
            %s
            return { row.user_id }
        end
        return {
            derive_targets = route,
            derive_deleted = function(relation, row, db)
                %s
                return { row.user_id }
            end,
            recompute_target = function(user, db, ...)
                local sum = assert(db:query("SELECT sum(amount) AS total FROM ledger WHERE user_id = $1", { user }))[1]
                %s
                assert(db:execute("DELETE FROM mat_scripted WHERE user_id = $1", { user }))
                if sum.total then
                    assert(db:execute("INSERT INTO mat_scripted VALUES ($1, $2)", { user, sum.total }))
                end
            end,
            %s
        }
    ]]):format(parts.top or "", parts.derive or "", parts.deleted or "", parts.recompute or "", parts.more or "")
    return process.merged({ tables = { ledger = { "user_id" } }, script = script, output = "mat_scripted" }, fields)
end

local Rig = rig.class()

function fixture.new(engine, options)
    local self = setmetatable({ app = project.new(), others = options.entries or {} }, Rig)
    local tables = options.tables or { "public.ledger" }
    self.db, self.database = rig.database(self.app, engine, "db", options.db)
    self.source = process.merged(rig.source(self.db, self.database, tables), options.source)
    if not options.db then
        self.db:sql(options.sql or fixture.ledger)
        for _, name in ipairs(engine == "postgres" and not options.narrow and tables or {}) do
            self.db:sql("ALTER TABLE " .. name .. " REPLICA IDENTITY FULL")
        end
    end
    self:configure(options.projections or { points = fixture.points() })
    return self
end

function Rig:configure(projections)
    local entries = { self.database, self.source, table.unpack(self.others) }
    self.names = {}
    for name, fields in pairs(projections) do
        local entry = process.merged({
            name = name,
            kind = "cdc.projection",
            group_id = name .. "-group",
            from = "app:changes",
            db = "app:db",
            retry = { initial_delay = "20ms", max_delay = "100ms" },
            lifecycle = { restart = { initial_delay = "20ms", max_delay = "100ms" } },
        }, fields)
        if entry.script then
            entry.source, entry.script = name .. ".lua", nil
            self.app:write(entry.source, fields.script)
        end
        entries[#entries + 1], self.names[#self.names + 1] = entry, name
    end
    self.app:manifest(entries)
    return self
end

-- Starts the host, and waits until each projection has filled its table.
function Rig:start_filled()
    self:start()
    self:await("SELECT count(filled_for) FROM moontail_projections", tostring(#self.names))
    return self
end

function Rig:entry(name)
    return self.app:entry("app:" .. (name or self.names[1]))
end

function Rig:await(query, expected)
    wait.passes(function()
        local found = self.db:sql(query)
        assert(found == expected, found .. "\n" .. (self.host and self.host.stderr or ""))
    end, query)
end

function Rig:subscription(name)
    return self.app:subscription("projection:" .. (name or self.names[1]) .. "-group")
end

function Rig:await_healthy(name)
    wait.passes(function()
        local found = self:subscription(name)
        local is_idle = type(found.error) ~= "string" and type(found.snapshot) ~= "string" and found.lag.events == 0
        assert(found.state == "active" and is_idle and #found.needs_backfill == 0, self.host.stderr)
    end, "a healthy projection")
end

function Rig:snapshot(...)
    return self.app:run({ "subscription", "snapshot", self.names[1], ... })
end

function Rig:rebuilds()
    return select(2, self.host.stderr:gsub("rebuilding mat_", ""))
end

function Rig:command(verb, name)
    return self.app:run({ "projection", verb, name or self.names[1] })
end

return fixture
