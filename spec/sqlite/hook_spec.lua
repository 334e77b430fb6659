local feed = require("spec.feed.fixture")
local files = require("spec.support.files")
local fixture = require("spec.sqlite.fixture")
local json = require("spec.support.json")
local project = require("spec.support.project")
local wait = require("spec.support.wait")

local TABLE = "PRAGMA journal_mode = WAL; CREATE TABLE t (id INTEGER PRIMARY KEY, v UNIQUE)"

local function changes_of(schema, body)
    return fixture.run(fixture.new(schema), "local changes = open()\n" .. body .. "\ndrain(changes)")
end

local function find_file(app, pattern)
    for _, path in ipairs(files.list(app.dir)) do
        if path:match(pattern) then
            return path
        end
    end
end

local function has_stamp(app)
    local path = find_file(app, "%.stamp$")
    return path and (files.read(path) or "") ~= ""
end

-- A tally begins with the id of the machine's boot.
local function restart_machine(app)
    local path = find_file(app, "%.tally$")
    files.write(path, "another-" .. files.read(path):sub(9))
end

for _, mode in ipairs({ "wal", "delete" }) do
    describe("hook capture after a crash in mode " .. mode, function()
        local app, db, cursor, host

        before_each(function()
            app, db = fixture.new((TABLE:gsub("WAL", mode)))
            local entries = fixture.manifest()
            app:manifest({ entries[1], entries[2], { name = "cues", kind = "fs.directory", directory = "cues" } })
            cursor = fixture.cursor(app)
            host = app:start_exec(fixture.script([[
                run("INSERT INTO t VALUES (1, 'a')")
                print("first")
                repeat
                    require("time").sleep("20ms")
                until require("fs").get("app:cues"):stat("go")
                run("DELETE FROM t")
                print("second")
                require("time").sleep("1h")
            ]])):wait_for("first")
        end)

        local function await_stamp()
            wait.eventually(function() return has_stamp(app) end, "a stamp")
        end

        it("tells consumers of another process's write", function()
            await_stamp()
            host:kill()
            db:sql("UPDATE t SET v = 'b'")
            assert.matches("schema t (id v) unknown", table.concat(fixture.events_since(app, cursor), "\n"), 1, true)
        end)

        it("takes a reader for no writer", function()
            await_stamp()
            host:kill()
            db:sql("SELECT * FROM t")
            assert.same({ "insert t (id=1 v='a')" }, fixture.events_since(app, cursor))
        end)

        local function crash_after_a_write()
            app:write("cues/go", "")
            host:wait_for("second"):kill()
        end

        for what, sessions in pairs({
            ["a write"] = { "INSERT INTO t VALUES (2, 'b')" },
            ["a write that empties the WAL"] = { "INSERT INTO t VALUES (2, 'b'); PRAGMA wal_checkpoint(TRUNCATE)" },
            ["a read and then a write"] = { "SELECT * FROM t", ".system sleep 0.02\nINSERT INTO t VALUES (2, 'b')" },
        }) do
            it("tells consumers of " .. what .. " by another process, just after a write of its own", function()
                crash_after_a_write()
                for _, sql in ipairs(sessions) do
                    db:sql(sql)
                end
                assert.equal("schema t (id v) unknown", fixture.events_since(app, cursor)[3])
            end)
        end

        it("takes readers for no writers, just after a write of its own", function()
            crash_after_a_write()
            db:sql("SELECT * FROM t")
            db:sql("SELECT * FROM t")
            assert.same({ "insert t (id=1 v='a')", "delete t (id=1 v='a')" }, fixture.events_since(app, cursor))
            assert.not_matches("app.db-moontail", table.concat(files.list(app.dir), " "), 1, true)
        end)

        it("tells consumers that it cannot know, if the machine went down just after a write of its own", function()
            crash_after_a_write()
            restart_machine(app)
            db:sql("INSERT INTO t VALUES (2, 'b')")
            assert.equal("schema t (id v) unknown", fixture.events_since(app, cursor)[3])
        end)

        it("has missed nothing if the machine went down while it was idle", function()
            await_stamp()
            host:kill()
            restart_machine(app)
            assert.same({ "insert t (id=1 v='a')" }, fixture.events_since(app, cursor))
        end)

        it("takes its own last write for no other process's", function()
            await_stamp()
            crash_after_a_write()
            assert.same({ "insert t (id=1 v='a')", "delete t (id=1 v='a')" }, fixture.events_since(app, cursor))
        end)
    end)
