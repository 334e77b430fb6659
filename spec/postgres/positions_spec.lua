local fixture = require("spec.postgres.fixture")
local postgres = require("spec.support.postgres")
local project = require("spec.support.project")
local proxy = require("spec.support.proxy")
local wait = require("spec.support.wait")

local summary = fixture.summary
local SCHEMA = "CREATE TABLE t (id int PRIMARY KEY); CREATE TABLE other (pad text)"

describe("a Postgres source's position", function()
    local db
    before_each(function()
        db = postgres.database()
        db:sql(SCHEMA)
    end)

    it("lets a cursor resume inside a COPY after kill -9", function()
        local app = fixture.new(db).app
        local reader = app:start_exec([[
            local changes = require("cdc").stream("app:pg"):channel()
            require("logger"):info("attached")
            print(changes:receive().cursor)
            require("time").sleep("1h")]]):wait_for("attached")
        db:sql("COPY t FROM PROGRAM 'seq 1000'")
        local cursor = reader:wait_lines(1)[1]
        reader:kill()
        db:sql("INSERT INTO t VALUES (1001)")
        app:exec([[
            local changes = require("cdc").stream("app:pg", { after = arg[1] }):channel()
            for id = 2, 1001 do
                assert(changes:receive().after.id == id)
            end]], { args = { cursor } })
    end)

    it("follows the order of commits across a restart", function()
        local pg, early = fixture.new(db):start(), db:session()
        early:sql("BEGIN; INSERT INTO t VALUES (1)")
        db:sql("INSERT INTO t VALUES (2)")
        pg:catch_up()
        pg.host = pg.host:restart()
        early:sql("COMMIT")
        assert.same({ "insert 2", "insert 1" }, summary(pg:journal(2)))
    end)

    it("keeps up with writes to other tables", function()
        fixture.new(db):start()
        db:sql("INSERT INTO other SELECT 'x' FROM generate_series(1, 20000)")
        local position = db:sql("SELECT pg_current_wal_lsn()")
        wait.eventually(function()
            return db:value(("SELECT confirmed_flush_lsn >= '%s' FROM pg_replication_slots"):format(position))
        end, "the slot to advance")
    end)

    it("starts a stream after commits that are not flushed yet", function()
        local pg = fixture.new(db):start()
        db:sql("SET synchronous_commit = off; INSERT INTO t VALUES (1)")
        local tail = pg:tail()
        db:sql("INSERT INTO t VALUES (2)")
        assert.same({ "insert 2" }, summary(tail:wait_json(1)))
    end)

    it("is lost with the connection of a temporary source, which goes on after the gap", function()
        local link = proxy.start(db.port)
        local pg = fixture.new(db, { temporary = true, url = db:url_with({ port = link.port }) }):start()
        local before = pg:tail()
        link:cut()
        assert.matches("temporary slot", before:wait().stderr)
        pg:await("running")
        local after = pg:tail()
        db:sql("INSERT INTO t VALUES (1)")
        assert.same({ "insert 1" }, summary(after:wait_json(1)))
        after:stop()
        pg:stop()
        assert.equal("", db:sql("SELECT pubname FROM pg_publication"))
    end)

    it("is lost with the connection of `tail` of a URL, which says so and goes on", function()
        local link = proxy.start(db.port)
        local tail = project.new():start({ "tail", db:url_with({ port = link.port }) }):wait_for("listening")
        db:sql("INSERT INTO t VALUES (1)")
        tail:wait_lines(1)
        link:cut()
        tail:wait_for("changes may be missing")
        db:sql("INSERT INTO t VALUES (2)")
        assert.same({ "insert 1", "insert 2" }, summary(tail:wait_json(2)))
        tail:stop():succeed()
        assert.equal("", db:sql("SELECT pubname FROM pg_publication"))
    end)
end)

