local fixture = require("spec.cdc.fixture")
local project = require("spec.support.project")

for _, engine in ipairs(fixture.engines) do
    describe("a stream on " .. engine, function()
        it("gives each change as a plain table with every field", function()
            fixture.new(engine):run(([[
                local schema, is_postgres = %q, %s
                local changes = open()
                write("BEGIN; INSERT INTO orders VALUES (7, 1, 10), (7, 2, NULL); COMMIT")
                write("UPDATE orders SET total = 11 WHERE id = 1")
                write("DELETE FROM orders WHERE id = 1")
                local first, ok = changes:receive()
                local second, update, delete = changes:receive(), changes:receive(), (changes:receive())
                assert(ok == true and getmetatable(first) == nil)

                local int = first.columns[1].type
                assert(int == "integer" or int:lower() == "int")
                local function column(place, name)
                    return {
                        name = name, type = int, kind = "integer", precision = is_postgres and 32 or 64,
                        id = assert(first.columns[place].id), not_null = is_postgres and place < 3 or nil,
                    }
                end
                expect.same({
                    op = "insert", schema = schema, table = "orders", relation = schema .. ".orders",
                    after = { shop = 7, id = 1, total = 10 }, source = "app:src", source_id = "app:src",
                    generation = cdc.source("app:src").generation, primary_key = { "id", "shop" },
                    columns = { column(1, "shop"), column(2, "id"), column(3, "total") },
                    cursor = first.cursor, transaction = second.transaction, commit_time = second.commit_time,
                    lsn = first.lsn, commit_lsn = second.commit_lsn, xid = second.xid,
                }, first)
                assert(type(first.transaction) == "string" and first.transaction ~= update.transaction)
                assert(type(first.cursor) == "string" and first.cursor ~= second.cursor)
                assert(first.commit_time:find("^%%d+%%-%%d%%d%%-%%d%%dT%%d%%d:%%d%%d:[%%d.]+Z$"))
                if is_postgres then
                    assert(first.lsn:find("^%%x+/%%x+$") and first.commit_lsn:find("^%%x+/%%x+$"))
                    assert(math.type(first.xid) == "integer" and first.xid ~= update.xid)
                else
                    expect.same({}, { first.lsn, first.commit_lsn, first.xid })
                end

                expect.same('{"shop":7,"id":2,"total":null}', json.encode(second.after))
                expect.same({ "update", { shop = 7, id = 1, total = 11 } }, { update.op, update.after })
                expect.same(not is_postgres and first.after or nil, update.before)
                expect.same({ "delete" }, { delete.op, delete.after })
                expect.same(is_postgres and '{"shop":7,"id":1}' or '{"shop":7,"id":1,"total":11}',
                    json.encode(delete.before))
            ]]):format(fixture.schema[engine], engine == "postgres"))
        end)

        it("filters by table, in any case, and by op", function()
            fixture.new(engine):run(([[
                write("INSERT INTO users (id) VALUES (0)")
                local bare, full = open({ tables = { "USERS" } }), open({ tables = { %q, "absent" } })
                local deletes = open({ ops = { "delete" }, snapshot = true, tables = { "users" } })
                write("INSERT INTO users (id) VALUES (1); INSERT INTO orders VALUES (1, 2, 3)")
                write("UPDATE users SET name = 'x' WHERE id = 1; DELETE FROM orders; DELETE FROM users WHERE id = 1")
                expect.same("insert users 1, update users 1, delete users 1", take(bare, 3))
                expect.same("insert orders 2, delete orders 2", take(full, 2))
                expect.same("snapshot users 0, delete users 1", take(deletes, 2))
            ]]):format(fixture.schema[engine]:upper() .. ".Orders"))
        end)

        it("starts between the changes before channel() and those after", function()
            fixture.new(engine):run([[
                for id = 1, 60, 2 do
                    write(("INSERT INTO users (id) VALUES (%d)"):format(id))
                    local changes = open()
                    write(("INSERT INTO users (id) VALUES (%d)"):format(id + 1))
                    expect.same("insert users " .. id + 1, take(changes, 1))
                    changes:close()
                end
            ]])
        end)

        it("skips the backlog that the source is still catching up on", function()
            local site = fixture.external(engine)
            site:run("")
            site:sql([[INSERT INTO users (id) WITH RECURSIVE n(i) AS
                (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 30000) SELECT i FROM n]])
            site:run([[
                local changes = open()
                write("INSERT INTO users (id) VALUES (0)")
                expect.same("insert users 0", take(changes, 1))
            ]])
        end)

        it("takes a snapshot when the source's entry says so, but not after a cursor", function()
            fixture.new(engine, { snapshot = true }):run([[
                write("INSERT INTO users (id) VALUES (1), (2)")
                local changes = open({ snapshot = false })
                write("INSERT INTO users (id) VALUES (3), (4)")
                local first, second, live = changes:receive(), changes:receive(), (changes:receive())
                expect.same({ "snapshot", "snapshot", "insert" }, { first.op, second.op, live.op })
                assert(first.cursor ~= second.cursor and first.before == nil)
                expect.same({ "id" }, first.primary_key)
                expect.same("insert users 4", take(open({ after = live.cursor, snapshot = true }), 1))
                expect.same("snapshot users 1, snapshot users 2, snapshot users 3, snapshot users 4",
                    take(open({ after = second.cursor }), 4))
            ]])
        end)

        it("resumes after any cursor in a later host, with the same cursors", function()
            local site = fixture.new(engine)
            local cursors = site:run([[
                local changes = open()
                write("INSERT INTO users (id) VALUES (1), (2), (3)")
                write("INSERT INTO users (id) VALUES (4)")
                for _ = 1, 4 do print(changes:receive().cursor) end
            ]]):lines()
            site:run([[
                for start = 1, 3 do
                    local changes = open({ after = arg[start] })
                    for id = start + 1, 4 do
                        local change = changes:receive()
                        expect.same({ id, arg[id] }, { change.after.id, change.cursor })
                    end
                end
                local changes = open({ after = arg[4] })
                write("INSERT INTO users (id) VALUES (5)")
                expect.same("insert users 5", take(changes, 1))
            ]], { args = cursors })
        end)

        it("lets a slow reader fall behind its limits, and delivers a larger event alone", function()
            fixture.new(engine):run([[
                local slow, quick = open({ buffer = 1, max_bytes = 100 }), open()
                local text, count = ("0123456789"):rep(100), 8000
                write(("INSERT INTO users (id, name) WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 "
                    .. "FROM n WHERE i < %d) SELECT i, '%s' FROM n"):format(count, text))
                for _, changes in ipairs({ quick, slow }) do
                    for id = 1, count do
                        local row = changes:receive().after
                        assert(row.id == id and row.name == text)
                    end
                end
            ]])
        end)

        it("ends with one error value when its source is replaced, and resumes on the new one", function()
            local site = fixture.external(engine, nil, {
                project.policy("all", "allow", "*", "*"),
                { name = "me", kind = "process.lua", source = "idle.lua", security = { policies = { "app:all" } } },
            })
            site.app:write("idle.lua", fixture.script([[
                local changes = open()
                print("attached")
                local first = changes:receive()
                print("received")
                local failure, ok = changes:receive()
                expect.same({ true, "error", failure:message() }, { ok, failure.op, failure.error })
                assert(errors.is(failure, errors.UNAVAILABLE) and failure:retryable())
                expect.same({ nil, false }, { changes:receive() })

                local stream = assert(cdc.stream("app:src", { after = first.cursor }))
                while not stream:channel() do time.sleep("10ms") end
                local second = stream:channel():receive()
                assert(second.after.id == 2 and second.generation ~= first.generation)
                expect.same(second.generation, cdc.source("app:src").generation)
                print("resumed")
            ]]))
            local host = site.app:start_host():wait_for("attached")
            site:sql("INSERT INTO users (id) VALUES (1)")
            host:wait_for("received")
            site.source.retention = "1d"
            site:save()
            site.app:run({ "reload" }):succeed()
            site:sql("INSERT INTO users (id) VALUES (2)")
            host:wait_for("resumed")
        end)
    end)
end

describe("a stream", function()
    it("delivers a truncate, with no rows", function()
        fixture.new("postgres"):run([[
            local changes = open({ ops = { "truncate" } })
            write("INSERT INTO users (id) VALUES (1); TRUNCATE users")
            local change = changes:receive()
            expect.same({ "truncate", "public.users" }, { change.op, change.relation, change.before, change.after })
        ]])
    end)

    it("is one of a thousand on a source", function()
        fixture.new("sqlite"):run([[
            local done = channel.new(1000)
            for i = 1, 1000 do
                local changes = open({ tables = { i % 2 == 0 and "users" or "orders" }, max_bytes = 1024 })
                coroutine.spawn(function() done:send(changes:receive().table) end)
            end
            for _, name in ipairs({ "users", "orders" }) do
                write(("INSERT INTO %s VALUES (1, 2, 3)"):format(name))
                for _ = 1, 500 do expect.same(name, (done:receive())) end
            end
        ]])
    end)
end)
