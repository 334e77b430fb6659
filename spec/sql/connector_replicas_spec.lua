local mirror = require("spec.sql.mirror")
local process = require("spec.support.process")
local wait = require("spec.support.wait")

local SHOP = [[
    CREATE TYPE mood AS ENUM ('ok');
    CREATE TABLE users (id int GENERATED ALWAYS AS IDENTITY PRIMARY KEY, email text NOT NULL UNIQUE, m mood,
                        boss int REFERENCES users, best int, touched int NOT NULL DEFAULT 0);
    CREATE TABLE orders (id int PRIMARY KEY, user_id int NOT NULL REFERENCES users ON DELETE CASCADE, n int,
                         number int GENERATED ALWAYS AS IDENTITY, twice int GENERATED ALWAYS AS (n * 2) STORED);
    CREATE TABLE items (id int PRIMARY KEY, order_id int REFERENCES orders ON DELETE CASCADE ON UPDATE CASCADE,
                        place int UNIQUE DEFERRABLE);
    CREATE TABLE notes (id int PRIMARY KEY, item_id int REFERENCES items ON DELETE CASCADE);
    ALTER TABLE users ADD FOREIGN KEY (best) REFERENCES orders DEFERRABLE INITIALLY DEFERRED;
    CREATE FUNCTION touch() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN NEW.touched = NEW.touched + 1; RETURN NEW; END';
    CREATE TRIGGER touch BEFORE INSERT OR UPDATE ON users FOR EACH ROW EXECUTE FUNCTION touch();
    INSERT INTO users (email) SELECT 'u' || i FROM generate_series(1, 30) i;
    INSERT INTO orders SELECT i, i, i FROM generate_series(1, 30) i;
    INSERT INTO items SELECT i, i, i FROM generate_series(1, 30) i;
    INSERT INTO notes SELECT i, i FROM generate_series(1, 30) i;
    UPDATE users SET boss = 30, best = 30;
]]

local CONSTRAINTS = [[
    SELECT conname || pg_get_constraintdef(oid) FROM pg_constraint
    WHERE connamespace = 'public'::regnamespace AND conname NOT LIKE 'moontail%'
    UNION ALL SELECT tgname || tgenabled::text FROM pg_trigger WHERE NOT tgisinternal ORDER BY 1]]

local roles = 0

-- A rig whose replica was made by pg_dump -s, and is written by the role that owns it.
local function dumped(sql, is_superuser, sink)
    local role
    local rig = mirror.new("postgres", "postgres", {
        sql = sql,
        tables = { "public.*" },
        sink = sink,
        replica_url = function(replica)
            roles = roles + 1
            role = "owner_" .. roles
            replica:sql(("CREATE ROLE %s LOGIN %s; ALTER DATABASE %s OWNER TO %s; GRANT ALL ON SCHEMA public TO %s")
                :format(role, is_superuser and "SUPERUSER" or "", replica.name, role, role))
            return replica:url_with({ user = role })
        end,
    })
    local dump = process.output({ rig.source.server:program("pg_dump"), "-s", "--no-owner", rig.source.url })
    rig.replica:sql(("SET ROLE %s;\n%s"):format(role, dump))
    return rig
end

local TWO = [[
    CREATE TABLE t (id int PRIMARY KEY, v int); INSERT INTO t VALUES (1, 1), (2, 2), (3, 3);
    CREATE TABLE k (v int); ALTER TABLE k REPLICA IDENTITY FULL; INSERT INTO k VALUES (1), (1), (2);
]]
local BOTH = { "public.t", "public.k" }

