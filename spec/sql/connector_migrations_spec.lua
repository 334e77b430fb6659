local mirror = require("spec.sql.mirror")
local wait = require("spec.support.wait")

local ALL = { "public.*" }

local function migrate(rig, statements)
    rig.source:sql(statements)
    return rig:await_equal()
end

local TYPES = [[SELECT string_agg(format_type(atttypid, atttypmod), ',' ORDER BY attname) FROM pg_attribute
                WHERE attrelid = 't'::regclass AND attnum > 0 AND NOT attisdropped]]

local PARTITIONED = [[
    CREATE TABLE t (id int, at timestamptz, PRIMARY KEY (id, at)) PARTITION BY RANGE (at);
    CREATE TABLE jan PARTITION OF t FOR VALUES FROM ('2024-01-01') TO ('2024-02-01');
    CREATE TABLE feb PARTITION OF t FOR VALUES FROM ('2024-02-01') TO ('2024-03-01');
    CREATE TABLE mar (LIKE t INCLUDING ALL);
    INSERT INTO t VALUES (1, '2024-01-01'), (2, '2024-01-31 23:59:59.5'), (3, '2024-02-01'), (4, '2024-02-01 0:0:0.5');
    INSERT INTO mar VALUES (5, '2024-03-05');
]]

describe("the sql connector", function()
    it("follows conversions of type, with no write after them", function()
        local rig = mirror.new("postgres", "postgres", { sql = [[
            CREATE TABLE t (id int PRIMARY KEY, a numeric(5,2), b text, c int, d real, e timestamp, f numeric(5,2),
                            g int, h text);
            INSERT INTO t VALUES (1, 1.25, 'ABC', 7, 0.1, '2024-02-03 10:00', 1.1, 2, 'three');
        ]] }):start_live()
        migrate(rig, [[SET TimeZone = 'Asia/Tokyo';
            ALTER TABLE t ALTER a TYPE int USING a * 100, ALTER b TYPE text USING lower(b), ALTER c TYPE text,
                ALTER d TYPE numeric, ALTER e TYPE timestamptz, ALTER f TYPE float8, ALTER g TYPE bool USING g > 1,
                ALTER h TYPE int USING length(h), ALTER id TYPE text USING 'k' || id]])
        rig:await(TYPES)
        rig:assert_no_failure()
    end)

    it("sweeps after a conversion that may hide a time as an unlogged table", function()
        local rig = mirror.new("postgres", "sqlite", {
            source = { publication = "p" },
            sql = [[CREATE TABLE t (id int PRIMARY KEY, v int, note text); INSERT INTO t VALUES (1, 1), (2, 2);
                CREATE PUBLICATION p FOR ALL TABLES]],
        }):start_live()
        rig.source:sql([[BEGIN; ALTER TABLE t SET UNLOGGED; DELETE FROM t WHERE id = 1; ALTER TABLE t SET LOGGED;
            ALTER TABLE t ALTER v TYPE bigint; COMMIT]])
        rig:await("SELECT id FROM t", "2")
    end)

    for _, to in ipairs({ "postgres", "sqlite" }) do
        describe("into " .. to, function()
            it("follows columns by identity, and sends no row again for that", function()
                local rig = mirror.new("postgres", to, {
                    sql = "CREATE TABLE t (id int PRIMARY KEY, a int, b text, c int);"
                        .. "INSERT INTO t VALUES (1, 2, 'x', 4)",
                }):start_live()
                migrate(rig, "ALTER TABLE t ADD d int")
                migrate(rig, "BEGIN; ALTER TABLE t RENAME a TO z; ALTER TABLE t RENAME b TO a;"
                    .. "ALTER TABLE t RENAME z TO b; COMMIT")
                migrate(rig, "ALTER TABLE t DROP c, ADD c int")
                migrate(rig, "ALTER TABLE t RENAME id TO key; ALTER TABLE t DROP d; UPDATE t SET c = 5")
                rig:await_idle():assert_no_failure()
                assert.equal(1, select(2, rig.host.stderr:gsub("begins", "")))
            end)

            it("follows tables that come, go, swap names and are rebuilt", function()
                local rig = mirror.new("postgres", to, { tables = ALL, sql = [[
                    CREATE TABLE a (id int PRIMARY KEY, x text); INSERT INTO a VALUES (1, 'a'), (2, 'a');
                    CREATE TABLE b (id int PRIMARY KEY, y int); INSERT INTO b VALUES (3, 3);
                ]] }):start_live()
                migrate(rig, [[BEGIN; ALTER TABLE a RENAME TO c; ALTER TABLE b RENAME TO a; ALTER TABLE c RENAME TO b;
                    COMMIT; INSERT INTO a VALUES (4, 4)]])
                migrate(rig, "CREATE TABLE new_b (id int PRIMARY KEY, z text); INSERT INTO new_b SELECT 2, 'new'")
                migrate(rig, "BEGIN; DROP TABLE b; ALTER TABLE new_b RENAME TO b; COMMIT")
                migrate(rig, 'DROP TABLE a; ALTER TABLE b RENAME TO "B"')
                rig:assert_no_failure()
            end)

            it("follows a key that is widened, replaced, dropped and added", function()
                local rig = mirror.new("postgres", to, { sql = [[
                    CREATE TABLE t (id int PRIMARY KEY, n int NOT NULL); ALTER TABLE t REPLICA IDENTITY FULL;
                    INSERT INTO t VALUES (1, 1), (2, 1), (3, 2);
                ]] }):start_live()
                migrate(rig, "ALTER TABLE t DROP CONSTRAINT t_pkey, ADD PRIMARY KEY (id, n);"
                    .. "INSERT INTO t VALUES (1, 9)")
                migrate(rig, "ALTER TABLE t DROP CONSTRAINT t_pkey, ADD k serial PRIMARY KEY; UPDATE t SET id = 0")
                migrate(rig, "ALTER TABLE t DROP k; INSERT INTO t VALUES (0, 9)")
                migrate(rig, "ALTER TABLE t ADD j serial PRIMARY KEY; DELETE FROM t WHERE j = 1")
                rig:await_idle():assert_no_failure()
                assert.matches("unique", rig.replica:try("INSERT INTO t (j) VALUES (2)").stderr:lower())
            end)

            it("gives a new key's copy its primary key, also when it is empty by the backfill", function()
                local rig = mirror.new("postgres", to, {
                    sql = "CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t VALUES (1)",
                }):start_live()
                rig.source:sql("BEGIN; ALTER TABLE t DROP id, ADD k serial PRIMARY KEY; TRUNCATE t; COMMIT")
                rig:await(to == "sqlite" and "SELECT name FROM pragma_table_info('t') WHERE pk"
                    or "SELECT column_name FROM information_schema.key_column_usage WHERE table_name = 't'", "k")
            end)

            it("follows a table that is made again without its key", function()
                local rig = mirror.new("sqlite", to, {
                    sql = "CREATE TABLE t (a TEXT NOT NULL PRIMARY KEY, b INT); INSERT INTO t VALUES ('x', 1)",
                }):start_live()
                migrate(rig, "DROP TABLE t; CREATE TABLE t (a INT, b TEXT); INSERT INTO t VALUES (NULL, 'y'), (2, 'z')")
                rig:assert_no_failure()
            end)

            it("follows a renamed enum label, a default and a conversion", function()
                local rig = mirror.new("postgres", to, { sql = [[
                    CREATE TYPE mood AS ENUM ('ok', 'bad'); CREATE TABLE t (id int PRIMARY KEY, m mood, s text);
                    INSERT INTO t VALUES (1, 'ok', '007'), (2, 'bad', '8');
                ]] }):start_live()
                migrate(rig, [[ALTER TYPE mood RENAME VALUE 'ok' TO 'fine';
                    ALTER TABLE t ADD d int DEFAULT 7, ALTER s TYPE int USING s::int, ALTER id TYPE numeric(4,1)]])
            end)

            it("follows partitions, and sweeps only within their bounds", function()
                local rig = mirror.new("postgres", to, { sql = PARTITIONED }):start_live()
                local ids = "SELECT id FROM t ORDER BY id"
                rig.source:sql("ALTER TABLE t ATTACH PARTITION mar FOR VALUES FROM ('2024-03-01') TO ('2024-04-01')")
                rig:await(ids, "1\n2\n3\n4\n5")
                rig:await_idle().replica:sql("UPDATE t SET id = 50 WHERE id = 5")
                rig.source:sql("DROP TABLE jan")
                rig:await(ids, "3\n4\n50")
                rig.source:sql("TRUNCATE feb; INSERT INTO feb VALUES (6, '2024-02-09')")
                rig:await(ids, "6\n50")
            end)

            it("keeps dropped columns, tables and partitions when told to, through later sweeps", function()
                local rig = mirror.new("postgres", to, {
                    tables = { "public.t", "public.u", "public.log" },
                    sink = { config = { db = "app:replica", on_drop = "keep" } },
                    sql = PARTITIONED .. [[
                        CREATE TABLE u (id int PRIMARY KEY, a text, b text); INSERT INTO u VALUES (1, 'a', 'b');
                        CREATE TABLE log (n int) PARTITION BY LIST (n); ALTER TABLE log REPLICA IDENTITY FULL;
                        CREATE TABLE log1 PARTITION OF log FOR VALUES IN (1); ALTER TABLE log1 REPLICA IDENTITY FULL;
                        CREATE TABLE log2 PARTITION OF log FOR VALUES IN (2); ALTER TABLE log2 REPLICA IDENTITY FULL;
                        INSERT INTO log VALUES (1), (1), (2)]],
                }):start_live()
                rig.source:sql("DROP TABLE jan, log1; ALTER TABLE u DROP a, ADD a text; INSERT INTO u VALUES (2)")
                rig.host:wait_for("is complete", 2)
                rig.source:sql("DROP TABLE u")
                rig.host:wait_for("set aside")
                rig:await_idle().replica:sql("UPDATE t SET id = 40 WHERE id = 4; INSERT INTO log VALUES (7)")
                rig:backfill()
                assert.equal("1\n2\n3\n4", rig.replica:sql("SELECT id FROM t ORDER BY id"))
                assert.equal("1\n1\n2", rig.replica:sql("SELECT n FROM log ORDER BY n"))
                local kept = mirror.contents(rig.replica)
                assert.matches("u_dropped_%d+|a_dropped_%d+", kept)
                assert.matches("u_dropped_%d+:||a|b|1", kept)
                rig.source:sql("TRUNCATE t, log")
                rig:await("SELECT id FROM t UNION ALL SELECT n FROM log ORDER BY 1", "1\n1\n1\n2")
            end)

            it("leaves a table that is no longer captured, and what it did not fill", function()
                local rig = mirror.new("postgres", to, {
                    source = { publication = "p" },
                    tables = false,
                    sql = [[CREATE TABLE t (id int PRIMARY KEY, v int); INSERT INTO t VALUES (1, 1), (2, 2);
                            CREATE TABLE u (id int PRIMARY KEY, v int); INSERT INTO u VALUES (1, 1);
                            CREATE PUBLICATION p FOR TABLE t, u]],
                })
                rig.replica:sql("CREATE TABLE u (id int PRIMARY KEY, v int, mine text);"
                    .. "INSERT INTO u VALUES (9, 9, 'm')")
                rig:start_live().source:sql("ALTER PUBLICATION p DROP TABLE t; ALTER TABLE u DROP v")
                rig:await("SELECT count(*) FROM moontail_mirror_tables WHERE record LIKE '%uncaptured%'", "1")
                rig.source:sql("DROP TABLE u; DELETE FROM t WHERE id = 1")
                rig:await("SELECT count(*) FROM moontail_mirror_tables", "1")
                assert.equal("1|1\n2|2", rig.replica:sql("SELECT * FROM t ORDER BY id"))
                assert.equal("1|1|\n9|9|m", rig.replica:sql("SELECT * FROM u ORDER BY id"))
                rig.source:sql("ALTER TABLE t RENAME TO back; ALTER PUBLICATION p ADD TABLE back")
                rig:await("SELECT * FROM back")
                assert.not_matches("\nt|", mirror.contents(rig.replica))
            end)
        end)
    end

    it("keeps apart names that SQLite takes for one", function()
        local rig = mirror.new("postgres", "sqlite", { tables = ALL, sql = [[
            CREATE TABLE t (id int PRIMARY KEY, v int, "V" int); INSERT INTO t VALUES (1, 2, 3);
        ]] }):start_live()
        rig.source:sql([[CREATE TABLE "T" (id int PRIMARY KEY); INSERT INTO "T" VALUES (4);
            INSERT INTO t VALUES (5, 6, 7)]])
        rig:await("SELECT count(*) FROM sqlite_schema WHERE name GLOB 'T_*'", "1")
        rig:await("SELECT * FROM " .. rig.replica:value("SELECT name FROM sqlite_schema WHERE name GLOB 'T_*'"), "4")
        rig:await("SELECT * FROM t ORDER BY id")
    end)

    it("keeps apart long names that Postgres takes for one", function()
        local long = ("é"):rep(32)
        local rig = mirror.new("sqlite", "postgres", { tables = { long .. "a", long .. "b" }, sql = ([[
            CREATE TABLE @a (id INTEGER PRIMARY KEY, @x INT, @y INT); INSERT INTO @a VALUES (1, 2, 3);
            CREATE TABLE @b (id INTEGER PRIMARY KEY); INSERT INTO @b VALUES (4);
        ]]):gsub("@", long) }):start_live()
        local rows = {}
        for row in mirror.contents(rig.replica):gmatch(":|([%d|]+)") do
            rows[#rows + 1] = row
        end
        table.sort(rows)
        assert.same({ "1|3|2", "4" }, rows)
    end)

    it("gives a domain its base type where the replica lacks it", function()
        local rig = mirror.new("postgres", "postgres", { sql = [[
            CREATE DOMAIN whole AS int; CREATE DOMAIN ratio AS float8; CREATE DOMAIN list AS int[];
            CREATE DOMAIN price AS numeric(6,2);
            CREATE TABLE t (id whole PRIMARY KEY, r ratio, l list, p price);
            INSERT INTO t VALUES (1, 0.1::float8 + 0.2, '{1,NULL}', 1.5);
        ]] }):start_live():await_equal()
        rig:await(TYPES, "integer,integer[],numeric(6,2),double precision")
    end)

    it("keeps the bounds of arrays, which verify compares too", function()
        local ROWS = [=[INSERT INTO t VALUES (%d, '[0:1]={1,2}', '[1:1][-3:-2]={{a,NULL}}', '[5:5]={"[0:0]={7}"}');]=]
        local rig = mirror.new("postgres", "postgres", { sql = [[CREATE DOMAIN list AS int[];
            CREATE TABLE t (id int PRIMARY KEY, a int[], b text[], c list[]);]] .. ROWS:format(1) })
        rig.replica:sql("CREATE DOMAIN list AS int[]")
        rig:start_live()
        rig.source:sql(ROWS:format(2) .. ROWS:format(3) .. "UPDATE t SET a[-1] = 0 WHERE id = 2")
        rig:await("SELECT * FROM t ORDER BY id", rig.source:sql("SELECT * FROM t ORDER BY id"))
        rig.app:run({ "verify", "mirror" }):succeed()
        rig.replica:sql("UPDATE t SET a = '{1,2}' WHERE id = 1")
        assert.not_equal(0, rig.app:run({ "verify", "mirror" }).code)

        rig = mirror.new("postgres", "sqlite", { sql = [[CREATE TABLE t (id int PRIMARY KEY, a int[]);
            INSERT INTO t VALUES (1, '[0:1]={1,2}')]] }):start_live()
        rig:await("SELECT a FROM t", "[1,2]")
        rig.app:run({ "verify", "mirror" }):succeed()
    end)

    it("keeps the bounds of arrays in a dead letter, across a restart and a redrive", function()
        local rig = mirror.new("postgres", "postgres", {
            sql = "CREATE TABLE t (id int PRIMARY KEY, a int[], b bytea[], c text[])",
            sink = { dead_letter = true },
        }):start_live()
        rig.replica:sql("ALTER TABLE t ADD CONSTRAINT refuses CHECK (id <> 1)")
        rig.source:sql([=[INSERT INTO t VALUES (1, '[0:2]={1,2,3}', '[0:0]={a}', '[1:1][-3:-2]={{a,NULL}}');
            UPDATE t SET a[-1] = 0; INSERT INTO t VALUES (2)]=])
        wait.eventually(function() return rig.app:subscription("ext:mirror").dead_letters == 1 end)
        rig.host:stop():succeed()
        rig:start().replica:sql("ALTER TABLE t DROP CONSTRAINT refuses")
        wait.passes(function() rig.app:run({ "subscription", "redrive", "ext:mirror" }):succeed() end)
        rig:await_equal()
    end)

    it("keeps the bounds of an array of bytes in a row that is written alone", function()
        local rig = mirror.new("postgres", "postgres", { sql = [=[
            CREATE TABLE t (b bytea[]); ALTER TABLE t REPLICA IDENTITY FULL;
            INSERT INTO t VALUES ('{a}'), ('[0:0]={a}')]=] }):start_live()
        rig.source:sql("DELETE FROM t WHERE array_lower(b, 1) = 0")
        rig:await_equal()
    end)

    for _, engine in ipairs({ "postgres", "sqlite" }) do
        for _, element in ipairs({ "int", "bytea" }) do
            it(("keeps apart in %s the %s[] keys that differ only in bounds"):format(engine, element), function()
                local ROWS = [=[INSERT INTO t VALUES ('{@,2}', 1), ('[0:1]={@,2}', 2), ('[2:3]={@,2}', 3),
                    ('{{@,2}}', 4), ('[1:1][0:1]={{@,2}}', 5);]=]
                local rig = mirror.new("postgres", engine, {
                    sql = ("CREATE TABLE t (k %s[] PRIMARY KEY, n int);"):format(element) .. ROWS:gsub("@", "1"),
                }):start_live()
                rig:await("SELECT n FROM t ORDER BY n")
                rig.source:sql(ROWS:gsub("@", "7") .. [=[UPDATE t SET n = n + 10; DELETE FROM t WHERE k = '[2:3]={1,2}';
                    UPDATE t SET k = '[5:6]={7,2}' WHERE k = '{7,2}']=])
                rig:await("SELECT n FROM t ORDER BY n")
                rig:backfill():await("SELECT n FROM t ORDER BY n")
                rig.app:run({ "verify", "mirror" }):succeed()
                rig:assert_no_failure()
                if engine == "postgres" then
                    rig:await_equal()
                elseif element == "int" then
                    rig:await("SELECT k FROM t WHERE n IN (11, 15) ORDER BY k",
                        "[1,2]\n[5:6]=[7,2]\n[[0:1]=[1,2]]\n[[0:1]=[7,2]]")
                end
            end)
        end
    end

    it("backfills, once, the array keys that an earlier release stored without their bounds", function()
        local rig = mirror.new("postgres", "sqlite", { sql = [=[CREATE TABLE t (k int[] PRIMARY KEY);
            INSERT INTO t VALUES ('[0:1]={1,2}')]=] }):start_live():await_idle()
        rig.host:stop():succeed()
        rig.replica:sql([[UPDATE t SET k = '[1,2]';
            UPDATE moontail_mirror SET state = json_remove(state, '$.keys_have_bounds')]])
        rig:start():await("SELECT k FROM t", "[0:1]=[1,2]")
        rig:await_idle().host:stop():succeed()
        rig:start().source:sql("DELETE FROM t")
        rig:await("SELECT k FROM t", "")
        assert.not_matches("lack the bounds", rig:await_idle().host.stderr)
    end)

    it("gives an array in SQLite its bounds while it is in the key, and only then", function()
        local rig = mirror.new("postgres", "sqlite", { sql = [=[CREATE TABLE t (id int PRIMARY KEY, k int[] NOT NULL);
            INSERT INTO t VALUES (1, '[0:1]={1,2}'), (2, '{3}')]=] }):start_live()
        rig.source:sql("ALTER TABLE t DROP CONSTRAINT t_pkey, ADD PRIMARY KEY (k); INSERT INTO t VALUES (3, '{1,2}')")
        rig:await("SELECT id, k FROM t ORDER BY id", "1|[0:1]=[1,2]\n2|[3]\n3|[1,2]")
        rig.source:sql("ALTER TABLE t DROP CONSTRAINT t_pkey, ADD PRIMARY KEY (id); INSERT INTO t VALUES (4, '{4}')")
        rig:await("SELECT id, k FROM t ORDER BY id", "1|[1,2]\n2|[3]\n3|[1,2]\n4|[4]")
    end)

    it("writes SQLite's text into Postgres so that NULs and stray bytes can be told from anything else", function()
        local rig = mirror.new("sqlite", "postgres", { sql = [[
            CREATE TABLE t (id INTEGER PRIMARY KEY, s TEXT);
            INSERT INTO t VALUES (1, CAST(x'610062' AS TEXT)), (2, 'a␀b␛'), (3, CAST(x'61ff62' AS TEXT)), (4, '␁\x');
        ]] }):start_live()
        rig:await("SELECT s FROM t ORDER BY id", "a␀b\na␛␀b␛␛\na␛ffb\n␁\\x")
    end)

    it("puts its tables in config.schema", function()
        local rig = mirror.new("postgres", "postgres", {
            sql = "CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t VALUES (1)",
            sink = { config = { db = "app:replica", schema = "Copy" } },
        }):start_live()
        rig.source:sql("ALTER TABLE t RENAME TO u; INSERT INTO u VALUES (2)")
        rig:await('SELECT id FROM "Copy".u ORDER BY id', "1\n2")
        assert.equal(0, rig.replica:value("SELECT count(*) FROM pg_tables WHERE schemaname = 'public'"))
    end)
end)
