-- Schema events. prelude.lua's show_schema explains how they are written here.
local fixture = require("spec.sqlite.fixture")
local wait = require("spec.support.wait")

local SCHEMA = [[PRAGMA journal_mode = WAL;
    CREATE TABLE t (id INTEGER PRIMARY KEY, a, b); INSERT INTO t VALUES (1, 'a', 'b');
    CREATE TABLE other (id INTEGER PRIMARY KEY, v); INSERT INTO other VALUES (1, 'v')]]

local REBUILD = [[CREATE TABLE new_t (id INTEGER PRIMARY KEY, b TEXT, c); INSERT INTO new_t SELECT id, b, 0 FROM t;
    DROP TABLE t; ALTER TABLE new_t RENAME TO t]]

-- A statement that is followed alike by both methods, and its event.
local STEPS = {
    { "ALTER TABLE t ADD c", "schema t (id a b +c) same" },
    { "ALTER TABLE t ADD d DEFAULT 5", "schema t (id a b c +d) rewritten" },
    { "ALTER TABLE t RENAME a TO e", "schema t (id e<a b c d) same" },
    { "ALTER TABLE t RENAME id TO key", "schema t (key<id e b c d) same" },
    { "ALTER TABLE t DROP b", "schema t (key e c d -b) same" },
    { "ALTER TABLE t RENAME TO u", "schema u<t (key e c d) same" },
    { "CREATE TABLE later (x)", "schema later (+x) same" },
    { "DROP TABLE later", "dropped later" },
}

for _, capture in ipairs({ "hook", "triggers" }) do
    describe("with capture by " .. capture, function()
        -- Runs each statement, and prints the event that follows it.
        local function events_of(source, statements)
            source.capture = capture
            return fixture.run(fixture.new(SCHEMA, source), [[
                local changes = open({ ops = prelude.ALL_OPS })
                for _, statement in ipairs(arg) do
                    run(statement)
                    print(show((changes:receive())))
                end
            ]], { args = statements })
        end

        it("each change of schema is one event, with no write after it", function()
            local statements, expected = {}, {}
            for i, step in ipairs(STEPS) do
                statements[i], expected[i] = table.unpack(step)
            end
            assert.same(expected, events_of({ tables = { "main.*" } }, statements))
        end)

        it("a table that is rebuilt step by step keeps its name, and is never dropped", function()
            assert.same({ "schema t! (id b +c -a) unknown", "insert t (id=2)" }, events_of({ tables = { "t" } }, {
                REBUILD, "INSERT INTO t (id) VALUES (2)",
            }))
        end)

        it("a table that is dropped and made again has unknown rows", function()
            assert.same({ "schema t! (id a b) unknown" },
                events_of({}, { "BEGIN; DROP TABLE t; CREATE TABLE t (id INTEGER PRIMARY KEY, a, b); COMMIT" }))
        end)

        it("a migration that is rolled back is no event", function()
            assert.same({ "insert t (id=2)", "schema t (id a e<b) same" }, events_of({}, {
                "BEGIN; ALTER TABLE t RENAME a TO e; DROP TABLE other; ROLLBACK; INSERT INTO t (id) VALUES (2)",
                "BEGIN; ALTER TABLE t DROP a; ROLLBACK; ALTER TABLE t RENAME b TO e",
            }))
        end)

        it("a table that `tables` takes in or leaves out joins or leaves", function()
            local app = fixture.new(SCHEMA, { capture = capture, tables = { "t", "marks" } })
            local cursor = fixture.cursor(app)
            app:manifest(fixture.manifest({ capture = capture, tables = { "other", "marks" } }))
            assert.same({ "schema other (+id +v) added", "uncaptured t" }, fixture.events_since(app, cursor))
        end)

        it("a masked table loses another column with no stop", function()
            assert.same({ "schema t (id b -a) same", "insert t (b='[masked]' id=2)" },
                events_of({ mask = { t = { "b" } } }, { "ALTER TABLE t DROP a", "INSERT INTO t VALUES (2, 2)" }))
        end)
    end)
end

