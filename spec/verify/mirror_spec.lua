local mirror = require("spec.sql.mirror")
local wait = require("spec.support.wait")

local function verify(rig, ...)
    return rig.app:run({ "verify", "mirror", ... })
end

local function assert_equal(rig, ...)
    local result = verify(rig, ...):succeed()
    assert.matches("^app:mirror equals its source", result.stdout)
    return result.stdout
end

local function differences(rig, ...)
    local result = verify(rig, ...)
    assert.equal(1, result.code, result.stdout .. result.stderr)
    assert.matches("differs from its source", result.stderr)
    return result.stdout
end

local function series(count)
    return ("WITH RECURSIVE n (i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < %d) "):format(count)
end

-- Gives a function that runs verify while a transaction is repeated, with a rising number for its `$n`.
local function writing(rig, statements)
    local writer, round = rig.source:session(), 0
    return function(...)
        local command = rig.app:start({ "verify", "mirror", ... })
        wait.eventually(function()
            local script = {}
            -- The writes must not outrun the mirror for good.
            for i = 1, rig.app:subscription("ext:mirror").lag.events < 1000 and 10 or 0 do
                round = round + 1
                script[i] = "BEGIN;" .. statements:gsub("%$n", round) .. "; COMMIT;"
            end
            writer:sql(table.concat(script) .. "SELECT 1")
            return command:ended()
        end, "verify to end")
        return command:wait()
    end
end

local function own_tables(db)
    return db:sql(db.url and "SELECT relname FROM pg_class WHERE relname LIKE 'moontail_verif%'"
        or "SELECT name FROM sqlite_schema WHERE name LIKE 'moontail_verif%'")
end

