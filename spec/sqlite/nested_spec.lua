-- Trigger capture of a table that a foreign key's action or a trigger writes in the middle of a write to it.
local fixture = require("spec.sqlite.fixture")

-- Each row of `t` is (id, up).
local function tree(actions, rows)
    return ("CREATE TABLE t (id INTEGER PRIMARY KEY, up REFERENCES t %s); INSERT INTO t VALUES %s;")
        :format(actions, rows)
end

local function wide_tree(width)
    local columns = { "id INTEGER PRIMARY KEY", "up REFERENCES t ON UPDATE CASCADE" }
    for i = 3, width do
        columns[i] = "c" .. i
    end
    return fixture.new(("CREATE TABLE t (%s)"):format(table.concat(columns, ",")), { capture = "triggers" })
end

-- Both when the source starts and by `moontail check`.
local function assert_refused(app, pattern)
    for _, result in ipairs({ app:try_exec("print(1)"), app:run({ "check" }) }) do
        assert.equal(1, result.code)
        assert.matches(pattern, result.stdout .. result.stderr)
    end
end

-- What it is, the schema, the statements, and then their changes.
local CASES = {
    {
        "an update that cascades back to its row",
        tree("ON UPDATE CASCADE", "(1, 1), (3, NULL)"),
        "UPDATE t SET id = 2 WHERE id = 1; UPDATE OR REPLACE t SET id = 3 WHERE id = 2",
        "update t (id=1 up=1) (id=2 up=1)", "update t (id=2 up=1) (id=2 up=2)",
        "delete t (id=3)", "update t (id=2 up=2) (id=3 up=2)", "update t (id=3 up=2) (id=3 up=3)",
    },
    {
        "such an update of a row that a skipped write has just collided with",
        tree("ON UPDATE CASCADE", "(3, NULL), (4, 4)"),
        "UPDATE OR IGNORE t SET id = id + 1",
        "update t (id=4 up=4) (id=5 up=4)", "update t (id=5 up=4) (id=5 up=5)",
    },
    {
        "a delete that cascades, parents first",
        tree("ON DELETE CASCADE", "(1, NULL), (2, 1), (3, 2), (4, NULL)"),
        "DELETE FROM t WHERE id = 1",
        "delete t (id=1)", "delete t (id=2 up=1)", "delete t (id=3 up=2)",
    },
    {
        "a displaced row whose cascade deletes the row that displaced it",
        tree("ON DELETE CASCADE", "(1, NULL), (2, 1)"),
        "UPDATE OR REPLACE t SET id = 1 WHERE id = 2",
        "delete t (id=1)", "delete t (id=2 up=1)",
    },
    {
        "a displaced row whose action changes the row that displaces it",
        tree("ON DELETE SET NULL", "(1, NULL), (2, 1)"),
        "UPDATE OR REPLACE t SET id = 1 WHERE id = 2",
        "delete t (id=1)", "update t (id=2 up=1) (id=2)", "update t (id=2) (id=1 up=1)",
    },
    {
        "a displaced row whose action changes the next row to be displaced",
        [[CREATE TABLE t (id INTEGER PRIMARY KEY, up REFERENCES t ON DELETE SET NULL, v UNIQUE);
            INSERT INTO t VALUES (1, NULL, 'a'), (2, 1, 'b')]],
        "REPLACE INTO t VALUES (1, NULL, 'b')",
        "delete t (id=1 v='a')", "update t (id=2 up=1 v='b') (id=2 v='b')", "delete t (id=2 v='b')",
        "insert t (id=1 v='b')",
    },
    {
        "a change of key that cascades to a unique value of other rows",
        [[CREATE TABLE t (id INTEGER PRIMARY KEY, up REFERENCES t ON UPDATE CASCADE, v, UNIQUE (up, v));
            INSERT INTO t VALUES (1, NULL, 'a'), (2, 1, 'b')]],
        "UPDATE t SET id = 5 WHERE id = 1",
        "update t (id=1 v='a') (id=5 v='a')", "update t (id=2 up=1 v='b') (id=2 up=5 v='b')",
    },
    {
        "a row that a BEFORE trigger changes ahead of its update or delete",
        [[CREATE TABLE t (id PRIMARY KEY, v, n) WITHOUT ROWID; INSERT INTO t VALUES (1, 'a', 0);
            CREATE TRIGGER one BEFORE UPDATE OF v ON t BEGIN UPDATE t SET n = n + 1; END;
            CREATE TRIGGER two BEFORE DELETE ON t BEGIN UPDATE t SET n = -1; END]],
        "UPDATE t SET v = 'b'; UPDATE t SET n = n; DELETE FROM t",
        "update t (id=1 n=0 v='a') (id=1 n=1 v='a')", "update t (id=1 n=1 v='a') (id=1 n=1 v='b')",
        "update t (id=1 n=1 v='b') (id=1 n=1 v='b')",
        "update t (id=1 n=1 v='b') (id=1 n=-1 v='b')", "delete t (id=1 n=-1 v='b')",
    },
    {
        "an update that comes back through two other tables and a trigger",
        [[CREATE TABLE t (id INTEGER PRIMARY KEY, moves); CREATE TABLE a (t PRIMARY KEY REFERENCES t ON UPDATE CASCADE);
            CREATE TABLE b (a REFERENCES a ON UPDATE CASCADE);
            CREATE TRIGGER count AFTER UPDATE ON b BEGIN UPDATE "T" SET moves = moves + 1; END;
            INSERT INTO t VALUES (1, 0); INSERT INTO a VALUES (1); INSERT INTO b VALUES (1)]],
        "UPDATE t SET id = 2",
        "update b (a=1) (a=2)", "update t (id=1 moves=0) (id=2 moves=0)", "update t (id=2 moves=0) (id=2 moves=1)",
        "update a (t=1) (t=2)",
    },
}

