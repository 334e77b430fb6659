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
                pg:warned("the table public.t does not exist")
            end
            db:sql("BEGIN; DROP TABLE IF EXISTS t; CREATE TABLE t (id int PRIMARY KEY);"
                .. "INSERT INTO t VALUES (1); COMMIT")
            local cursor = reader:wait().stderr:match("public.t: it was created again.*from the cursor (%S+)")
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

    it("goes on without a table that was dropped, after its last changes", function()
        local pg = fixture.new(db, { tables = { "t", "u" } }):start()
        pg:stop()
        db:sql("INSERT INTO u VALUES (1); DROP TABLE u; INSERT INTO t VALUES (2)")
        pg:start()
        local changes = pg:journal(2)
        assert.same({ "insert 1", "insert 2" }, summary(changes))
        assert.same({ "id" }, changes[1].primary_key)
        pg:stop()
        pg:start():warned("the table u does not exist")
    end)

    it("keeps a table that is renamed, and says when one loses its key", function()
        local pg = fixture.new(db, { status_interval = "50ms", tables = { "t", "u" } }):start()
        db:sql("ALTER TABLE t RENAME TO renamed; ALTER TABLE u DROP CONSTRAINT u_pkey")
        pg:warned("the table t does not exist")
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
        local events = pg:tail({ "--ops", "schema" })
        db:sql("ALTER PUBLICATION p DROP TABLE u")
        assert.same({ "uncaptured u" }, summary(events:wait_json(1)))
        pg.app:run({ "source", "drop", "app:pg", "--yes" }):succeed()
        assert.same({ "p|t", "" }, { published(), db:sql("SELECT slot_name FROM pg_replication_slots") })
    end)

    local function problems(pg)
        local found = {}
        for _, item in ipairs(pg:status().table_problems or {}) do
            found[item.table] = item.problem
        end
        return found
    end

    it("gives up a table that loses its identity, and takes it back when that is safe", function()
        local pg = fixture.new(db, { status_interval = "20ms" }):start()
        local events = pg:tail({ "--ops", "schema" })
        db:sql("INSERT INTO t VALUES (1); ALTER TABLE t REPLICA IDENTITY NOTHING")
        assert.same({ "uncaptured t" }, summary(events:wait_json(1)))
        assert.matches("has REPLICA IDENTITY NOTHING", problems(pg)["public.t"])
        db:sql("UPDATE t SET id = 2; ALTER TABLE t REPLICA IDENTITY DEFAULT")
        assert.same({ "uncaptured t", "unknown t" }, summary(events:wait_json(2)))
        assert.same({ "moontail_test|t", {} }, { published(), problems(pg) })
    end)

    it("takes in a schema's present and later tables, for a role that is no superuser", function()
        db:sql(([[CREATE ROLE schema_owner LOGIN REPLICATION; GRANT CREATE ON DATABASE %s TO schema_owner;
            CREATE SCHEMA "Shop" AUTHORIZATION schema_owner; CREATE TABLE "Shop".theirs (id int PRIMARY KEY);
            SET ROLE schema_owner; CREATE TABLE "Shop".a (id int PRIMARY KEY); CREATE TABLE "Shop".keyless (id int);
            CREATE VIEW "Shop".v AS SELECT 1]]):format(db.name))
        local pg = fixture.new(db, {
            url = db:url_with({ user = "schema_owner" }), tables = { '"Shop".*' }, status_interval = "20ms",
        }):start()
        assert.equal("moontail_test|a", published())
        assert.matches("has no primary key", problems(pg)["Shop.keyless"])
        assert.matches("only its owner can publish it", problems(pg)["Shop.theirs"])
        assert.matches('ADD TABLE ONLY "Shop"."theirs"', pg.app:run({ "check", "--sql" }).stdout, 1, true)
        local events = pg:tail({ "--ops", "schema,insert" })
        db:sql([[SET ROLE schema_owner; CREATE TABLE "Shop".b (id int PRIMARY KEY)]])
        events:wait_json(1)
        db:sql([[INSERT INTO "Shop".keyless VALUES (1); UPDATE "Shop".keyless SET id = 2;
            INSERT INTO "Shop".b VALUES (3); ALTER TABLE "Shop".keyless ADD PRIMARY KEY (id)]])
        assert.same({ "same b", "insert 3", "added keyless" }, summary(events:wait_json(3)))
    end)

    it("refuses a schema that does not exist", function()
        assert.matches("the schema of pubic.* does not exist",
            fixture.new(db, { tables = { "pubic.*" } }).app:try_exec("").stderr, 1, true)
    end)

    it("is mended where its options are wrong, as after pg_upgrade", function()
        db:sql([[CREATE TABLE g (id int PRIMARY KEY, twice int GENERATED ALWAYS AS (id * 2) STORED);
            ALTER TABLE g REPLICA IDENTITY FULL; INSERT INTO g VALUES (1);
            CREATE PUBLICATION moontail_test FOR TABLE g WITH (publish = 'update')]])
        assert.equal(db.server.version >= 18, db:try("UPDATE g SET id = 1").code ~= 0)
        local pg = fixture.new(db, { tables = { "g" } })
        assert.matches("The source mends that", pg.app:run({ "check" }).stdout)
        pg:start()
        db:sql("UPDATE g SET id = 2; DELETE FROM g")
        assert.same({ "update 2", "delete 2" }, summary(pg:journal(2)))
    end)

    it("names what makes the application's writes fail in a user's", function()
        db:sql([[CREATE TABLE g (id int PRIMARY KEY, n int, twice int GENERATED ALWAYS AS (id * 2) STORED);
            INSERT INTO g VALUES (1, 1)]])
        for _, case in ipairs({
            { 14, "NOTHING", "", "has REPLICA IDENTITY NOTHING" },
            { 15, "DEFAULT", "(n)", "a column list without id" },
            { 15, "DEFAULT", "WHERE (n > 0)", "a row filter on n" },
            { 15, "FULL", "(id, n)", "a column list and REPLICA IDENTITY FULL" },
            { 18, "FULL", "", "publish_generated_columns = stored" },
        }) do
            local version, identity, clause, cause = table.unpack(case)
            if db.server.version >= version then
                db:sql(([[DROP PUBLICATION IF EXISTS p; ALTER TABLE g REPLICA IDENTITY %s;
                    CREATE PUBLICATION p FOR TABLE g %s WITH (publish = 'insert, update')]]):format(identity, clause))
                assert.are_not.equal(0, db:try("UPDATE g SET n = 2").code, cause)
                local check = fixture.new(db, { publication = "p", tables = false }).app:run({ "check" })
                assert.equal(1, check.code)
                assert.matches(cause, check.stdout, 1, true)
            end
        end
    end)

    it("is of no use to a sink that keeps a copy, if it is a user's that leaves out operations", function()
        db:sql("CREATE PUBLICATION p FOR TABLE t WITH (publish = 'insert')")
        local pg = fixture.new(db, { publication = "p", status_interval = "20ms" })
        for name, keeps_copy in pairs({ copy = true, log = false }) do
            local script = "return { sweeps = %s, snapshot_end = print, handler = function() print('%s got') end }"
            pg.app:write(name .. ".lua", script:format(keeps_copy, name))
            table.insert(pg.entries, {
                name = name, kind = "cdc.sink", from = "app:pg", source = name .. ".lua", snapshot = keeps_copy,
                capabilities = { "cdc:subscribe:*" }, lifecycle = { restart = { max_delay = "1s" } },
            })
        end
        pg:configure()
        local fix = [[ALTER PUBLICATION "p" SET (publish = 'insert, update, delete, truncate')]]
        assert.matches(fix, pg.app:run({ "check" }).stdout, 1, true)
        pg:start().host:wait_for("does not send updates or deletes. Run " .. fix)
        wait.eventually(function() return pg.app:subscription("ext:log").state == "active" end)
        db:sql("INSERT INTO t VALUES (1)")
        pg.host:wait_for("log got")
        assert.not_matches("copy got", pg.host.stdout .. pg.host.stderr)
        db:sql(fix)
        pg.host:wait_for("copy got")
    end)

    it("that leaves out operations makes `check` refuse a mirror and a sink that refreshes, with the fix", function()
        db:sql("CREATE PUBLICATION p FOR TABLE t WITH (publish = 'insert')")
        local function sink(name, settings)
            settings.name, settings.kind, settings.from = name, "cdc.sink", "app:pg"
            settings.capabilities = { "cdc:subscribe:*", "db:app:replica" }
            return settings
        end
        local app = fixture.new(db, { publication = "p" }, {
            { name = "replica", kind = "db.sql.sqlite", file = "replica.db" },
            sink("mirror", { use = "sql", config = { db = "app:replica" } }),
            sink("index", { source = "sink.lua", refresh = true }),
            sink("log", { source = "sink.lua" }),
        }).app
        app:write("sink.lua", "return { handler = print }")
        local fix = [[ALTER PUBLICATION "p" SET (publish = 'insert, update, delete, truncate')]]
        local check, refused = app:run({ "check" }), {}
        for id, problem in check.stdout:gmatch("problem +(app:%a+): ([^\n]*)") do
            assert.matches("does not send updates or deletes. Run " .. fix, problem, 1, true)
            refused[id] = true
        end
        assert.same({ 1, { ["app:mirror"] = true, ["app:index"] = true } }, { check.code, refused })
        db:sql(fix)
        app:run({ "check" }):succeed()
    end)

    it("refuses a parent without its children by inheritance, and says when it gains one", function()
        db:sql("CREATE TABLE child (PRIMARY KEY (id)) INHERITS (t)")
        local pg = fixture.new(db, { status_interval = "20ms" })
        for _, run in ipairs({ pg.app:run({ "check" }), pg.app:try_exec("") }) do
            assert.equal(1, run.code)
            assert.matches("public.child, which is not captured. Capture the child too", run.stdout .. run.stderr)
        end
        pg:configure({ tables = { "t", "child" } })
        pg:start()
        db:sql("INSERT INTO child VALUES (1); CREATE TABLE later () INHERITS (t)")
        assert.equal("child", pg:journal(1)[1].table)
        pg:warned("public.later, which is not captured")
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
