-- The writer is always another process: the stock sqlite3 shell, or Python.
local fixture = require("spec.sqlite.fixture")
local process = require("spec.support.process")
local vendor = require("spec.support.vendor")
local wait = require("spec.support.wait")

local changes_since = fixture.changes_since

local TABLE = "CREATE TABLE t (id INTEGER PRIMARY KEY, v UNIQUE);"

local function new_app(schema, mode)
    return fixture.new(("PRAGMA journal_mode = %s; %s"):format(mode or "wal", schema), { capture = "triggers" })
end

local function wait_for_triggers(db, text)
    wait.eventually(function()
        return db:value(("SELECT 1 FROM sqlite_schema WHERE name GLOB 'moontail_*_insert_*' AND instr(sql, '%s')")
            :format(text))
    end, "triggers with " .. text)
end

local function leftovers(db)
    return db:sql("SELECT name FROM sqlite_schema WHERE name GLOB '*moontail_*' ORDER BY 1")
end

describe("trigger capture", function()
    for _, mode in ipairs({ "wal", "delete" }) do
        it("delivers exact values with trusted_schema off, host up or down, in mode " .. mode, function()
            local app, db = new_app("CREATE TABLE t (b, i, f)", mode)
            local write = "PRAGMA trusted_schema = OFF; INSERT INTO t VALUES (x'00ff', 9007199254740993, 0.1 + 0.2)"
            local expected = [[insert t (b='\00\ff' f=0.30000000000000004 i=9007199254740993)]]
            local cursor = fixture.cursor(app)
            db:sql(write)
            local watcher = fixture.watch(app, { after = cursor })
            watcher:wait_lines(1)
            db:sql(write)
            assert.same({ expected, expected }, watcher:wait_lines(2))
            assert.equal(mode, db:value("PRAGMA journal_mode"))
        end)
    end

    for recursive = 0, 1 do
        it("reports each row that REPLACE displaces once, with recursive_triggers = " .. recursive, function()
            local app, db = new_app(TABLE .. "INSERT INTO t VALUES (1, 'a'), (3, 'c')")
            local watcher = fixture.watch(app)
            db:sql(("PRAGMA recursive_triggers = %d;"):format(recursive) .. [[
                INSERT OR IGNORE INTO t VALUES (9, 'c'); INSERT OR REPLACE INTO t VALUES (2, 'a');
                UPDATE OR REPLACE t SET v = 'c' WHERE id = 2; REPLACE INTO t VALUES (2, 'd')]])
            assert.same({
                "delete t (id=1 v='a')", "insert t (id=2 v='a')",
                "delete t (id=3 v='c')", "update t (id=2 v='a') (id=2 v='c')",
                "delete t (id=2 v='c')", "insert t (id=2 v='d')",
            }, watcher:wait_lines(6))
        end)
    end

    it("reports a displaced row that the application's BEFORE trigger has just made", function()
        local app, db = new_app(TABLE .. [[
            CREATE TRIGGER "after" INSERT ON t WHEN NEW.id < 10 BEGIN INSERT INTO t VALUES (NEW.id + 10, NEW.v); END;
            CREATE TRIGGER note BEFORE INSERT ON t WHEN NEW.id < 10 BEGIN INSERT INTO t VALUES (50, 'first'); END;]])
        local theirs = "SELECT sql FROM sqlite_schema WHERE type = 'trigger' AND name NOT GLOB 'moontail*'"
        local before = db:sql(theirs)
        local watcher = fixture.watch(app)
        app:start({ "tail", "app.db", "--yes" }):wait_for("listening")
        db:sql("REPLACE INTO t VALUES (1, 'a')")
        assert.same({
            "insert t (id=50 v='first')", "insert t (id=11 v='a')", "delete t (id=11 v='a')", "insert t (id=1 v='a')",
        }, watcher:wait_lines(4))
        assert.equal(before, db:sql(theirs))
    end)

    it("has a table backfilled when a BLOB of zeros is filled in with no trigger fired, host up or down", function()
        local app, db = new_app("CREATE TABLE t (id INTEGER PRIMARY KEY, v BLOB)")
        local function upload(id)
            process.run({ vendor.python("python"), "-c", [[
import sqlite3, sys
with sqlite3.connect(sys.argv[1], timeout=30) as db:
    with db.blobopen("t", "v", db.execute("INSERT INTO t (v) VALUES (zeroblob(1))").lastrowid) as blob:
        blob.write(b"a")]], db.path }):succeed()
            return ([[insert t (id=%d v='\00')]]):format(id), "schema t (id v) unknown"
        end
        local cursor = fixture.cursor(app)
        local expected = { upload(1) }
        local watcher = fixture.watch(app, { after = cursor, ops = fixture.ALL_OPS })
        watcher:wait_lines(2)
        expected[3], expected[4] = upload(2)
        assert.same(expected, watcher:wait_lines(4))
        watcher:stop()

        cursor = fixture.cursor(app)
        db:sql("INSERT INTO t VALUES (3, zeroblob(1)), (4, zeroblob(1)); UPDATE t SET v = x'61' WHERE id = 4")
        fixture.cursor(app)
        assert.not_matches("unknown", table.concat(fixture.events_since(app, cursor)))
    end)

    local function fill_blob(db, rowid)
        process.run({ vendor.python("python"), "-c", [[
import sqlite3, sys
with sqlite3.connect(sys.argv[1], timeout=30) as db, db.blobopen("t", "v", int(sys.argv[2])) as blob:
    blob.write(b"a")]], db.path, tostring(rowid) }):succeed()
    end

    for _, mode in ipairs({ "wal", "delete" }) do
        it("has a table backfilled when zeros are filled in after restarts, in mode " .. mode, function()
            local app, db = fixture.new(("PRAGMA journal_mode = %s; CREATE TABLE t (id TEXT PRIMARY KEY, v BLOB)")
                :format(mode), { capture = "triggers" })
            fixture.cursor(app)
            db:sql("INSERT INTO t VALUES ('a', zeroblob(1)), ('b', zeroblob(1)), ('c', zeroblob(1))")
            local cursor = fixture.cursor(app)
            db:sql("UPDATE t SET v = x'61' WHERE id = 'c'; ALTER TABLE t RENAME v TO w; ALTER TABLE t RENAME TO u")
            fixture.cursor(app)
            db:sql("ALTER TABLE u RENAME w TO v; ALTER TABLE u RENAME TO t")
            assert.not_matches("unknown", table.concat(fixture.events_since(app, cursor)))

            cursor = fixture.cursor(app)
            fill_blob(db, 1)
            local watcher = fixture.watch(app, { after = cursor, ops = fixture.ALL_OPS })
            watcher:wait_lines(1)
            fill_blob(db, 2)
            assert.same({ "schema t (id v) unknown", "schema t (id v) unknown" }, watcher:wait_lines(2))
        end)
    end

    it("has a table without a key backfilled when its zeros are filled in", function()
        local app, db = new_app("CREATE TABLE t (v BLOB)")
        local cursor = fixture.cursor(app)
        db:sql("INSERT INTO t VALUES (zeroblob(1))")
        fill_blob(db, 1)
        assert.equal("schema t (v) unknown",
            fixture.watch(app, { after = cursor, ops = fixture.ALL_OPS }):wait_lines(2)[2])
    end)

    it("says in status that it waits for the write lock to replace its triggers #release", function()
        local app, db = new_app(TABLE)
        local host, writer = app:start_host(), db:session()
        host:signal("sigstop")
        writer:sql("ALTER TABLE t ADD w; BEGIN IMMEDIATE")
        host:signal("sigcont")
        wait.passes(function() assert.matches("the write lock", fixture.status(app).waiting) end)
        writer:sql("COMMIT")
        wait.eventually(function() return type(fixture.status(app).waiting) ~= "string" end)
    end)

    it("serves a client that forbids the double-quoted strings that a unique index has", function()
        local app, db = new_app([[CREATE TABLE t (v, "s""t");
            CREATE UNIQUE INDEX one ON t ("lower"(CAST("V" AS "text")) COLLATE "nocase" || "name")
                WHERE "s""t" IN ("it's ""on""", "")]])
        local cursor = fixture.cursor(app)
        db:sql([[.dbconfig dqs_dml off
            INSERT INTO t VALUES ('a', 'it''s "on"'), ('a', 'off'); REPLACE INTO t VALUES ('A', '')]])
        local changes = changes_since(app, cursor)
        assert.equal(4, #changes)
        assert.equal((changes[1]:gsub("^insert", "delete")), changes[3])
    end)

    it("delivers the rows of a table that is made and filled at once, host up or down", function()
        local app, db = new_app(TABLE)
        local cursor = fixture.cursor(app)
        db:sql("CREATE TABLE early (x); INSERT INTO early VALUES (1)")
        local watcher = fixture.watch(app, { after = cursor })
        db:sql("CREATE TABLE later AS SELECT 2 AS x; INSERT INTO later VALUES (3)")
        assert.same({ "insert early (x=1)", "insert later (x=2)", "insert later (x=3)" }, watcher:wait_lines(3))
    end)

    it("reports a gap for a table that comes back with rows after its drop was seen", function()
        local app, db = fixture.new(TABLE, { capture = "triggers", tables = { "t", "marks" } })
        local cursor = fixture.cursor(app)
        db:sql("CREATE TABLE new_t AS SELECT 1 AS id; DROP TABLE t")
        fixture.cursor(app)
        db:sql("ALTER TABLE new_t RENAME TO t")
        assert.matches("error: .*main.t: ", table.concat(fixture.watch(app, { after = cursor }):succeed():lines()))
    end)

    it("leaves out what a savepoint or a failed statement undid", function()
        local app, db = new_app(TABLE)
        local cursor = fixture.cursor(app)
        db:try([[.bail off
            BEGIN; INSERT INTO t (id) VALUES (1); SAVEPOINT s; INSERT INTO t (id) VALUES (2); ROLLBACK TO s;
            INSERT INTO t (id) VALUES (3), (1);
            COMMIT;]])
        assert.same({ "insert t (id=1)" }, changes_since(app, cursor))
    end)

    it("follows new and renamed columns, new tables and new triggers of the application's, with no gap", function()
        local app, db = new_app(TABLE)
        local watcher = fixture.watch(app)
        db:sql([[BEGIN; ALTER TABLE t ADD w; ALTER TABLE t RENAME v TO u; CREATE TABLE later (x);
            CREATE TRIGGER stamp AFTER INSERT ON t BEGIN UPDATE t SET w = 'stamped'; END; COMMIT]])
        wait_for_triggers(db, "later")
        db:sql("INSERT INTO t VALUES (1, 2, 3); INSERT INTO later VALUES (4)")
        assert.same({
            "insert t (id=1 u=2 w=3)", "update t (id=1 u=2 w=3) (id=1 u=2 w='stamped')", "insert later (x=4)",
        }, watcher:wait_lines(3))
    end)

    for what, migration in pairs({
        ["an added column"] = "ALTER TABLE t ADD w; INSERT INTO t VALUES (1, 2, 3)",
        ["a large new table"] = "CREATE TABLE later AS SELECT value FROM generate_series(1, 100001)",
        ["a rebuilt table"] = [[CREATE TABLE new_t (id INTEGER PRIMARY KEY, v, w); INSERT INTO new_t SELECT *, 0 FROM t;
            DROP TABLE t; ALTER TABLE new_t RENAME TO t]],
    }) do
        it("reports a gap for what it may have missed of " .. what .. ", and goes on", function()
            local app, db = new_app(TABLE)
            local watcher = fixture.watch(app)
            db:sql("BEGIN;" .. migration .. "; COMMIT")
            assert.matches("error: .*has a gap here", watcher:succeed().stdout)
            watcher = fixture.watch(app)
            db:sql("INSERT INTO t (id, v) VALUES (8, 9)")
            assert.same({ "insert t (id=8 v=9)" }, watcher:wait_lines(1))
        end)
    end

    it("reports a gap when a migration drops the triggers and puts them back, but none for VACUUM", function()
        local app, db = new_app(TABLE)
        local cursor = fixture.cursor(app)
        db:sql("VACUUM; CREATE INDEX plain ON t (v); INSERT INTO t (id) VALUES (1)")
        assert.same({ "insert t (id=1)" }, changes_since(app, cursor))
        local triggers = " FROM sqlite_schema WHERE type = 'trigger' AND tbl_name = 't'"
        db:sql(db:sql("SELECT 'DROP TRIGGER ' || name || ';'" .. triggers) .. "DELETE FROM t;"
            .. db:sql("SELECT sql || ';'" .. triggers))
        assert.matches("^error: .*main.t: it was rebuilt", changes_since(app, cursor)[2])
    end)

    it("keeps unread changes when a wider table comes", function()
        local app, db = new_app("CREATE TABLE t (a)")
        local cursor = fixture.cursor(app)
        db:sql("INSERT INTO t VALUES (1); CREATE TABLE wide (a, b, c)")
        local watcher = fixture.watch(app, { after = cursor })
        db:sql("INSERT INTO wide VALUES (1, 2, 3)")
        assert.same({ "insert t (a=1)", "insert wide (a=1 b=2 c=3)" }, watcher:wait_lines(2))
    end)

    it("refuses a table that it cannot capture exactly, by name, and installs nothing", function()
        local app, db = new_app("CREATE TABLE t (v); CREATE UNIQUE INDEX natural_order ON t (v COLLATE uint)")
        local result = app:try_exec("print(1)")
        assert.equal(1, result.code)
        assert.matches("cannot capture the table t: .*natural_order", result.stderr)
        assert.equal("", leftovers(db))
    end)

    it("prunes without failing a writer that reads first and has no busy timeout #release", function()
        local app, db = new_app("CREATE TABLE t (v)")
        app:start_host()
        local outbox = db:value("SELECT name FROM sqlite_schema WHERE name GLOB '*moontail_outbox*'")
        local writer = db:session()
        writer:sql(".timeout 0\nPRAGMA synchronous = OFF")
        wait.eventually(function()
            writer:sql(([[BEGIN; SELECT 1 FROM t LIMIT 0; SELECT max(rowid) FROM t;
                INSERT INTO t SELECT value FROM generate_series(1, 200); COMMIT;]]):rep(100))
            return tonumber(writer:sql("SELECT min(seq) FROM " .. outbox)) > 30000
        end, "pruning")
        wait.eventually(function() return db:value("SELECT count(*) FROM " .. outbox) == 1 end)
    end)

    it("never fails a shell without a busy timeout that writes to a rollback journal in bursts #release", function()
        local app, db = new_app("CREATE TABLE t (v)", "delete")
        local watcher = fixture.watch(app)
        for round = 1, 10 do
            process.output({ "sqlite3", "-bail", db.path, ("INSERT INTO t VALUES (1);"):rep(5) })
            watcher:wait_lines(round * 5)
        end
        assert.equal(50, #watcher:lines())
    end)
end)

describe("tail of a SQLite file", function()
    local function start_tail(app)
        local tail = app:start({ "tail", "app.db", "--yes", "--snapshot" })
        tail:wait_lines(1)
        return tail
    end

    it("says what it will install, and does nothing unless it may", function()
        local app, db = new_app(TABLE)
        local result = app:run({ "tail", "app.db" })
        assert.not_equal(0, result.code)
        assert.matches("triggers", result.stderr)
        assert.matches("--yes", result.stderr, 1, true)
        assert.equal("", leftovers(db))
    end)

    it("prints changes beside a permanent source, and removes only its own triggers", function()
        local app, db = new_app(TABLE .. "INSERT INTO t VALUES (1, 'a')")
        local watcher = fixture.watch(app)
        local permanent = leftovers(db)
        local tail = start_tail(app)
        db:sql("REPLACE INTO t VALUES (2, 'a')")
        local changes = tail:wait_json(3)
        assert.same({ "snapshot", "delete", "insert" }, { changes[1].op, changes[2].op, changes[3].op })
        tail:stop("sigint"):succeed()
        assert.equal(permanent, leftovers(db))
        db:sql("DELETE FROM t")
        assert.same({ "delete t (id=1 v='a')", "insert t (id=2 v='a')", "delete t (id=2 v='a')" },
            watcher:wait_lines(3))
    end)

    it("goes on after a rebuild, and after its outbox is dropped", function()
        local app, db = new_app(TABLE .. "INSERT INTO t VALUES (1, 'a')")
        local tail = start_tail(app)
        db:sql("BEGIN; DROP TABLE t; CREATE TABLE t (id, v, w); COMMIT")
        tail:wait_for("it was rebuilt")
        db:sql("INSERT INTO t VALUES (2, 'b', 2)")
        tail:wait_for('"w":2')
        db:sql("DROP TABLE " .. db:value("SELECT name FROM sqlite_schema WHERE name GLOB '*moontail_outbox*'"))
        tail:wait_for("outbox was dropped")
        db:sql("DELETE FROM t WHERE id = 2")
        tail:wait_for('"op":"delete"')
        assert.is_nil(tail:stop("sigint"):succeed().stderr:find("source reset"))
    end)

    it("removes what a killed run left", function()
        local app, db = new_app(TABLE .. "INSERT INTO t VALUES (1, 'a')")
        start_tail(app):kill()
        assert.not_equal("", leftovers(db))
        start_tail(app):stop():succeed()
        assert.equal("", leftovers(db))
    end)
end)
