-- What both methods of capture must deliver alike.
local fixture = require("spec.sqlite.fixture")

local TABLE = "CREATE TABLE t (id INTEGER PRIMARY KEY, v UNIQUE)"

for _, capture in ipairs({ "hook", "triggers" }) do
    describe("capture by " .. capture, function()
        local source = { capture = capture }

        local function changes_of(schema, body)
            return fixture.run(fixture.new(schema, source), "local changes = open()\n" .. body .. "\ndrain(changes)")
        end

        it("delivers inserts, updates and deletes with whole rows", function()
            assert.same({
                "insert t (id=1 v='a')",
                "update t (id=1 v='a') (id=2 v='b')",
                "delete t (id=2 v='b')",
            }, changes_of(TABLE, [[run("INSERT INTO t VALUES (1, 'a'); UPDATE t SET id = 2, v = 'b'; DELETE FROM t")]]))
        end)

        it("describes the table, the source and the commit", function()
            local app = fixture.new([[CREATE TABLE "a""b" (x TEXT, y varchar(5), PRIMARY KEY (y, x))]], source)
            local printed = app:exec(fixture.script([[
                local changes, json = open(), require("json")
                run([=[INSERT INTO "a""b" VALUES ('1', '2')]=])
                print(json.encode((changes:receive())))
                print(json.encode((require("cdc").source("app:changes"))))
            ]])):json()
            local change, record = printed[1], printed[2]
            assert.same({ "main", 'main.a"b', { "y", "x" } }, { change.schema, change.relation, change.primary_key })
            local x, y = table.unpack(change.columns)
            assert.same({ "x", "TEXT", "y", "varchar(5)", "text" }, { x.name, x.type, y.name, y.type, y.kind })
            assert.equal(os.date("!%Y"), change.commit_time:sub(1, 4))
            assert.same({ "sqlite", "app:db", true }, { record.engine, record.db_resource, record.streaming })
            assert.equal(capture == "triggers", record.capabilities.captures_external_writes)
            assert.is_true(record.capabilities.before_images and record.capabilities.capture_resume)
        end)

        it("gives exact rows for the tables that SQLite misreports", function()
            assert.same({
                "update added (d='x' id=1 r=5.0) (d='x' id=2 r=5.0)",
                "insert copied (d='x' id=1 r=5.0)",
                "insert reals (r=3.0)",
                "insert virtual (a=5 id=7 v=10)",
                "update virtual (a=5 id=7 v=10) (a=6 id=7 v=12)",
                "delete late (k=1 n=2 r=3.0)",
            }, changes_of([[
                CREATE TABLE added (id); INSERT INTO added VALUES (1);
                CREATE TABLE short (id); INSERT INTO short VALUES (1);
                ALTER TABLE added ADD d DEFAULT 'x'; ALTER TABLE added ADD r REAL DEFAULT 5;
                ALTER TABLE short ADD d DEFAULT 'x'; ALTER TABLE short ADD r REAL DEFAULT 5;
                CREATE TABLE copied (id, d DEFAULT 'x', r REAL DEFAULT 5);
                CREATE TABLE reals (r REAL);
                CREATE TABLE virtual (v AS (a * 2), id INTEGER PRIMARY KEY, a);
                CREATE TABLE late (r REAL, n INT, k INT PRIMARY KEY) WITHOUT ROWID; INSERT INTO late VALUES (3, 2, 1)
            ]], [[run([=[
                UPDATE added SET id = 2; INSERT INTO copied SELECT * FROM short; INSERT INTO reals VALUES (3);
                INSERT INTO virtual VALUES (7, 5); UPDATE virtual SET a = 6; DELETE FROM late
            ]=])]]))
        end)

        it("gives UTF-8 from a UTF-16 database, and text with a NUL in it", function()
            for _, encoding in ipairs({ "UTF-16le", "UTF-8" }) do
                assert.same({ [[insert t (id=1 v='\c3\a9\00b')]] }, changes_of(
                    ("PRAGMA encoding = '%s';"):format(encoding) .. TABLE,
                    [[run("INSERT INTO t VALUES (1, ?)", { "é\0b" })]]))
            end
        end)

        it("leaves out full-text, statistics, temporary, attached and moontail_ tables", function()
            assert.same({ "insert t (id=1)" }, changes_of(TABLE .. [[;
                CREATE VIRTUAL TABLE search USING fts5 (body); CREATE TABLE moontail_own (x)
            ]], [[run([=[
                INSERT INTO search VALUES ('a'); INSERT INTO moontail_own VALUES (1); INSERT INTO t (id) VALUES (1);
                ANALYZE; ATTACH '' AS other; CREATE TABLE other.t (id); INSERT INTO other.t VALUES (2);
                CREATE TEMP TABLE t (id); INSERT INTO temp.t VALUES (3); VACUUM
            ]=])]]))
        end)

        it("captures only the listed tables, and each source has its own", function()
            local app = fixture.new("CREATE TABLE a (x); CREATE TABLE b (x)")
            local entries = fixture.manifest({ capture = capture, tables = { "main.A", "marks" } })
            entries[3] = fixture.manifest({ capture = capture, name = "other", tables = { "b", "marks" } })[2]
            app:manifest(entries)
            assert.same({ "insert a (x=1)", "insert b (x=2)" }, fixture.run(app, [[
                local first, second = open(), open({}, "app:other")
                run("INSERT INTO a VALUES (1); INSERT INTO b VALUES (2)")
                drain(first)
                drain(second)
            ]]))
        end)

        it("refuses a listed view or virtual table by name", function()
            local app = fixture.new("CREATE VIRTUAL TABLE search USING fts5 (body)", {
                capture = capture,
                tables = { "search" },
            })
            for _, result in ipairs({ app:try_exec("print(1)"), app:run({ "check" }) }) do
                assert.equal(1, result.code)
                assert.matches("table search: it is a virtual table", result.stdout .. result.stderr, 1, true)
            end
        end)

        it("masks columns in changes and snapshots", function()
            local app = fixture.new(TABLE .. "; INSERT INTO t VALUES (1, 'secret')", {
                capture = capture,
                mask = { t = { "v" } },
            })
            assert.same({ "snapshot t (id=1 v='[masked]')", "delete t (id=1 v='[masked]')" }, fixture.run(app, [[
                local changes = open({ snapshot = true })
                print(show(changes:receive()))
                run("DELETE FROM t")
                drain(changes)
            ]]))
        end)

        it("delivers a huge value and a very wide table whole", function()
            local columns = {}
            for i = 1, 1500 do
                columns[i] = "c" .. i
            end
            local app = fixture.new(("CREATE TABLE t (%s)"):format(table.concat(columns, ",")), source)
            assert.same({ "5000000\t7" }, fixture.run(app, [[
                local changes = open()
                run("INSERT INTO t (c1, c1500) VALUES (randomblob(5000000), 7)")
                local row = changes:receive().after
                assert(row.c1 == db:query("SELECT c1 FROM t")[1].c1)
                print(#row.c1, row.c1500)
            ]]))
        end)

        it("attaches and delivers while the script has a transaction open", function()
            local app = fixture.new(TABLE, source)
            assert.same({ "insert t (id=1)", "insert t (id=2)" }, fixture.run(app, [[
                local early = open()
                run("INSERT INTO t (id) VALUES (1)")
                local tx = assert(db:begin())
                assert(tx:execute("INSERT INTO t (id) VALUES (2)"))
                local late = open()
                print(show(early:receive()))
                assert(tx:commit())
                drain(late)
            ]]))
        end)

        it("removes all that it added, with source drop", function()
            local app, db = fixture.new(TABLE, source)
            fixture.cursor(app)
            app:run({ "source", "drop", "app:changes", "--yes" }):succeed()
            assert.equal("", db:sql("SELECT name FROM sqlite_schema WHERE name LIKE '%moontail%'"))
        end)
    end)
end