-- What happens while the host is down, and then the events.
local WHILE_DOWN = {
    {
        "writes around DROP COLUMN",
        [[INSERT INTO t VALUES (2, 2, 2); ALTER TABLE t DROP a;
            UPDATE t SET b = 3 WHERE id = 2; DELETE FROM t WHERE id = 1]],
        "insert t (a=2 b=2 id=2)", "update t (b=2 id=2) (b=3 id=2)", "delete t (b='b' id=1)", "schema t (id b -a) same",
    },
    {
        "a column that is renamed and then dropped",
        "ALTER TABLE t RENAME a TO e; ALTER TABLE t DROP e; INSERT INTO t VALUES (2, 2)",
        "insert t (b=2 id=2)", "schema t (id b -a) same",
    },
    {
        "a write after a column is renamed",
        "INSERT INTO t VALUES (2, 2, 2); ALTER TABLE t RENAME a TO e; INSERT INTO t VALUES (3, 3, 3)",
        "insert t (a=2 b=2 id=2)", "schema t (id a b) unknown", "schema t (id e<a b) same",
    },
    {
        "a write while a column had another name",
        "ALTER TABLE t RENAME a TO e; INSERT INTO t VALUES (3, 3, 3); ALTER TABLE t RENAME e TO a",
        "schema t (id a b) unknown", "schema t (id a b) unknown",
    },
    {
        "a write after two columns have swapped their names",
        [[ALTER TABLE t RENAME a TO e; ALTER TABLE t RENAME b TO a; ALTER TABLE t RENAME e TO b;
            INSERT INTO t VALUES (3, 3, 4)]],
        "schema t (id a b) unknown", "schema t (id b<a a<b) unknown",
    },
    {
        "writes around a new name for the table and its key",
        "ALTER TABLE t RENAME TO u; ALTER TABLE u RENAME id TO key; REPLACE INTO u VALUES (1, 2, 3)",
        "delete t (a='a' b='b' id=1)", "insert t (a=2 b=3 id=1)", "schema u<t (key<id a b) same",
    },
    {
        "a write that leaves a new column NULL",
        "ALTER TABLE t ADD c; INSERT INTO t (id) VALUES (2)",
        "insert t (id=2)", "schema t (id a b +c) same",
    },
    {
        "a write to a new column",
        "ALTER TABLE t ADD c; INSERT INTO t (id, c) VALUES (2, 2)",
        "insert t (id=2)", "schema t (id a b +c) unknown",
    },
    { "a column dropped and added again", "ALTER TABLE t DROP a; ALTER TABLE t ADD a", "schema t (id b +a -a) same" },
    { "the same for the last column", "ALTER TABLE t DROP b; ALTER TABLE t ADD b", "schema t (id a b) rewritten" },
    {
        "a last column that is replaced by a converted copy",
        "ALTER TABLE t ADD c; UPDATE t SET c = upper(b), a = 0; ALTER TABLE t DROP b; ALTER TABLE t RENAME c TO b",
        "update t (a='a' b='b' id=1) (a=0 b='b' id=1)", "schema t (id a b) unknown",
    },
    {
        "a write after a new unique index",
        "CREATE UNIQUE INDEX one ON t (a); REPLACE INTO t VALUES (2, 'a', 2)",
        "insert t (a='a' b=2 id=2)", "schema t (id a b) unknown",
    },
    {
        "a write while a unique index came and went",
        "CREATE UNIQUE INDEX one ON t (a); REPLACE INTO t VALUES (2, 'a', 2); DROP INDEX one",
        "insert t (a='a' b=2 id=2)", "schema t (id a b) unknown",
    },
    {
        "a write between two new indexes",
        "CREATE INDEX by_a ON t (a); INSERT INTO t (id) VALUES (2); CREATE INDEX by_b ON t (b)",
        "insert t (id=2)",
    },
    { "a rebuild", REBUILD, "schema t! (id b +c -a) unknown" },
    {
        "a rebuild that renames the table away first, and keeps it",
        "ALTER TABLE t RENAME TO old; CREATE TABLE t (id INTEGER PRIMARY KEY, a, b)",
        "schema old (+id +a +b) added", "schema t! (id a b) unknown",
    },
    { "VACUUM and an index", "VACUUM; CREATE INDEX plain ON t (a); DROP INDEX plain; ANALYZE" },
}

