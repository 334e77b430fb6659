local fixture = require("spec.postgres.fixture")
local migrations = require("spec.postgres.migrations")

local capture = migrations.capture
local follows = migrations.follows
local ids = migrations.ids
local PLAIN = migrations.PLAIN
local summary = fixture.summary

describe("schema events", function()
    follows("leave the rows alone where they are the same", PLAIN, {
        { "ALTER TABLE t ADD a int", "same t" },
        { "ALTER TABLE t RENAME v TO w", "same t", check = function(event)
            assert.same({ 2, 2 }, { ids(event.previous).v, ids(event).w })
        end },
        { "ALTER TABLE t ALTER note TYPE text, ALTER w SET NOT NULL, ADD b int, ALTER b SET DEFAULT 1", "same t" },
        { "ALTER TABLE t DROP a; ALTER TABLE t ADD a int", "same t", check = function(event)
            assert.same({ 5, 7 }, { ids(event.previous).a, ids(event).a })
        end },
        { "ALTER TABLE t RENAME TO u", "same u", check = function(event)
            assert.same({ "t", event.table_id }, { event.previous.table, event.previous.table_id })
        end },
        { "DROP TABLE u", "dropped u" },
    })

    follows("tell of keys that changed", PLAIN, {
        { "ALTER TABLE t RENAME id TO k", "same t" },
        { "ALTER TABLE t ALTER k TYPE int USING k + 1", "unknown t" },
        { "ALTER TABLE t ALTER k TYPE bigint", "unknown t" },
        { "ALTER TABLE t DROP CONSTRAINT t_pkey, ADD PRIMARY KEY (v, k)", "unknown t" },
        { "ALTER TABLE t REPLICA IDENTITY FULL, DROP CONSTRAINT t_pkey, ADD PRIMARY KEY (v, k) DEFERRABLE", "same t",
            check = function(event) assert.is_true(event.columns[1].deferrable) end },
    })

    it("come soon under the default settings, with no write after the migration", function()
        local pg, db = capture(PLAIN, { status_interval = false })
        local tail = pg:tail({ "--ops", "schema" })
        db:sql("SET synchronous_commit = off; ALTER TABLE t ADD a int")
        assert.same({ "same t" }, summary(tail:wait_json(1)))
    end)

    it("give a domain the kind of its base type", function()
        local pg, db = capture("CREATE DOMAIN price AS numeric(7, 2); CREATE DOMAIN counts AS int[]")
        db:sql("CREATE TABLE t (id int PRIMARY KEY, p price, c counts)")
        local tail = pg:tail({ "--ops", "schema", "--since", "2000-01-01" })
        assert.same({
            { name = "id", id = 1, type = "integer", kind = "integer", precision = 32, not_null = true },
            { name = "p", id = 2, type = "price", kind = "decimal", precision = 7, scale = 2 },
            { name = "c", id = 3, type = "counts", kind = "array", element = "integer", precision = 32 },
        }, tail:wait_json(1)[1].columns)
    end)
end)
