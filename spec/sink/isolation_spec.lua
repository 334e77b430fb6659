local fixture = require("spec.sink.fixture")
local http = require("spec.support.http")
local json = require("spec.support.json")
local postgres = require("spec.support.postgres")
local wait = require("spec.support.wait")

local function broken(body, timeout)
    local script = ("return { handler = function() %s end }"):format(body)
    return { timeout = timeout, memory_limit = "8MiB", script = script }
end

local TWO_SCHEMAS = [[
    CREATE TABLE t (id int PRIMARY KEY, v text); CREATE TABLE u (id int PRIMARY KEY);
    CREATE SCHEMA other; CREATE TABLE other.t (id int PRIMARY KEY);
]]
local ALL_THREE = { tables = { "public.t", "public.u", "other.t" } }
local ONE_EACH = "INSERT INTO other.t VALUES (1); INSERT INTO u VALUES (2); INSERT INTO t VALUES (3)"

describe("a broken sink", function()
    it("holds up neither another sink nor the slot, and status names it", function()
        local rig = fixture.new({ sinks = {
            a = {},
            fails = broken("error('always')"),
            hangs = broken("require('time').sleep('1h')", "200ms"),
            loops = broken("while true do pcall(function() while true do end end) end", "200ms"),
            grows = broken("local all = {} while true do all[#all + 1] = ('x'):rep(100000) .. #all end"),
        } }):start():insert(1, 2)
        for name, cause in pairs({ fails = "always", hangs = "timeout", loops = "timeout", grows = "memory_limit" }) do
            assert.matches(cause, rig:await(name, { blocked_by = true }).error)
        end
        local lsn = rig:insert(3, 3).host:wait_json(3)[3].commit_lsn
        wait.eventually(function()
            return rig.db:value(("SELECT confirmed_flush_lsn > '%s' FROM pg_replication_slots WHERE slot_name = '%s'")
                :format(lsn, rig.db.name))
        end, "the slot to advance")
        assert.equal(json.null, rig:await_lag("a", 0).error)
        assert.equal(3, rig:status("loops").lag.events)
    end)

    it("gets a fresh state after a timeout or running out of memory, and keeps it after an error", function()
        local script = [[
            local calls = 0
            return {
                init = function() print("init") end,
                handler = function(events)
                    calls = calls + 1
                    print("call " .. calls)
                    assert(calls ~= 1, "an error")
                    %s
                end,
            }
        ]]
        local rig = fixture.new({ sinks = {} }):start():insert(1, 1)
        for _, body in ipairs({ "while true do end", "local s = ('x'):rep(1 << 24)" }) do
            rig:configure({ a = { timeout = "500ms", memory_limit = "8MiB", script = script:format(body) } })
            assert.same({ "init", "call 1", "call 2", "init", "call 1" },
                { table.unpack(rig:restart().host:wait_lines(5), 1, 5) })
        end
    end)

    it("can have its event skipped while it hangs on it", function()
        local script = fixture.printer([[if event.after.id == 1 then require("time").sleep("1h") end]])
        local rig = fixture.new({ sinks = { a = { timeout = "500ms", script = script } } }):start():insert(1, 1)
        rig:await("a", { blocked_by = true })
        rig:insert(2, 2):command("skip", "a"):succeed()
        assert.same({ "insert t 2" }, rig:printed(1))
    end)

    it("does not keep Postgres from stopping", function()
        local server = postgres.start()
        local rig = fixture.new({ db = server:database(), sinks = { a = broken("error('down')") } }):start()
        rig:insert(1, 100):await("a", { blocked_by = true })
        local started = wait.now()
        server:stop("fast")
        assert.is_true(wait.now() - started < 15)
        rig:configure({ a = {} })
        rig.app:run({ "reload" }):succeed()
        assert.same(fixture.lines("insert", 1, 100), rig:printed(100))
    end)

    it("that cannot start is a faulted entry that says why", function()
        local rig = fixture.new({ sinks = {
            shape = { script = "return function() end" },
            init = { script = "return { handler = print, init = function() return nil, 'no index' end }" },
            tables = { script = "return { handler = print, tables = 't' }" },
        } }):start()
        assert.matches("must return {handler", rig:entry("shape").error)
        assert.matches("init: .*no index", rig:entry("init").error)
        assert.matches("tables must be a list", rig:entry("tables").error)
    end)
end)