for _, engines in ipairs({ { "postgres", "postgres" }, { "postgres", "sqlite" }, { "sqlite", "postgres" },
    { "sqlite", "sqlite" } }) do
    local from, to = engines[1], engines[2]
    local whole_rows = from == "postgres" and "ALTER TABLE t REPLICA IDENTITY FULL;" or ""

    local function start(sql, options)
        options = options or {}
        options.sql, options.tables = sql, options.tables or { from == "postgres" and "public.t" or "t" }
        return mirror.new(from, to, options):start_live()
    end

    describe(("verify, from %s to %s,"):format(from, to), function()
        it("names the keys that differ, and repairs only those", function()
            local rig = start("CREATE TABLE t (id integer PRIMARY KEY, name text, score float8);"
                .. series(25000) .. "INSERT INTO t SELECT i, 'row ' || i, i / 7.0 FROM n")
            assert.equal("app:mirror equals its source: 25000 rows in 1 table\n", assert_equal(rig))
            rig.replica:sql([[DELETE FROM t WHERE id = 5; UPDATE t SET name = NULL WHERE id = 24000;
                INSERT INTO t VALUES (30000, 'stray', 1)]])
            local damaged, position = mirror.contents(rig.replica), "SELECT cursor FROM moontail_mirror"
            local cursor = rig.replica:sql(position)
            local report = "1 missing, 1 extra, 1 changed\n  missing {id=5}\n  changed {id=24000}\n  extra {id=30000}\n"
            assert.equal(report, differences(rig):match("^%a+%.t: (.*)"))
            assert.equal(damaged, mirror.contents(rig.replica))

            local written = to == "postgres" and rig.replica:sql("SELECT pg_current_xact_id()")
            assert.matches("repaired " .. report .. "app:mirror now equals", verify(rig, "--repair"):succeed().stdout)
            if written then
                assert.equal("2", rig.replica:sql("SELECT count(*) FROM t WHERE xmin::text::int8 > " .. written))
            end
            assert.equal(cursor, rig.replica:sql(position))
            assert.equal("", own_tables(rig.replica))
            assert_equal(rig)
            rig.source:sql("UPDATE t SET name = 'later' WHERE id = 5")
            rig:await("SELECT id, name FROM t ORDER BY id")
            rig:assert_no_failure()
        end)

        it("counts the duplicates of a table without a key", function()
            local rig = start("CREATE TABLE t (a integer, b text);" .. whole_rows
                .. "INSERT INTO t VALUES (1, 'x'), (1, 'x'), (1, 'x'), (2, NULL), (3, 'z')")
            assert_equal(rig)
            rig.replica:sql("DELETE FROM t WHERE a = 1; INSERT INTO t VALUES (1, 'x'), (2, NULL)")
            local report = differences(rig)
            assert.matches("t: 2 missing, 1 extra\n  missing %(1,'?x'?%), 2 times\n  extra %(2,", report)
            verify(rig, "--repair"):succeed()
            rig:await_equal()
            assert_equal(rig)
        end)

        it("raises no false alarm, and repairs safely, while hot rows are written", function()
            local rig = start("CREATE TABLE t (id integer PRIMARY KEY, n integer); CREATE TABLE u (n integer);"
                .. whole_rows:gsub(" t ", " u ") .. series(5000) .. "INSERT INTO t SELECT i, 0 FROM n;"
                .. "INSERT INTO u VALUES (0), (0)",
                { tables = from == "postgres" and { "public.t", "public.u" } or { "t", "u" } })
            local while_writing = writing(rig, [[UPDATE t SET n = n + 1 WHERE id <= 20; UPDATE u SET n = n + 1;
                DELETE FROM t WHERE id = 1000 + $n; INSERT INTO t VALUES (10000 + $n, 0);
                UPDATE t SET id = -id WHERE id = 5000 - $n % 2000]])
            for _ = 1, 3 do
                assert.matches("^app:mirror equals", while_writing():succeed().stdout)
            end
            rig.replica:sql([[UPDATE t SET n = -1 WHERE id IN (7, 500); DELETE FROM t WHERE id IN (8, 501);
                INSERT INTO t VALUES (0, 0)]])
            assert.matches("extra {id=0}", while_writing("--repair"):succeed().stdout)
            rig:await_equal():assert_no_failure()
        end)

        it("reports a missing column or table, and brings it back", function()
            local rig = start("CREATE TABLE t (id integer PRIMARY KEY, name text); INSERT INTO t VALUES (1, 'a')")
            for damage, report in pairs({ ["ALTER TABLE t DROP COLUMN name"] = 'missing column "name"',
                ["DROP TABLE t"] = "missing table" }) do
                -- The mirror may notice the damage first, and then mends it by itself.
                for _, option in ipairs({ "--tables=t", "--repair" }) do
                    wait.eventually(function()
                        rig:await_equal():await_idle().replica:sql(damage)
                        return verify(rig, option).stdout:find(report, 1, true)
                    end, report)
                    verify(rig, "--repair"):succeed()
                    assert.equal(mirror.contents(rig.source), mirror.contents(rig.replica))
                end
            end
        end)
    end)
end

