-- Applications whose SQLite is older or newer than moontail's. The triggers rest on how SQLite resolves names.
local files = require("spec.support.files")
local fixture = require("spec.sqlite.fixture")
local process = require("spec.support.process")
local project = require("spec.support.project")
local vendor = require("spec.support.vendor")

local OLDEST, NEWEST = "3.25.3", "3.53.4"

local function run_with(version, db, sql)
    local shell = vendor.install("sqlite", version) .. "/sqlite3"
    process.run({ shell, "-batch", "-bail", db.path }, { input = sql }):succeed()
end

local SCHEMA = [[PRAGMA journal_mode = WAL;
    CREATE TABLE t (id INTEGER PRIMARY KEY, up REFERENCES t ON UPDATE CASCADE ON DELETE CASCADE, u, v);
    CREATE UNIQUE INDEX one ON t (u)]]

describe("the triggers #conda", function()
    for _, version in ipairs({ OLDEST, NEWEST }) do
        it("report exact values, and let renames through, on SQLite " .. version, function()
            local app, db = fixture.new(SCHEMA, { capture = "triggers" })
            local cursor = fixture.cursor(app)
            run_with(version, db, [[PRAGMA trusted_schema = OFF; PRAGMA foreign_keys = ON;
                INSERT INTO t VALUES (1, 1, 'a', x'00ff'); UPDATE t SET id = 2, v = 9007199254740993;
                REPLACE INTO t VALUES (3, NULL, 'a', 0.1 + 0.2); ALTER TABLE t RENAME TO r; DELETE FROM r;
                ALTER TABLE r RENAME u TO w;]])
            assert.same({
                [[insert t (id=1 u='a' up=1 v='\00\ff')]],
                [[update t (id=1 u='a' up=1 v='\00\ff') (id=2 u='a' up=1 v=9007199254740993)]],
                "update t (id=2 u='a' up=1 v=9007199254740993) (id=2 u='a' up=2 v=9007199254740993)",
                "delete t (id=2 u='a' up=2 v=9007199254740993)",
                "insert t (id=3 u='a' v=0.30000000000000004)",
                "delete t (id=3 u='a' v=0.30000000000000004)",
                "schema r<t (id up w<u v) unknown",
            }, fixture.events_since(app, cursor))
        end)
    end

    it("let DROP COLUMN through on SQLite " .. NEWEST, function()
        local app, db = fixture.new(SCHEMA, { capture = "triggers" })
        local cursor = fixture.cursor(app)
        run_with(NEWEST, db, [[PRAGMA trusted_schema = OFF; ALTER TABLE t RENAME v TO w; ALTER TABLE t DROP w;
            INSERT INTO t VALUES (1, NULL, 'a'); DROP INDEX one; ALTER TABLE t DROP u; UPDATE t SET up = 1;]])
        assert.same({ "insert t (id=1 u='a')", "update t (id=1) (id=1 up=1)", "schema t (id up -u -v) unknown" },
            fixture.events_since(app, cursor))
    end)
end)

describe("a schema that needs a current SQLite #conda", function()
    local VERSIONS = "moontail has SQLite 3%.[%d.]+, and the file was written by SQLite " .. NEWEST

    for what, sql in pairs({
        ["a function with more arguments"] = "CREATE TABLE j (j CHECK (json_valid(j, 8)))",
        ["an ordered aggregate"] = "CREATE VIEW names AS SELECT group_concat(v ORDER BY id) FROM t",
        ["a number with an underscore"] = "CREATE TABLE j (n DEFAULT 1_000)",
        ["RAISE with an expression"] = "CREATE TRIGGER n DELETE ON t BEGIN SELECT raise(ABORT, 'no' || OLD.id); END",
        ["a virtual column with a new function"] = "CREATE TABLE j (a, b AS (concat(a, '!')))",
    }) do
        it("for " .. what .. " is captured with one, and names the versions without", function()
            local app, db = fixture.new("CREATE TABLE t (id INTEGER PRIMARY KEY, v)", { capture = "triggers" })
            run_with(NEWEST, db, sql .. "; INSERT INTO t VALUES (1, 'a');")
            local current
            if project.portable then
                app:run({ "check" }):succeed()
            else
                assert.matches(VERSIONS, app:run({ "check" }).stdout)
                current = { env = { LD_PRELOAD = vendor.install("sqlite", NEWEST) .. "/../lib/libsqlite3.so.0",
                    ASAN_OPTIONS = "verify_asan_link_order=0" } }
            end
            assert.same({ "snapshot t (id=1 v='a')", "insert t (id=2)" }, fixture.run(app, [[
                local changes = open({ snapshot = true })
                run("INSERT INTO t (id) VALUES (2)")
                drain(changes)
            ]], current))
            app:run({ "source", "drop", "app:changes", "--yes" }):succeed()
            run_with(NEWEST, db, "INSERT INTO t VALUES (3, 'c');")
            assert.equal("", db:sql("PRAGMA writable_schema = ON; "
                .. "SELECT name FROM sqlite_schema WHERE name GLOB '*moontail_*'"))
        end)
    end

    it("lets a source with capture by hook be dropped", function()
        local app, db = fixture.new("CREATE TABLE t (v)")
        fixture.cursor(app)
        run_with(NEWEST, db, "CREATE TABLE j (n DEFAULT 1_000);")
        app:run({ "source", "drop", "app:changes", "--yes" }):succeed()
        assert.equal(3, db:value("PRAGMA writable_schema = ON; SELECT count(*) FROM sqlite_schema"))
    end)
end)

describe("the triggers of release 0.1.0", function()
    it("are replaced with no gap and no backfill", function()
        local function stored(name)
            return files.read(files.root .. "/spec/cdc/stored/0.1.0/" .. name)
        end
        local app = project.new(stored("moontail.yaml"), { ["print.lua"] = "return { handler = function() end }" })
        app:write("journals/.keep", "")
        local db = app:sqlite("app.db")
        db:sql(stored("app.sql"))
        app:sqlite("journals/app:src.db"):sql(stored("journal.sql"))
        local tail = app:start({ "tail", "app:src", "--after", "c0d9d8b4-0000000000000003", "--ops", "insert,schema" })
        tail:wait_lines(1)
        db:sql("BEGIN; ALTER TABLE t DROP value; INSERT INTO t VALUES (3, 's'); COMMIT")
        local events = tail:wait_json(3)
        assert.same({ 2, 3 }, { events[1].after.id, events[2].after.id })
        assert.same({ "schema", "same", 2 }, { events[3].op, events[3].rows, #events[3].columns })
        assert.equal(2, db:value("SELECT count(*) FROM sqlite_schema WHERE type = 'table' AND name GLOB 'moontail_*'"))
    end)
end)
