local json = require("spec.support.json")
local migrations = require("spec.postgres.migrations")

local capture = migrations.capture
local follows = migrations.follows
local PARTITIONED = migrations.PARTITIONED

describe("schema events", function()
    follows("concern only the rows of a partition", PARTITIONED, {
        { "CREATE TABLE empty PARTITION OF t FOR VALUES FROM (30) TO (40)" },
        { "DROP TABLE empty" },
        { "CREATE TABLE next PARTITION OF t FOR VALUES FROM (30) TO (40); INSERT INTO t VALUES (31)", "insert 31" },
        { "ALTER TABLE t ATTACH PARTITION top FOR VALUES FROM (20) TO (30)", "added t", check = function(event)
            assert.same({ { column = "id", from = 20, to = 30 } }, event.bounds)
        end },
        { "TRUNCATE low", "removed t", check = function(event)
            assert.same({ { column = "id", to = 10 } }, event.bounds)
        end },
        { "DROP TABLE next", "removed t", check = function(event) assert.equal(30, event.bounds[1].from) end },
        { "ALTER TABLE t DETACH PARTITION top; ALTER TABLE t ATTACH PARTITION top FOR VALUES FROM (20) TO (30)",
            "removed t", "added t" },
        { "ALTER TABLE t ALTER v TYPE int USING 1", "unknown t" },
        { "TRUNCATE t", "truncate t" },
        { "CREATE TABLE brief PARTITION OF t DEFAULT; INSERT INTO t VALUES (99); DROP TABLE brief",
            "insert 99", "removed t" },
    }, { tables = { "t", "mark" } })

    follows("tell of a partition that may have been truncated along with its table", PARTITIONED, {
        { "TRUNCATE t; INSERT INTO t VALUES (2); TRUNCATE low", "truncate t", "insert 2", "unknown t" },
        { "INSERT INTO t VALUES (3); TRUNCATE t", "insert 3", "truncate t" },
    }, { tables = { "t", "mark" } })

    it("give bounds that any engine can test, and none otherwise", function()
        local cases = {
            { "RANGE (at)", "FOR VALUES FROM ('2024-01-01') TO ('2024-02-01')",
                { { column = "at", from = "2024-01-01T00:00:00+00:00", to = "2024-02-01T00:00:00+00:00" } } },
            { "LIST (name)", "FOR VALUES IN ('it''s', 'a, 1')", { { column = "name", values = { "it's", "a, 1" } } } },
            { "RANGE (n)", "FOR VALUES FROM (-5) TO (MAXVALUE)", { { column = "n", from = -5 } } },
            { "LIST (name)", "FOR VALUES IN ('it''s', NULL)" },
            { "RANGE (name)", "FOR VALUES FROM ('a') TO ('z')" },
            { "RANGE (n, at)", "FOR VALUES FROM (0, MINVALUE) TO (9, MINVALUE)" },
            { "LIST ((n + 1))", "FOR VALUES IN (2)" },
            { "HASH (n)", "FOR VALUES WITH (MODULUS 1, REMAINDER 0)" },
            { "LIST (n)", "DEFAULT" },
        }
        local schema, drops, expected, found = { "SET TimeZone = 'UTC'" }, {}, {}, {}
        for index, case in ipairs(cases) do
            schema[#schema + 1] = ([[CREATE TABLE t# (n bigint, at timestamptz, name text) PARTITION BY %s;
                CREATE TABLE p# PARTITION OF t# %s; ALTER TABLE p# REPLICA IDENTITY FULL;
                ALTER TABLE t# REPLICA IDENTITY FULL;
                INSERT INTO t# VALUES (1, '2024-01-02', 'it''s')]]):format(case[1], case[2]):gsub("#", index)
            drops[index], expected[index] = "p" .. index, case[3] or json.null
        end
        local pg, db = capture(table.concat(schema, ";"))
        db:sql("DROP TABLE " .. table.concat(drops, ","))
        for index, event in ipairs(pg:events()) do
            assert.equal("removed", event.rows)
            found[index] = event.bounds or json.null
        end
        for index = 1, #cases do
            assert.same(expected[index], found[index], cases[index][2])
        end
    end)
end)
