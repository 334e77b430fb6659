local fixture = require("spec.postgres.fixture")
local json = require("spec.support.json")
local postgres = require("spec.support.postgres")
local projections = require("spec.projection.fixture")

local summary = fixture.summary

local function capture(schema, settings)
    local db = postgres.database()
    db:sql(fixture.MARK .. schema)
    local pg = fixture.new(db, { tables = { "public.*" }, status_interval = "20ms" })
    pg:configure(settings)
    return pg:start(), db
end

-- Each step is some SQL, and then the events that must follow it.
local function follows(name, schema, steps, settings)
    for _, is_down in ipairs({ false, true }) do
        it(name .. (is_down and ", while the host is down" or ""), function()
            local pg, db = capture(schema, settings)
            for _, step in ipairs(steps) do
                if is_down then pg:stop() end
                db:sql(step[1]:find("^VACUUM") and step[1] or "BEGIN;" .. step[1] .. ";COMMIT")
                if is_down then pg:start() end
                local events = pg:events()
                assert.same({ table.unpack(step, 2) }, summary(events), step[1])
                if step.check then step.check(table.unpack(events)) end
            end
        end)
    end
end

local function ids(definition)
    local found = {}
    for _, column in ipairs(definition.columns) do
        found[column.name] = column.id
    end
    return found
end

local PLAIN = [[CREATE TABLE t (id int PRIMARY KEY, v int, note varchar(5), at timestamp);
    INSERT INTO t VALUES (1, 1, 'A', now())]]
