local fixture = require("spec.postgres.fixture")
local harness = require("spec.sql.harness")
local postgres = require("spec.support.postgres")
local project = require("spec.support.project")
local projections = require("spec.projection.fixture")
local proxy = require("spec.support.proxy")
local wait = require("spec.support.wait")

describe("a link to Postgres that answers only keepalives", function()
    local db, link, url
    before_each(function()
        db = postgres.database()
        db:sql("CREATE TABLE t (id int PRIMARY KEY, v text)")
        link = proxy.start(db.port)
        url = db:url_with({ port = link.port, query = "connect_timeout=2" })
    end)

    local function start_script(text)
        local app = project.new({ { name = "db", kind = "db.sql.postgres", url = url } })
        return app:start_exec(harness.prelude .. text)
    end

    local function await_waiter(event)
        local query = "SELECT pid FROM pg_stat_activity WHERE datname = current_database() AND wait_event_type = '%s'"
        return wait.eventually(function() return db:value(query:format(event)) end, "a wait for " .. event)
    end

    for _, how in ipairs({ "silence", "stall" }) do
        it("fails a statement, and the retry does not wait for the lost transaction: " .. how, function()
            local script = start_script([[
                local tx = assert(db:begin())
                assert(tx:execute("INSERT INTO t VALUES (1, 'lost')"))
                print("open")
                local rows, err
                repeat rows, err = tx:query("SELECT pg_sleep(0.01)") until not rows
                assert(fails("UNAVAILABLE", rows, err):retryable())
                print(err)
                repeat until db:execute("INSERT INTO t VALUES (1, 'again')")
            ]]):wait_for("open")
            link:silence()
            link[how](link)
            script:wait_for("the connection is silent")
            link:resume()
            script:succeed()
            assert.equal("again", db:sql("SELECT v FROM t"))
        end)
    end

    it("is told from a statement that is slow or waits for a lock", function()
        local holder = db:session()
        holder:sql("BEGIN; LOCK t")
        local script = start_script([[
            assert(db:query("SELECT pg_sleep(4)") and count() == 0)
        ]])
        await_waiter("Lock")
        local before = link.connections
        wait.eventually(function() return link.connections >= before + 2 end, "two probes")
        holder:sql("COMMIT")
        script:succeed()
    end)

    it("does not stop a projection", function()
        db:sql(projections.ledger .. "ALTER TABLE ledger REPLICA IDENTITY FULL")
        local rig = projections.new("postgres", {
            db = setmetatable({ url = url }, { __index = db }),
            source = { url = db.url },
            projections = { points = projections.points() },
        }):start()
        db:sql("INSERT INTO ledger VALUES (1, 7, 10)")
        rig:await("SELECT total FROM mat_points", "10")
        link:silence()
        db:sql("INSERT INTO ledger VALUES (2, 7, 5)")
        rig:await("SELECT total FROM mat_points", "15")
    end)

    it("ends a snapshot, which then holds no lock", function()
        db:sql("INSERT INTO t SELECT n, repeat('x', 1000) FROM generate_series(1, 40000) n")
        local pg = fixture.new(db, { url = url }):start()
        local tail = pg.app:start({ "tail", "app:pg", "--snapshot" })
        tail:pause_output()
        wait.eventually(function()
            return db:value("SELECT pid FROM pg_stat_activity WHERE state = 'active' AND query LIKE 'COPY%'")
        end, "the snapshot to start")
        link:silence()
        tail:resume_output()
        assert.matches("the connection is silent", tail:wait().stderr)
        local retry = pg.app:start({ "tail", "app:pg", "--snapshot" })
        retry:wait_lines(1)
        retry:stop()
        db:sql("TRUNCATE t")
    end)

    it("does not stop a backfill", function()
        db:sql(("ALTER DATABASE %s SET wal_sender_timeout = '3s'"):format(db.name))
        db:sql("INSERT INTO t SELECT n, repeat('x', 1000) FROM generate_series(1, 10000) n")
        local pg = fixture.new(db, { url = url }, { {
            name = "sink", kind = "cdc.sink", from = "app:pg", source = "sink.lua", snapshot = true,
            capabilities = { "cdc:subscribe:*" }, retry = { initial_delay = "20ms", max_delay = "100ms" },
        } })
        pg.app:write("sink.lua", [[return { handler = function(changes)
            print("row " .. (changes[#changes].after or {id = 0}).id .. ".")
        end }]])
        link:delay(0.02)
        pg:start().host:wait_for("row ")
        link:silence()
        link:delay(0)
        assert.not_matches("row 10000.", pg.host.stdout, 1, true)
        pg.host:wait_for("row 10000.")
    end)

    it("ends the wait for a slot", function()
        local writer = db:session()
        writer:sql("BEGIN; SELECT txid_current()")
        local pg = fixture.new(db, { url = url })
        pg.host = pg.app:start({ "run" })
        await_waiter("Lock")
        link:silence()
        writer:sql("COMMIT")
        pg.host:wait_for("the connection is silent"):wait_for("host ready")
        pg:await("running")
    end)

    it("is replaced under a stream, though the walsender keeps the slot", function()
        db:sql(("ALTER DATABASE %s SET wal_sender_timeout = '3s'"):format(db.name))
        local pg = fixture.new(db, { url = url }):start()
        local tail = pg:tail()
        pg:catch_up()
        -- The catalog's connection is made again, and so works.
        db:sql([[SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity WHERE datname = current_database()
            AND application_name = 'moontail' AND backend_type = 'client backend']])
        link:silence("replies")
        db:sql("INSERT INTO t VALUES (1)")
        assert.same({ "insert 1" }, fixture.summary(tail:wait_json(1)))
    end)
end)
