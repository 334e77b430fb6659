-- How a backfill reads its source.
local backfill_rig = require("spec.sink.backfill_rig")
local files = require("spec.support.files")
local json = require("spec.support.json")
local postgres = require("spec.support.postgres")
local project = require("spec.support.project")
local wait = require("spec.support.wait")

local function rows(count, key)
    return ("INSERT INTO t (k, n) SELECT %s, 0 FROM generate_series(1, %d) value;"):format(key or "value", count)
end

local TABLE = "CREATE TABLE t (k int PRIMARY KEY, n int, big text);"
local HEAP = "CREATE TABLE t (k int, n int, big text);"
local FULL = "ALTER TABLE t REPLICA IDENTITY FULL;"
local TOASTED = "ALTER TABLE t ALTER big SET STORAGE EXTERNAL; UPDATE t SET big = repeat(md5(k::text), 70);"

local function await_rows(rig, count)
    wait.eventually(function() return rig:count("snapshot") >= count end, "snapshot rows")
end

local function request(rig, ...)
    return rig.app:run({ "subscription", "snapshot", "ext:sink", ... })
end

-- Runs the statements again and again, with a random `:k` up to 40. Returns a function that stops that.
local function keep_writing(rig, clients, statements)
    rig.app:write("write.sql", "\\set k random(1, 40)\n" .. statements .. ";\n")
    local writer = rig.db:start_pgbench({ "-n", "-c", clients, "-R", 1500, "-T", 600, "-f", rig.app:path("write.sql") })
    return function()
        assert(not writer.code, writer.stderr)
        writer:stop()
    end
end

-- A database whose commits wait for a standby that never comes, in sessions that ask for that.
local function stalling_database()
    local settings = { synchronous_standby_names = "absent", synchronous_commit = "local" }
    local db = postgres.start({ settings = settings }):database()
    local session = db:session()
    session:sql("SET synchronous_commit = on")
    return db, session, function()
        db:sql("SELECT pg_cancel_backend(pid) FROM pg_stat_activity WHERE wait_event = 'SyncRep'")
        session:wait()
    end
end

