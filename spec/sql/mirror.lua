-- A source database, and a replica that the sql connector keeps.
--
--   local rig = mirror.new("postgres", "sqlite", { sql = ..., tables = {...} or false, source = {...}, sink = {...} })
--       replica_url = function(replica) gives the URL by which the sink reaches a Postgres replica
--   rig.source  rig.replica  rig.app  rig.entries  rig.host (after :start)
--   rig:await(query, [expected])   until the replica gives those lines, or else what the source gives
--   rig:await_equal()              until it has the same tables, columns and rows, for values that print alike
--   rig:await_idle()  rig:backfill(options...)  rig:assert_no_failure()  mirror.contents(db)
local assert = require("luassert")
local process = require("spec.support.process")
local project = require("spec.support.project")
local rig = require("spec.support.rig")
local wait = require("spec.support.wait")

local mirror = {}

local Rig = rig.class()

function mirror.new(from, to, options)
    local self, entries = setmetatable({ app = project.new() }, Rig), {}
    self.source, entries[1] = rig.database(self.app, from, "source")
    self.replica, entries[2] = rig.database(self.app, to, "replica")
    entries[2].url = options.replica_url and options.replica_url(self.replica) or entries[2].url
    self.source:sql(options.sql)
    entries[3] = process.merged(rig.source(self.source, entries[1], options.tables or { "public.t" }), options.source)
    entries[3].tables = options.tables ~= false and entries[3].tables or nil
    entries[4] = process.merged({
        name = "mirror",
        kind = "cdc.sink",
        from = "app:changes",
        use = "sql",
        config = { db = "app:replica" },
        capabilities = { "cdc:subscribe:*", "db:app:replica" },
        snapshot = true,
        retry = { initial_delay = "20ms", max_delay = "100ms" },
    }, options.sink)
    self.entries = entries
    self.app:manifest(entries)
    return self
end

-- Starts the host, and waits until the snapshot is over.
function Rig:start_live()
    self:start().host:wait_for("is complete")
    return self
end

function Rig:await(query, expected)
    expected = expected or self.source:sql(query)
    wait.passes(function()
        assert.equal(expected, self.replica:sql(query))
    end, query)
end

local COLUMNS = {
    postgres = [[SELECT relname || '|' || attname FROM pg_class c JOIN pg_attribute ON attrelid = c.oid
        WHERE relnamespace = 'public'::regnamespace AND relkind IN ('r', 'p') AND NOT relispartition
            AND attnum > 0 AND NOT attisdropped AND relname NOT LIKE '%moontail%']],
    sqlite = [[SELECT t.name || '|' || c.name FROM sqlite_schema t, pragma_table_xinfo(t.name) c
        WHERE t.type = 'table' AND t.name NOT LIKE '%moontail%' AND t.name NOT LIKE 'sqlite%']],
}

local function sorted_lines(text)
    local lines = {}
    for line in text:gmatch("[^\n]+") do
        lines[#lines + 1] = line
    end
    table.sort(lines)
    return lines
end

-- Every table's columns and rows, as the database's own shell prints them, in sorted lines.
function mirror.contents(db)
    local columns, tables, queries = sorted_lines(db:sql(COLUMNS[db.url and "postgres" or "sqlite"])), {}, {}
    for _, line in ipairs(columns) do
        local name, column = line:match("^(.-)|(.*)$")
        tables[name] = (tables[name] or ("SELECT '%s:'"):format(name)) .. (', "%s"'):format(column)
    end
    for name, select in pairs(tables) do
        queries[#queries + 1] = ('%s FROM "%s";'):format(select, name)
    end
    return table.concat(columns, "\n") .. "\n" .. table.concat(sorted_lines(db:sql(table.concat(queries))), "\n")
end

function Rig:await_equal()
    local expected = mirror.contents(self.source)
    wait.passes(function()
        assert.equal(expected, mirror.contents(self.replica))
    end, "an equal replica")
    return self
end

function Rig:await_idle()
    wait.eventually(function()
        local status = self.app:subscription("ext:mirror")
        return status.lag.events == 0 and type(status.snapshot) ~= "string"
    end, "the mirror to have nothing left to do")
    return self
end

function Rig:backfill(...)
    self.app:run({ "subscription", "snapshot", "ext:mirror", "--wait", ... }):succeed()
    return self
end

function Rig:assert_no_failure()
    assert.not_matches("failed", self.host.stderr)
    return self
end

return mirror
