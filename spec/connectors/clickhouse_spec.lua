local Rig = require("spec.connectors.rig")
local behind = require("spec.connectors.behind")
local clickhouse = require("spec.support.clickhouse")
local conformance = require("spec.connectors.conformance")
local guide = require("spec.docs.guide")
local wait = require("spec.support.wait")

describe("the clickhouse connector #release", function()
    local shared
    setup(function() shared = clickhouse.start() end)

    local function start_on(server)
        local destination, database = behind(server.port, "clickhouse"), server:database()
        destination.config = { url = destination.url, database = database, password = server.password }
        destination.fields = { batch_wait = "20ms" }
        function destination.sql(_, text)
            return server:sql((text:gsub("%$db", database)))
        end
        function destination:rows(schema, name)
            local target = ("%s.%s_%s"):format(database, schema, name)
            return self:sql("EXISTS " .. target) == "0" and {}
                or server:query(("SELECT * EXCEPT '^_moontail_|_dropped_' FROM %s FINAL"):format(target))
        end
        function destination:empty(schema, name)
            self:sql(schema and ("TRUNCATE $db.%s_%s"):format(schema, name) or "DROP DATABASE $db")
        end
        return destination
    end

    local function start() return start_on(shared) end

    local function await(rig, query, expected)
        wait.eventually(function()
            local found = rig.destination:sql(query)
            return found == expected, found .. "\n" .. rig.host.stderr:sub(-1000)
        end, query)
    end

    local function columns_of(name)
        return ("SELECT arrayStringConcat(groupArray(name || ' ' || type), ', ') FROM (SELECT * FROM system.columns "
            .. "WHERE database = '$db' AND table = '%s' AND name NOT LIKE '_moontail%%' ORDER BY position) "
            .. "FORMAT TSVRaw"):format(name)
    end

    conformance.copy(start)

    it("does what its guide says", function()
        guide.follow("clickhouse", { env = { CLICKHOUSE_URL = shared.url, CLICKHOUSE_PASSWORD = shared.password } })
    end)

    it("gives each value a type that holds it", function()
        local rig = Rig.new(start(), [[
            CREATE TABLE t (id uuid PRIMARY KEY, b boolean NOT NULL, s smallint, i bigint, r real, f float8,
                d numeric(30, 4), n numeric, day date, at timestamptz, local timestamp, j jsonb, a int[], bytes bytea);
            INSERT INTO t VALUES ('00000000-0000-0000-0000-000000000001', true, -32768, 9223372036854775807, 0.1,
                0.30000000000000004, 12345678901234567890123456.7891, 1.500, '1969-12-31',
                '2024-02-03 10:00:00.000001+02', '2024-02-03 10:00', '{"k": 12345678901234567890123}',
                '{{1,NULL},{2,3}}', '\x00ff')
        ]]):start()
        rig.db:sql([[
            INSERT INTO t (id, b, f, n, day, at, j) VALUES
                ('00000000-0000-0000-0000-000000000002', false, 'NaN', 'NaN', 'infinity', '-infinity', '"1"'),
                ('00000000-0000-0000-0000-000000000003', false, NULL, NULL, NULL, NULL, 'null')
        ]])
        await(rig, "SELECT * EXCEPT '^(id|_moontail_.*)$' FROM $db.public_t FINAL ORDER BY toString(id)", table.concat({
            "true|-32768|9223372036854775807|0.1|0.30000000000000004|12345678901234567890123456.7891|1.500|1969-12-31|"
                .. '2024-02-03 08:00:00.000001|2024-02-03 10:00:00.000000|{"k": 12345678901234567890123}|'
                .. '[[1,null],[2,3]]|AP8=',
            'false|~|~|~|nan|~|NaN|9999-12-31|0001-01-01 00:00:00.000000|~|"1"|~|~',
            "false|~|~|~|~|~|~|~|~|~|null|~|~",
        }, "\n"):gsub("|", "\t"):gsub("~", "\\N"))
        await(rig, columns_of("public_t"), (("id UUID, b Bool, s ?Int16;, i ?Int64;, r ?Float32;, f ?Float64;, "
            .. "d ?Decimal(30, 4);, n ?String;, day ?Date32;, at ?DateTime64(6, 'UTC');, local ?DateTime64(6, 'UTC');, "
            .. "j ?String;, a ?String;, bytes ?String;"):gsub("%?(.-);", "Nullable(%1)")))
        rig.db:sql("DELETE FROM t WHERE NOT b")
        await(rig, "SELECT count() FROM $db.public_t FINAL", "1")
    end)

    it("keeps names and keys as text, and tables apart", function()
        local rig = Rig.new(start(), [[
            CREATE TABLE "a`b\" ("k'\" text PRIMARY KEY, "x`, y.z" int); INSERT INTO "a`b\" VALUES ('''); --\', 1);
            CREATE TABLE a_b_ (id int PRIMARY KEY); INSERT INTO a_b_ VALUES (2)
        ]]):start()
        await(rig, "SELECT id FROM $db.public_a_b_ FINAL", "2")
        rig.db:sql([[UPDATE "a`b\" SET "x`, y.z" = 3]])
        local query = "SELECT * EXCEPT '^_moontail' FROM merge('$db', '^public_a_b__') FINAL FORMAT TSVRaw"
        await(rig, query, "'); --\\\t3")
    end)

    it("keeps the columns, tables and partitions that the source drops, and follows a key that changes", function()
        local rig = Rig.new(start(), [[
            CREATE TABLE t (id int PRIMARY KEY, v text); INSERT INTO t VALUES (1, 'kept');
            CREATE TABLE gone (id int PRIMARY KEY); INSERT INTO gone VALUES (5);
            CREATE TABLE p (at timestamptz PRIMARY KEY) PARTITION BY RANGE (at);
            CREATE TABLE p1 PARTITION OF p FOR VALUES FROM ('2024-01-01') TO ('2024-02-01');
            CREATE TABLE p2 PARTITION OF p FOR VALUES FROM ('2024-02-01') TO ('2024-03-01');
            INSERT INTO p VALUES ('2024-01-15'), ('2024-02-15')
        ]]):start()
        await(rig, "SELECT count() FROM $db.public_p FINAL", "2")
        rig:settle()
        rig.db:sql("ALTER TABLE t DROP v, ADD v int; ALTER TABLE t RENAME id TO code; DROP TABLE gone, p1")
        await(rig, "SELECT code, v, v_dropped_2 FROM $db.public_t FINAL", "1\t\\N\tkept")
        await(rig, "SELECT id FROM merge('$db', '^public_gone_dropped_') FINAL", "5")
        await(rig, "SELECT toMonth(at) FROM $db.public_p FINAL WHERE _moontail_kept", "1")
        rig.db:sql("TRUNCATE p; ALTER TABLE t ALTER code TYPE bigint; INSERT INTO t VALUES (1e10, 1)")
        await(rig, "SELECT toMonth(at) FROM $db.public_p FINAL", "1")
        await(rig, "SELECT code FROM $db.public_t FINAL ORDER BY code", "1\n10000000000")
        await(rig, "SELECT sorting_key FROM system.tables WHERE database = '$db' AND name = 'public_t'",
            "code, _moontail_id")
    end)

    it("blocks on the one row that ClickHouse cannot hold", function()
        local rig = Rig.new(start(), "CREATE TABLE t (id int PRIMARY KEY, d numeric(5, 2))"):start()
        rig.db:sql("INSERT INTO t VALUES (1, 1), (2, 'NaN'), (3, 3)")
        rig:await_error("NaN")
        wait.eventually(function() return rig.app:subscription("ext:out").blocked_by end)
        rig:command("skip", "out")
        await(rig, "SELECT id FROM $db.public_t FINAL ORDER BY id", "1\n3")
    end)

    it("blocks on a time that the server would store as another, and only on such a server", function()
        local sql = [[
            CREATE TABLE t (id int PRIMARY KEY, j json, day date);
            INSERT INTO t VALUES (1, NULL, '1900-01-01'), (2, NULL, '1899-12-31')
        ]]
        await(Rig.new(start(), sql):start(), "SELECT day FROM $db.public_t FINAL WHERE id = 2", "1899-12-31")
        local rig = Rig.new(start_on(clickhouse.start("narrow")), sql):start()
        rig:await_error("day of public_t is 1899-12-31")
        wait.eventually(function() return rig.app:subscription("ext:out").blocked_by end)
        rig:command("skip", "out")
        rig.db:sql([[INSERT INTO t VALUES (3, '{"day":"1815"}', 'infinity')]])
        await(rig, "SELECT id FROM $db.public_t FINAL ORDER BY id", "1\n3")
    end)

    it("blames no event for a wrong password, and leaves a table alone that it did not make", function()
        local TABLE, destination = "CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t VALUES (1)", start()
        local rig = Rig.new(destination, TABLE, { config = { password = "mistaken" } }):start()
        assert.is_nil(rig:await_error("Authentication failed").blocked_by)
        destination:sql("CREATE TABLE $db.public_t (mine String) ENGINE = Memory")
        rig = Rig.new(destination, TABLE):start()
        rig:await_error("was not made by this connector")
        await(rig, columns_of("public_t"), "mine String")
    end)
end)
