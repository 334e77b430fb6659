local fixture = require("spec.postgres.fixture")
local migrations = require("spec.postgres.migrations")

local capture = migrations.capture
local ids = migrations.ids
local PLAIN = migrations.PLAIN
local summary = fixture.summary

describe("in a backlog,", function()
    local function backlog(schema, sql)
        local pg, db = capture(schema)
        pg:stop()
        db:sql(sql)
        return pg:start():events()
    end

    it("an event that the catalog gives comes after the changes before it", function()
        assert.same({ "insert 2", "update 2", "rewritten t" }, summary(backlog(PLAIN,
            "INSERT INTO t VALUES (2); UPDATE t SET v = 5 WHERE id = 2; ALTER TABLE t ALTER v TYPE int USING 0")))
    end)

    it("columns keep their identities through renames that come and go", function()
        local events = backlog(PLAIN, [[ALTER TABLE t RENAME v TO x; ALTER TABLE t ADD v int; INSERT INTO t VALUES (2);
            ALTER TABLE t RENAME v TO y; ALTER TABLE t RENAME x TO v; ALTER TABLE t ADD x int]])
        assert.same({ "same t", "insert 2", "same t" }, summary(events))
        assert.same({ id = 1, x = 2, note = 3, at = 4, v = 5 }, ids(events[2]))
        assert.same({ id = 1, v = 2, note = 3, at = 4, y = 5, x = 6 }, ids(events[3]))
    end)

    it("a column that was dropped and added among changes has the rows read again", function()
        local lines = summary(backlog(PLAIN, [[INSERT INTO t VALUES (2); ALTER TABLE t DROP at;
            ALTER TABLE t ADD at timestamp; INSERT INTO t VALUES (3, 0, '', now())]]))
        assert.same({ "insert 2", "rewritten t", "insert 3" }, { table.unpack(lines, 1, 3) })
    end)

    it("a change under REPLICA IDENTITY FULL has no key that was not in force", function()
        local events = backlog(PLAIN .. ";ALTER TABLE t REPLICA IDENTITY FULL", [[ALTER TABLE t DROP CONSTRAINT t_pkey;
            INSERT INTO t VALUES (1); DELETE FROM t WHERE v IS NULL; ALTER TABLE t ADD PRIMARY KEY (id)]])
        assert.same({ "unknown t", "insert 1", "delete 1", "unknown t" }, summary(events))
        assert.same({ {}, { "id" } }, { events[2].primary_key, events[4].primary_key })
    end)

    it("a table may be altered, written and dropped", function()
        assert.same({ "rewritten t", "insert 2", "dropped t" },
            summary(backlog(PLAIN, "ALTER TABLE t ADD a int; INSERT INTO t VALUES (2); DROP TABLE t")))
    end)

    it("a label that was added, used and renamed has the rows read again", function()
        assert.same({ "insert 1", "rewritten t" }, summary(backlog(
            "CREATE TYPE mood AS ENUM ('ok'); CREATE TABLE t (id int PRIMARY KEY, m mood)",
            "ALTER TYPE mood ADD VALUE 'a'; INSERT INTO t VALUES (1, 'a'); ALTER TYPE mood RENAME VALUE 'a' TO 'b'")))
    end)

    it("tables that swap names never share one", function()
        local events = backlog(PLAIN .. ";CREATE TABLE u (id int PRIMARY KEY)",
            "ALTER TABLE t RENAME TO x; ALTER TABLE u RENAME TO t; ALTER TABLE x RENAME TO u")
        local spare = events[1].table
        assert.same({ "same " .. spare, "same u", "same t" }, summary(events))
        assert.same({ "u", "t", spare },
            { events[1].previous.table, events[2].previous.table, events[3].previous.table })
    end)
end)
