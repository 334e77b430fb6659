-- A database of either engine with a source on it, and projections.
--
--   local rig = fixture.new(engine, { sql = ..., source = {...}, projections = { name = fields } })
--   rig.db  rig.app  rig.host (after :start)
--   rig:configure(projections)   writes the manifest again; a projection's `script` is the text of its source
--   rig:entry([name])            a projection in `status --json`
--   rig:await(query, expected)   until the query gives those "a|b" lines
--   rig:command(verb, [name])    a finished `moontail projection VERB`
--   fixture.points(fields)       the sum of ledger's amounts for each user, in the query form
--   fixture.scripted(parts)      the same in the script form, with some of its functions' bodies replaced
local json = require("spec.support.json")
local postgres = require("spec.support.postgres")
local process = require("spec.support.process")
local project = require("spec.support.project")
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

local Rig = {}
Rig.__index = Rig

local function on_postgres(self, options)
    self.db = options.db or postgres.database()
    self.database = { name = "db", kind = "db.sql.postgres", url = self.db.url }
    self.source = { name = "changes", kind = "db.cdc.postgres", url = self.db.url, slot_name = self.db.name }
    self.source.tables = options.tables or { "public.ledger" }
    if options.db then
        return
    end
    self.db:sql(options.sql or fixture.ledger)
    for _, name in ipairs(options.narrow and {} or self.source.tables) do
        self.db:sql("ALTER TABLE " .. name .. " REPLICA IDENTITY FULL")
    end
end

local function on_sqlite(self, options)
    self.db = self.app:sqlite("app.db")
    self.db:sql("PRAGMA journal_mode = WAL;" .. (options.sql or fixture.ledger))
    self.database = { name = "db", kind = "db.sql.sqlite", file = "app.db" }
    self.source = { name = "changes", kind = "db.cdc.sqlite", db_resource = "app:db", capture = "triggers" }
    self.source.tables = {}
    for i, name in ipairs(options.tables or { "public.ledger" }) do
        self.source.tables[i] = name:match("[^.]*$")
    end
end

function fixture.new(engine, options)
    local self = setmetatable({ app = project.new(), others = options.entries or {} }, Rig)
    local connect = engine == "postgres" and on_postgres or on_sqlite
    connect(self, options)
    self.source = process.merged(self.source, options.source)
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

function Rig:start()
    self.host = self.app:start_host()
    return self
end

-- Starts the host, and waits until each projection has filled its table.
function Rig:start_filled()
    self:start()
    self:await("SELECT count(filled_for) FROM moontail_projections", tostring(#self.names))
    return self
end

function Rig:entry(name)
    for _, entry in ipairs(json.decode(self.app:run({ "status", "--json" }):succeed().stdout).entries) do
        if entry.id == "app:" .. (name or self.names[1]) then
            return entry
        end
    end
end

function Rig:await(query, expected)
    wait.eventually(function()
        local found = self.db:sql(query)
        assert(found == expected, found .. "\n" .. self.host.stderr)
    end, query)
end

function Rig:command(verb, name)
    return self.app:run({ "projection", verb, name or self.names[1] })
end

return fixture