local PARTITIONED = [[CREATE TABLE t (id int PRIMARY KEY, v int) PARTITION BY RANGE (id);
    CREATE TABLE low PARTITION OF t FOR VALUES FROM (MINVALUE) TO (10);
    CREATE TABLE high PARTITION OF t FOR VALUES FROM (10) TO (20);
    CREATE TABLE top (LIKE t INCLUDING ALL); INSERT INTO top VALUES (21); INSERT INTO t VALUES (1), (11)]]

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

    follows("are not made for upkeep", PLAIN .. "; CREATE TABLE small (id int PRIMARY KEY)", {
        { "VACUUM FULL t, small" },
        { "CLUSTER t USING t_pkey; CREATE INDEX ON t (v); GRANT SELECT ON t TO PUBLIC; ANALYZE" },
        { "TRUNCATE t", "truncate t" },
        { "ALTER TABLE t ADD d int DEFAULT 1; ALTER TABLE t ADD long text", "rewritten t" },
        { "VACUUM FULL t" },
    })

    follows("tell of values that were rewritten", PLAIN, {
        { "ALTER TABLE t ALTER v TYPE int USING v * 100", "rewritten t" },
        { "ALTER TABLE t ALTER note TYPE varchar(5) USING lower(note)", "rewritten t" },
        { "SET TimeZone = 'UTC'; ALTER TABLE t ALTER at TYPE timestamptz", "rewritten t" },
        { "ALTER TABLE t ADD a int DEFAULT 1; ALTER TABLE t ALTER a DROP DEFAULT", "rewritten t" },
        { "ALTER TABLE t ADD b float8 DEFAULT random()", "rewritten t" },
        { "ALTER TABLE t ALTER v TYPE text; INSERT INTO t VALUES (2)", "rewritten t", "insert 2" },
    })

    follows("tell of keys that changed", PLAIN, {
        { "ALTER TABLE t RENAME id TO k", "same t" },
        { "ALTER TABLE t ALTER k TYPE int USING k + 1", "unknown t" },
        { "ALTER TABLE t ALTER k TYPE bigint", "unknown t" },
        { "ALTER TABLE t DROP CONSTRAINT t_pkey, ADD PRIMARY KEY (v, k)", "unknown t" },
        { "ALTER TABLE t REPLICA IDENTITY FULL, DROP CONSTRAINT t_pkey, ADD PRIMARY KEY (v, k) DEFERRABLE", "same t",
            check = function(event) assert.is_true(event.columns[1].deferrable) end },
    })

    follows("follow enums, at any depth", [[CREATE TYPE mood AS ENUM ('ok'); CREATE DOMAIN moods AS mood[];
        CREATE TYPE pair AS (a int); CREATE TABLE t (id int PRIMARY KEY, m moods, p pair)]], {
        { "ALTER TYPE mood ADD VALUE 'sad'" },
        { "ALTER TYPE mood RENAME VALUE 'sad' TO 'glum'", "rewritten t" },
        { "ALTER TYPE pair ADD ATTRIBUTE b int", "rewritten t" },
    })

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

    follows("tell of a time outside the publication", PLAIN .. [[;CREATE TABLE u (id int PRIMARY KEY);
        CREATE TABLE b (id int PRIMARY KEY); CREATE PUBLICATION p FOR TABLE t, u, mark]], {
        { "ALTER PUBLICATION p DROP TABLE t; DELETE FROM t; ALTER PUBLICATION p ADD TABLE t", "unknown t" },
        { "INSERT INTO b VALUES (1); ALTER PUBLICATION p ADD TABLE b", "added b" },
        { "ALTER PUBLICATION p DROP TABLE b", "uncaptured b" },
        { "CREATE TABLE c (id int PRIMARY KEY); ALTER PUBLICATION p ADD TABLE c; INSERT INTO c VALUES (1)",
            "added c", "insert 1" },
        { "DROP TABLE c; CREATE TABLE c (id int PRIMARY KEY); ALTER PUBLICATION p ADD TABLE c", "unknown c" },
        { "ALTER PUBLICATION p SET (publish = 'insert'); ALTER PUBLICATION p SET (publish = 'insert, update, delete')",
            "unknown t", "unknown u", "unknown c" },
        { "INSERT INTO u VALUES (1); TRUNCATE u", "insert 1", "removed u" },
    }, { publication = "p", tables = false })

    it("tell of a passing filter, column list or schema in the publication", function()
        local db = postgres.database()
        db:sql(PLAIN .. ";" .. fixture.MARK .. "CREATE SCHEMA other; CREATE PUBLICATION p FOR TABLE t, mark")
        local pg = fixture.new(db, { publication = "p", tables = false, status_interval = "20ms" }):start()
        local steps = db.server.version < 15 and { "ALTER PUBLICATION p SET TABLE mark" } or {
            "ALTER PUBLICATION p SET TABLE t WHERE (id > 5), mark",
            "ALTER PUBLICATION p SET TABLE t (id), mark",
        }
        for _, step in ipairs(steps) do
            db:sql(("BEGIN; %s; ALTER PUBLICATION p SET TABLE t, mark; COMMIT"):format(step))
            assert.same({ "unknown t" }, summary(pg:events()), step)
        end
        if db.server.version >= 15 then
            db:sql("ALTER PUBLICATION p ADD TABLES IN SCHEMA public")
            assert.same({}, summary(pg:events()))
            db:sql("ALTER PUBLICATION p DROP TABLE t")
            assert.same({}, summary(pg:events()))
            db:sql("BEGIN; ALTER TABLE t SET SCHEMA other; ALTER TABLE other.t SET SCHEMA public; COMMIT")
            assert.same({ "unknown t" }, summary(pg:events()))
        end
    end)

    it("come soon under the default settings, with no write after the migration", function()
        local pg, db = capture(PLAIN, { status_interval = false })
        local tail = pg:tail({ "--ops", "schema" })
        db:sql("SET synchronous_commit = off; ALTER TABLE t ADD a int")
        assert.same({ "same t" }, summary(tail:wait_json(1)))
    end)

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

    it("wait for a transaction that wrote to a table before it was published", function()
        local pg, db = capture("CREATE TABLE t (id int PRIMARY KEY)", { tables = { "mark" } })
        local writer = db:session()
        writer:sql("BEGIN; INSERT INTO t VALUES (1)")
        pg:configure({ tables = { "mark", "t" } })
        pg.app:run({ "reload" }):succeed()
        pg:await("running")
        assert.same({ "added t" }, summary(pg:events()))
        writer:sql("COMMIT")
        assert.same({ "unknown t" }, summary(pg:events()))
    end)
