local fixture = require("spec.projection.fixture")
local wait = require("spec.support.wait")

local POINTS = "SELECT * FROM mat_points ORDER BY 1"
local SCRIPTED = "SELECT * FROM mat_scripted ORDER BY 1"
local LEDGER = [[
    CREATE TABLE ledger (id int PRIMARY KEY, user_id int, amount int, note text);
    CREATE TABLE mat_scripted (user_id int PRIMARY KEY, total bigint);
    INSERT INTO ledger VALUES (1, 1, 10, 'A'), (2, 2, 20, 'B');
]]

local function start(engine, projections, sql)
    return fixture.new(engine, { sql = sql or LEDGER, projections = projections }):start_filled()
end

local function both(engine)
    return start(engine, { points = fixture.points(), s = fixture.scripted({}) })
end

local function await_both(rig, rows)
    rig:await(POINTS, rows)
    rig:await(SCRIPTED, rows)
    rig:await_healthy("points")
    rig:await_healthy("s")
end

local function await_unhealthy(rig, pattern, name)
    wait.passes(function() assert.matches(pattern, rig:subscription(name).error) end)
end

local function of_query(query)
    return { points = fixture.points({ query = query }) }
end

for _, engine in ipairs(fixture.engines) do
    describe("a projection on " .. engine, function()
        it("needs no rebuild for a new nullable column, or one that its query does not use", function()
            local rig = start(engine)
            for id, migration in ipairs({ "ADD extra int", "RENAME note TO remark", "DROP COLUMN remark" }) do
                local events = rig:entry("changes").events
                rig.db:sql("ALTER TABLE ledger " .. migration)
                wait.eventually(function() return rig:entry("changes").events > events end, "the schema event")
                rig.db:sql(("INSERT INTO ledger (id, user_id, amount) VALUES (%d, 3, 1)"):format(10 + id))
                rig:await("SELECT total FROM mat_points WHERE user_id = 3", tostring(id))
            end
            rig:await_healthy()
            assert.equal(1, rig:rebuilds())
        end)

        it("is not healthy while a column of its query is gone, and follows the new one", function()
            local rig = both(engine)
            rig.db:sql("ALTER TABLE ledger RENAME amount TO old_amount")
            await_unhealthy(rig, "amount", "points")
            await_unhealthy(rig, "amount", "s")
            assert.equal("1|10\n2|20", rig.db:sql(POINTS))
            assert.equal("1|10\n2|20", rig.db:sql(SCRIPTED))
            rig.db:sql("ALTER TABLE ledger ADD amount int DEFAULT 3")
            await_both(rig, "1|3\n2|3")
        end)

        it("follows a view that is made again below the one that its query reads", function()
            local views = [[CREATE VIEW scaled AS SELECT user_id, amount * %d AS amount FROM ledger;
                CREATE VIEW shown AS SELECT user_id, amount FROM scaled;]]
            local query = "SELECT sum(amount) AS total FROM shown WHERE user_id = $1 GROUP BY user_id"
            local rig = start(engine, of_query(query), LEDGER .. views:format(1))
            for factor = 2, 3 do
                rig.db:sql("BEGIN; DROP VIEW shown; DROP VIEW scaled;" .. views:format(factor) .. "COMMIT")
                rig:await(POINTS, ("1|%d\n2|%d"):format(10 * factor, 20 * factor))
            end
            rig:await_healthy()
            assert.equal(3, rig:rebuilds())
        end)

        it("follows a column that is dropped and added again", function()
            local rig = start(engine, of_query("SELECT count(note) AS notes FROM ledger WHERE user_id = $1"))
            rig.db:sql("BEGIN; ALTER TABLE ledger DROP COLUMN note; ALTER TABLE ledger ADD note text; COMMIT")
            rig:await(POINTS, "1|0\n2|0")
        end)

        it("follows two columns that trade their names", function()
            local rig = both(engine)
            rig.db:sql([[BEGIN; ALTER TABLE ledger RENAME id TO x; ALTER TABLE ledger RENAME amount TO id;
                         ALTER TABLE ledger RENAME x TO amount; COMMIT]])
            await_both(rig, "1|1\n2|2")
        end)

        it("is not healthy while a routing column is gone, though its query holds", function()
            local query = "SELECT amount FROM ledger WHERE id = $1"
            local rig = start(engine, of_query(query))
            rig.db:sql("ALTER TABLE ledger RENAME user_id TO owner")
            await_unhealthy(rig, "user_id")
            rig.db:sql("UPDATE ledger SET amount = 5; ALTER TABLE ledger RENAME owner TO user_id")
            rig:await(POINTS, "1|5\n2|5")
            rig:await_healthy()
        end)

        it("follows a table that is renamed away and back, or made again", function()
            local rig = both(engine)
            rig.db:sql("ALTER TABLE ledger RENAME TO old")
            await_unhealthy(rig, "ledger", "points")
            await_unhealthy(rig, "ledger", "s")
            rig.db:sql("UPDATE old SET amount = 1; ALTER TABLE old RENAME TO ledger")
            await_both(rig, "1|1\n2|1")
            local identity = engine == "postgres" and "ALTER TABLE ledger REPLICA IDENTITY FULL;" or ""
            rig.db:sql([[BEGIN; DROP TABLE ledger; CREATE TABLE ledger (id int PRIMARY KEY, user_id int, amount int);
                         INSERT INTO ledger VALUES (1, 3, 3);]] .. identity .. "COMMIT")
            await_both(rig, "3|3")
        end)

        it("gives its output the new column of a `SELECT *`", function()
            local rig = start(engine, of_query("SELECT * FROM ledger WHERE user_id = $1"))
            rig.db:sql("CREATE VIEW dependent AS SELECT amount FROM mat_points")
            rig.db:sql("ALTER TABLE ledger ADD extra int DEFAULT 7")
            rig:await(POINTS, "1|1|10|A|7\n2|2|20|B|7")
        end)
    end)