end

describe("hook capture", function()
    it("reports the row that REPLACE displaces, then the insert", function()
        assert.same({ "delete t (id=1 v='a')", "insert t (id=2 v='a')" },
            changes_of(TABLE .. "; INSERT INTO t VALUES (1, 'a')", [[run("REPLACE INTO t VALUES (2, 'a')")]]))
    end)

    it("leaves out what a savepoint or a failed statement undid, also past the memory buffer", function()
        assert.same({ "insert t (id=1)", "insert t (id=5)" }, changes_of(TABLE, [[
            local tx = assert(db:begin())
            assert(tx:execute([=[INSERT INTO t (id) VALUES (1); SAVEPOINT s;
                INSERT INTO t VALUES (2, randomblob(5000000)), (3, randomblob(5000000)); ROLLBACK TO s]=]))
            assert(not tx:execute("INSERT INTO t (id) VALUES (4), (1)"))
            assert(tx:execute("INSERT INTO t (id) VALUES (5)"))
            assert(tx:commit())
        ]]))
    end)

    it("reports no delete for a REPLACE that a STRICT table refuses", function()
        local schema = "CREATE TABLE t (id INTEGER PRIMARY KEY, n INT) STRICT; INSERT INTO t VALUES (1, 1)"
        assert.same({}, changes_of(schema, [[
            local tx = assert(db:begin())
            assert(not tx:execute("REPLACE INTO t VALUES (1, 'text')"))
            assert(tx:commit())
        ]]))
    end)

    it("follows a savepoint that is itself the transaction", function()
        assert.same({ "insert t (id=2)" }, changes_of(TABLE, [[
            run("SAVEPOINT s; INSERT INTO t (id) VALUES (1); ROLLBACK TO s; INSERT INTO t (id) VALUES (2); RELEASE s")
        ]]))
    end)

    it("records a commit that was busy, changed and retried once #release", function()
        local app, db = fixture.new("CREATE TABLE t (id)")
        local script = app:start_exec(fixture.script([[
            local changes, tx = open(), assert(db:begin())
            assert(tx:execute("INSERT INTO t VALUES (1); SAVEPOINT s; INSERT INTO t VALUES (2)"))
            require("logger"):info("written")
            while not pcall(require, "locked") do
                require("time").sleep("5ms")
            end
            require("logger"):info(tostring(select(2, tx:execute("COMMIT"))))
            assert(tx:execute("INSERT INTO t VALUES (3); ROLLBACK TO s; INSERT INTO t VALUES (4)"))
            assert(tx:commit())
            drain(changes)
        ]])):wait_for("written")
        local reader = db:session()
        reader:sql("BEGIN; SELECT * FROM t")
        app:write("locked.lua", "")
        script:wait_for("database is locked")
        reader:close()
        assert.same({ "insert t (id=1)", "insert t (id=4)" }, script:succeed():lines())
    end)

    it("gives the changes of one transaction one name", function()
        assert.same({ "true\tfalse" }, changes_of(TABLE, [[
            run("BEGIN; INSERT INTO t (id) VALUES (1); INSERT INTO t (id) VALUES (2); COMMIT; DELETE FROM t")
            local a, b, c = changes:receive(), changes:receive(), changes:receive()
            print(a.transaction == b.transaction, b.transaction == c.transaction)
            changes:receive()
        ]]))
    end)

    it("keeps its own writes out of the last rowid and the change counts", function()
        assert.same({ "2\t41", "(changed=2 last=41 total=2)", "(changed=0 last=41 total=2)" },
            fixture.run(fixture.new(TABLE), [[
                local counts = "SELECT last_insert_rowid() AS last, changes() AS changed, total_changes() AS total"
                local tx = assert(db:begin())
                local summary = assert(tx:execute("INSERT INTO t (id) VALUES (40), (41)"))
                assert(tx:commit())
                print(summary.rows_affected, summary.last_insert_id)
                print(prelude.show_row(db:query(counts)[1]))
                run("DELETE FROM t WHERE id = 0")
                print(prelude.show_row(db:query(counts)[1]))
            ]]))
    end)

    it("gives each change the columns of its own time, also when relayed after a restart #faults", function()
        local app = fixture.new("PRAGMA journal_mode = WAL; CREATE TABLE t (a)")
        local cursor = fixture.cursor(app)
        fixture.run(app, [[run([=[
            INSERT INTO t VALUES (1); ALTER TABLE t ADD b; INSERT INTO t VALUES (2, 2);
            BEGIN; ALTER TABLE t RENAME a TO c; INSERT INTO t VALUES (3, 3); ALTER TABLE t DROP b;
            INSERT INTO t VALUES (4); SAVEPOINT s; ALTER TABLE t ADD undone; INSERT INTO t VALUES (0, 0);
            ROLLBACK TO s; INSERT INTO t VALUES (5); COMMIT;
            BEGIN; ALTER TABLE t ADD undone; ROLLBACK; ALTER TABLE t ADD d; INSERT INTO t VALUES (6, 6);
            CREATE TABLE later (x); INSERT INTO later VALUES (7); DROP TABLE later
        ]=])]], { fault = "journal_before_insert:fail:2+" })
        assert.same({
            "insert t (a=1)", "insert t (a=2 b=2)", "insert t (b=3 c=3)", "insert t (c=4)", "insert t (c=5)",
            "insert t (c=6 d=6)", "insert later (x=7)",
        }, fixture.changes_since(app, cursor))
    end)

    it("records writes while a change to a masked table has the source faulted", function()
        local app = fixture.new(TABLE, { mask = { t = { "v" } } })
        local cursor = fixture.cursor(app)
        fixture.run(app, [[
            run("BEGIN; DROP TABLE t; CREATE TABLE t (key INTEGER PRIMARY KEY, v); COMMIT")
            while require("cdc").source("app:changes").state ~= "faulted" do
                require("time").sleep("5ms")
            end
            run("INSERT INTO t VALUES (1, 'secret')")
        ]])
        app:run({ "source", "accept", "app:changes", "--yes" }):succeed()
        assert.same({ "insert t (key=1 v='[masked]')" },
            fixture.changes_since(app, cursor))
    end)

    it("keeps a context from its call to the end of its transaction, across a rollback to a savepoint", function()
        local shop = feed.new({ source = { capture = "hook" } })
        shop.app:exec([[assert(require("sql").get("app:db"):execute([=[
            BEGIN; INSERT INTO posts (id) VALUES (1); SELECT moontail_context('{"source":"flow"}');
            SAVEPOINT s; INSERT INTO posts (id) VALUES (2); ROLLBACK TO s; INSERT INTO posts (id) VALUES (3); COMMIT;
            INSERT INTO posts (id) VALUES (4)]=]))]])
        local events = shop:start().api:events(3)
        assert.same({ "system", "flow", "system" }, { events[1].source, events[2].source, events[3].source })
    end)

    it("refuses a write that it cannot report exactly, and goes on", function()
        local lines = changes_of(TABLE .. [[; CREATE TABLE late (r REAL, k INT PRIMARY KEY) WITHOUT ROWID;
            INSERT INTO late VALUES (1, 9007199254740993)]], [[
            print(select(2, db:execute("DELETE FROM late")))
            print(#db:query("SELECT * FROM late"))
            run("INSERT INTO t (id) VALUES (1)")
        ]])
        if project.portable then -- its SQLite no longer rounds the key
            assert.matches("delete late (k=9007199254740993 ", table.concat(lines), 1, true)
            return
        end
        assert.matches("declare its key columns first", lines[1], 1, true)
        assert.same({ "1", "insert t (id=1)" }, { lines[2], lines[3] })
    end)

    for _, point in ipairs({ "sqlite_before_outbox_write", "sqlite_after_outbox_write" }) do
        it("rolls back a transaction that fails at " .. point .. " #faults", function()
            assert.same({ "nil\t0", "insert t (id=2)" }, fixture.run(fixture.new(TABLE), [[
                local changes = open()
                print((db:execute("INSERT INTO t (id) VALUES (1)")), #db:query("SELECT * FROM t"))
                run("INSERT INTO t (id) VALUES (2)")
                drain(changes)
            ]], { fault = point .. ":fail:2" }))
        end)
    end

    it("says in the log and in status that another process wrote", function()
        local app, db = fixture.new(TABLE)
        local host = app:start_host()
        db:sql("INSERT INTO t VALUES (1, 'a')")
        host:wait_for("capture: triggers")
        assert.matches("went unseen", json.encode(fixture.status(app)), 1, true)
    end)

    it("tells consumers of another process's write, while the host runs or after it has stopped", function()
        local app, db = fixture.new(TABLE, { tables = { "t" } })
        local watcher = fixture.watch(app, { ops = fixture.ALL_OPS })
        db:sql("INSERT INTO t VALUES (1, 'a')")
        assert.same({ "schema t (id v) unknown" }, watcher:wait_lines(1))
        watcher:stop()

        app:manifest(fixture.manifest())
        local cursor = fixture.cursor(app)
        db:sql("SELECT * FROM t")
        assert.same({}, fixture.events_since(app, cursor))
        db:sql("UPDATE t SET v = 'b'")
        assert.same({ "schema t (id v) unknown" }, fixture.events_since(app, cursor))
    end)

    it("is named by check until the manifest chooses a method", function()
        local app = fixture.new(TABLE)
        assert.matches("set `capture: triggers` if another program", app:run({ "check" }):succeed().stdout)
        app:manifest(fixture.manifest({ capture = "hook" }))
        assert.matches("0 warnings", app:run({ "check" }):succeed().stdout)
    end)

    it("refuses a transaction whose record in the outbox is damaged #faults", function()
        local app, db = fixture.new(TABLE)
        fixture.cursor(app)
        fixture.run(app, [[run("INSERT INTO t VALUES (1, 'pay 100')")]], { fault = "journal_before_insert:fail:2+" })
        local outbox = db:value("SELECT name FROM sqlite_schema WHERE name GLOB '*moontail_outbox*'")
        local damaged = db:value(("SELECT hex(c1) FROM %s ORDER BY seq DESC LIMIT 1"):format(outbox))
            :gsub("313030$", "393030")
        db:sql(("UPDATE %s SET c1 = x'%s' WHERE seq = (SELECT max(seq) FROM %s)"):format(outbox, damaged, outbox))
        assert.matches("the outbox is damaged", app:try_exec("print(1)").stderr)
    end)

    it("prunes the outbox, and takes that for no other process", function()
        local app, db = fixture.new(TABLE)
        local script = app:start_exec(fixture.script([[
            for id = 1, 20 do
                run("INSERT INTO t (id) VALUES (?)", { id })
            end
            print("written")
            require("time").sleep("1h")
        ]])):wait_for("written")
        local outbox = db:value("SELECT name FROM sqlite_schema WHERE name GLOB '*moontail_outbox*'")
        wait.eventually(function() return db:value("SELECT count(*) FROM " .. outbox) == 1 end)
        assert.not_matches("unseen", script:stop().stderr)
    end)

    it("misses no write of a running script while reloads replace the source, or remove it for a moment", function()
        local app, db = fixture.new(TABLE)
        local cursor = fixture.cursor(app)
        app:write("writer.lua", fixture.script([[
            run("PRAGMA synchronous = OFF")
            while true do
                print(run("INSERT INTO t (id) VALUES (NULL)").last_insert_id)
                require("time").sleep("1ms")
            end
        ]]))
        local function configure(source)
            local entries = fixture.manifest(source)
            app:manifest({
                entries[1],
                { name = "db_only", kind = "security.policy",
                    policy = { effect = "allow", actions = "db.get", resources = "*" } },
                { name = "writer", kind = "process.lua", source = "writer.lua",
                    security = { policies = { "app:db_only" } } },
                source and entries[2] or nil,
            })
        end
        configure({})
        local host = app:start_host()
        for _, source in ipairs({ { retention = "1d" }, false, { retention = "2d" }, { retention = "3d" } }) do
            configure(source or nil)
            host:wait_lines(#host:lines() + 10)
            app:run({ "reload" }):succeed()
        end
        host:stop():succeed()
        assert.same({ tostring(db:value("SELECT count(*) FROM t")) }, fixture.run(app, [[
            local model = require("model")
            model.verify(open({ after = arg[1] }))
            print(model.applied)
        ]], { args = { cursor } }))
    end)
end)