describe("a backfill from Postgres", function()
    for name, key in pairs({
        ["real"] = "value / 7.0",
        ["timestamptz"] = "'0001-01-03 00:00+00'::timestamptz - value * interval '1.000001 hour'",
        ["bytea"] = "decode(md5(value::text), 'hex')",
        ["text"] = [[E'\t\\''\n' || value]],
        ["citext"] = "chr(65 + value % 2 * 32 + value % 26) || value",
        ["mood"] = "('m' || 61 - value)::mood",
        ["int[]"] = "ARRAY[value % 3, value]",
    }) do
        it("reads each row once by a key of type " .. name, function()
            local labels = {}
            for index = 1, 60 do
                labels[index] = ("'m%d'"):format(index)
            end
            local rig = backfill_rig.new({
                sql = ([[CREATE EXTENSION citext; CREATE TYPE label AS ENUM (%s); CREATE DOMAIN mood AS label;
                    CREATE TABLE t (k %s, n serial, PRIMARY KEY (k));
                    INSERT INTO t SELECT %s FROM generate_series(1, 60) value]])
                    :format(table.concat(labels, ","), name, key),
                source = { backfill_rate = 150 },
            }):start():settle()
            local seen = {}
            for _, call in ipairs(rig:calls()) do
                seen[#seen + 1] = call.after and call.after.n
            end
            table.sort(seen)
            assert.same(rig.db:value("SELECT array_agg(n ORDER BY n) FROM t"), seen)
        end)
    end

    it("gives no old change after a newer row, and no row is too hot to come", function()
        local rig = backfill_rig.new({
            sql = TABLE .. rows(40) .. TOASTED,
            columns = { "k", "n", "big" },
            source = { backfill_rate = 100 },
        })
        local stop = keep_writing(rig, 3, "SET synchronous_commit = off;\nUPDATE t SET n = n + 1 WHERE k = :k")
        rig:start()
        wait.eventually(function() return rig:count("end") == 1 end)
        stop()
        rig:assert_equal()
        assert.equal(40, rig:count("snapshot"))
    end)

    it("reads again a row that moves behind it with unchanged values, also after a restart", function()
        local rig = backfill_rig.new({
            sql = TABLE .. rows(60) .. TOASTED,
            columns = { "k", "n", "big" },
            source = { backfill_rate = 40 },
        }):start()
        await_rows(rig, 1)
        rig.db:sql("UPDATE t SET k = -k, n = 1 WHERE k > 40")
        wait.eventually(function() return rig:count("update") == 20 end)
        rig.host:stop():succeed()
        rig:start():assert_equal()
        assert.equal(1, rig:count("begin"))
    end)

    it("reads the table again when too many rows move at once", function()
        local rig = backfill_rig.new({
            sql = "CREATE TABLE t (k text PRIMARY KEY, n int, big text);" .. rows(400, "repeat('b', 900) || value")
                .. TOASTED,
            columns = { "k", "n", "big" },
            source = { backfill_rate = 400 },
        }):start()
        await_rows(rig, 1)
        rig.db:sql("UPDATE t SET k = 'a' || k, n = 1")
        rig:assert_equal()
    end)

    it("follows rows by an identity that is not their primary key", function()
        local rig = backfill_rig.new({
            sql = [[CREATE TABLE t (k int PRIMARY KEY, n int, big text, code serial UNIQUE);
                ALTER TABLE t REPLICA IDENTITY USING INDEX t_code_key;]] .. rows(40) .. TOASTED,
            source = { backfill_rate = 40 },
        }):start()
        await_rows(rig, 1)
        rig.db:sql("UPDATE t SET k = -k WHERE k > 35; DELETE FROM t WHERE k BETWEEN 30 AND 35")
        local whole = {}
        for _, call in ipairs(rig:settle():calls()) do
            if call.op == "snapshot" or call.op == "delete" then
                whole[(call.after or call.before).code] = call.after and call.after.k
            end
        end
        for _, row in ipairs(rig.db:query("SELECT k, code FROM t")) do
            assert.equal(row.k, whole[row.code])
            whole[row.code] = nil
        end
        assert.same({}, whole)
    end)

    it("waits for a commit that is journalled but not visible, also after a restart", function()
        for _, definition in ipairs({ TABLE, HEAP .. FULL }) do
            local db, session, release = stalling_database()
            local rig = backfill_rig.new({ db = db, sql = definition .. rows(3), sink = { snapshot = false } }):start()
            session:send("UPDATE t SET n = 1")
            wait.eventually(function() return rig:count("update") == 3 end)
            request(rig):succeed()
            rig:waiting("visible")
            rig.host:kill()
            rig:start():waiting("visible")
            assert.equal(0, rig:count("snapshot"))
            release()
            rig.applied = #rig:calls()
            rig:assert_equal()
        end
    end)

    it("gives rows with the values of a commit that it cannot see, if that came after it began", function()
        local db, session, release = stalling_database()
        local rig = backfill_rig.new({
            db = db,
            sql = TABLE .. rows(60) .. TOASTED,
            columns = { "k", "n", "big" },
            source = { backfill_rate = 60 },
        }):start()
        await_rows(rig, 1)
        db:sql("UPDATE t SET n = 1 WHERE k = 1") -- after which capture has no need to look at the catalog
        wait.eventually(function() return rig:count("update") == 1 end)
        session:send("BEGIN; UPDATE t SET n = 2; DELETE FROM t WHERE k % 7 = 0; COMMIT")
        wait.eventually(function() return rig:count("end") == 1 end)
        release()
        rig:assert_equal()
    end)

    local ways = { ["a plain snapshot"] = false, ["a slot #faults"] = "postgres_commits_overtake:fail:1+" }
    for name, fault in pairs(ways) do
        it("finds the instant of a busy table without a key from " .. name, function()
            local rig = backfill_rig.new({ sql = HEAP .. FULL .. rows(50) }):start({ fault = fault or nil })
            local stop = keep_writing(rig, 4, "UPDATE t SET n = n + 1 WHERE k = :k")
            for round = 1, 5 do
                wait.eventually(function() return rig:count("end") == round and rig:count("update") > 50 * round end)
                request(rig):succeed()
            end
            wait.eventually(function() return rig:count("end") == 6 end)
            stop()
            rig:assert_equal()
        end)
    end

    it("waits for no transaction that is merely open, and needs no slot", function()
        for _, definition in ipairs({ TABLE, HEAP .. FULL }) do
            local db, session = stalling_database()
            local rig = backfill_rig.new({ db = db, sql = definition .. rows(3), sink = { snapshot = false } }):start()
            session:sql("BEGIN; UPDATE t SET n = 1")
            request(rig):succeed()
            rig:assert_equal()
        end
    end)

    it("does not wait for the WAL that its own reading writes", function()
        local rig = backfill_rig.new({ sql = TABLE .. rows(3000), sink = { snapshot = false } }):start()
        rig.db:sql("SET synchronous_commit = off; DELETE FROM t WHERE k % 2 = 0")
        local function next_xid() return tonumber(rig.db:sql("SELECT pg_snapshot_xmax(pg_current_snapshot())")) end
        local before = next_xid()
        request(rig):succeed()
        rig:assert_equal()
        assert.is_true(next_xid() <= before + 1)
    end)

    it("holds no lock while its consumer is stuck, and waits for one without blocking readers", function()
        local rig = backfill_rig.new({ sql = TABLE .. rows(2000), source = { backfill_rate = 1000 } }):start()
        await_rows(rig, 1)
        rig.app:run({ "subscription", "pause", "ext:sink" }):succeed()
        local session = rig.db:session()
        session:sql("SET lock_timeout = '10s'; ALTER TABLE t ADD a int; BEGIN; ALTER TABLE t ADD b int")
        rig.app:run({ "subscription", "resume", "ext:sink" }):succeed()
        rig:waiting("a lock")
        session:sql("COMMIT")
        rig:assert_equal()
    end)

    it("lets DDL through while a slow sink is in the middle of a table", function()
        local rig = backfill_rig.new({ sql = TABLE .. rows(200000) })
        rig.app:write("sink.lua", [[return { handler = function() print("stuck") require("time").sleep("1h") end }]])
        rig:start().host:wait_for("stuck")
        rig.db:sql("SET lock_timeout = '10s'; ALTER TABLE t ADD a int DEFAULT 1; ALTER TABLE t ADD b int")
        wait.eventually(function()
            return rig.db:value([[SELECT count(*) FROM pg_stat_activity WHERE backend_type = 'client backend'
                AND xact_start IS NOT NULL AND datname = current_database() AND pid <> pg_backend_pid()]]) == 0
        end)
        rig.host:kill()
    end)

    it("obeys a publication's filter and columns, across partitions", function()
        local db = postgres.database()
        local filter = tonumber(db:sql("SHOW server_version_num")) >= 150000 and "(k, n) WHERE (k % 50 = 0)" or ""
        local rig = backfill_rig.new({
            db = db,
            sql = [[CREATE TABLE t (k int PRIMARY KEY, n int, big text DEFAULT 'x') PARTITION BY HASH (k);
                CREATE TABLE a PARTITION OF t FOR VALUES WITH (MODULUS 2, REMAINDER 0);
                CREATE TABLE b PARTITION OF t FOR VALUES WITH (MODULUS 2, REMAINDER 1);]] .. rows(3000)
                .. ("CREATE PUBLICATION p FOR TABLE t %s WITH (publish_via_partition_root)"):format(filter),
            source = { publication = "p" },
        }):start()
        rig:assert_equal(filter ~= "" and "k % 50 = 0" or nil)
        assert.equal(filter == "" and "x" or nil, rig:calls()[2].after.big)
    end)

    it("keeps a row whose deferrable key another held for a moment", function()
        local rig = backfill_rig.new({
            sql = "CREATE TABLE t (k int PRIMARY KEY DEFERRABLE INITIALLY DEFERRED, n int);" .. FULL .. rows(40),
            source = { backfill_rate = 100 },
        })
        local stop = keep_writing(rig, 1, "BEGIN; INSERT INTO t VALUES (:k, -1); DELETE FROM t WHERE n = -1; COMMIT")
        rig:start()
        await_rows(rig, 20)
        stop()
        local seen = {}
        for _, call in ipairs(rig:settle():calls()) do
            if call.op == "snapshot" then
                seen[call.after.k] = call.after.n
            end
        end
        for key = 1, 40 do
            assert.equal(0, seen[key])
        end
    end)

    it("fails, and is not short, where row-level security hides rows", function()
        local db = postgres.database()
        local role = db.name .. "_reader"
        local rig = backfill_rig.new({
            db = db,
            sql = TABLE .. rows(3) .. ([[CREATE ROLE %s LOGIN REPLICATION; GRANT SELECT ON t TO %s;
                ALTER TABLE t ENABLE ROW LEVEL SECURITY; CREATE PUBLICATION p FOR TABLE t]]):format(role, role),
            source = { url = db:url_with({ user = role }), publication = "p" },
        }):start()
        rig:waiting("BYPASSRLS")
        db:sql(("ALTER ROLE %s BYPASSRLS"):format(role))
        rig:assert_equal()
    end)

    it("shortens its ranges under a slow condition, and refuses one that is too slow for a row", function()
        local rig = backfill_rig.new({ sql = TABLE .. rows(300), sink = { snapshot = false } }):start()
        request(rig, "--where", "pg_sleep(0.004)::text = '' AND k > 290"):succeed()
        rig:assert_equal("k > 290")
        rig.db:sql("DELETE FROM t WHERE k > 1")
        request(rig, "--where", "pg_sleep(k * 5)::text = ''"):succeed()
        rig:waiting("make the condition cheaper")
    end)

    it("reads from a standby #conda", function()
        local version = math.max(tonumber(os.getenv("MOONTAIL_POSTGRES")) or 17, 16)
        local db = postgres.start({ version = version }):database()
        db:sql(TABLE .. rows(300) .. "CREATE TABLE u AS TABLE t; ALTER TABLE u REPLICA IDENTITY FULL;"
            .. "CREATE PUBLICATION p FOR TABLE t, u")
        local standby = db.server:basebackup({ standby = true, slot = "s", settings = { hot_standby_feedback = "on" } })
        local rig = backfill_rig.new({
            db = db,
            sql = "",
            tables = { "t", "u" },
            source = { url = standby:connect(db.name).url, publication = "p", backfill_rate = 600 },
        })
        rig.host = rig.app:start({ "run" })
        wait.eventually(function()
            db:sql("UPDATE t SET n = n + 1 WHERE k % 9 = 0; UPDATE u SET n = n + 1 WHERE k % 9 = 0;"
                .. "SELECT pg_log_standby_snapshot()")
            return rig:count("end") == 2
        end)
        rig:assert_equal()
    end)
end)

describe("unchanged values that a sink has fetched", function()
    it("are not older than a change that waits for a synchronous standby", function()
        local db, session, release = stalling_database()
        local rig = backfill_rig.new({
            db = db,
            sql = TABLE .. rows(1) .. TOASTED,
            sink = { snapshot = false, unchanged = "fetch" },
        }):start()
        db:sql("UPDATE t SET n = 1") -- after which capture has no need to look at the catalog
        wait.eventually(function() return rig:count("update") == 1 end)
        session:send("BEGIN; UPDATE t SET big = repeat('new', 1000), n = 2; UPDATE t SET n = 3; COMMIT")
        wait.eventually(function() return rig:status().lag.events == 2 end)
        wait.sleep(6) -- a stall that outlasts a brief wait
        release()
        wait.eventually(function() return rig:count("update") == 3 end)
        assert.equal(("new"):rep(1000), rig:calls()[3].after.big)
    end)
end)

describe("a backfill from SQLite", function()
    it("reads rows whose key is NULL or of any type, in rollback mode too", function()
        local rig = backfill_rig.new({
            engine = "sqlite",
            sql = "PRAGMA journal_mode = DELETE; CREATE TABLE t (k PRIMARY KEY, n);"
                .. "INSERT INTO t SELECT CASE value % 4 WHEN 0 THEN NULL WHEN 1 THEN value WHEN 2 THEN value + 0.5"
                .. " ELSE 'k' || value END, value FROM generate_series(1, 80)",
            source = { backfill_rate = 200 },
        }):start():settle()
        local sum = 0
        for _, call in ipairs(rig:calls()) do
            sum = sum + (call.after and call.after.n or 0)
        end
        assert.same({ 80, 80 * 81 // 2 }, { rig:count("snapshot"), sum })
    end)

    it("goes on under a mask after VACUUM and a rename there and back", function()
        local rig = backfill_rig.new({
            engine = "sqlite",
            sql = TABLE .. rows(300) .. "DELETE FROM t WHERE k % 3 = 0",
            source = { backfill_rate = 200, mask = { t = { "big" } } },
        }):start()
        await_rows(rig, 1)
        rig.db:sql("VACUUM; BEGIN; ALTER TABLE t RENAME TO u; ALTER TABLE u RENAME TO t; COMMIT")
        rig:assert_equal()
    end)

    it("reads a database in memory", function()
        local rig = backfill_rig.new({ engine = "sqlite", sql = TABLE })
        rig.app:manifest({
            { name = "db", kind = "db.sql.sqlite", file = ":memory:" },
            { name = "changes", kind = "db.cdc.sqlite", db_resource = "app:db" },
            { name = "out", kind = "fs.directory", directory = "out" },
            { name = "sink", kind = "cdc.sink", from = "app:changes", source = "sink.lua",
                capabilities = { "cdc:subscribe:*", "fs:app:out" } },
            { name = "writer", kind = "process.lua", source = "writer.lua", security = { policies = { "app:all" } } },
            project.policy("all", "allow", "*", "*"),
        })
        rig.app:write("writer.lua", [[
            local db = require("sql").get("app:db")
            for _, sql in ipairs({ "CREATE TABLE t (k int PRIMARY KEY, n int)", "CREATE TABLE u (k, n)",
                "INSERT INTO t VALUES (1, 0), (2, 0)", "INSERT INTO u VALUES (1, 0), (1, 0)" }) do
                assert(db:execute(sql))
            end
        ]])
        rig:start()
        wait.eventually(function() return rig:count("insert") == 4 end)
        request(rig):succeed()
        wait.eventually(function() return rig:count("end") == 2 end)
        assert.same({ { "1|0", "2|0" }, { "1|0", "1|0" } }, { rig:copy("t"), rig:copy("u") })
    end)
end)

for _, engine in ipairs({ "postgres", "sqlite" }) do
    describe("a backfill from " .. engine, function()
        local heap = HEAP .. (engine == "postgres" and FULL or "")

        local function kept_files(rig)
            local found, paths = pcall(files.list, rig.app:path(".moontail/backfills/app:changes"))
            return found and paths or {}
        end

        it("takes a condition only as one expression", function()
            local rig = backfill_rig.new({ engine = engine, sql = TABLE .. rows(2000), sink = { snapshot = false } })
            rig:start()
            local conditions = { "true) OR (true", "true); DELETE FROM t; SELECT (1", "true); --", "nothing = 1" }
            for _, where in ipairs(conditions) do
                local refused = request(rig, "--where", where)
                assert.are_not.equal(0, refused.code)
                assert.matches("the condition does not fit", refused.stderr)
            end
            request(rig, "--where", "k IN (SELECT max(k) FROM t) OR k = 7 -- two rows"):succeed()
            rig:assert_equal("k IN (7, 2000)")
        end)

        it("resumes a table without a key from its file, which is masked and then removed", function()
            local rig = backfill_rig.new({
                engine = engine,
                sql = heap .. rows(200, "value / 2") .. "UPDATE t SET big = 'secret'",
                source = { backfill_rate = 200, mask = { t = { "big" } } },
            }):start()
            await_rows(rig, 20)
            rig.host:kill()
            assert.equal(1, #kept_files(rig))
            assert.is_nil(files.read(kept_files(rig)[1]):find("secret"))
            rig.db:sql("DELETE FROM t WHERE k < 10; UPDATE t SET n = 1 WHERE k > 90")
            rig:start():assert_equal()
            assert.equal(1, rig:count("begin"))
            assert.is_nil(json.encode(rig:calls()):find("secret"))
            wait.eventually(function() return #kept_files(rig) == 0 end)
        end)

        it("begins such a table again if its file is damaged, and removes abandoned files", function()
            local rig = backfill_rig.new({ engine = engine, sql = heap .. rows(200), source = { backfill_rate = 200 } })
            await_rows(rig:start(), 20)
            rig.host:stop():succeed()
            local path = kept_files(rig)[1]
            files.write(path, files.read(path):sub(1, -9) .. "damaged!")
            files.write(path:sub(1, -2) .. "x.part", "left by a host that died")
            rig:start():assert_equal()
            assert.equal(2, rig:count("begin"))
            wait.eventually(function() return #kept_files(rig) == 0 end)
        end)

        it("keeps to backfill_rate", function()
            local source = { backfill_rate = 1000 }
            local rig = backfill_rig.new({ engine = engine, sql = TABLE .. rows(1000), source = source })
            local started = wait.now()
            rig:start():assert_equal()
            assert.is_true(wait.now() - started >= 0.8)
        end)

        for fault, definition in pairs({ ["scan_range:fail:2"] = TABLE, ["scan_file_write:fail"] = heap }) do
            it("goes on after " .. fault .. " #faults", function()
                local sink = { batch_wait = "300ms" } -- so that rows are still queued when the read fails
                local rig = backfill_rig.new({ engine = engine, sql = definition .. rows(600), sink = sink })
                rig:start({ fault = fault }):assert_equal()
                assert.matches("cannot go on for now", rig.host.stderr)
                assert.equal(600, rig:count("snapshot"))
            end)
        end
    end)
end