describe("a sink's capabilities", function()
    local function narrowed(tables)
        return fixture.printer():gsub("return {", "return { tables = " .. tables .. ",")
    end

    it("grant exact tables, in snapshots too, which the script can narrow and not widen", function()
        local rig = fixture.new({ sql = TWO_SCHEMAS .. ONE_EACH, source = ALL_THREE, sinks = { a = {
            snapshot = true,
            capabilities = { "cdc:subscribe:public.t", "cdc:subscribe:u" },
            script = narrowed("{ 't' }"),
        } } }):start()
        rig:printed(1)
        rig.db:sql((ONE_EACH:gsub("%((%d)%)", "(1%1)")))
        assert.same({ "snapshot t 3", "insert t 13" }, rig:printed(2))
        assert.matches("does not subscribe to other.t", rig:command("snapshot", "a", "--tables", "other.t").stderr)
    end)

    it("do not take a table whose name has a dot for one of the granted schema", function()
        local rig = fixture.new({
            sql = [[CREATE TABLE t (id int PRIMARY KEY, v text);
                CREATE SCHEMA hr; CREATE TABLE hr."public.pay" (id int PRIMARY KEY);
                INSERT INTO hr."public.pay" VALUES (1);
                CREATE PUBLICATION everything FOR ALL TABLES]],
            source = { publication = "everything", tables = json.null },
            sinks = { a = { snapshot = true, capabilities = { "cdc:subscribe:public.*" } } },
        }):insert(1, 1):start()
        rig.host:wait_for("is complete")
        assert.same({ "snapshot t 1" }, rig:printed(1))
    end)

    it("refuse a bare name that fits two tables", function()
        local sinks = { a = { capabilities = { "cdc:subscribe:t" } } }
        local rig = fixture.new({ sql = TWO_SCHEMAS, source = ALL_THREE, sinks = sinks }):start()
        assert.matches("cdc:subscribe:t fits both", rig:entry("a").error)
    end)

    it("reach only what they name, also under exec --as", function()
        local allowed, denied = http.receiver(function() end), http.receiver(function() end)
        local rig = fixture.new({
            entries = {
                { name = "out", kind = "fs.directory", directory = "out" },
                { name = "secret", kind = "fs.directory", directory = "secret" },
                { name = "db", kind = "db.sql.sqlite", file = ":memory:" },
            },
            sinks = { a = { capabilities = {
                "cdc:subscribe:*", "http:fetch:127.0.0.1:" .. allowed.port, "fs:app:out", "db:db", "env:HOME",
            } } },
        })
        local lines = rig.app:exec([[
            local function try(value, err) print(err and err:kind() or "ok") end
            try(require("http_client").get(arg[1])); try(require("http_client").get(arg[2]))
            try(require("fs").get("app:out")); try(require("fs").get("app:secret"))
            try(require("env").get("HOME")); try(require("env").get("PATH"))
            try(require("sql").get("app:db")); try(require("cdc").stream("app:pg"))
        ]], { as = "app:a", args = { allowed.url, denied.url } }):lines()
        assert.equal(("ok PERMISSION_DENIED "):rep(4), table.concat(lines, " ") .. " ")
        assert.equal(0, #denied.requests)
    end)

    it("are checked with the rest of the entry", function()
        local rig = fixture.new({})
        for message, fields in pairs({
            ["grants no table"] = { capabilities = { "env:HOME" } },
            ["is none of"] = { capabilities = { "cdc:subscribe:*", "web:all" } },
            ["a host and no URL"] = { capabilities = { "cdc:subscribe:*", "http:fetch:https://example.com/" } },
            ["names no fs.directory"] = { capabilities = { "cdc:subscribe:*", "fs:app:pg" } },
            ["either `source`"] = { use = "http", source = "a.lua", config = { url = "http://localhost/" } },
            ["consumer group"] = { group_id = "g" },
        }) do
            rig:configure({ a = fields })
            local result = rig.app:run({ "run" })
            assert.equal(2, result.code)
            assert.matches(message, result.stderr, 1, true)
        end
    end)
end)
