local mirror = require("spec.sql.mirror")
local proxy = require("spec.support.proxy")
local uv = require("luv")
local wait = require("spec.support.wait")

local DEFERRABLE = [[
    CREATE TABLE t (id int PRIMARY KEY DEFERRABLE INITIALLY DEFERRED, v int);
    ALTER TABLE t REPLICA IDENTITY FULL;
    INSERT INTO t SELECT i, i FROM generate_series(1, 1000) i;
]]

describe("the sql connector", function()
    for _, to in ipairs({ "postgres", "sqlite" }) do
        for _, batch_size in ipairs({ 70, 5000 }) do
            it(("shifts and swaps a deferrable key, into %s in batches of %d"):format(to, batch_size), function()
                local rig = mirror.new("postgres", to, { sql = DEFERRABLE, sink = { batch_size = batch_size } })
                rig:start_live()
                for _, statement in ipairs({
                    "UPDATE t SET id = id + 1",
                    "UPDATE t SET id = 1003 - id",
                    "UPDATE t SET id = id + 1; UPDATE t SET id = id + 5000 WHERE v % 2 = 0",
                    "INSERT INTO t SELECT id, -v FROM t; DELETE FROM t WHERE v > 0",
                    "INSERT INTO t SELECT * FROM t; DELETE FROM t WHERE ctid IN (SELECT max(ctid) FROM t GROUP BY id)",
                    "UPDATE t SET id = id - 1; TRUNCATE t; INSERT INTO t VALUES (1, 1)",
                }) do
                    local checked = statement:gsub("TRUNCATE", "SET CONSTRAINTS ALL IMMEDIATE; %0")
                    rig.source:sql("BEGIN;" .. checked .. "; COMMIT")
                    rig:await_equal()
                end
                assert.not_matches("backfill", rig:assert_no_failure().host.stderr)
            end)
        end

        it("holds rows that share a deferred key across another table's migration, in " .. to, function()
            local rig = mirror.new("postgres", to, {
                sql = DEFERRABLE .. "CREATE TABLE u (id int PRIMARY KEY); INSERT INTO u VALUES (0)",
                tables = { "public.t", "public.u" },
            }):start_live()
            rig.source:sql([[BEGIN; UPDATE t SET id = 2 WHERE v = 1; ALTER TABLE u ADD v int;
                INSERT INTO u VALUES (1, 1); UPDATE t SET id = 0 WHERE v = 1; COMMIT]])
            rig:await_equal()
        end)

        it("shows only states that the source had, in " .. to, function()
            local rig = mirror.new("postgres", to, {
                sql = [[CREATE TABLE t (id int PRIMARY KEY, n int); CREATE TABLE u (id int PRIMARY KEY, n int);
                        INSERT INTO t SELECT generate_series(1, 10), 100; INSERT INTO u TABLE t]],
                tables = { "public.t", "public.u" },
                sink = { batch_size = 3 },
            }):start_live()
            local transfers = {}
            for i = 1, 200 do
                transfers[i] = ([[BEGIN; UPDATE t SET n = n - 1 WHERE id %% 2 = %d;
                    UPDATE u SET n = n + 5 WHERE id = %d; COMMIT;]]):format(i % 2, i % 10 + 1)
            end
            rig.source:session():send(table.concat(transfers))
            local reader = rig.replica:session()
            wait.event(function()
                local from, total
                repeat
                    from, total = reader:sql("SELECT sum(n), sum(n) + (SELECT sum(n) FROM u) FROM t"):match("(.*)|(.*)")
                    assert.equal("2000", total)
                until from == "0"
                return true
            end, "the last transfer")
        end)

        it("applies no change twice after a crash that loses its checkpoint, in " .. to, function()
            local rig = mirror.new("postgres", to, {
                sql = "CREATE TABLE t (n int); ALTER TABLE t REPLICA IDENTITY FULL; INSERT INTO t VALUES (1), (1)",
            }):start_live()
            rig.host:stop():succeed()
            local state = rig.app:sqlite(".moontail/state.db")
            state:sql((".backup '%s'"):format(rig.app:path("before.db")))
            rig:start().source:sql([[INSERT INTO t VALUES (2); ALTER TABLE t RENAME n TO m;
                DELETE FROM t WHERE ctid = '(0,1)'; UPDATE t SET m = m + 1]])
            rig:await_equal().host:stop():succeed()
            state:sql((".restore '%s'"):format(rig.app:path("before.db")))
            rig:start().source:sql("INSERT INTO t VALUES (9)")
            rig:await_equal():await_idle()
            assert.not_matches("backfill", rig.host.stderr)
        end)
    end

    it("lets no write that timed out land after a later one", function()
        local rig = mirror.new("postgres", "postgres", {
            sql = "CREATE TABLE t (id int PRIMARY KEY, v int); INSERT INTO t VALUES (1, 0), (2, 0)",
            sink = { timeout = "1s" },
        }):start_live()
        rig.source:sql("UPDATE t SET v = -1") -- so that the write that stalls is prepared already
        rig:await_equal():await_idle()
        local sessions = [[SELECT pid FROM pg_stat_activity
            WHERE datname = current_database() AND application_name = 'moontail']]
        local pid = rig.replica:value(sessions)
        uv.kill(pid, "sigstop")
        finally(function() uv.kill(pid, "sigcont") end)
        rig.source:sql("UPDATE t SET v = 1")
        rig.host:wait_for("timeout")
        rig.source:sql("UPDATE t SET v = 2; DELETE FROM t WHERE id = 2")
        rig:await_equal()
        local unfinished = (" AND pid = %d AND (state <> 'idle' OR state_change < '%s')")
            :format(pid, rig.replica:value("SELECT now()"))
        uv.kill(pid, "sigcont")
        wait.eventually(function() return not rig.replica:value(sessions .. unfinished) end)
        assert.equal("1|2", rig.replica:sql("TABLE t"))
    end)

    it("commits nothing once another writer has moved its position", function()
        local rig = mirror.new("postgres", "postgres", {
            sql = "CREATE TABLE t (n int); ALTER TABLE t REPLICA IDENTITY FULL",
            sink = { timeout = "5m" },
        }):start_live()
        local rival = rig.replica:session()
        rival:sql("BEGIN; UPDATE moontail_mirror SET version = version + 1")
        rig.source:sql("INSERT INTO t VALUES (1)")
        rig:await("SELECT count(*) FROM pg_locks WHERE NOT granted", "1")
        rival:sql("COMMIT")
        rig.host:wait_for("position is not where this sink left it")
        rig:await_equal()
    end)

    it("fills many tables over a slow link, with no call timing out", function()
        local statements, names = {}, {}
        for i = 1, 20 do
            names[i] = "public.t" .. i
            local columns = {}
            for j = 1, 20 do
                columns[j] = ("c%d varchar(%d) DEFAULT 'x'"):format(j, i + j)
            end
            statements[i] = ("CREATE TABLE t%d (id int PRIMARY KEY, %s); INSERT INTO t%d VALUES (1);")
                :format(i, table.concat(columns, ", "), i)
        end
        local link
        local rig = mirror.new("postgres", "postgres", {
            sql = table.concat(statements),
            tables = names,
            replica_url = function(replica)
                link = proxy.start(replica.port)
                return replica:url_with({ port = link.port })
            end,
        })
        link:delay(0.01)
        rig:start_live():await_equal():assert_no_failure()
    end)
end)