-- Writes that the triggers cannot follow, and must say so of.
local DOUBTFUL = {
    {
        "an update that displaces a row after its own is gone, when no trigger fires",
        [[CREATE TABLE t (id INTEGER PRIMARY KEY, up REFERENCES t ON DELETE CASCADE, v UNIQUE);
            INSERT INTO t VALUES (1, NULL, 'a'), (2, 1, 'b'), (3, NULL, 'c')]],
        "UPDATE OR REPLACE t SET id = 1, v = 'c' WHERE id = 2",
    },
    {
        "a displaced row whose action puts another in the way",
        tree("ON DELETE SET NULL", "(1, NULL), (2, 1)") .. "CREATE UNIQUE INDEX one_root ON t (up IS NULL)",
        "REPLACE INTO t VALUES (1, NULL)",
    },
    {
        "a trigger that inserts in the middle of a REPLACE",
        tree("ON DELETE CASCADE", "(1, NULL), (2, 1)")
            .. "CREATE TRIGGER back AFTER DELETE ON t BEGIN INSERT INTO t (id) VALUES (OLD.id); END",
        "UPDATE OR REPLACE t SET id = 1, up = NULL WHERE id = 2",
    },
    {
        "a BEFORE trigger that changes which row is displaced",
        [[CREATE TABLE t (a, b, UNIQUE (a, b)); INSERT INTO t VALUES (1, 1), (2, 2);
            CREATE TRIGGER bump BEFORE UPDATE OF a ON t BEGIN UPDATE t SET b = b + 1 WHERE a = OLD.a; END]],
        "UPDATE OR REPLACE t SET a = 2 WHERE a = 1",
    },
    {
        "a TEMP trigger that updates the row being updated",
        "CREATE TABLE t (id INTEGER PRIMARY KEY, v, n); INSERT INTO t VALUES (1, 'a', 0)",
        "CREATE TEMP TRIGGER stamp AFTER UPDATE OF v ON t BEGIN UPDATE t SET n = 1; END; UPDATE t SET v = 'b'",
    },
}

describe("trigger capture of nested writes", function()
    for _, case in ipairs(CASES) do
        local name, schema, write = table.unpack(case)
        it("reports " .. name, function()
            local app, db = fixture.new(schema, { capture = "triggers" })
            local cursor = fixture.cursor(app)
            db:sql("PRAGMA foreign_keys = ON;" .. write)
            assert.same({ table.unpack(case, 4) }, fixture.changes_since(app, cursor))
        end)
    end

    for _, case in ipairs(DOUBTFUL) do
        local name, schema, write = table.unpack(case)
        it("says that the rows are unknown after " .. name, function()
            local app, db = fixture.new(schema, { capture = "triggers" })
            local cursor = fixture.cursor(app)
            db:sql("PRAGMA foreign_keys = ON;" .. write)
            local events = fixture.events_since(app, cursor)
            assert.matches("^schema t %b() unknown$", events[#events])
        end)
    end

    it("reports an update exactly around a TEMP trigger's update of another table", function()
        local app, db = fixture.new([[CREATE TABLE t (v); CREATE TABLE log (n);
            INSERT INTO t VALUES ('a'); INSERT INTO log VALUES (0)]], { capture = "triggers" })
        local cursor = fixture.cursor(app)
        db:sql("CREATE TEMP TRIGGER count AFTER UPDATE ON t BEGIN UPDATE log SET n = 1; END; UPDATE t SET v = 'b'")
        assert.same({ "update log (n=0) (n=1)", "update t (v='a') (v='b')" }, fixture.events_since(app, cursor))
    end)

    it("refuses a table whose write RAISE(FAIL) could keep unseen, and no other", function()
        local app, db = fixture.new([[CREATE TABLE t (id INTEGER PRIMARY KEY);
            CREATE TABLE c (t REFERENCES t ON DELETE CASCADE);
            CREATE TRIGGER early BEFORE DELETE ON c BEGIN SELECT raise(FAIL, 'no'); END]], { capture = "triggers" })
        app:run({ "check" }):succeed()
        fixture.cursor(app)
        db:sql("CREATE TRIGGER late AFTER DELETE ON c BEGIN SELECT raise ( fail, 'no'); END")
        assert_refused(app, "cannot capture the table t: .*trigger late.*ABORT")
    end)

    it("refuses a table that is too wide for the outbox", function()
        assert_refused(wide_tree(1997), "cannot capture the table t: it has more columns")
    end)

    it("follows a very wide table", function()
        local app, db = wide_tree(1500)
        local cursor = fixture.cursor(app)
        db:sql("PRAGMA foreign_keys = ON; INSERT INTO t (id, up) VALUES (1, 1); UPDATE t SET id = 2")
        assert.same({ "insert t (id=1 up=1)", "update t (id=1 up=1) (id=2 up=1)", "update t (id=2 up=1) (id=2 up=2)" },
            fixture.changes_since(app, cursor))
    end)
end)
