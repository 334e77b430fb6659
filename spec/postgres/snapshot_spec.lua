local fixture = require("spec.postgres.fixture")
local postgres = require("spec.support.postgres")
local wait = require("spec.support.wait")

local summary = fixture.summary

-- Applies a snapshot and the changes after it, up to a row in `done`, and prints each table.
local REPLICA = [[
    local keys = { pgbench_accounts = "aid", pgbench_tellers = "tid", pgbench_branches = "bid", t = "id" }
    local tables, live = {}, 0
    local changes = require("cdc").stream("app:pg", { snapshot = true }):channel()
    for change in changes.receive, changes do
        assert(change.op ~= "error", change.error)
        if change.table == "done" then break end
        tables[change.table] = tables[change.table] or {}
        local rows, key = tables[change.table], keys[change.table]
        local id = (change.after or change.before)[key]
        assert((rows[id] ~= nil) == (change.op == "update" or change.op == "delete"), change.op .. " of " .. id)
        rows[id] = change.after and (change.after.n or change.after[key:sub(1, 1) .. "balance"])
        live = live + (change.op == "snapshot" and 0 or 1)
        if live == 200 then require("logger"):info("following") end
    end
    for _, name in ipairs(arg) do
        local ids = {}
        for id in pairs(tables[name]) do ids[#ids + 1] = id end
        table.sort(ids)
        for index, id in ipairs(ids) do ids[index] = id .. "|" .. tables[name][id] end
        print(table.concat(ids, "\n"))
    end]]

describe("a Postgres snapshot", function()
    local db
    before_each(function()
        db = postgres.database()
        db:sql("CREATE TABLE t (id int PRIMARY KEY, n int); CREATE TABLE done (id int PRIMARY KEY)")
    end)

    local function replicate(tables, pgbench, select)
        local pg = fixture.new(db, { tables = { "done", table.unpack(tables) } })
        pg.app:exec("")
        local writers = db:start_pgbench({ "-n", "-c2", "-T600", table.unpack(pgbench) })
        local replica = pg.app:start_exec(REPLICA, { args = tables }):wait_for("following")
        writers:kill()
        wait.eventually(function()
            return db:sql("SELECT 1 FROM pg_stat_activity WHERE application_name = 'pgbench'") == ""
        end)
        db:sql("INSERT INTO done VALUES (1)")
        assert(replica:succeed().stdout == db:sql(select) .. "\n", "the replica differs")
    end

    it("and the changes after it give the tables that pgbench leaves", function()
        db:pgbench({ "-i", "-q" })
        replicate({ "pgbench_accounts", "pgbench_tellers", "pgbench_branches" }, {}, [[
            SELECT aid, abalance FROM pgbench_accounts ORDER BY 1;
            SELECT tid, tbalance FROM pgbench_tellers ORDER BY 1;
            SELECT bid, bbalance FROM pgbench_branches ORDER BY 1]])
    end)

    it("has no row that is also inserted, while inserts, updates and deletes run", function()
        db:sql("INSERT INTO t SELECT i, 0 FROM generate_series(1, 20000, 2) i")
        local app = fixture.new(db).app
        app:write("churn.sql", [[\set id random(1, 20000)
            INSERT INTO t VALUES (:id, 1) ON CONFLICT (id) DO UPDATE SET n = t.n + 1;
            DELETE FROM t WHERE id = 20001 - :id;]])
        for _ = 1, 3 do
            replicate({ "t" }, { "-f", app:path("churn.sql") }, "SELECT id, n FROM t ORDER BY 1")
            db:sql("DELETE FROM done")
        end
    end)

    it("says that it waits for an open transaction, and has its rows", function()
        local pg, open = fixture.new(db):start(), db:session()
        open:sql("BEGIN; INSERT INTO t VALUES (1)")
        local tail = pg.app:start({ "tail", "app:pg", "--snapshot" })
        wait.passes(function() assert.matches("open write transactions", pg:status().snapshots[1].waiting) end)
        open:sql("COMMIT")
        assert.same({ "snapshot 1" }, summary(tail:wait_json(1)))
    end)

    it("starts again when a table is rewritten before it has its lock", function()
        db:sql("INSERT INTO t VALUES (1, 1), (2, 2); INSERT INTO done VALUES (3)")
        local pg, slot_waits = fixture.new(db, { tables = { "t", "done" } }):start(), db:session()
        slot_waits:sql("BEGIN; SELECT txid_current()")
        local tail = pg.app:start({ "tail", "app:pg", "--snapshot" })
        wait.eventually(function() return db:sql("SELECT 1 FROM pg_locks WHERE NOT granted") ~= "" end)
        pg.host:signal("sigstop")
        slot_waits:sql("COMMIT")
        wait.eventually(function()
            return db:value("SELECT count(confirmed_flush_lsn) FROM pg_replication_slots") == 2
        end, "the snapshot's slot")
        db:sql("ALTER TABLE t ALTER n TYPE bigint")
        pg.host:signal("sigcont")
        assert.same({ "snapshot 1", "snapshot 2", "snapshot 3" }, summary(tail:wait_json(3)))
    end)

    it("gives up on tables that keep changing #faults", function()
        local pg = fixture.new(db):start({ fault = "postgres_snapshot_before_lock:fail:1+" })
        assert.matches("was rewritten or altered", pg.app:run({ "tail", "app:pg", "--snapshot" }).stderr)
    end)

    it("fails, and is not short, where row-level security hides rows", function()
        db:sql([[CREATE ROLE limited LOGIN REPLICATION; GRANT SELECT ON t TO limited; INSERT INTO t VALUES (1), (2);
            ALTER TABLE t ENABLE ROW LEVEL SECURITY; CREATE POLICY few ON t USING (id = 1);
            CREATE PUBLICATION p FOR TABLE t]])
        local pg = fixture.new(db, { url = db:url_with({ user = "limited" }), publication = "p" })
        assert.matches("ALTER ROLE limited BYPASSRLS", pg.app:run({ "check" }).stdout)
        local failed = pg:start().app:run({ "tail", "app:pg", "--snapshot" })
        assert.same({ 1, "" }, { failed.code, failed.stdout })
        assert.matches("row%-level security.*BYPASSRLS", failed.stderr)
    end)
end)
