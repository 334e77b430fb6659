local fixture = require("spec.postgres.fixture")
local postgres = require("spec.support.postgres")
local process = require("spec.support.process")
local wait = require("spec.support.wait")

local summary = fixture.summary
local DROP_SLOT = "SELECT pg_drop_replication_slot('test');"

-- A source that has captured one row, and is stopped.
local function captured(db, settings)
    db:sql("CREATE TABLE t (id int PRIMARY KEY); CREATE TABLE other (pad text)")
    local pg = fixture.new(db, settings):start()
    db:sql("INSERT INTO t VALUES (1)")
    pg.cursor = pg:journal(1)[1].cursor
    pg:stop()
    wait.eventually(function() return db:sql("SELECT 1 FROM pg_replication_slots WHERE active") == "" end)
    return pg
end

local function move(pg, server)
    pg.db = server:connect(pg.db.name)
    pg:configure({ url = pg.db.url })
end

local function recovers_from(pg, cause)
    assert.matches("moontail source reset app:pg", pg:start_faulted(cause), 1, true)
    pg.app:run({ "source", "reset", "app:pg", "--yes" }):succeed()
    pg:await("running")
    local reader = pg.app:run({ "tail", "app:pg", "--after", pg.cursor })
    assert.equal(1, reader.code)
    assert.matches(cause, reader.stderr, 1, true)
    local tail = pg:tail()
    pg.db:sql("INSERT INTO t VALUES (99)")
    assert.same({ "insert 99" }, summary(tail:wait_json(1)))
end

describe("a gap is named, and `source reset` recovers from it,", function()
    for name, case in pairs({
        ["the slot was dropped"] = { DROP_SLOT, "the slot test was dropped" },
        ["the slot was recreated"] = {
            DROP_SLOT .. "SELECT pg_create_logical_replication_slot('test', 'pgoutput')", "it was recreated",
        },
        ["the slot was advanced"] = {
            "SELECT pg_replication_slot_advance('test', pg_current_wal_lsn())", "advanced by another client",
        },
        ["the publication was dropped"] = { "DROP PUBLICATION moontail_test", "publication moontail_test was dropped" },
    }) do
        it("when " .. name, function()
            local pg = captured(postgres.database())
            pg.db:sql("INSERT INTO t VALUES (2);" .. case[1])
            recovers_from(pg, case[2])
        end)
    end

    it("when the slot was invalidated", function()
        local pg = captured(postgres.start({ settings = { max_slot_wal_keep_size = "1MB" } }):database())
        pg.db:sql(("INSERT INTO other VALUES ('x'); SELECT pg_switch_wal(); CHECKPOINT;"):rep(3))
        recovers_from(pg, "invalidated the slot test")
    end)

    it("when the server is another cluster", function()
        local pg = captured(postgres.start():database())
        local other = postgres.start()
        other:stop()
        other:as_owner({ "rm", "-r", other.data })
        other:as_owner({ other:program("initdb"), "--no-sync", "--auth=trust", "--username=postgres", other.data })
        other:configure({})
        other:start():database():sql("CREATE TABLE t (id int PRIMARY KEY)")
        move(pg, other)
        recovers_from(pg, "another Postgres cluster")
    end)

    local FILL = "INSERT INTO other SELECT 'x' FROM generate_series(1, 5000);"
    for name, case in pairs({
        ["ends earlier"] = { "", "WAL ends at" },
        ["has other commits"] = { "INSERT INTO t VALUES (3);" .. FILL, "history differs" },
        ["lacks commits"] = { FILL, "history differs" },
    }) do
        it("when the server is a restored copy, with the slot, that " .. name, function()
            local server = postgres.start()
            local pg = captured(server:database())
            server:stop()
            process.output({ "cp", "-a", server.data, server.dir .. "/copy" })
            server:start()
            pg:start()
            pg.db:sql("INSERT INTO other SELECT 'x' FROM generate_series(1, 500); INSERT INTO t VALUES (2)")
            pg.cursor = pg:journal(2)[2].cursor
            pg:stop()
            server:stop()
            process.output({ "sh", "-c", "rm -r data && mv copy data" }, { cwd = server.dir })
            server:start()
            pg.db:sql(case[1])
            recovers_from(pg, case[2])
        end)
    end

    it("when the server is on a timeline that forked too early", function()
        local server = postgres.start()
        local pg = captured(server:database())
        local standby = server:basebackup({ standby = true, start = false })
        pg:start()
        pg.db:sql("INSERT INTO t VALUES (2)")
        pg.cursor = pg:journal(2)[2].cursor
        pg:stop()
        server:stop()
        standby:start():promote()
        move(pg, standby)
        recovers_from(pg, "the server is on timeline 2")
    end)
end)

describe("a source with `failover`", function()
    it("goes on from a promoted standby with nothing lost or repeated #conda", function()
        local version = math.max(tonumber(os.getenv("MOONTAIL_POSTGRES")) or 17, 17)
        local primary = postgres.start({ version = version, settings = { hot_standby_feedback = "on" } })
        local db = primary:database()
        db:sql("CREATE TABLE t (id int PRIMARY KEY)")
        local standby = primary:basebackup({ standby = true, slot = "standby" })
        standby:sql(("ALTER SYSTEM SET primary_conninfo = '%s'; SELECT pg_reload_conf()"):format(db.url))
        local url = ("postgres://postgres@%s:%d,%s:%d/%s?target_session_attrs=primary"):format(
            db.host, primary.port, db.host, standby.port, db.name)
        local pg = fixture.new(db, { url = url, failover = true })
        assert.matches("synchronized_standby_slots is empty", pg.app:run({ "check" }).stdout)
        primary:configure({ synchronized_standby_slots = "standby" })
        local tail = pg:start():tail()
        wait.eventually(function()
            db:sql("SELECT pg_log_standby_snapshot()")
            return standby:sql([[SELECT pg_sync_replication_slots();
                SELECT synced AND NOT temporary FROM pg_replication_slots]]):find("t") ~= nil
        end, "the slot to reach the standby")
        db:sql("INSERT INTO t VALUES (1); INSERT INTO t VALUES (2)")
        tail:wait_lines(2)
        primary:stop("immediate")
        standby:promote()
        standby:connect(db.name):sql("INSERT INTO t VALUES (3)")
        assert.same({ "insert 1", "insert 2", "insert 3" }, summary(tail:wait_json(3)))
    end)
end)
