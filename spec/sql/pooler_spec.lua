local fixture = require("spec.postgres.fixture")
local harness = require("spec.sql.harness")
local pgbouncer = require("spec.support.pgbouncer")
local postgres = require("spec.support.postgres")
local project = require("spec.support.project")
local proxy = require("spec.support.proxy")
local wait = require("spec.support.wait")

local SETTINGS = [[SELECT string_agg(name || '=' || setting, ' ' ORDER BY name) FROM pg_settings WHERE name IN
    ('DateStyle', 'IntervalStyle', 'TimeZone', 'extra_float_digits', 'bytea_output', 'search_path', 'row_security')]]

local function project_on(url)
    return project.new({ { name = "db", kind = "db.sql.postgres", url = url } })
end

describe("sql through PgBouncer", function()
    local db
    before_each(function()
        db = postgres.database()
        db:sql("CREATE TABLE t (id int PRIMARY KEY, v text)")
    end)

    it("leaves nothing on the backend that other clients share", function()
        local pooled = pgbouncer.start(db, { default_pool_size = 1 })
        local before = pooled:sql(SETTINGS)
        harness.run(project_on(pooled.url), [[
            for i = 1, 200 do assert(db:query("SELECT $1::int + " .. i .. " AS n", { 1 })[1].n == i + 1) end
            assert(db:execute("INSERT INTO t VALUES (1, 'a'); INSERT INTO t VALUES (2, 'b')").rows_affected == 2)
            assert(fails("INVALID", db:execute("SET search_path = other")):message():find("SET LOCAL"))
            local tx = assert(db:begin())
            assert(tx:execute("SET LOCAL search_path = other") and tx:commit() and count() == 2)
        ]])
        assert.equal(before, pooled:sql(SETTINGS))
        assert.equal("0", pooled:sql("SELECT count(*) FROM pg_prepared_statements"))
    end)

    it("refuses a setting for the session wherever a text has it, and takes its look-alikes", function()
        local pooled = pgbouncer.start(db, { default_pool_size = 1 })
        harness.run(project_on(pooled.url), [=[
            for _, text in ipairs({
                "SELECT 1; SET app.user_id = 7", "/* a /* b */ */ -- c\n set/**/role postgres", "SELECT 'a'; RESET ALL",
                "SELECT E'\\'', $x$ $$ $x$; SET SESSION app.user_id = 7", "SET local_preload_libraries = ''",
                "SELECT pg_catalog.SET_CONFIG('app.user_id', coalesce('7', 'true'), false)",
                "DO $b$ BEGIN IF true THEN SET app.user_id = 7; END IF; END $b$",
                "DO LANGUAGE plpgsql 'BEGIN PERFORM set_config(''app.user_id'', ''7'', false); END'",
            }) do
                assert(fails("INVALID", db:execute(text)):message():find("SET LOCAL"), text)
            end
            fails("INVALID", db:query("SELECT set_config('app.user_id', '7', $1)", { false }))
            assert(db:execute("DO $$ BEGIN SET LOCAL app.user_id = 7; UPDATE t SET v = '; SET a'; END $$"))
            assert(db:execute([[INSERT INTO t VALUES (1, '''; SET a'); UPDATE t
                SET v = $$; SET a$$ -- ; SET a
                ; SET LOCAL app.user_id = 8; SELECT set_config('app.user_id', (9)::text, TRUE) AS "; SET a"]]))
        ]=])
        assert.equal("", pooled:sql("SELECT current_setting('app.user_id', true)"))
    end)

    for _, mode in ipairs({ "transaction", "session" }) do
        it("gives the same values whatever the backend's settings, in " .. mode .. " mode", function()
            for _, setting in ipairs({ "IntervalStyle = sql_standard", "extra_float_digits = -5",
                "TimeZone = 'Asia/Tokyo'", "DateStyle = German", "bytea_output = escape" }) do
                db:sql(("ALTER DATABASE %s SET %s"):format(db.name, setting))
            end
            local pooled = pgbouncer.start(db, { pool_mode = mode, server_reset_query_always = 1 })
            harness.run(project_on(pooled.url), [[
                local function check(on)
                    local row = assert(on:query([=[SELECT '1 day'::interval AS i, 0.1::float8 + $1 AS f,
                        '2024-02-03 12:00'::timestamptz AS t, '\x00'::bytea::text AS b]=], { 0.2 }))[1]
                    assert(row.i == "P1D" and row.f == 0.1 + 0.2 and row.b == "\\x00", json.encode(row))
                    assert(row.t == "2024-02-03T12:00:00Z", row.t)
                end
                check(db)
                check(db)
                local tx = assert(db:begin({ isolation = "serializable" }))
                check(tx)
                assert(tx:execute("SET LOCAL extra_float_digits = 0"))
                check(tx)
                assert(tx:execute("COMMIT AND CHAIN"))
                check(tx)
                assert(tx:commit())
                assert(db:execute("INSERT INTO t VALUES (1, '1 day'::interval::text)"))
            ]])
            assert.equal("P1D", db:sql("SELECT v FROM t"))
        end)
    end

    it("keeps the meaning of transactions, and of statements that refuse one", function()
        db:sql([[CREATE TYPE mood AS ENUM ('ok'); CREATE TABLE late (id int UNIQUE DEFERRABLE INITIALLY DEFERRED);
            CREATE PROCEDURE put(n int) LANGUAGE plpgsql AS 'BEGIN INSERT INTO t VALUES (n); COMMIT; END']])
        harness.run(project_on(pgbouncer.start(db).url), [[
            assert(db:execute("VACUUM t") and db:query("CREATE INDEX CONCURRENTLY ON t (v)"))
            assert(db:execute("CALL put($1)", { 1 }) and db:execute("CALL put(2)") and count() == 2)
            fails("CONFLICT", db:execute("INSERT INTO t VALUES ($1)", { 1 }))
            fails("CONFLICT", db:execute("INSERT INTO late VALUES ($1), ($1)", { 1 }))
            fails("INVALID", db:execute("INSERT INTO t VALUES (3); COMMIT; VACUUM t"))
            assert(db:query("BEGIN") and db:execute("DELETE FROM t", {}) and db:execute("ROLLBACK") and count() == 3)
            assert(assert(db:prepare("SELECT $1::mood[] AS m")):query({ { "ok" } })[1].m[1] == "ok")
            local tx = assert(db:begin())
            assert(tx:execute("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ") and tx:savepoint("s"))
            assert(not tx:query("SELECT 1 / 0") and tx:rollback_to("s") and tx:execute("DELETE FROM t", {}))
            assert(fails("CONFLICT", db:execute("DELETE FROM t", {})):details().code == "DEADLOCK")
            assert(tx:commit() and count() == 0)
        ]])
    end)

    it("waits for a slow statement, also when the pooler has no other backend", function()
        for _, size in ipairs({ 1, 2 }) do
            local pooled = pgbouncer.start(db, { default_pool_size = size })
            harness.run(project_on(pooled.url .. "?connect_timeout=2"), [[assert(db:query("SELECT pg_sleep(4.5)"))]])
        end
    end)

    it("gives up a silent link, and frees the locks of its transaction", function()
        local link = proxy.start(pgbouncer.start(db).port)
        local app = project_on(db:url_with({ port = link.port, query = "connect_timeout=2" }))
        local script = app:start_exec(harness.prelude .. [[
            local tx = assert(db:begin())
            assert(tx:execute("INSERT INTO t VALUES (1, 'lost')"))
            print("open")
            while tx:query("SELECT 1") do time.sleep("10ms") end
            assert(db:execute("INSERT INTO t VALUES (1, 'again')"))
        ]]):wait_for("open")
        link:silence()
        script:succeed()
        assert.equal("again", db:sql("SELECT v FROM t"))
    end)

    it("serves a mirror", function()
        local source = postgres.database()
        source:sql("CREATE TABLE spans (id int PRIMARY KEY, v interval); INSERT INTO spans VALUES (1, '1 day')")
        fixture.new(source, { tables = { "public.spans" } }, {
            { name = "db", kind = "db.sql.postgres", url = pgbouncer.start(db).url },
            { name = "mirror", kind = "cdc.sink", from = "app:pg", use = "sql", config = { db = "app:db" },
              capabilities = { "cdc:subscribe:*", "db:app:db" }, snapshot = true },
        }).app:start_host():wait_for("is complete")
        source:sql("INSERT INTO spans VALUES (2, '-1 year 2 hours'); UPDATE spans SET id = 3 WHERE id = 1")
        local query = "SELECT * FROM spans ORDER BY id"
        wait.passes(function() assert.equal(source:sql(query), db:sql(query)) end)
    end)

    it("is no way for a source, which says so before it sets anything", function()
        local pooled = pgbouncer.start(db)
        local before = pooled:sql(SETTINGS)
        assert.matches("Connect to Postgres itself", fixture.new(pooled).app:run({ "check" }).stdout)
        assert.equal(before, pooled:sql(SETTINGS))
    end)
end)