end

describe("a projection on postgres", function()
    it("rebuilds once for ten conversions in a row", function()
        local rig = start("postgres")
        rig.app:run({ "subscription", "pause", "points" }):succeed()
        for i = 1, 10 do
            rig.db:sql("ALTER TABLE ledger ALTER amount TYPE int USING amount + 1")
            rig.db:sql(("INSERT INTO ledger VALUES (%d, 3, 0)"):format(10 + i))
        end
        rig.app:run({ "subscription", "resume", "points" }):succeed()
        rig:await(POINTS, "1|20\n2|30\n3|45")
        rig:await_healthy()
        assert.equal(2, rig:rebuilds())
    end)

    it("alters its output in place when the query's types change", function()
        local rig = start("postgres", of_query("SELECT amount, note FROM ledger WHERE user_id = $1"))
        rig.db:sql("CREATE INDEX kept ON mat_points (amount)")
        rig.db:sql([[ALTER TABLE ledger ALTER user_id TYPE text, ALTER amount TYPE numeric(9,2) USING amount / 8.0,
                                        ALTER note TYPE int USING ascii(note)]])
        rig:await(POINTS, "1|1.25|65\n2|2.50|66")
        local types = "SELECT DISTINCT pg_typeof(user_id), pg_typeof(note), to_regclass('kept') FROM mat_points"
        assert.equal("text|integer|kept", rig.db:sql(types))
        rig:await_healthy()
    end)

    it("follows a function that is replaced below a view", function()
        local rate = "CREATE OR REPLACE FUNCTION rate() RETURNS int LANGUAGE sql AS 'SELECT %d';"
        local view = "CREATE VIEW shown AS SELECT user_id, amount * rate() AS amount FROM ledger"
        local query = "SELECT sum(amount) AS total FROM shown WHERE user_id = $1 GROUP BY user_id"
        local rig = start("postgres", of_query(query), LEDGER .. rate:format(1) .. view)
        rig.db:sql(rate:format(2))
        rig:await(POINTS, "1|20\n2|40")
    end)

    it("follows a renamed enum label", function()
        local sql = LEDGER .. "CREATE TYPE mood AS ENUM ('sad'); ALTER TABLE ledger ADD mood mood DEFAULT 'sad'"
        local rig = start("postgres", of_query("SELECT mood::text FROM ledger WHERE user_id = $1"), sql)
        rig.db:sql("ALTER TYPE mood RENAME VALUE 'sad' TO 'blue'")
        rig:await(POINTS, "1|blue\n2|blue")
    end)

    it("rebuilds for a new nullable column if its query takes whole rows", function()
        local rig = start("postgres", of_query("SELECT to_jsonb(l) ? 'extra' AS has FROM ledger l WHERE user_id = $1"))
        rig.db:sql("ALTER TABLE ledger ADD extra int")
        rig:await(POINTS, "1|t\n2|t")
    end)

    it("recomputes only the targets of an attached partition, and all when one leaves", function()
        local rig = start("postgres", nil, [[
            CREATE TABLE ledger (id int, user_id int, amount int) PARTITION BY RANGE (id);
            CREATE TABLE low PARTITION OF ledger FOR VALUES FROM (0) TO (10);
            CREATE TABLE high (LIKE ledger);
            ALTER TABLE low REPLICA IDENTITY FULL; ALTER TABLE high REPLICA IDENTITY FULL;
            INSERT INTO ledger VALUES (1, 1, 1), (2, 2, 2); INSERT INTO high VALUES (11, 2, 5), (12, 3, 3)]])
        rig.db:sql("UPDATE mat_points SET total = -1")
        rig.db:sql("ALTER TABLE ledger ATTACH PARTITION high FOR VALUES FROM (10) TO (20)")
        rig:await(POINTS, "1|-1\n2|7\n3|3")
        rig.db:sql("TRUNCATE low")
        rig:await(POINTS, "2|5\n3|3")
        rig.db:sql("ALTER TABLE ledger DETACH PARTITION high")
        rig:await(POINTS, "")
        rig:await_healthy()
    end)

    it("rebuilds after counting a partition that the source never saw, though the host was killed", function()
        local rig = fixture.new("postgres", { source = { status_interval = "30s" }, sql = [[
            CREATE TABLE ledger (id int, user_id int, amount int) PARTITION BY RANGE (id);
            CREATE TABLE low PARTITION OF ledger FOR VALUES FROM (0) TO (10);
            CREATE TABLE high (LIKE ledger);
            ALTER TABLE low REPLICA IDENTITY FULL; ALTER TABLE high REPLICA IDENTITY FULL;
            INSERT INTO high VALUES (11, 1, 100)]] }):start_filled()
        local function count_briefly(total)
            rig.db:sql("ALTER TABLE ledger ATTACH PARTITION high FOR VALUES FROM (10) TO (20)")
            rig.db:sql("INSERT INTO ledger VALUES (1, 1, 1)")
            rig:await(POINTS, "1|" .. 100 + total)
        end
        count_briefly(1)
        rig.db:sql("ALTER TABLE ledger DETACH PARTITION high")
        rig:await(POINTS, "1|1")
        count_briefly(2)
        rig.host:kill()
        rig.db:sql("DROP TABLE high")
        rig:start():await(POINTS, "1|2")
    end)

    for name, fields in pairs({
        recomputing = { query = "SELECT sum(amount * rate) AS total FROM ledger, rates WHERE user_id = $1" },
        deriving = { tables = { ledger = { column = "id", via = "SELECT user_id FROM ledger, rates WHERE id = $1" } } },
    }) do
        it("gives way to a migration of two tables while " .. name, function()
            local rates = "CREATE TABLE rates AS SELECT 1 AS rate"
            local rig = start("postgres", { points = fixture.points(fields) }, LEDGER .. rates)
            local migration = rig.db:session()
            migration:sql("BEGIN; ALTER TABLE rates ADD note text")
            rig.db:sql("UPDATE ledger SET amount = 11 WHERE id = 1")
            local waits = "SELECT count(*) FROM pg_locks WHERE relation = 'rates'::regclass AND NOT granted"
            rig:await(waits, "1")
            -- By then the projection has had its one look for a deadlock, so the migration's look would find it.
            migration:sql("SELECT pg_sleep(1.1); ALTER TABLE ledger ADD more text; COMMIT")
            rig:await(POINTS, "1|11\n2|20")
            rig:await_healthy()
            assert.not_matches("lock timeout", rig.host.stderr)
        end)
    end

    it("lets the application rename labels and replace the types of its key and results", function()
        local query = "SELECT max(mood) AS top, array_agg(mood) AS moods, (array_agg(fee))[1] AS fee"
            .. " FROM ledger WHERE mood = $1 GROUP BY mood"
        local by_mood = { tables = { ledger = "mood" }, key = "mood", query = query }
        local rig = start("postgres", { points = by_mood }, [[
            CREATE TYPE mood AS ENUM ('sad', 'glad'); CREATE DOMAIN cost AS numeric(4, 1);
            CREATE TABLE ledger (id int PRIMARY KEY, mood mood, fee cost);
            INSERT INTO ledger VALUES (1, 'sad', 1.5), (2, 'glad', 2)]])
        rig.db:sql("UPDATE ledger SET fee = 3 WHERE id = 1; ALTER TYPE mood RENAME VALUE 'sad' TO 'low'")
        rig:await(POINTS, "glad|glad|{glad}|2.0\nlow|low|{low}|3.0")
        rig.db:sql([[BEGIN;
            ALTER TYPE mood RENAME TO old_mood; CREATE TYPE mood AS ENUM ('fine');
            ALTER TABLE ledger ALTER mood TYPE mood USING 'fine', ALTER fee TYPE int;
            DROP TYPE old_mood; DROP DOMAIN cost; DELETE FROM ledger WHERE id = 2; COMMIT]])
        rig:await(POINTS, "fine|fine|{fine}|3")
        rig:await_healthy()
    end)

    it("follows a deferrable key that one statement shifts", function()
        local by_id = fixture.points({ tables = { ledger = "id" }, query = "SELECT amount FROM ledger WHERE id = $1" })
        local rig = start("postgres", { points = by_id }, [[
            CREATE TABLE ledger (id int PRIMARY KEY DEFERRABLE, user_id int, amount int);
            INSERT INTO ledger SELECT i, i, i FROM generate_series(1, 1000) i]])
        rig.db:sql("UPDATE ledger SET id = id + 1")
        rig:await("SELECT count(*), count(*) FILTER (WHERE user_id = amount + 1) FROM mat_points", "1000|1000")
        rig:await_healthy()
        assert.equal(1, rig:rebuilds())
    end)

    it("is refused by an insert-only publication, and makes up for a time with one", function()
        local rig = fixture.new("postgres", { sql = LEDGER })
        local function publish(what)
            rig.db:sql(("ALTER PUBLICATION own SET (publish = '%s')"):format(what))
        end
        rig.db:sql("CREATE PUBLICATION own FOR TABLE ledger WITH (publish = 'insert')")
        rig.source.tables, rig.source.publication = nil, "own"
        rig:configure({ points = fixture.points() }):start()
        wait.passes(function() assert.matches("ALTER PUBLICATION", rig:entry().error) end)
        publish("insert, update, delete, truncate")
        rig:await(POINTS, "1|10\n2|20")
        rig:await_healthy()

        publish("insert")
        await_unhealthy(rig, "ALTER PUBLICATION")
        rig.db:sql("DELETE FROM ledger WHERE id = 1")
        publish("insert, update, delete, truncate")
        rig:await(POINTS, "2|20")
        rig:await_healthy()
    end)
end)

it("a projection on SQLite has each key once after its routing column has become text, or a number", function()
    local rig = start("sqlite", { points = fixture.points() })
    for _, case in ipairs({ { "text", "'1'|10\n'2'|20" }, { "int", "1|10\n2|20" } }) do
        rig.db:sql(([[BEGIN; CREATE TABLE new (id int PRIMARY KEY, user_id %s, amount int, note text);
            INSERT INTO new SELECT * FROM ledger; DROP TABLE ledger; ALTER TABLE new RENAME TO ledger;
            COMMIT]]):format(case[1]))
        rig:await("SELECT quote(user_id), total FROM mat_points ORDER BY user_id", case[2])
    end
end)