end)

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

describe("a stream", function()
    it("gets schema events as Lua tables, if it asks", function()
        local pg, db = capture(PLAIN)
        pg:stop()
        local reader = pg.app:start_exec([[
            local events = require("cdc").stream("app:pg", { ops = { "schema" } }):channel()
            print("attached")
            local event = events:receive()
            print(event.op, event.rows, event.previous.columns[2].name, event.columns[2].name, event.after)]])
        reader:wait_for("attached")
        db:sql("INSERT INTO t VALUES (2); ALTER TABLE t RENAME v TO w")
        reader:wait_for("schema\tsame\tv\tw\tnil")
    end)

    it("that does not ask ends only where its own table's changes were missed", function()
        local pg, db = capture(PLAIN .. ";CREATE TABLE u (id int PRIMARY KEY)")
        local of_t, of_u = pg:tail({ "--tables", "t" }), pg:tail({ "--tables", "u" })
        db:sql("ALTER TABLE u ALTER id TYPE bigint; BEGIN; DROP TABLE t; CREATE TABLE t (id int PRIMARY KEY); COMMIT")
        assert.matches("has a gap here.*public.t: it was created again", of_t:wait().stderr)
        db:sql("INSERT INTO u VALUES (1)")
        assert.same({ "insert 1" }, summary(of_u:wait_json(1)))
    end)
end)

describe("a sink that backfills", function()
    it("gets only the rows of a partition that is attached", function()
        local db = postgres.database()
        db:sql(PARTITIONED)
        local pg = fixture.new(db, { status_interval = "20ms" }, { {
            name = "copy", kind = "cdc.sink", from = "app:pg", source = "copy.lua", snapshot = true,
            capabilities = { "cdc:subscribe:*" },
        } })
        pg.app:write("copy.lua", [[return { sweeps = true, snapshot_end = function() print("swept") end,
            handler = function(rows) for _, row in ipairs(rows) do print("row " .. row.after.id .. ".") end end }]])
        local host = pg:start().host:wait_for("swept")
        db:sql("ALTER TABLE t ATTACH PARTITION top FOR VALUES FROM (20) TO (30)")
        local ids_seen = {}
        for id in host:wait_for("row 21.").stdout:gmatch("row (%d+)") do
            ids_seen[#ids_seen + 1] = id
        end
        assert.same({ "1", "11", "21" }, ids_seen)
    end)
end)

describe("a projection", function()
    it("is refused, with the fix, a publication that leaves out operations", function()
        local rig = projections.new("postgres", { source = { publication = "p" } })
        rig.db:sql("CREATE PUBLICATION p FOR ALL TABLES WITH (publish = 'insert, update')")
        local problem = 'does not send deletes. Run ALTER PUBLICATION "p" SET'
        local check = rig.app:run({ "check" })
        assert.equal(1, check.code)
        assert.matches(problem, check.stdout, 1, true)
        rig.app:start_host():wait_for(problem)
    end)
end)

describe("a masked table", function()
    it("is captured on through changes to its other columns", function()
        local pg, db = capture(PLAIN, { mask = { t = { "note" } } })
        db:sql("BEGIN; ALTER TABLE t DROP v; ALTER TABLE t RENAME at TO seen; INSERT INTO t VALUES (2, 'x'); COMMIT")
        local events = pg:events()
        assert.same({ { "same t", "insert 2" }, "[masked]" }, { summary(events), events[2].after.note })
        pg:stop()
        db:sql("ALTER TABLE t ALTER seen TYPE date")
        assert.same({ "rewritten t" }, summary(pg:start():events()))
    end)
end)