for _, to in ipairs({ "postgres", "sqlite" }) do
    describe(("verify, from postgres to %s,"):format(to), function()
        it("takes every type, masks, another schema and migrated columns", function()
            local rig = mirror.new("postgres", to, {
                sql = [[CREATE TYPE mood AS ENUM ('good', 'bad');
                    CREATE TABLE t (id uuid, name text COLLATE "und-x-icu", secret int, old int, tags text[], doc json,
                        bin bytea, at timestamptz, price numeric(8,2), ratio real, ok bool, mood mood, pad char(4),
                        spot point, PRIMARY KEY (name, id));
                    INSERT INTO t SELECT md5(i::text)::uuid, (ARRAY['a', 'B', 'é', 'Z z'])[i % 4 + 1], i, i,
                        ARRAY['x', NULL], '{"a":  1}', '\x00ff', now(), i / 3.0, i / 3.0, i % 2 = 0, 'bad', 'p', '(1,2)'
                    FROM generate_series(1, 300) i;
                    INSERT INTO t (id, name, ratio, price) VALUES (md5('')::uuid, '', 'NaN', 'NaN')]],
                source = { mask = { ["public.t"] = { "secret" } } },
                sink = { config = { db = "app:replica", schema = "copy" } },
            }):start_live()
            rig.source:sql("ALTER TABLE t RENAME old TO new; ALTER TABLE t ALTER new TYPE numeric(9,1)")
            local copy = to == "postgres" and "copy.t" or '"copy.t"'
            wait.passes(function() assert_equal(rig) end)
            rig.replica:sql(("UPDATE %s SET ok = NOT ok WHERE name = 'é'"):format(copy))
            local report = differences(rig)
            assert.matches('^public.t: 75 changed\n  changed {name="é", id="%x+%-', report)
            assert.matches("\n  and 25 more\n$", report)
            verify(rig, "--repair"):succeed()
            assert_equal(rig)
            assert.equal("[masked]", rig.replica:sql(("SELECT DISTINCT secret FROM %s WHERE ok"):format(copy)))
        end)

        it("leaves alone the kept rows of a table without a key", function()
            local rig = mirror.new("postgres", to, {
                sql = [[CREATE TABLE t (id int) PARTITION BY RANGE (id);
                    CREATE TABLE low PARTITION OF t FOR VALUES FROM (0) TO (10);
                    CREATE TABLE high PARTITION OF t FOR VALUES FROM (10) TO (20);
                    ALTER TABLE t REPLICA IDENTITY FULL; ALTER TABLE low REPLICA IDENTITY FULL;
                    ALTER TABLE high REPLICA IDENTITY FULL; INSERT INTO t VALUES (1), (1), (11)]],
                sink = { config = { db = "app:replica", on_drop = "keep" } },
            }):start_live()
            rig.source:sql("DROP TABLE low")
            wait.passes(function() assert_equal(rig) end)
            rig.replica:sql("INSERT INTO t VALUES (1), (11)")
            assert.matches("^public.t: repaired 2 extra\n", verify(rig, "--repair"):succeed().stdout)
            rig:await("SELECT id FROM t ORDER BY id", "1\n1\n11")
        end)

        it("repairs a copy in which every row is wrong, in bounded memory #release", function()
            local rig = mirror.new("postgres", to, {
                sql = "CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t SELECT generate_series(1, 60000)",
            }):start_live()
            rig.replica:sql("UPDATE t SET id = -id")
            local report = verify(rig, "--repair"):succeed().stdout
            assert.matches("^public.t: repaired 60000 missing, 60000 extra\n.*and 119950 more\n", report)
            assert.equal("1|60000", rig.replica:sql("SELECT min(id), count(*) FROM t"))
            assert.is_true(rig.host:peak_memory() < 100e6)
        end)

        it("leaves alone the rows that on_drop keeps", function()
            local rig = mirror.new("postgres", to, {
                sql = [[CREATE TABLE t (id int PRIMARY KEY) PARTITION BY RANGE (id);
                    CREATE TABLE low PARTITION OF t FOR VALUES FROM (0) TO (10);
                    CREATE TABLE high PARTITION OF t FOR VALUES FROM (10) TO (20);
                    INSERT INTO t VALUES (1), (2), (11)]],
                sink = { config = { db = "app:replica", on_drop = "keep" } },
            }):start_live()
            rig.source:sql("DROP TABLE low")
            wait.passes(function() assert_equal(rig) end)
            rig.replica:sql("INSERT INTO t VALUES (12)")
            assert.matches("^public.t: repaired 1 extra\n", verify(rig, "--repair"):succeed().stdout)
            rig:await("SELECT id FROM t ORDER BY id", "1\n2\n11")
        end)
    end)
end

