local mirror = require("spec.sql.mirror")
local postgres = require("spec.support.postgres")
local project = require("spec.support.project")
local wait = require("spec.support.wait")

describe("pg_upgrade from 17 to 18", function()
    it("leaves the application able to write, and a mirror equal after a reset #conda #release", function()
        local old = postgres.start({ version = 17 })
        local db = old:database()
        db:sql([[CREATE TABLE t (id int PRIMARY KEY, n int, twice int GENERATED ALWAYS AS (n * 2) STORED);
            ALTER TABLE t REPLICA IDENTITY FULL; INSERT INTO t VALUES (1, 1), (2, 2)]])
        local app = project.new({
            { name = "pg", kind = "db.cdc.postgres", url = db.url, slot_name = "test", tables = { "public.t" } },
            { name = "replica", kind = "db.sql.sqlite", file = "replica.db" },
            { name = "mirror", kind = "cdc.sink", from = "app:pg", use = "sql", config = { db = "app:replica" },
              capabilities = { "cdc:subscribe:*", "db:app:replica" }, snapshot = true },
        })
        app:start_host():wait_for("is complete"):stop():succeed()
        wait.passes(function() db:sql("SELECT pg_replication_slot_advance('test', pg_current_wal_lsn())") end)
        old:stop()
        local new = postgres.start({ version = 18, port = old.port, start = false })
        new:as_owner({ new:program("pg_checksums"), "--disable", "--no-sync", new.data })
        new:as_owner({ new:program("pg_upgrade"), "--no-sync", "-U", "postgres", "-b", old.bin, "-d", old.data,
            "-D", new.data })
        db = new:start():connect(db.name)
        assert.are_not.equal(0, db:try("UPDATE t SET n = 3").code)
        assert.matches("UPDATE and DELETE fail", app:run({ "check" }).stdout)

        app:start_host():wait_for("another Postgres cluster")
        db:sql("UPDATE t SET n = 3; DELETE FROM t WHERE id = 2")
        app:run({ "source", "reset", "app:pg", "--yes" }):succeed()
        local replica = app:sqlite("replica.db")
        wait.passes(function() assert.equal(mirror.contents(db), mirror.contents(replica)) end)
    end)
end)
