local fixture = require("spec.postgres.fixture")
local postgres = require("spec.support.postgres")
local project = require("spec.support.project")
local wait = require("spec.support.wait")

local summary = fixture.summary

describe("a source's own publication", function()
    local db
    before_each(function()
        db = postgres.database()
        db:sql("CREATE TABLE t (id int PRIMARY KEY); CREATE TABLE u (id int PRIMARY KEY)")
    end)

    local function published()
        return db:sql("SELECT pubname, tablename FROM pg_publication LEFT JOIN pg_publication_tables USING (pubname)"
            .. " ORDER BY 1, 2")
    end

    for cause, schema in pairs({
        ["has no primary key"] = "CREATE TABLE bad (id int)",
        ["has a deferrable primary key"] = "CREATE TABLE bad (id int PRIMARY KEY DEFERRABLE)",
        ["has REPLICA IDENTITY NOTHING"] = [[CREATE TABLE bad (id int PRIMARY KEY);
            ALTER TABLE bad REPLICA IDENTITY NOTHING]],
        ["has lost the index"] = [[CREATE TABLE bad (id int NOT NULL); CREATE UNIQUE INDEX i ON bad (id);
            ALTER TABLE bad REPLICA IDENTITY USING INDEX i; DROP INDEX i]],
        ["public.part has no primary key"] = [[CREATE TABLE bad (id int) PARTITION BY LIST (id);
            ALTER TABLE bad REPLICA IDENTITY FULL; CREATE TABLE part PARTITION OF bad DEFAULT]],
        ["is not logged"] = "CREATE UNLOGGED TABLE bad (id int PRIMARY KEY)",
        ["is a view"] = "CREATE VIEW bad AS SELECT * FROM u",
    }) do
        it(("refuses, before anything changes, a table that %s"):format(cause), function()
            db:sql(schema .. "; INSERT INTO bad VALUES (1)")
            local refused = fixture.new(db, { tables = { "t", "bad" } }).app:try_exec("")
            assert.equal(1, refused.code)
            assert.matches(cause, refused.stderr, 1, true)
            assert.same({ "", "" }, { published(), db:sql("SELECT slot_name FROM pg_replication_slots") })
            db:sql("UPDATE bad SET id = 2; DELETE FROM bad")
        end)
    end

    it("never gives a delete without its key", function()
        db:sql("CREATE TABLE g (a int, id int GENERATED ALWAYS AS (a + 1) STORED PRIMARY KEY)")
        db:sql("INSERT INTO g VALUES (1)")
        local pg = fixture.new(db, { tables = { "g" } })
        if db.server.version < 18 then
            return assert.matches("REPLICA IDENTITY FULL", pg:start_faulted("has a generated column"))
        end
        pg:start()
        db:sql("DELETE FROM g")
        assert.same({ "delete 2" }, summary(pg:journal(1)))
    end)

    it("follows a change of `tables`", function()
        local pg = fixture.new(db):start()
        assert.equal("moontail_test|t", published())
        pg:configure({ tables = { "U" } })
        pg.app:run({ "reload" }):succeed()
        pg:await("running")
        assert.equal("moontail_test|u", published())
        db:sql("INSERT INTO t VALUES (1); INSERT INTO u VALUES (2)")
        assert.same({ "insert 2" }, summary(pg:journal(1)))
    end)

    it("is not touched by a second host that names the same slot", function()
        fixture.new(db):start()
        assert.matches("is in use by Postgres process", fixture.new(db, { tables = { "u" } }).app:try_exec("").stderr)
        assert.equal("moontail_test|t", published())
    end)

    it("has no gap where `tables` takes a table out and back in", function()
        local pg = fixture.new(db, { tables = { "t", "u" } }):start()
        for id, tables in ipairs({ { "t" }, { "t", "u" }, { "t", "u" } }) do
            pg:stop()
            pg:configure({ tables = tables })
            db:sql(("INSERT INTO t VALUES (%d)"):format(id))
            pg:start()
        end
        assert.same({ "insert 1", "insert 2", "insert 3" }, summary(pg:journal(3)))
    end)

    it("takes over from a user's with no gap, through a backlog", function()
        db:sql("CREATE PUBLICATION p FOR TABLE t")
        local pg = fixture.new(db, { publication = "p" }):start()
        pg:stop()
        db:sql("INSERT INTO t VALUES (1); INSERT INTO u VALUES (9)")
        pg:configure({ publication = false, tables = { "t", "u" } })
        pg:start()
        db:sql("INSERT INTO u VALUES (2)")
        pg:catch_up()
        db:sql("DROP PUBLICATION p; INSERT INTO t VALUES (3)")
        assert.same({ "insert 1", "insert 2", "insert 3" }, summary(pg:journal(3)))
    end)

    it("hands over to a user's that is newer than the backlog, and goes", function()
        local pg = fixture.new(db):start()
        pg:stop()
        local writer = db:session()
        writer:sql("BEGIN; INSERT INTO t VALUES (1)")
        db:sql("CREATE PUBLICATION p FOR TABLE u; ALTER PUBLICATION moontail_test ADD TABLE u")
        writer:sql("INSERT INTO u VALUES (2); COMMIT")
        pg:configure({ publication = "p", tables = false })
        pg:start()
        db:sql("INSERT INTO u VALUES (3)")
        assert.same({ "insert 2", "insert 3" }, summary(pg:journal(2)))
        assert.equal("p|u", published())
    end)

    it("has a gap if the user's that it takes over from is gone", function()
        db:sql("CREATE PUBLICATION p FOR TABLE t")
        local pg = fixture.new(db, { publication = "p" }):start()
        pg:stop()
        db:sql("INSERT INTO t VALUES (1); DROP PUBLICATION p")
        pg:configure({ publication = false })
        assert.matches("source reset", pg:start_faulted("moontail_test did not exist"))
    end)

    for when, drop in pairs({ ["at once"] = false, ["after a while"] = true }) do
        it(("gets back a table that was recreated %s, after one gap"):format(when), function()
            local pg = fixture.new(db, { status_interval = "50ms" }):start()
            local reader = pg:tail()
            if drop then
                db:sql("DROP TABLE t")
                pg:warned("public.t was dropped")
            end
            db:sql("BEGIN; DROP TABLE IF EXISTS t; CREATE TABLE t (id int PRIMARY KEY);"
                .. "INSERT INTO t VALUES (1); COMMIT")
            local cursor = reader:wait().stderr:match("public.t was created again.*from the cursor (%S+)")
            db:sql("INSERT INTO t VALUES (2)")
            pg:stop()
            pg:start()
            db:sql("INSERT INTO t VALUES (3)")
            assert.same({ "insert 2", "insert 3" }, summary(pg:tail({ "--after", assert(cursor) }):wait_json(2)))
        end)
    end

    it("gives way to one of all tables, under which a recreated table is no gap", function()
        db:sql("CREATE PUBLICATION p FOR ALL TABLES")
        local pg = fixture.new(db, { publication = "p", status_interval = "50ms" }):start()
        db:sql("BEGIN; DROP TABLE t; CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t VALUES (1); COMMIT")
        pg:warned("public.t was replaced by a new table")
        db:sql("INSERT INTO t VALUES (2)")
        assert.same({ "insert 1", "insert 2" }, summary(pg:journal(2)))
    end)

    it("stores nothing of a masked table under a new name, until the mask follows", function()
        db:sql("ALTER TABLE t ADD pad int, ADD email text")
        local pg = fixture.new(db, { status_interval = "50ms", mask = { t = { "email" } }, tables = { "t" } }):start()
        db:sql("ALTER TABLE t RENAME TO people")
        pg.host:wait_for("the masked table public.t was renamed to public.people")
        db:sql("ALTER TABLE people DROP pad; INSERT INTO people VALUES (1, 'secret')")
        pg:stop()
        pg:configure({ tables = { "people" }, mask = { people = { "email" } } })
        assert.same({ id = 1, email = "[masked]" }, pg:start():journal(1)[1].after)
    end)

    it("sees that a masked table was renamed in the middle of a look at the catalog", function()
        db:sql("ALTER TABLE t ADD email text")
        local pg = fixture.new(db, { status_interval = "50ms", mask = { t = { "email" } }, tables = { "t" } }):start()
        -- A look reads the slot after the tables, and before it compares them with what they were.
        db:sql([[BEGIN; LOCK pg_replication_slots;
            DO $$ BEGIN
                WHILE NOT EXISTS (SELECT FROM pg_locks WHERE relation = 'pg_replication_slots'::regclass
                    AND NOT granted) LOOP
                    PERFORM pg_sleep(0.005);
                END LOOP;
            END $$;
            ALTER TABLE t RENAME TO people; COMMIT]])
        pg.host:wait_for("the masked table public.t was renamed to public.people")
    end)

    it("goes on without a table that was dropped, after its last changes", function()
        local pg = fixture.new(db, { tables = { "t", "u" } }):start()
        pg:stop()
        db:sql("INSERT INTO u VALUES (1); DROP TABLE u; INSERT INTO t VALUES (2)")
        pg:start():warned("public.u was dropped")
        local changes = pg:journal(2)
        assert.same({ "insert 1", "insert 2" }, summary(changes))
        assert.same({ "id" }, changes[1].primary_key)
        pg:stop()
        pg:start():warned("the table u does not exist")
    end)

    it("keeps a table that is renamed, and says when one loses its key", function()
        local pg = fixture.new(db, { status_interval = "50ms", tables = { "t", "u" } }):start()
        db:sql("ALTER TABLE t RENAME TO renamed; ALTER TABLE u DROP CONSTRAINT u_pkey")
        pg:warned("public.t was renamed to public.renamed")
        pg:warned("public.u has no primary key")
        db:sql("INSERT INTO renamed VALUES (1)")
        pg:stop()
        pg:start()
        db:sql("INSERT INTO renamed VALUES (2)")
        local changes = pg:journal(2)
        assert.same({ "renamed", "renamed" }, { changes[1].table, changes[2].table })
    end)

    it("is not made for a user's, whose loss of a table is reported", function()
        db:sql("CREATE PUBLICATION p FOR TABLE t, u")
        local pg = fixture.new(db, { publication = "p", tables = false, status_interval = "50ms" }):start()
        db:sql("ALTER PUBLICATION p DROP TABLE u")
        pg:warned("public.u is no longer captured")
        pg.app:run({ "source", "drop", "app:pg", "--yes" }):succeed()
        assert.same({ "p|t", "" }, { published(), db:sql("SELECT slot_name FROM pg_replication_slots") })
    end)

    it("has, for `tail`, every table that is safe, and goes even after a kill", function()
        db:sql("CREATE TABLE keyless (id int); INSERT INTO keyless VALUES (1)")
        local app = project.new()
        local function tail()
            return app:start({ "tail", db.url }):wait_for("listening")
        end
        local function count()
            return db:value("SELECT count(*) FROM pg_publication")
        end
        local first = tail()
        tail():kill()
        wait.eventually(function() return db:value("SELECT count(*) FROM pg_replication_slots") == 1 end)
        local last = tail()
        assert.equal(2, count())
        db:sql("UPDATE keyless SET id = 2; INSERT INTO t VALUES (1); INSERT INTO u VALUES (2)")
        for _, child in ipairs({ first, last }) do
            assert.same({ "insert 1", "insert 2" }, summary(child:wait_json(2)))
            assert.matches("public.keyless has no primary key", child:stop().stderr)
        end
        assert.equal(0, count())
    end)
end)