describe("verify", function()
    local TABLE = "CREATE TABLE t (id int PRIMARY KEY, name text); INSERT INTO t VALUES (1, 'a'), (2, 'b');"

    local function refusal(rig, ...)
        local result = verify(rig, ...)
        assert.not_equal(0, result.code)
        assert.equal("", result.stdout)
        return result.stderr
    end

    it("follows a publication's row filter", function()
        local rig = mirror.new("postgres", "postgres", {
            sql = TABLE .. "CREATE PUBLICATION some_rows FOR TABLE t WHERE (id > 1)",
            source = { publication = "some_rows" },
        }):start_live()
        assert.matches("1 row in 1 table", assert_equal(rig))
        rig.replica:sql("INSERT INTO t VALUES (1, 'a')")
        assert.equal("public.t: 1 extra\n  extra {id=1}\n", differences(rig))
    end)

    it("finds a wrong large value in a hot row, which its updates leave out", function()
        local rig = mirror.new("postgres", "postgres", { sql = [[
            CREATE TABLE t (id int PRIMARY KEY, n int, body text); ALTER TABLE t ALTER body SET STORAGE EXTERNAL;
            INSERT INTO t VALUES (1, 0, repeat('a', 10000)), (2, 0, repeat('b', 10000))]] }):start_live()
        rig.replica:sql("UPDATE t SET body = 'wrong' WHERE id = 1")
        assert.equal("public.t: 1 changed\n  changed {id=1}\n", writing(rig, "UPDATE t SET n = $n")().stdout)
    end)

    it("raises no false alarm while migrations run", function()
        local rig = mirror.new("postgres", "postgres", { sql = TABLE }):start_live()
        for i = 1, 10 do
            local command = rig.app:start({ "verify", "mirror" })
            local migration = "ALTER TABLE t ADD c$ int; UPDATE t SET c$ = id; ALTER TABLE t RENAME c$ TO d$"
            rig.source:sql((migration:gsub("%$", i)))
            assert.matches("^app:mirror equals", command:succeed().stdout)
        end
        rig:await_equal():assert_no_failure()
    end)

    it("leaves nothing in the replica when the host dies or stops meanwhile", function()
        local rig = mirror.new("postgres", "postgres", {
            sql = TABLE .. "INSERT INTO t SELECT generate_series(3, 3000)",
            source = { backfill_rate = 5000 },
        }):start_live()
        for _, ending in ipairs({ "kill", "stop" }) do
            rig.replica:sql("UPDATE t SET name = 'wrong'")
            local command = rig.app:start({ "verify", "mirror", "--repair" })
            wait.eventually(function() return own_tables(rig.replica) ~= "" or command:ended() end)
            rig.host[ending](rig.host)
            command:wait()
            rig:start()
            wait.passes(function() assert.equal("", own_tables(rig.replica)) end)
        end
        verify(rig, "--repair"):succeed()
        rig:await_equal():assert_no_failure()
    end)

    it("repairs children and parents under the replica's foreign keys, and mends doubled keys", function()
        local rig = mirror.new("postgres", "postgres", { tables = { "public.child", "public.t" }, sql = TABLE
            .. "CREATE TABLE child (id int PRIMARY KEY, parent int); INSERT INTO child VALUES (1, 1), (2, 2)" })
        rig:start_live().replica:sql([[ALTER TABLE child ADD FOREIGN KEY (parent) REFERENCES t ON DELETE CASCADE;
            DELETE FROM t WHERE id = 1; INSERT INTO t VALUES (9); INSERT INTO child VALUES (9, 9);
            ALTER TABLE child DROP CONSTRAINT child_pkey; INSERT INTO child VALUES (2, 2)]])
        assert.matches("child: repaired 1 missing, 1 extra, 1 changed", verify(rig, "--repair"):succeed().stdout)
        rig:await_equal():await("SELECT count(*) FROM pg_constraint WHERE contype = 'f'", "1")
    end)

    it("reads a large SQLite copy that has no rowid", function()
        local rig = mirror.new("postgres", "sqlite", { sql = [[CREATE TABLE t (a text, b int, PRIMARY KEY (a, b));
            INSERT INTO t SELECT 'it''s ' || i % 7, i FROM generate_series(1, 25000) i]] })
        rig.replica:sql("CREATE TABLE t (a TEXT, b INTEGER, PRIMARY KEY (a, b)) WITHOUT ROWID")
        rig:start_live().replica:sql("INSERT INTO t VALUES ('a', 1), ('z', 1)")
        assert.matches("^public.t: 2 extra\n", differences(rig))
    end)

    it("takes SQLite's loose values and NULL keys", function()
        for _, to in ipairs({ "postgres", "sqlite" }) do
            local rig = mirror.new("sqlite", to, { tables = { "t" }, sql = [[
                CREATE TABLE t (k text PRIMARY KEY, n integer, v);
                INSERT INTO t VALUES (NULL, 1, 1.5), ('a', 'many', x'00ff'), ('␀', 2.5, 'a' || char(0)),
                    ('b', 3, 4)]] })
            rig:start_live()
            assert_equal(rig)
            local whole = mirror.contents(rig.replica)
            rig.replica:sql("DELETE FROM t WHERE k IS NULL OR k = 'a'; INSERT INTO t (k) VALUES ('x␀')")
            assert.matches("repaired 2 missing, 1 extra\n", verify(rig, "--repair"):succeed().stdout)
            assert.equal(whole, mirror.contents(rig.replica))
        end
    end)

    it("repairs past a unique index that a stray row holds", function()
        local rig = mirror.new("postgres", "postgres", { sql = TABLE }):start_live()
        rig.replica:sql("CREATE UNIQUE INDEX names ON t (name); UPDATE t SET id = 9 WHERE id = 1")
        verify(rig, "--repair"):succeed()
        rig:await_equal():await("SELECT count(*) FROM pg_class WHERE relname = 'names'", "1")
    end)

    it("does not claim a repair that the replica undoes", function()
        local rig = mirror.new("postgres", "sqlite", { sql = TABLE }):start_live()
        rig.replica:sql([[CREATE TRIGGER spoil AFTER UPDATE ON t BEGIN UPDATE t SET name = 'x' WHERE id = 1; END;
            UPDATE t SET name = name]])
        assert.matches("does not keep the row {id=1}", refusal(rig, "--repair"))
    end)

    it("checks only the tables that are asked for", function()
        local rig = mirror.new("postgres", "sqlite",
            { sql = TABLE .. "CREATE TABLE u (id int PRIMARY KEY)", tables = { "public.t", "public.u" } }):start_live()
        rig.replica:sql("INSERT INTO u VALUES (1)")
        assert_equal(rig, "--tables", "t")
        assert.equal("public.u: 1 extra\n  extra {id=1}\n", differences(rig, "--tables", "public.u,t"))
        assert.matches("nothing", refusal(rig, "--tables", "nothing"))
        assert.matches("neither a sink", rig.app:run({ "verify", "replica" }).stderr)
    end)

    it("says why a mirror that is not running, paused or failing cannot be compared", function()
        local rig = mirror.new("postgres", "postgres", { sql = TABLE })
        assert.matches("is not running", refusal(rig))
        rig:start_live().app:run({ "subscription", "pause", "mirror" }):succeed()
        assert.matches("it is paused", refusal(rig))
        rig.replica:sql("ALTER TABLE t ADD CONSTRAINT small CHECK (id < 3)")
        rig.source:sql("INSERT INTO t VALUES (3, 'c')")
        rig.app:run({ "subscription", "resume", "mirror" }):succeed()
        assert.matches("it is failing.*small", refusal(rig))
    end)

    it("says that a backfill is under way", function()
        local rig = mirror.new("postgres", "sqlite", {
            sql = TABLE .. "INSERT INTO t SELECT generate_series(3, 100000)",
            source = { backfill_rate = 100 },
        }):start()
        wait.passes(function() assert.matches("in the middle of a backfill", refusal(rig)) end)
    end)

    it("waits for a mirror that lags, and can be interrupted meanwhile", function()
        local rig = mirror.new("postgres", "postgres", { sql = TABLE }):start_live()
        local blocker = rig.replica:session()
        blocker:sql("BEGIN; SELECT FROM t FOR UPDATE")
        rig.source:sql("UPDATE t SET name = 'new'")
        local first = rig.app:start({ "verify", "mirror" }):wait_for("to catch up")
        assert.matches("being verified already", refusal(rig))
        first:stop("sigint")
        local second = rig.app:start({ "verify", "ext:mirror" })
        blocker:sql("COMMIT")
        assert.matches("equals its source", second:succeed().stdout)
    end)
end)
