-- What a sink is given under `tables`, `transform` and `ops`, and what is refused.
local feeds = require("spec.feed.fixture")
local fixture = require("spec.sink.fixture")
local http = require("spec.support.http")
local json = require("spec.support.json")
local mirror = require("spec.sql.mirror")
local wait = require("spec.support.wait")

local SQL = "CREATE TABLE t (id int PRIMARY KEY, v text, n numeric, doc jsonb, secret text)"

local function shaped(rule, sql, more)
    local sink = more or {}
    sink.tables = { ["public.t"] = rule }
    return fixture.new({ sql = sql or SQL, sinks = { a = sink } })
end

local function await_error(rig, text)
    wait.passes(function() assert.matches(text, tostring(rig:status("a").error), 1, true) end)
end

-- The row 5 always matches, and shows that the others have been judged.
local function assert_inserts(rig, ids)
    local expected = { [#ids + 1] = "insert t 5" }
    for i, id in ipairs(ids) do
        expected[i] = "insert t " .. id
    end
    assert.same(expected, rig:printed(#expected))
end

describe("where", function()
    local WRITES = [[INSERT INTO t (id, v) VALUES (1, 'in'), (2, 'out'); UPDATE t SET n = 1;
        UPDATE t SET v = CASE v WHEN 'in' THEN 'out' ELSE 'in' END; DELETE FROM t; INSERT INTO t VALUES (3, 'in')]]

    it("gives exact inserts and deletes where old rows are whole", function()
        local rig = shaped({ where = 'row.v == "in"' }, SQL .. "; ALTER TABLE t REPLICA IDENTITY FULL"):start()
        rig.db:sql(WRITES)
        assert.same({ "insert t 1", "update t 1", "delete t 1", "insert t 2", "delete t 2", "insert t 3" },
            rig:printed(6))
        assert.is_true(rig.host:wait_json(6)[1].ends_transaction)
    end)

    it("shows only the key of a row that does not match", function()
        local rig = shaped({ where = 'row.v == "in"' }):start()
        rig.db:sql(WRITES)
        assert.same({ "insert t 1", "update t 1", "delete t 2", "delete t 1", "update t 2", "delete t 1", "delete t 2",
            "insert t 3" }, rig:printed(8))
        assert.not_matches('"out"', rig.host.stdout)
    end)

    for expression, ids in pairs({
        ["row.n > 5 or row.v == 'b'"] = { 1, 2 },
        ["row.v:upper() == 'A' -- row"] = { 1 },
        ["string.len(row['v']) + row.n >= 2"] = { 1, 3 },
        ["json.decode(row.doc).a.b == 1"] = { 1 },
        ["row.n == nil and 'row' ~= [[row]] .. 1"] = { 2, 4 },
    }) do
        it("takes NULL, decimals and JSON in " .. expression, function()
            local rig = shaped({ where = expression .. "\nor row.id == 5" }):start()
            rig.db:sql([[INSERT INTO t VALUES (1, 'a', 10.5, '{"a": {"b": 1}}'), (2, 'b', NULL, '{}'),
                (3, 'c', 1, NULL), (4, NULL, NULL, NULL), (5, 'e', 0, NULL)]])
            assert_inserts(rig, ids)
        end)
    end

    for expression, ids in pairs({
        ["row.total > row.cap"] = { 2, 3 },
        ["row.total ~= 0"] = { 1, 2, 3 },
        ["row.at > '2024-01-01T00:00:00Z'"] = { 2, 3 },
        ['row.at >= "2024-01-01T00:00:00.500Z" and row.at < "2024-01-01T00:00:00.55Z"'] = { 2 },
        ["row.at == '2024-01-01T00:00:00Z' or row.at < '2024-01-01'"] = { 1, 4 },
    }) do
        it("compares decimals and times by their values in " .. expression, function()
            local rig = shaped({ where = expression .. " or row.id == 5" },
                "CREATE TABLE t (id int PRIMARY KEY, total numeric, cap numeric, at timestamptz)"):start()
            rig.db:sql([[INSERT INTO t VALUES (1, 9, 10, '2024-01-01 00:00:00Z'),
                (2, 100, 20, '2024-01-01 00:00:00.5Z'), (3, 'Infinity', 1, '2024-01-01 00:00:00.55Z'),
                (4, 0.00, 4, '2023-12-31 23:59:59.9Z'), (5, 0, 0, NULL)]])
            assert_inserts(rig, ids)
        end)
    end

    for expression, cause in pairs({
        ["not row.v.private"] = "json.decode",
        ["row.v > 1"] = "attempt to compare",
        ["row.v == os.time()"] = "os is not defined",
        ["row.v and (function() while true do end end)()"] = "stopped after computing",
        ["(row.v:rep(40)):find(('.-'):rep(40) .. 'y')"] = "stopped after computing",
    }) do
        it("stops at the row on which " .. expression .. " fails, and loses nothing", function()
            local rig = shaped({ where = "row.id == 1 or " .. expression }):start()
            rig.db:sql("INSERT INTO t VALUES (1, 'x'); INSERT INTO t VALUES (2, 'x')")
            await_error(rig, '`where` fails on the insert of public.t {"id":2}')
            await_error(rig, cause)
            rig:configure({ a = {} })
            rig.app:run({ "reload" }):succeed()
            assert.same(fixture.lines("insert", 1, 2), rig:printed(2))
        end)
    end
end)

describe("tables", function()
    for problem, tables in pairs({
        ["is no Lua expression"] = { t = { where = "row.v = 1" } },
        ["only as row.name"] = { t = { where = "next(row)" } },
        ["either `columns` or `exclude`"] = { t = { columns = { "id" }, exclude = { "v" } } },
        ["names none of the `tables`"] = { ["public.tt"] = { exclude = { "v" } } },
        ["two tables cannot share one"] = { ["public.t"] = { as = "x" }, ["public.u"] = { as = "public.x" } },
        ["would be delivered as public.u"] = { t = { as = "u" } },
        ['secrt, which public.t does not have; did you mean "secret"?'] = { t = { exclude = { "secrt" } } },
        ["`columns` names the column w"] = { t = { columns = { "id", "w" } } },
        ["`where` names the column w"] = { t = { where = "row.w" } },
        ["id, a key column"] = { t = { columns = { "v" } } },
        ["`mask` hides"] = { t = { where = "row.doc" } },
    }) do
        it("is refused by check: " .. problem, function()
            local result = fixture.new({
                sql = SQL .. "; CREATE TABLE u (id int PRIMARY KEY)",
                source = { tables = { "public.t", "public.u" }, mask = { t = { "doc" } } },
                sinks = { a = { tables = tables } },
            }).app:run({ "check" })
            assert.not_equal(0, result.code)
            assert.matches(problem, result.stdout .. result.stderr, 1, true)
        end)
    end

    for cause, tables in pairs({
        ["names the column secrt"] = { t = { exclude = { "secrt" } } },
        ["no captured table is named public.tt"] = { ["public.tt"] = { exclude = { "secret" } } },
    }) do
        it("delivers nothing while " .. cause, function()
            local rig = fixture.new({ sql = SQL .. "; INSERT INTO t VALUES (1)", source = { tables = { "public.*" } },
                sinks = { a = { tables = tables, snapshot = true } } }):start()
            rig:insert(2, 2)
            await_error(rig, cause)
            assert.equal("", rig.host.stdout)
        end)
    end

    it("fetches unchanged values from a table that it renames", function()
        local rig = shaped({ as = "u", columns = { "id", "v" } }, SQL .. "; ALTER TABLE t ALTER v SET STORAGE EXTERNAL",
            { unchanged = "fetch" }):start()
        rig.db:sql("INSERT INTO t VALUES (1, repeat('x', 3000)); UPDATE t SET n = 1")
        local update = rig.host:wait_json(2)[2]
        assert.same({ "public.u", { id = 1, v = ("x"):rep(3000) } }, { update.relation, update.after })
    end)

    it("truncates and backfills under the new name", function()
        local rig = shaped({ as = "u", where = "row.id > 1" }, SQL .. "; INSERT INTO t VALUES (1), (2)"):start()
        rig:command("snapshot", "a", "--wait"):succeed()
        assert.same({ "truncate u", "snapshot u 2" }, rig:printed(2))
    end)

    it("applies to saved events under moontail test", function()
        local rig = shaped({ as = "u", exclude = { "v" }, where = "row.id > 1" })
        local line = '{"op":"insert","schema":"public","table":"t","primary_key":["id"],"after":{"id":%d,"v":"x"},'
            .. '"columns":[{"name":"id","type":"integer"},{"name":"v","type":"text"}]}\n'
        rig.app:write("events.jsonl", line:format(1) .. line:format(2))
        local changes = rig.app:run({ "test", "a", "--events", "events.jsonl" }):succeed():json()
        assert.same({ 1, "public.u", { id = 2 } }, { #changes, changes[1].relation, changes[1].after })
    end)
end)

describe("ops", function()
    it("gives a sink messages, and only the kinds of change that it names", function()
        local rig = fixture.new({ sinks = { a = { ops = { "delete", "message" } } } }):start()
        rig.db:sql("INSERT INTO t VALUES (1); DELETE FROM t; SELECT pg_logical_emit_message(true, 'p', 'c')")
        assert.same({ "delete t 1", "message message" }, rig:printed(2))
    end)
end)

describe("transform", function()
    local function transformed(body, sink)
        sink = sink or {}
        sink.transform = "transform.lua"
        local rig = mirror.new("postgres", "sqlite", { sql = SQL .. "; INSERT INTO t VALUES (1, 'a')", sink = sink })
        rig.app:write("transform.lua", "return function(change) " .. body .. " return change end")
        return rig
    end

    it("reshapes and drops changes before a file", function()
        local rig = fixture.new({
            entries = { { name = "out", kind = "fs.directory", directory = "." } },
            sinks = { a = { use = "jsonl", transform = "t.lua", config = { fs = "app:out", path = "out.jsonl" },
                capabilities = { "cdc:subscribe:*", "fs:app:out" } } },
        })
        rig.app:write("t.lua", "return function(c) return c.after.id % 2 == 1 and { n = c.after.id } end")
        rig:start():insert(1, 4):await("a", { delivered = 4 })
        assert.equal('{"n":1}\n{"n":3}\n', rig.app:read("out.jsonl"))
    end)

    it("lets a mirror commit although a transaction's last changes are dropped, and follows an edit", function()
        local rig = transformed([[
            if change.after.id > 4 then return nil end
            change.after.v = change.after.v:upper()
        ]], { batch_size = 2 }):start_live()
        rig.source:sql("INSERT INTO t SELECT i, 'b' FROM generate_series(2, 9) i")
        rig:await("SELECT id, upper(v) FROM t WHERE id <= 4 AND v = upper(v) ORDER BY 1",
            rig.source:sql("SELECT id, upper(v) FROM t WHERE id <= 4 ORDER BY 1"))
        rig.source:sql("BEGIN; ALTER TABLE t ADD x int; INSERT INTO t VALUES (10, 'c'); COMMIT")
        rig:await("SELECT count(*), count(x) FROM t", rig.source:sql("SELECT 4, 0"))
        assert.matches("`transform`", rig.app:run({ "verify", "mirror" }).stderr)
        rig.app:write("transform.lua", 'return require("helper")')
        rig.app:write("helper.lua", "return function(change) change.after.v = 'all' return change end")
        rig.app:run({ "reload" }):succeed()
        rig:await("SELECT count(*) FROM t WHERE v = 'all'", "10")
        rig.app:write("helper.lua", "return function(change) return change end")
        rig.app:run({ "reload" }):succeed()
        rig:await_equal()
    end)

    for cause, body in pairs({
        ["the field extra"] = "change.after.extra = 1",
        ["rename a table with `as`"] = "change.table = 'u'",
        ["the transform changed id"] = "change.after.id = 2",
        ["transform.lua:1: no"] = "error('no')",
    }) do
        it("fails with " .. cause, function()
            local rig = transformed(body):start()
            wait.passes(function()
                local status = rig.app:subscription("ext:mirror")
                assert.not_equal(json.null, status.blocked_by)
                assert.matches(cause, status.error, 1, true)
            end)
        end)
    end
end)

describe("dead letters under tables", function()
    local function with_letters(rule)
        local picky = fixture.printer([[assert(event.after.id > 2, "not yet")]])
        local rig = shaped(rule, nil, { script = picky, dead_letter = true }):start()
        rig.db:sql("INSERT INTO t (id, v, n, secret) VALUES (1, 'a', 1, 's'), (2, 'b', 2, 's'), (3, 'c', 3, 's')")
        rig:await("a", { dead_letters = 2 })
        rig.host:stop():succeed()
        return rig
    end

    local function redriven(rig, rule, count)
        rig:configure({ a = { dead_letter = true, tables = { ["public.t"] = rule } } })
        rig:start().host:wait_for("ready")
        -- They may have been tried again by themselves, since nothing had succeeded after them.
        rig:command("redrive", "a")
        rig:await("a", { dead_letters = 0 })
        return rig.host:wait_json(count)
    end

    it("take the columns, rows and name that an edit gives their table", function()
        local rig = with_letters({ exclude = { "doc" }, as = "old" })
        local events = redriven(rig, { exclude = { "doc", "secret", "n" }, where = 'row.v == "b"', as = "new" }, 1)
        assert.same({ 1, "new", { id = 2, v = "b" } }, { #events, events[1].table, events[1].after })
        assert.matches("settings under `tables` have changed", rig:command("audit", "a"):succeed().stdout, 1, true)
    end)

    it("stay when an unchanged filter reads a column that they lack", function()
        local rig = with_letters({ exclude = { "n" }, where = "row.n > 0" })
        local events = redriven(rig, { columns = { "id" }, where = "row.n > 0" }, 2)
        assert.same({ { id = 1 }, { id = 2 } }, { events[1].after, events[2].after })
    end)
end)

describe("a feed's tables", function()
    it("shape what its webhooks get", function()
        local shop = feeds.start({ engine = "postgres", tables = SQL .. ";", feed = {
            allow_private = { "127.0.0.1/32" },
            payload_mode = "snapshot",
            tables = { t = { columns = { "id", "v" }, where = "row.n > 1" } },
        } })
        local receiver = http.receiver()
        shop.api:hook(receiver, { payload_mode = "snapshot" })
        shop:sql("BEGIN; INSERT INTO t VALUES (1, 'a', 1), (2, 'b', 2); UPDATE t SET n = 0 WHERE id = 2; COMMIT")
        local events = json.decode(receiver:wait_for(1)[1].body).events
        assert.same({ 2, "items.create", { id = 2, v = "b" }, "items.delete", "2" },
            { #events, events[1].type, events[1].data, events[2].type, events[2].itemId })
    end)
end)
