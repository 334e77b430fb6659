-- A source database, and a replica that the sql connector keeps.
--
--   local rig = mirror.new("postgres", "sqlite", { sql = ..., tables = {...}, source = {...}, sink = {...} })
--   rig.source  rig.replica  rig.app  rig.host (after :start)
--   rig:await(query, [expected])   until the replica gives those lines, or else what the source gives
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
    self.source:sql(options.sql)
    entries[3] = process.merged(rig.source(self.source, entries[1], options.tables or { "public.t" }), options.source)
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

return mirror
