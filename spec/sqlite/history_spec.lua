-- A database that does not continue what the journal holds.
local fixture = require("spec.sqlite.fixture")
local wait = require("spec.support.wait")

local TABLE = "CREATE TABLE t (id INTEGER PRIMARY KEY)"

local function assert_gap_then_reset(app, cursor)
    local refused = app:try_exec("print(1)")
    assert.equal(1, refused.code)
    assert.matches("older copy or another database.*source reset", refused.stderr)
    app:run({ "source", "reset", "app:changes", "--yes" }):succeed()
    local lines = fixture.run(app, [[
        drain(open({ after = arg[1] }))
        local changes = open()
        run("INSERT INTO t VALUES (99)")
        drain(changes)
    ]], { args = { cursor } })
    assert.matches("^error: .*older copy", lines[1])
    assert.same({ "insert t (id=99)" }, { table.unpack(lines, 2) })
end

for _, capture in ipairs({ "hook", "triggers" }) do
    describe("with capture by " .. capture, function()
        local app, db

        before_each(function()
            app, db = fixture.new(TABLE, { capture = capture })
            fixture.cursor(app)
        end)

        it("an older copy of the file is a gap, even once it has grown past the journal", function()
            local copy = app:read("app.db")
            local cursor = fixture.cursor(app)
            app:write("app.db", copy)
            db:sql(("INSERT INTO t VALUES (NULL);"):rep(10))
            assert_gap_then_reset(app, cursor)
        end)

        it("another database is a gap", function()
            local cursor = fixture.cursor(app)
            app:write("app.db", fixture.new(TABLE):read("app.db"))
            assert_gap_then_reset(app, cursor)
        end)

        it("a backup that is restored under the running host is a gap", function()
            db:sql(".backup " .. app:path("backup.db"))
            fixture.cursor(app)
            app:start_host()
            db:sql(".restore " .. app:path("backup.db"))
            wait.passes(function() assert.matches("older copy", fixture.status(app).error) end)
            app:run({ "source", "reset", "app:changes", "--yes" }):succeed()
            wait.eventually(function() return fixture.status(app).state == "running" end)
        end)

        it("a file that is moved over the open one is a gap", function()
            app:start_host()
            app:write("other.db", app:read("app.db"))
            assert(os.rename(app:path("other.db"), app:path("app.db")))
            wait.passes(function() assert.matches("replaced while it was open", fixture.status(app).error) end)
        end)

        it("a source that is dropped and reset on the running host captures again", function()
            app:start_host()
            app:run({ "source", "drop", "app:changes", "--yes" }):succeed()
            assert.equal("", db:sql("SELECT name FROM sqlite_schema WHERE name GLOB '*moontail_*'"))
            db:sql("ALTER TABLE t ADD extra; ALTER TABLE t DROP COLUMN extra")
            app:run({ "source", "reset", "app:changes", "--yes" }):succeed()
            assert.equal("running", fixture.status(app).state)
        end)

        it("a new journal starts on an outbox that an earlier one left", function()
            app:manifest({ state_dir = "second", entries = fixture.manifest({ capture = capture }) })
            assert.same({ "insert t (id=1)" },
                fixture.run(app, [[local changes = open() run("INSERT INTO t VALUES (1)") drain(changes)]]))
        end)

        it("a change of method is never silent about what it missed", function()
            local cursor = fixture.cursor(app)
            app:manifest(fixture.manifest({ capture = capture == "hook" and "triggers" or "hook" }))
            db:sql("INSERT INTO t VALUES (1)")
            local lines = fixture.changes_since(app, cursor)
            assert.equal(1, #lines)
            assert.matches(capture == "hook" and "^error: .*lost its triggers" or "^insert t", lines[1])
        end)
    end)
end

it("after a reload from the hook to triggers, a stop does not report the application's writes as missed", function()
    local app, db = fixture.new(TABLE, { capture = "hook" })
    local host = app:start_host()
    app:manifest(fixture.manifest({ capture = "triggers" }))
    app:run({ "reload" }):succeed()
    local watcher = app:start({ "tail", "app:changes" }):wait_for("listening")
    db:sql("INSERT INTO t VALUES (1)")
    local cursor = watcher:wait_json(1)[1].cursor
    watcher:stop()
    host:stop():succeed()
    assert.same({}, fixture.events_since(app, cursor))
end)

it("a reload back to the hook removes the triggers", function()
    local app, db = fixture.new(TABLE, { capture = "hook" })
    app:start_host()
    for _, capture in ipairs({ "triggers", "hook" }) do
        app:manifest(fixture.manifest({ capture = capture }))
        app:run({ "reload" }):succeed()
        wait.eventually(function()
            local count = db:value("SELECT count(*) FROM sqlite_schema WHERE type = 'trigger'")
            return (count > 0) == (capture == "triggers")
        end, capture)
    end
end)

it("with capture by hook, a file that is moved over the open one between attempts is a gap #faults", function()
    local app = fixture.new(TABLE, { capture = "hook" })
    fixture.cursor(app)
    app:start_host({ fault = "sqlite_before_prune:fail" }):wait_for("fault before pruning")
    app:write("other.db", app:read("app.db"))
    assert(os.rename(app:path("other.db"), app:path("app.db")))
    wait.passes(function() assert.matches("replaced while it was open", fixture.status(app).error) end)
end)