describe("trigger capture, after the host was down for", function()
    for _, case in ipairs(WHILE_DOWN) do
        it(case[1], function()
            local app, db = fixture.new(SCHEMA, { capture = "triggers" })
            local cursor = fixture.cursor(app)
            db:sql(case[2])
            assert.same({ table.unpack(case, 3) }, fixture.events_since(app, cursor))
        end)
    end

    it("the loss of columns beside those named true and false, and of one of those", function()
        local app, db = fixture.new([[CREATE TABLE t ("true" PRIMARY KEY, "False", u UNIQUE, a,
            up REFERENCES t ON DELETE CASCADE) WITHOUT ROWID]], { capture = "triggers" })
        local cursor = fixture.cursor(app)
        db:sql([[INSERT INTO t VALUES (5, 6, 7, 8, NULL); ALTER TABLE t DROP a; REPLACE INTO t VALUES (2, 3, 7, NULL);
            UPDATE t SET "true" = 4; ALTER TABLE t DROP "False"]])
        assert.same({
            "insert t (False=6 a=8 true=5 u=7)", "delete t (False=6 true=5 u=7)", "insert t (False=3 true=2 u=7)",
            "update t (False=3 true=2 u=7) (False=3 true=4 u=7)", "schema t (true u up -False -a) same",
        }, fixture.events_since(app, cursor))
    end)

    it("the loss of a column that a unique index had, and of one of its own triggers", function()
        local app, db = fixture.new(SCHEMA .. "; CREATE UNIQUE INDEX one ON t (lower(a), b) WHERE b > 0", {
            capture = "triggers",
        })
        local cursor = fixture.cursor(app)
        db:sql("DROP INDEX one; ALTER TABLE t DROP a; ALTER TABLE t DROP b; REPLACE INTO t VALUES (1); DROP TRIGGER "
            .. db:value("SELECT name FROM sqlite_schema WHERE name GLOB 'moontail_*_delete_other'"))
        assert.same({
            "delete t (id=1)", "insert t (id=1)", "schema other (id v) unknown", "schema t (id -a -b) unknown",
        }, fixture.events_since(app, cursor))
    end)
end)

it("a table whose last column is all NULL is left alone by another's rebuild, and by a tail", function()
    local app, db = fixture.new(SCHEMA .. "; UPDATE other SET v = NULL", { capture = "triggers" })
    local watcher = fixture.watch(app, { ops = fixture.ALL_OPS })
    db:sql("BEGIN;" .. REBUILD .. "; CREATE INDEX by_b ON t (b); CREATE INDEX by_c ON t (c); COMMIT")
    watcher:wait_lines(1)
    local tail = app:start({ "tail", "app.db", "--yes" }):wait_for("listening")
    db:sql("INSERT INTO t (id) VALUES (2)")
    watcher:wait_lines(2)
    tail:stop():succeed()
    db:sql("INSERT INTO t (id) VALUES (3)")
    watcher:wait_lines(3)
    db:sql("INSERT INTO t (id) VALUES (4)")
    assert.same({ "schema t! (id b +c -a) unknown", "insert t (id=2)", "insert t (id=3)", "insert t (id=4)" },
        watcher:wait_lines(4))
end)

it("two sources on one file take each other's new triggers for no migration", function()
    local app, db = fixture.new(SCHEMA, { capture = "triggers" })
    local entries = fixture.manifest({ capture = "triggers" })
    app:manifest({ entries[1], entries[2], fixture.manifest({ capture = "triggers", name = "second" })[2] })
    fixture.cursor(app)
    db:sql("ALTER TABLE t ADD c; UPDATE other SET v = 2")
    assert.not_matches("may be missing", app:exec(fixture.script("drain(open())")).stderr)
end)

describe("a dropped outbox", function()
    local function drop_ours(db)
        db:sql("BEGIN;" .. db:sql("SELECT 'DROP TABLE ' || name || ';' FROM sqlite_schema "
            .. "WHERE type = 'table' AND name GLOB '*moontail_*'") .. "COMMIT")
    end

    for _, mode in ipairs({ "wal", "delete" }) do
        it("is made again by a running host, in mode " .. mode, function()
            local app, db = fixture.new(SCHEMA:gsub("WAL", mode), { capture = "triggers", tables = { "t" } })
            local watcher = fixture.watch(app, { ops = fixture.ALL_OPS })
            drop_ours(db)
            assert.same({ "schema t! (id a b) unknown" }, watcher:wait_lines(1))
            db:sql("INSERT INTO t (id) VALUES (2)")
            assert.equal("insert t (id=2)", watcher:wait_lines(2)[2])
        end)
    end

    it("is made again at the next start, and is then pruned", function()
        local app, db = fixture.new(SCHEMA, { capture = "triggers", tables = { "t", "marks" } })
        local cursor = fixture.cursor(app)
        db:sql("DELETE FROM t")
        drop_ours(db)
        assert.same({ "schema t! (id a b) unknown" }, fixture.events_since(app, cursor))
        app:start_host()
        local outbox = db:value("SELECT name FROM sqlite_schema WHERE name GLOB '*moontail_outbox*'")
        wait.eventually(function() return db:value("SELECT count(*) FROM " .. outbox) == 1 end)
    end)
end)
