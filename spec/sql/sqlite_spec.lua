local harness = require("spec.sql.harness")
local project = require("spec.support.project")

describe("sql on a SQLite file", function()
    it("gives back each storage class exactly", function()
        local app = project.new({ { name = "db", kind = "db.sql.sqlite", file = ":memory:" } })
        harness.run(app, [[
            assert(db:execute("CREATE TABLE t (id INTEGER PRIMARY KEY, v)"))
            local cases = {
                { math.mininteger, "integer" }, { 9007199254740993, "integer" }, { 0.1 + 0.2, "real" }, { 1.0, "real" },
                { math.huge, "real" }, { "", "text" }, { "a\0é", "text" }, { "", "blob" }, { "\0\255", "blob" },
            }
            for i, case in ipairs(cases) do
                local value = case[2] == "blob" and sql.as.binary(case[1]) or case[1]
                assert(db:execute("INSERT INTO t (v) VALUES (?)", { value }).last_insert_id == i)
                local row = db:query("SELECT v, typeof(v) AS class FROM t WHERE id = ?1", { i })[1]
                assert(row.v == case[1] and row.class == case[2], i)
            end
            assert(json.encode(db:query("SELECT v FROM t WHERE id = 9")) == '[{"v":"AP8="}]')
            local blob = db:query("SELECT v, NULL AS absent FROM t WHERE id = 9")[1]
            local copy = db:query("SELECT typeof(?) || typeof(?) AS classes", sql.pick(blob, { "v", "absent" }))[1]
            assert(copy.classes == "blobnull")
            assert(db:query("SELECT count(*) AS n FROM json_each(?)", { { 1, 2, 3 } })[1].n == 3)
            local several = "DELETE FROM t; INSERT INTO t VALUES (?, ?); INSERT INTO t VALUES (?, ?)"
            assert(db:execute(several, { 1, 2, 3, 4 }))
            assert(db:query("SELECT sum(id * v) AS n FROM t")[1].n == 14)
        ]])
    end)

    it("makes a new file WAL, keeps an old file's mode, and syncs each commit", function()
        local show = [[print(db:query("PRAGMA journal_mode")[1].journal_mode,
            db:query("PRAGMA synchronous")[1].synchronous)]]
        local fresh = project.new({ { name = "db", kind = "db.sql.sqlite", file = "new.db" } })
        assert.equal("wal\t2\n", harness.run(fresh, show).stdout)
        assert.equal("delete\t2\n", harness.run(harness.new("sqlite"), show).stdout)
    end)

    it("keeps scripts from other files", function()
        local app = harness.new("sqlite")
        harness.run(app, [[
            local other = "]] .. app:path("other.db") .. [["
            fails("PERMISSION_DENIED", db:execute("ATTACH '" .. other .. "' AS other"))
            fails("PERMISSION_DENIED", db:execute("ATTACH ? AS other", { other }))
            fails("PERMISSION_DENIED", db:execute("VACUUM INTO ?", { other }))
            assert(not db:query("SELECT load_extension(?)", { other }))
            assert(db:execute("VACUUM"))
        ]])
        assert.is_nil((io.open(app:path("other.db"))))
    end)

    it("waits for another process's lock", function()
        local app, outside = harness.new("sqlite")
        local session = outside:session()
        session:sql("BEGIN IMMEDIATE; INSERT INTO t VALUES (1, 'a');")
        local script = app:start_exec(harness.prelude .. [[
            print("writing")
            assert(db:execute("INSERT INTO t VALUES (2, 'b')"))
        ]]):wait_for("writing")
        session:sql("COMMIT;")
        script:succeed()
        assert.equal(2, outside:value("SELECT count(*) FROM t"))
    end)

    it("runs nothing more in a transaction that SQLite itself rolled back", function()
        harness.run(harness.new("sqlite"), [[
            local tx = assert(db:begin())
            assert(tx:execute("INSERT INTO t VALUES (1, 'a')"))
            fails("CONFLICT", tx:execute("INSERT OR ROLLBACK INTO t VALUES (1, 'a')"))
            assert(not tx:execute("INSERT INTO t VALUES (2, 'b')") and not tx:commit() and count() == 0)
        ]])
    end)

    it("names a file that is not a database", function()
        local app = project.new({ { name = "db", kind = "db.sql.sqlite", file = "app.db" } })
        app:write("app.db", ("not a database\n"):rep(100))
        local run = app:run({ "check" })
        assert.equal(1, run.code)
        assert.matches("app.db: file is not a database", run.stdout .. run.stderr, 1, true)
    end)
end)
