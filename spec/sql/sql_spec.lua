local harness = require("spec.sql.harness")
local process = require("spec.support.process")
local project = require("spec.support.project")
local wait = require("spec.support.wait")

local endless = {
    postgres = "SELECT pg_sleep(600)",
    sqlite = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n) SELECT max(i) FROM n",
}

for _, engine in ipairs(harness.engines) do
    describe("sql on " .. engine, function()
        local app, outside, entry
        local one_connection = engine == "postgres" and { pool = 1 } or nil

        before_each(function()
            app, outside, entry = harness.new(engine, one_connection)
        end)

        -- Adds scripts that may use the database to the manifest.
        local function add_scripts(scripts, fields)
            local entries = { entry, project.policy("may", "allow", "db.get", "app:db") }
            for name, source in pairs(scripts) do
                app:write(name .. ".lua", harness.prelude .. source)
                local script = { name = name, kind = "process.lua", source = name .. ".lua" }
                script.security = { policies = { "app:may" } }
                entries[#entries + 1] = process.merged(script, fields)
            end
            app:manifest(entries)
        end

        it("runs statements, with nil and sql.NULL as NULL", function()
            harness.run(app, [[
                assert(db:type() == "]] .. engine .. [[" and sql.NULL == json.null)
                local insert = assert(db:prepare("INSERT INTO t (v, id) VALUES ($1, $2)"))
                assert(insert:execute({ "it's", 1 }).rows_affected == 1)
                assert(insert:execute({ nil, 2 }) and insert:execute({ sql.NULL, 3 }))
                assert(db:execute("INSERT INTO t VALUES ($1, $2)", { 4, nil }))
                assert(db:execute("UPDATE t SET v = $1 WHERE id > 1", {}).rows_affected == 3)
                local rows = assert(db:query("SELECT * FROM t WHERE id <= $2 AND id >= $1 ORDER BY id", { 1, 2 }))
                assert(json.encode(rows) == '[{"id":1,"v":"it\'s"},{"id":2,"v":null}]' and rows[2].v == nil)
                assert(json.encode(db:query("SELECT * FROM t WHERE id = 9")) == "[]")
                assert(db:execute("CREATE TABLE u (a int)").rows_affected == 0)
                assert(db:execute("INSERT INTO u VALUES (1); INSERT INTO u VALUES (2); -- two").rows_affected == 2)
                assert(db:execute("CREATE TABLE " .. sql.quote_ident('a"; b') .. " (x int)"))
                assert(insert:close())
                fails("INVALID", insert:execute({ "x", 9 }))
            ]])
            assert.equal(0, outside:value('SELECT count(*) FROM "a""; b"'))
        end)

        it("says what is wrong with a call", function()
            harness.run(app, [[
                fails("NOT_FOUND", sql.get("app:other"))
                fails("INVALID", sql.get(""))
                local err = fails("INVALID", db:prepare("SELEC 1"))
                assert(err:details().sqlstate == "42601" or err:details().code == "SQLITE_ERROR")
                assert(db:execute("INSERT INTO t VALUES (1, 'a')"))
                assert(not fails("CONFLICT", db:execute("INSERT INTO t VALUES (1, 'a')")):retryable())
                fails("INVALID", db:query("SELECT 1; SELECT 2"))
                fails("INVALID", db:execute("DELETE FROM t WHERE id = $1", { 1, 2 }))
                local cycle = {}
                cycle[1] = cycle
                for _, params in ipairs({ 1, { id = 1 }, { print }, { { a = 1 } }, cycle }) do
                    fails("INVALID", db:execute("DELETE FROM t WHERE id = $1", params))
                end
                assert(count() == 1)
            ]])
        end)

        it("commits, rolls back and keeps savepoints", function()
            harness.run(app, [[
                local tx = assert(db:begin({ isolation = "serializable" }))
                assert(tx:execute("INSERT INTO t VALUES (1, 'kept')"))
                assert(tx:savepoint('a "point"'))
                assert(tx:execute("INSERT INTO t VALUES (2, 'undone')"))
                fails("CONFLICT", tx:execute("INSERT INTO t VALUES (2, 'again')"))
                assert(tx:rollback_to('a "point"') and tx:release('a "point"') and tx:commit())
                fails("INVALID", tx:execute("INSERT INTO t VALUES (3, 'late')"))
                fails("INVALID", tx:commit())
                fails("INVALID", tx:rollback())

                tx = assert(db:begin())
                assert(tx:execute("DELETE FROM t") and tx:rollback() and tx:rollback())
                fails("INVALID", tx:commit())
                do
                    local scoped <close> = assert(db:begin())
                    assert(scoped:execute("DELETE FROM t"))
                end
                tx = assert(db:begin({ read_only = true }))
                assert(not tx:query("DELETE FROM t RETURNING id"))
                assert(tx:rollback())
            ]])
            assert.equal("1|kept", outside:sql("SELECT * FROM t"))
        end)

        it("queues tasks in order behind a transaction, but refuses its own task", function()
            harness.run(app, [[
                local tx = assert(db:begin())
                assert(fails("CONFLICT", db:query("SELECT 1")):details().code == "DEADLOCK")
                fails("CONFLICT", db:begin())
                local started, order = channel.new(5), channel.new(5)
                for i = 1, 5 do
                    coroutine.spawn(function()
                        started:send(true)
                        assert(db:execute("INSERT INTO t SELECT count(*), $1 FROM t", { tostring(i) }))
                        order:send(true)
                    end)
                    started:receive()
                end
                assert(tx:execute("INSERT INTO t VALUES (0, '0')") and tx:commit())
                for _ = 1, 5 do order:receive() end
            ]])
            assert.equal(6, outside:value("SELECT count(*) FROM t WHERE v = CAST(id AS text)"))
        end)

        it("rolls back what a task leaves open, also after a raw BEGIN", function()
            harness.run(app, [[
                local opened = channel.new(1)
                coroutine.spawn(function()
                    local tx = assert(db:begin())
                    assert(tx:execute("INSERT INTO t VALUES (1, 'a')"))
                    opened:send(tx)
                end)
                local tx = opened:receive()
                assert(count() == 0)
                fails("CANCELED", tx:commit())
                coroutine.spawn(function()
                    assert(db:execute("BEGIN") and db:execute("INSERT INTO t VALUES (1, 'a')"))
                    opened:send(count())
                end)
                assert(opened:receive() == 1 and count() == 0)
                assert(db:execute("BEGIN") and db:execute("INSERT INTO t VALUES (2, 'b')") and db:execute("COMMIT"))
                assert(db:begin()):execute("DELETE FROM t")
            ]])
            assert.equal("2|b", outside:sql("SELECT * FROM t"))
        end)

        it("interrupts the statement of a script that fails", function()
            add_scripts({
                stuck = [[
                    coroutine.spawn(function()
                        local tx = assert(db:begin())
                        assert(tx:execute("INSERT INTO t VALUES (1, 'a')"))
                        coroutine.spawn(function() time.sleep("50ms") error("gave up") end)
                        tx:query("]] .. endless[engine] .. [[")
                    end)
                    print("rows: " .. count())
                    channel.new():receive()
                ]],
            }, { lifecycle = { restart = { initial_delay = "10ms" } } })
            local host = app:start_host():wait_for("gave up", 2)
            assert.is_nil(host.stdout:find("rows: 1"))
        end)

        it("refuses a result larger than the script's memory, and goes on", function()
            add_scripts({
                big = [[
                    local err = fails("INVALID", db:query([=[WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL
                        SELECT i + 1 FROM n) SELECT i, ']=] .. ("x"):rep(1000) .. "' AS v FROM n"))
                    print(err:details().code, count())
                ]],
            }, { memory_limit = "2MiB" })
            app:start_host():wait_for("RESULT_TOO_LARGE\t0")
        end)

        it("needs db.get", function()
            app:write("idle.lua", "")
            app:manifest({ entry, { name = "idle", kind = "process.lua", source = "idle.lua" } })
            local run = app:exec([[
                local _, err = require("sql").get("app:db")
                print(err:kind() == errors.PERMISSION_DENIED)
            ]], { as = "app:idle" })
            assert.equal("true\n", run.stdout)
        end)

        it("keeps handles working when a reload replaces the entry", function()
            add_scripts({
                user = [[
                    local insert = assert(db:prepare("INSERT INTO t VALUES (2, 'after')"))
                    local tx = assert(db:begin())
                    assert(tx:execute("INSERT INTO t VALUES (1, 'before')"))
                    print("open")
                    local ok, err = true, nil
                    while ok do
                        time.sleep("10ms")
                        ok, err = tx:query("SELECT 1")
                    end
                    assert(fails("UNAVAILABLE", ok, err):retryable())
                    while not insert:execute() do time.sleep("10ms") end
                ]],
            })
            app:start_host():wait_for("open")
            app:write("moontail.yaml", (app:read("moontail.yaml"):gsub('"kind":%s*"db%.sql%.%a+"', function(kind)
                return kind .. ', "lifecycle": {"restart": {"max_attempts": 9}}'
            end)))
            app:run({ "reload" }):succeed()
            wait.passes(function()
                assert.equal("2|after", outside:sql("SELECT * FROM t"))
            end)
        end)
    end)
end