describe("the sql connector", function()
    for _, is_superuser in ipairs({ true, false }) do
        for _, batch_size in ipairs({ 4, 500 }) do
            local name = "fills a dumped schema as %s, in batches of %d"
            it(name:format(is_superuser and "a superuser" or "its owner", batch_size), function()
                local rig = dumped(SHOP, is_superuser, { batch_size = batch_size }):start_live():await_equal()
                for _, statements in ipairs({
                    [[UPDATE users SET email = 'x' WHERE id = 1; UPDATE users SET email = 'u1' WHERE id = 2;
                      UPDATE users SET email = 'u2' WHERE id = 1]],
                    "UPDATE items SET place = 31 - place",
                    "UPDATE orders SET id = id + 100, number = DEFAULT WHERE id < 20",
                    "DELETE FROM users WHERE id BETWEEN 5 AND 9",
                    "INSERT INTO users (email, best) VALUES ('new', 77); INSERT INTO orders VALUES (77, 31, 1)",
                    "ALTER TYPE mood ADD VALUE 'new'; COMMIT; BEGIN; UPDATE users SET m = 'new' WHERE id = 1",
                    "ALTER TABLE users ALTER email DROP NOT NULL; UPDATE users SET email = NULL WHERE id = 3",
                    "TRUNCATE items CASCADE",
                }) do
                    rig.source:sql("BEGIN;" .. statements .. "; COMMIT")
                    rig:await_equal()
                end
                rig.replica:sql("UPDATE users SET email = 'z' WHERE id = 1;"
                    .. "UPDATE users SET email = 'u2' WHERE id = 29")
                rig:backfill():await_equal():await(CONSTRAINTS)
                rig.source:sql("TRUNCATE users CASCADE")
                rig:await_equal():assert_no_failure():await(CONSTRAINTS)
            end)
        end
    end

    it("gives a dumped table a default partition for rows of a new one, and shifts its deferrable key", function()
        local rig = dumped([[
            CREATE TABLE p (id int PRIMARY KEY) PARTITION BY RANGE (id);
            CREATE TABLE p1 PARTITION OF p FOR VALUES FROM (0) TO (10); INSERT INTO p VALUES (1);
            CREATE TABLE t (id int PRIMARY KEY DEFERRABLE, v int); ALTER TABLE t REPLICA IDENTITY FULL;
            INSERT INTO t SELECT i, i FROM generate_series(1, 20) i;
        ]], false, { batch_size = 7 }):start_live()
        rig.source:sql([[CREATE TABLE p2 PARTITION OF p FOR VALUES FROM (10) TO (20); INSERT INTO p VALUES (11);
            UPDATE t SET id = id + 1]])
        rig:await_equal():assert_no_failure()
    end)

    it("migrates a dumped schema whose constraints and indexes do not suit the new types", function()
        local rig = dumped([[
            CREATE TABLE p (id int PRIMARY KEY, n int CHECK (n > 0), s varchar(9) DEFAULT 'x', gone int NOT NULL);
            CREATE INDEX by_s ON p (s varchar_pattern_ops);
            CREATE TABLE c (id int PRIMARY KEY, p_id int REFERENCES p);
            CREATE VIEW v AS SELECT id FROM c;
            INSERT INTO p VALUES (1, 1, '5', 0); INSERT INTO c VALUES (1, 1);
        ]], false):start_live()
        rig.source:sql([[BEGIN; ALTER TABLE p DROP CONSTRAINT p_n_check, ALTER s DROP DEFAULT, DROP gone;
            DROP INDEX by_s;
            ALTER TABLE p ALTER n TYPE text, ALTER s TYPE int USING s::int, ALTER id TYPE bigint; COMMIT;
            ALTER TABLE p RENAME id TO key; ALTER TABLE p RENAME TO parent; INSERT INTO parent VALUES (2, 'two', 2)]])
        rig:await_equal():await("SELECT pg_get_constraintdef(oid) FROM pg_constraint WHERE contype = 'f'")
        rig.source:sql("DROP TABLE parent CASCADE; INSERT INTO c VALUES (2, 7)")
        rig:await_equal():assert_no_failure()
    end)

    it("keeps a row whose key changes to an equal value, under foreign keys", function()
        local rig = dumped([[CREATE TABLE p (id numeric PRIMARY KEY);
            CREATE TABLE c (id numeric PRIMARY KEY REFERENCES p);
            INSERT INTO p VALUES (1.0), (2.0)]], false):start_live()
        rig.source:sql("UPDATE p SET id = id::numeric(5, 3) WHERE id = 1")
        rig:await_equal():assert_no_failure()
    end)

    it("replaces the rows that have a NULL in their key, as SQLite allows", function()
        for _, to in ipairs({ "postgres", "sqlite" }) do
            local rig = mirror.new("sqlite", to, { sink = { batch_size = 2 }, sql = [[
                CREATE TABLE t (a TEXT, b INT, v INT, PRIMARY KEY (a, b));
                INSERT INTO t VALUES ('x', 1, 1), (NULL, 1, 2), (NULL, 1, 2), ('x', NULL, 3)]] })
            rig:start_live():await_equal().replica:sql("INSERT INTO t VALUES (NULL, 9, 9)")
            rig:backfill():await_equal().source:sql("UPDATE t SET v = 7 WHERE rowid = 2; DELETE FROM t WHERE v = 3")
            rig:await_equal():assert_no_failure()
        end
    end)

    it("swaps unique values in an SQLite replica that has the source's schema", function()
        local schema = "CREATE TABLE t (id INTEGER PRIMARY KEY, v INT NOT NULL UNIQUE, g INT AS (v * 2));"
        local rig = mirror.new("sqlite", "sqlite", { sql = schema .. "INSERT INTO t VALUES (1, 1), (2, 2)" })
        rig.replica:sql(schema)
        local swap = "BEGIN; UPDATE t SET v = -v; UPDATE t SET v = 3 + v; COMMIT"
        rig:start_live().source:sql(swap)
        rig:await_equal():await_idle().replica:sql(swap)
        rig:backfill():await("SELECT id, v FROM t ORDER BY id")
        assert.matches("UNIQUE", rig.replica:try("UPDATE t SET v = 1").stderr)
    end)

    for _, to in ipairs({ "postgres", "sqlite" }) do
        describe("into " .. to, function()
            it("never has fewer rows than it should while it is backfilled", function()
                local rig = mirror.new("postgres", to, { tables = BOTH, sink = { batch_size = 10 }, sql = TWO .. [[
                    INSERT INTO t SELECT generate_series(4, 500); INSERT INTO k SELECT generate_series(4, 500)]] })
                rig:start_live().replica:sql("INSERT INTO t VALUES (0, 0); INSERT INTO k VALUES (0)")
                rig.app:run({ "subscription", "snapshot", "ext:mirror" }):succeed()
                local reader = rig.replica:session()
                local counts
                repeat
                    counts = reader:sql("SELECT (SELECT count(*) FROM t), count(*) FROM k")
                    assert.matches("^50[01]|50[01]$", counts)
                until counts == "500|500" or rig.host.stderr:find("failed")
                rig:await_equal()
            end)

            it("sweeps what it filled before, when it starts afresh", function()
                local rig = mirror.new("postgres", to, { tables = BOTH, sql = TWO }):start_live()
                rig.host:stop():succeed()
                rig.app:run({ "source", "drop", "app:changes", "--yes" }):succeed()
                process.output({ "rm", "-r", rig.app:path(".moontail") })
                rig.source:sql("DELETE FROM t WHERE id = 1; DELETE FROM k WHERE v = 2; ALTER TABLE t DROP v, ADD w int")
                rig:start():await_equal()
            end)

            it("sweeps the rows that a table had before it came only when asked", function()
                local rig = mirror.new("postgres", to, { tables = BOTH, sql = TWO })
                rig.replica:sql([[CREATE TABLE t (id int PRIMARY KEY, v int); INSERT INTO t VALUES (1, 0), (9, 9);
                    CREATE TABLE k (v int); INSERT INTO k VALUES (1), (9)]])
                local rows = "SELECT v FROM t UNION ALL SELECT -v FROM k ORDER BY 1"
                rig:start_live():await(rows, "-9\n-2\n-1\n-1\n1\n2\n3\n9")
                rig.source:sql([[ALTER PUBLICATION moontail_]] .. rig.source.name .. [[ DROP TABLE t, k;
                    DELETE FROM t WHERE id = 1; DELETE FROM k WHERE v = 1]])
                rig:await(rows, "-9\n-2\n2\n3\n9")
                rig:await_idle():backfill():await_equal()
            end)

            it("notices, with no write, a copy that was dropped or emptied", function()
                local rig = mirror.new("postgres", to, { tables = BOTH, sql = TWO }):start_live()
                rig.replica:sql("DROP TABLE t; DELETE FROM k")
                rig:await_equal():await_idle()
                rig.replica:sql("DROP TABLE t; DROP TABLE k;"
                    .. "DROP TABLE moontail_mirror; DROP TABLE moontail_mirror_tables")
                rig:await_equal()
            end)

            it("names the column of a row that it refuses, and offers a skip only for a row", function()
                local rig = mirror.new("postgres", to, { sql = "CREATE TABLE t (id int PRIMARY KEY, v int)" })
                rig.replica:sql("CREATE TABLE t (id int PRIMARY KEY, v int NOT NULL, mine int NOT NULL)")
                rig:start_live().source:sql("INSERT INTO t VALUES (1, 1)")
                local status = wait.eventually(function()
                    local status = rig.app:subscription("ext:mirror")
                    return status.failures > 3 and status
                end)
                assert.matches("the copy of public.t, .*, column mine", status.error)
                assert.is_nil(status.blocked_by)
                rig.replica:sql("ALTER TABLE t DROP mine")
                rig.source:sql("INSERT INTO t VALUES (2, 2), (4, 4), (3, NULL)")
                wait.eventually(function() return rig.app:subscription("ext:mirror").blocked_by end)
                assert.matches("column v", rig.app:subscription("ext:mirror").error)
                rig.app:run({ "subscription", "skip", "ext:mirror" }):succeed()
                rig:await("SELECT id FROM t ORDER BY id", "1\n2\n4")
            end)
        end)
    end

    it("finds the column that a value does not fit", function()
        local rig = mirror.new("postgres", "postgres", { sql = "CREATE TABLE t (id int PRIMARY KEY, a text, b text)" })
        rig.replica:sql("CREATE TABLE t (id int PRIMARY KEY, a text, b int)")
        rig:start_live().source:sql("INSERT INTO t VALUES (1, 'x', 'y')")
        rig.host:wait_for("column b: invalid input")
    end)

    it("notices a replica that was restored from a backup", function()
        local rig = mirror.new("postgres", "sqlite", { tables = BOTH, sql = TWO }):start_live()
        rig.source:sql("UPDATE t SET v = 5")
        rig:await_equal().replica:sql((".backup '%s'"):format(rig.app:path("backup.db")))
        rig.source:sql("DELETE FROM t WHERE id = 1; INSERT INTO k VALUES (7); ALTER TABLE t RENAME v TO w")
        rig:await_equal():await_idle().host:stop():succeed()
        rig.replica:sql((".restore '%s'"):format(rig.app:path("backup.db")))
        rig:start().host:wait_for("restored from a backup")
        rig:await_equal()
    end)

    it("makes no table for a sweep while it fills an empty copy", function()
        local rig = mirror.new("postgres", "postgres", { tables = BOTH, sql = TWO })
        rig.replica:sql([[CREATE TABLE moontail_made (name text);
            CREATE FUNCTION note() RETURNS event_trigger LANGUAGE plpgsql AS 'BEGIN INSERT INTO moontail_made
                SELECT object_identity FROM pg_event_trigger_ddl_commands() WHERE object_type = ''table''; END';
            CREATE EVENT TRIGGER note ON ddl_command_end EXECUTE FUNCTION note()]])
        local seen = "SELECT count(*) FROM moontail_made WHERE name LIKE '%seen%'"
        assert.equal(0, rig:start_live():await_equal().replica:value(seen))
        assert.equal(2, rig:backfill().replica:value(seen))
    end)

    it("leaves the rows of another sink in a table that both fill", function()
        local rig = mirror.new("postgres", "postgres", { tables = BOTH, sql = TWO }):start_live()
        local other = mirror.new("postgres", "postgres", {
            sql = "CREATE TABLE t (id int PRIMARY KEY, v int); INSERT INTO t VALUES (9, 9)",
            sink = { name = "other" },
            replica_url = function() return rig.replica.url end,
        }):start_live()
        rig.source:sql(("ALTER PUBLICATION moontail_%s DROP TABLE t"):format(rig.source.name))
        rig.host:wait_for("another sink also fills this table")
        other.source:sql("ALTER TABLE t DROP v; INSERT INTO t VALUES (10)")
        rig:await("SELECT * FROM t ORDER BY id", "1|1\n2|2\n3|3\n9|9\n10|")
    end)

    it("comes to tell apart two hosts whose sinks have one name", function()
        local rig = mirror.new("postgres", "postgres", { tables = BOTH, sql = TWO }):start_live()
        mirror.new("postgres", "postgres", {
            sql = "CREATE TABLE t (id int PRIMARY KEY, v int); INSERT INTO t VALUES (9, 9)",
            replica_url = function() return rig.replica.url end,
        }):start_live()
        rig.host:wait_for("is complete", 2)
        assert.equal("1\n2\n3\n9", rig.replica:sql("SELECT id FROM t ORDER BY id"))
    end)

    it("takes over the copies that it filled under another name", function()
        local rig = mirror.new("postgres", "sqlite", { tables = BOTH, sql = TWO }):start_live()
        rig.host:stop():succeed()
        rig.source:sql("DELETE FROM t WHERE id = 1; DELETE FROM k WHERE v = 2")
        rig.app:write("moontail.yaml", (rig.app:read("moontail.yaml"):gsub('"mirror"', '"renamed"')))
        rig:start():await_equal()
    end)

    it("writes a row without a key once, when changes come in no one order", function()
        local rig = mirror.new("postgres", "sqlite", { tables = BOTH, sql = TWO })
        local line = [[{"op":"insert","schema":"public","table":"k","columns":[{"name":"v","type":"integer"}],]]
            .. [["after":{"v":1}}]]
        for count = 1, 2 do
            rig.app:write("events.jsonl", line:rep(count, "\n"))
            rig.app:run({ "test", "mirror", "--events", "events.jsonl" }):succeed()
            assert.equal(count, rig.replica:value("SELECT count(*) FROM k"))
        end
    end)

    it("sweeps nothing for the rows that `moontail test` replays", function()
        local rig = mirror.new("postgres", "sqlite", { sql = TWO }):start_live()
        rig.host:stop():succeed()
        rig.app:write("events.jsonl", [[{"op":"snapshot","schema":"public","table":"t","primary_key":["id"],]]
            .. [["columns":[{"name":"id","type":"integer"},{"name":"v","type":"integer"}],"after":{"id":1,"v":7}}]])
        rig.app:run({ "test", "mirror", "--events", "events.jsonl" }):succeed()
        assert.equal("1|7\n2|2\n3|3", rig.replica:sql("SELECT * FROM t"))
    end)
end)
