local mirror = require("spec.sql.mirror")
local samples = require("spec.sql.samples")
local wait = require("spec.support.wait")

local TOASTED = [[
    CREATE TABLE t (id int PRIMARY KEY, n int, big text);
    ALTER TABLE t ALTER big SET STORAGE EXTERNAL;
]]

-- Delivers everything again, and waits until that is done.
local function replay(rig)
    rig.app:run({ "subscription", "replay", "ext:mirror", "--since", "2000-01-01" }):succeed()
    wait.eventually(function()
        return rig.app:subscription("ext:mirror").lag.events == 0
    end)
end

describe("the sql connector", function()
    it("copies every type exactly, by snapshot and live, as text where the replica lacks the type", function()
        for _, has_types in ipairs({ true, false }) do
            local rig = mirror.new("postgres", "postgres", {
                sql = samples.types .. samples.create .. samples.insert,
                tables = { "public.samples" },
            })
            rig.replica:sql(has_types and samples.types or "")
            rig:start_live().source:sql(samples.insert)
            rig:await("SELECT * FROM samples ORDER BY id")
            local types = [[SELECT format_type(atttypid, atttypmod) FROM pg_attribute
                            WHERE attrelid = 'samples'::regclass ORDER BY attnum]]
            assert.equal(has_types, rig.source:sql(types) == rig.replica:sql(types))
        end
    end)

    it("copies every type exactly in a table without arrays, whose rows travel as arrays", function()
        local rig = mirror.new("postgres", "postgres", {
            sql = samples.types .. samples.create .. samples.insert .. [[
                SELECT format('ALTER TABLE samples DROP %I', attname) FROM pg_attribute
                WHERE attrelid = 'samples'::regclass AND attndims > 0 \gexec
            ]],
            tables = { "public.samples" },
        })
        rig.replica:sql(samples.types)
        rig:start():await("SELECT * FROM samples ORDER BY id")
    end)

    it("follows types that widen", function()
        local rig = mirror.new("postgres", "postgres", {
            sql = "CREATE TABLE t (id int PRIMARY KEY, n numeric(4,1), s varchar(2), d date)",
        }):start_live()
        rig.source:sql([[
            INSERT INTO t VALUES (1, 1.5, 'ab', '2024-02-03');
            ALTER TABLE t ALTER id TYPE bigint, ALTER n TYPE numeric, ALTER s TYPE varchar(9), ALTER d TYPE timestamp;
            INSERT INTO t VALUES (5000000000, 1.25, 'abcdef', '2024-02-03 10:00');
        ]])
        rig:await("SELECT * FROM t ORDER BY id")
    end)

    it("stores Postgres's values in SQLite without loss", function()
        local rig = mirror.new("postgres", "sqlite", {
            sql = [[CREATE TABLE t (id int8 PRIMARY KEY, f float8, nan float8, n numeric, b bytea, ok bool, s text,
                                    at timestamptz, j jsonb, a text[], bs bytea[]);
                    INSERT INTO t VALUES (9007199254740993, 0.1::float8 + 0.2, 'NaN', 1.50, '\x00ff', true, '007',
                        '2024-02-03 10:00Z', '{"a": 1}', '{{p,NULL}}', ARRAY['\xff'::bytea]);]],
        }):start()
        rig:await(
            "SELECT id, f = 0.1 + 0.2, nan, quote(n), quote(b), ok, quote(s), at, j, a, bs FROM t",
            [[9007199254740993|1|NaN|'1.50'|X'00FF'|1|'007'|2024-02-03T10:00:00Z|{"a": 1}|]] .. '[["p",null]]|["/w=="]'
        )
    end)

    it("keeps SQLite's storage classes in SQLite, and widens Postgres's columns for them", function()
        local sql = [[
            CREATE TABLE t (id INTEGER PRIMARY KEY, i INT, odd INT, r REAL, b BLOB, s VARCHAR(3), anything);
            INSERT INTO t VALUES (1, 9007199254740993, 1, 0.1 + 0.2, x'00ff', 'longer', 1);
        ]]
        local more = "INSERT INTO t VALUES (2, 1.5, 'one', 1e999, 'text', x'00ff', x'61')"
        local same = mirror.new("sqlite", "sqlite", { sql = sql }):start_live()
        same.source:sql(more)
        same:await("SELECT quote(i), quote(odd), quote(r), quote(b), quote(s), quote(anything) FROM t ORDER BY id")

        local rig = mirror.new("sqlite", "postgres", { sql = sql }):start_live()
        rig.source:sql(more)
        rig:await(
            "SELECT * FROM t ORDER BY id",
            "1|9007199254740993|1|0.30000000000000004|\\x00ff|longer|1\n2|1.5|one|Infinity|\\x74657874|\\x00ff|\\x61"
        )
    end)

    for _, to in ipairs({ "postgres", "sqlite" }) do
        describe("into " .. to, function()
            it("gets the large values of a row that moves into the publication's row filter", function()
                local rig = mirror.new("postgres", to, {
                    sql = [[CREATE TABLE t (id int PRIMARY KEY, big text); ALTER TABLE t ALTER big SET STORAGE EXTERNAL;
                            INSERT INTO t SELECT i, repeat('x', 10000 + i) FROM generate_series(1, 6) i;
                            CREATE PUBLICATION p FOR TABLE t WHERE (id > 5)]],
                    tables = false,
                    source = { publication = "p" },
                }):start_live()
                rig.source:sql("UPDATE t SET id = id + 10 WHERE id < 3; UPDATE t SET id = 20 WHERE id = 12")
                rig:await("SELECT id, length(big) FROM t ORDER BY id", "6|10006\n11|10001\n20|10002")
                rig:assert_no_failure()
            end)

            it("keeps names, makes empty tables, and follows composite keys, new columns and truncates", function()
                local name = '"My-App"."Order"'
                local rig = mirror.new("postgres", to, {
                    sql = [[CREATE SCHEMA "My-App"; CREATE TABLE t (id int PRIMARY KEY);
                            CREATE TABLE "My-App"."Order" ("a""b" text, "$@%" int, v int,
                                                           PRIMARY KEY ("$@%", "a""b"))]],
                    tables = { "public.t", "My-App.Order" },
                }):start_live()
                local rows = "SELECT * FROM " .. (to == "sqlite" and '"My-App.Order"' or name) .. " ORDER BY 1, 2"
                local function change(statements, expected)
                    rig.source:sql((statements:gsub("TABLE_", name)))
                    rig:await(rows, expected)
                end
                rig:await("SELECT count(*) FROM t")
                change("INSERT INTO TABLE_ VALUES ('a', 1, 1), ('a', 2, 2), ('b', 1, 3)", "a|1|1\na|2|2\nb|1|3")
                change([[UPDATE TABLE_ SET "a""b" = 'c' WHERE v = 1; DELETE FROM TABLE_ WHERE v = 3]], "a|2|2\nc|1|1")
                change("UPDATE TABLE_ SET v = 5; ALTER TABLE TABLE_ ADD w int; UPDATE TABLE_ SET w = 6",
                    "a|2|5|6\nc|1|5|6")
                change("UPDATE TABLE_ SET v = 0; TRUNCATE TABLE_; INSERT INTO TABLE_ VALUES ('d', 1, 1, 1)", "d|1|1|1")
            end)

            it("keeps large values that an update leaves out, also through key changes and redelivery", function()
                local rig = mirror.new("postgres", to, { sql = TOASTED }):start_live()
                local rows = "SELECT id, n, length(big), substr(big, 1, 1) FROM t ORDER BY id"
                rig.source:sql("INSERT INTO t VALUES (1, 0, repeat('a', 10000)), (2, 0, repeat('b', 10000))")
                rig.app:run({ "subscription", "snapshot", "ext:mirror" }):succeed()
                rig.host:wait_for("is complete", 2)
                local since = rig.source:value("SELECT clock_timestamp()")
                rig.source:sql([[
                    UPDATE t SET n = 1;
                    DELETE FROM t WHERE id = 2;
                    UPDATE t SET id = 2 WHERE id = 1;
                    INSERT INTO t VALUES (1, 0, repeat('c', 10000));
                    UPDATE t SET id = 3, n = 2 WHERE id = 1;
                ]])
                rig:await(rows, "2|1|10000|a\n3|2|10000|c")
                rig.app:run({ "subscription", "replay", "ext:mirror", "--since", since }):succeed()
                rig.source:sql("UPDATE t SET n = 9")
                rig:await(rows, "2|9|10000|a\n3|9|10000|c")
            end)

            it("takes inserts again after a long run of new ones, with no failed delivery", function()
                local rig = mirror.new("sqlite", to, {
                    sql = "CREATE TABLE t (id INTEGER PRIMARY KEY, n INT)",
                    sink = { batch_size = 2 },
                }):start_live()
                local rows = "SELECT * FROM t ORDER BY id"
                rig.source:sql([[
                    INSERT INTO t SELECT value, 0 FROM generate_series(1, 100);
                    DELETE FROM t WHERE id = 1; INSERT INTO t VALUES (1, 1);
                    DELETE FROM t WHERE id = 2; INSERT INTO t VALUES (2, 2);
                ]])
                rig:await(rows)
                rig.replica:sql("UPDATE t SET n = -1")
                replay(rig)
                rig:await(rows)
                assert.is_nil(rig.app:run({ "subscription", "deliveries", "ext:mirror", "--limit", "200", "--json" })
                    :succeed().stdout:find('"failed"'))
            end)

            it("stores a masked column as text", function()
                local rig = mirror.new("postgres", to, {
                    sql = "CREATE TABLE t (id int PRIMARY KEY, pin int); INSERT INTO t VALUES (1, 1234), (2, NULL)",
                    source = { mask = { t = { "pin" } } },
                }):start()
                rig:await("SELECT * FROM t ORDER BY id", "1|[masked]\n2|")
            end)

            it("applies each change to a table without a key once", function()
                local rig = mirror.new("sqlite", to, { sql = "CREATE TABLE t (a INT, b TEXT)" }):start_live()
                rig.source:sql([[
                    INSERT INTO t VALUES (1, NULL), (1, NULL), (1, NULL), (2, 'x');
                    DELETE FROM t WHERE rowid = 1;
                    UPDATE t SET b = 'y' WHERE rowid IN (2, 4);
                ]])
                local rows = "SELECT a, coalesce(b, '-') FROM t ORDER BY 1, 2"
                rig:await(rows)
                replay(rig)
                assert.equal(3, rig.replica:value("SELECT count(*) FROM t"))
            end)
        end)
    end

    it("does not take a Postgres schema called main for SQLite's", function()
        local rig = mirror.new("postgres", "postgres", { tables = { "main.t", "public.t" }, sql = [[
            CREATE SCHEMA main;
            CREATE TABLE main.t (id int PRIMARY KEY, day date); INSERT INTO main.t VALUES (1, '2024-01-01');
            CREATE TABLE public.t (id int PRIMARY KEY); INSERT INTO public.t VALUES (2);
        ]] }):start_live()
        rig.source:sql("INSERT INTO main.t VALUES (3, '2024-01-03')")
        rig:await("SELECT *, pg_typeof(day) FROM main.t ORDER BY id")
        rig:await("SELECT * FROM public.t")
    end)

    it("follows a change of the primary key when the replica identity is another index", function()
        local rig = mirror.new("postgres", "postgres", { sql = [[
            CREATE TABLE t (id int PRIMARY KEY, code int NOT NULL UNIQUE);
            ALTER TABLE t REPLICA IDENTITY USING INDEX t_code_key;
            INSERT INTO t VALUES (1, 10), (2, 20), (3, 30);
        ]] }):start()
        rig:await("SELECT * FROM t ORDER BY id")
        rig.source:sql("UPDATE t SET id = 4 WHERE id = 1; UPDATE t SET code = 21 WHERE id = 2")
        rig.source:sql("DELETE FROM t WHERE id = 3")
        rig:await("SELECT * FROM t ORDER BY id")
    end)

    it("drops a row that was copied, and then deleted while a kill had cut the snapshot short", function()
        local rig = mirror.new("postgres", "postgres", {
            sql = "CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t SELECT generate_series(1, 100)",
            sink = { batch_size = 10, timeout = "5m" },
        })
        rig.replica:sql([[
            CREATE FUNCTION passes(id int) RETURNS bool RETURN id <> 55 OR pg_advisory_xact_lock(1)::text = '';
            CREATE TABLE t (id int PRIMARY KEY CHECK (passes(id)));
        ]])
        local obstacle = rig.replica:session()
        obstacle:sql("SELECT pg_advisory_lock(1);")
        rig:start():await("SELECT count(*) FROM t", "50")
        rig.host:kill()
        obstacle:close()
        rig.source:sql("DELETE FROM t WHERE id = 1")
        rig:start():await("SELECT * FROM t ORDER BY id")
    end)
end)