describe("a Postgres source's stream", function()
    local server, db
    setup(function() server = postgres.start({ settings = { wal_sender_timeout = 0 } }) end)
    before_each(function()
        db = server:database()
        db:sql(SCHEMA)
    end)

    it("continues through a blocked consumer, a lost walsender, a restart and a dead link", function()
        db:sql(("ALTER DATABASE %s SET wal_sender_timeout = '3s'"):format(db.name))
        local link = proxy.start(server.port)
        local pg = fixture.new(db, { url = db:url_with({ port = link.port, query = "connect_timeout=2" }) }):start()
        local tail, count = pg:tail(), 0
        local function insert()
            count = count + 1
            db:sql(("INSERT INTO t VALUES (%d)"):format(count))
        end
        local function walsender()
            return db:sql("SELECT active_pid FROM pg_replication_slots")
        end

        local first = walsender()
        tail:signal("sigstop")
        insert()
        wait.eventually(function()
            return db:value("SELECT reply_time > backend_start + '4s' FROM pg_stat_replication")
        end, "the timeout to pass")
        assert.equal(first, walsender())
        tail:signal("sigcont")

        db:sql("SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE application_name = 'moontail'")
        insert()
        tail:wait_lines(count)
        server:restart("immediate") -- which forgets how far the slot had come
        insert()
        tail:wait_lines(count)
        link:stall()
        insert()
        pg.host:wait_for("the replication connection is silent")
        link:resume()
        insert()
        assert.same({ "insert 1", "insert 2", "insert 3", "insert 4", "insert 5" }, summary(tail:wait_json(count)))
    end)

    it("lets Postgres stop, also with a sink down and a transaction open", function()
        local pg = fixture.new(db, { slot_name = "stopping" }, { {
            name = "sink", kind = "cdc.sink", from = "app:pg", source = "sink.lua",
            capabilities = { "cdc:subscribe:*" },
        } })
        pg.app:write("sink.lua", "return { handler = function() error('sink is down') end }")
        pg:start()
        db:sql("INSERT INTO t VALUES (1); INSERT INTO other VALUES ('x')")
        db:session():sql("BEGIN; INSERT INTO t VALUES (2)")
        pg.host:wait_for("sink is down")
        server:restart("fast") -- with no wal_sender_timeout, this waits for the source however long it takes
        assert.same({ "insert 1" }, summary(pg:journal(1)))
    end)

    it("waits for a commit to be visible before it looks up that commit's types", function()
        local pg, writer = fixture.new(db, { slot_name = "visible" }):start(), db:session()
        server:configure({ synchronous_standby_names = "absent", synchronous_commit = "local" })
        finally(function() server:configure({ synchronous_standby_names = "" }) end)
        writer:send([[SET synchronous_commit = on; BEGIN; CREATE DOMAIN whole AS int; ALTER TABLE t ADD n whole[];
            INSERT INTO t VALUES (1, '{7}'); COMMIT]])
        wait.eventually(function()
            return db:sql("SELECT 1 FROM pg_stat_activity WHERE query = 'SELECT pg_current_snapshot()'") ~= ""
        end, "the source to wait")
        wait.eventually(function()
            return db:sql("SELECT pg_cancel_backend(pid) FROM pg_stat_activity WHERE wait_event = 'SyncRep'") == "t"
        end, "the commit to be let go")
        assert.same({ id = 1, n = { 7 } }, pg:journal(1)[1].after)
    end)

    it("does not hold up commits that take it for their synchronous standby", function()
        local pg = fixture.new(db, { slot_name = "synchronous" })
        server:configure({ synchronous_standby_names = "*", synchronous_commit = "local" })
        finally(function() server:configure({ synchronous_standby_names = "" }) end)
        assert.matches("synchronous standby", pg.app:run({ "check" }).stdout)
        pg:start()
        db:sql("SET synchronous_commit = on; INSERT INTO t VALUES (1); INSERT INTO other VALUES ('x')")
        assert.same({ "insert 1" }, summary(pg:journal(1)))
    end)
end)
