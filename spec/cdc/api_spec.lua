local fixture = require("spec.cdc.fixture")
local project = require("spec.support.project")

local policy = project.policy

local function script(...)
    return { name = "me", kind = "process.lua", source = "idle.lua", security = { policies = { ... } } }
end

local OTHER = { name = "other", kind = "db.cdc.sqlite", db_resource = "app:db" }

describe("source records", function()
    it("describe a SQLite source", function()
        fixture.new("sqlite", { snapshot = true }):run([[
            local record = cdc.source("app:src")
            assert(type(record.generation) == "string")
            table.sort(record.tables)
            expect.same({
                id = "app:src", name = "app:src", kind = "db.cdc.sqlite", state = "running", engine = "sqlite",
                generation = record.generation, epoch = record.generation, db_resource = "app:db",
                tables = { "main.orders", "main.users" }, streaming = true, failover = false, temporary = false,
                snapshot = true, faulted = false,
                admission = { active = 0, snapshots = 0, reserved_bytes = 0, rejected = 0 },
                capabilities = { snapshot = true, capture_resume = true, replayable = true,
                    captures_external_writes = false, before_images = true, coalesced = false },
            }, record)
            expect.same({ cdc.source("app:src") }, cdc.list_sources())
        ]])
    end)

    it("describe a Postgres source", function()
        fixture.new("postgres"):run([[
            local record = cdc.source("app:src")
            assert(record.publication:find("^moontail_"))
            expect.same({
                id = "app:src", name = "app:src", kind = "db.cdc.postgres", state = "running", engine = "postgres",
                generation = record.generation, epoch = record.generation, slot = "spec",
                publication = record.publication, tables = { "public.users", "public.orders" },
                streaming = false, failover = false, temporary = false, snapshot = false, faulted = false,
                admission = { active = 0, snapshots = 0, reserved_bytes = 0, rejected = 0 },
                capabilities = { snapshot = true, capture_resume = true, replayable = true,
                    captures_external_writes = true, before_images = false, coalesced = false },
            }, record)
        ]])
    end)

    local CANNOT_RESUME = [[
        local capabilities = cdc.source("app:src").capabilities
        expect.same({ false, false }, { capabilities.capture_resume, capabilities.replayable })
        local changes = open()
        write("CREATE TABLE IF NOT EXISTS users (id int PRIMARY KEY); INSERT INTO users (id) VALUES (1)")
        expect.fails(errors.INVALID, "temporary", cdc.stream("app:src", { after = changes:receive().cursor }))
    ]]

    it("say that a temporary slot cannot resume", function()
        fixture.new("postgres", { temporary = true, streaming = true }):run(CANNOT_RESUME .. [[
            expect.same({ true, true }, { cdc.source("app:src").temporary, cdc.source("app:src").streaming })
        ]])
    end)

    it("have a name that opens a stream, on a source with snapshot_fetch_size 0", function()
        fixture.new("postgres", { snapshot_fetch_size = 0 }):run([[
            assert(cdc.stream(cdc.list_sources()[1].name, { snapshot = true }))
        ]])
    end)

    it("say that a database in memory cannot resume", function()
        local site = fixture.new("sqlite")
        site.resource.file = ":memory:"
        site:save()
        site:run(CANNOT_RESUME)
    end)

    it("say that triggers see other processes", function()
        fixture.external("sqlite"):run([[assert(cdc.source("app:src").capabilities.captures_external_writes)]])
    end)

    it("are nil, with no error, for what is not a source", function()
        fixture.new("sqlite"):run([[
            expect.same({ n = 2 }, table.pack(cdc.source("app:nothing")))
            expect.same({ n = 2 }, table.pack(cdc.source("app:db")))
            expect.fails(errors.INVALID, "id", cdc.source(""))
        ]])
    end)

    it("show a source that is down, on which a stream is unavailable", function()
        local site = fixture.new("postgres", { tables = { "public.missing" } }, {
            { name = "idle", kind = "db.cdc.postgres", url = "postgres://127.0.0.1/unused", slot_name = "idle",
              tables = { "t" }, lifecycle = { auto_start = false } },
            policy("all", "allow", "*", "*"),
            script("app:all"),
        })
        site.app:write("idle.lua", fixture.script([[
            local record = cdc.source("app:src")
            while record.state ~= "faulted" do
                time.sleep("10ms")
                record = cdc.source("app:src")
            end
            assert(record.faulted and record.error:find("missing"))
            expect.same("unknown", cdc.source("app:idle").state)
            for _, id in ipairs({ "app:src", "app:idle" }) do
                assert(expect.fails(errors.UNAVAILABLE, id, assert(cdc.stream(id)):channel()):retryable())
            end
            print("checked")
        ]]))
        site.app:start_host():wait_for("checked"):stop():succeed()
        local refused = site.app:try_exec("print('ran')")
        assert.same({ 1, "" }, { refused.code, refused.stdout })
        assert.matches("app:src cannot start", refused.stderr)
    end)
end)

describe("permissions on sources", function()
    it("deny by default, before saying whether a source exists", function()
        fixture.new("sqlite", nil, { script() }):run([[
            expect.same({}, cdc.list_sources())
            for _, id in ipairs({ "app:src", "app:nothing" }) do
                expect.fails(errors.PERMISSION_DENIED, "cdc.source", cdc.source(id))
                expect.fails(errors.PERMISSION_DENIED, "cdc.subscribe", cdc.stream(id, { bad = true }))
            end
        ]], { as = "app:me" })
    end)

    it("are separate for looking and for subscribing, and a deny wins", function()
        fixture.new("sqlite", nil, {
            OTHER,
            policy("look", "allow", "cdc.source", "app:*"),
            policy("hide", "deny", "cdc.source", "app:other"),
            policy("listen", "allow", "cdc.subscribe", "app:other"),
            script("app:look", "app:hide", "app:listen"),
        }):run([[
            expect.same({ cdc.source("app:src") }, cdc.list_sources())
            expect.fails(errors.PERMISSION_DENIED, "app:src", cdc.stream("app:src", { tables = { "users" } }))
            assert(cdc.stream("app:other"):channel())
        ]], { as = "app:me" })
    end)

    it("are checked again when a stream attaches", function()
        local listen = policy("listen", "allow", "cdc.*", "app:src")
        local site = fixture.new("sqlite", nil, { listen, script("app:listen") })
        site.app:write("idle.lua", fixture.script([[
            local stream = assert(cdc.stream("app:src"))
            print("made")
            while cdc.source("app:src") do time.sleep("10ms") end
            expect.fails(errors.PERMISSION_DENIED, "cdc.subscribe", stream:channel())
            print("denied")
        ]]))
        local host = site.app:start_host():wait_for("made")
        listen.policy.resources = "app:elsewhere"
        site:save()
        site.app:run({ "reload" }):succeed()
        host:wait_for("denied")
    end)
end)

describe("cdc.stream", function()
    it("refuses a bad name or option", function()
        fixture.new("sqlite", nil, { OTHER }):run([[
            expect.fails(errors.INVALID, "id", cdc.stream(""))
            expect.fails(errors.INVALID, "id", cdc.stream())
            expect.fails(errors.NOT_FOUND, "app:nothing", cdc.stream("app:nothing"))
            expect.fails(errors.NOT_FOUND, "app:db", cdc.stream("app:db"))
            expect.fails(errors.INVALID, "table", cdc.stream("app:src", "users"))
            for name, values in pairs({
                table = { { "users" } },
                tables = { "users", { 1 }, { "" }, { users = true }, { "users", [3] = "orders" } },
                ops = { "insert", { "upsert" }, { "snapshot" }, { "INSERT" } },
                buffer = { 0, 65537, 1.5, "64" },
                max_bytes = { 0, -1, "1MiB" },
                snapshot = { 1, "true" },
                after = { 1, "" },
            }) do
                for _, value in ipairs(values) do
                    local err = expect.fails(errors.INVALID, name, cdc.stream("app:src", { [name] = value }))
                    assert(not err:retryable())
                end
            end
            assert(cdc.stream("app:src", { buffer = 1, max_bytes = 1, tables = {}, ops = {}, snapshot = false }))
            assert(cdc.stream("app:src", { buffer = 65536.0 }))

            local changes = open()
            write("INSERT INTO users (id) VALUES (1)")
            local cursor = changes:receive().cursor
            for _, bad in ipairs({ "nonsense", cursor .. "0", cursor:sub(2), " " .. cursor }) do
                expect.fails(errors.INVALID, "malformed", cdc.stream("app:src", { after = bad }))
            end
            expect.fails(errors.INVALID, "another source", cdc.stream("app:other", { after = cursor }))
            expect.fails(errors.INVALID, "ahead", cdc.stream("app:src", { after = cursor:sub(1, -3) .. "ff" }))
        ]])
    end)

    it("is lazy, and caches its channel under both names", function()
        fixture.new("sqlite"):run([[
            local stream = cdc.stream("app:src")
            write("INSERT INTO users (id) VALUES (1)")
            expect.same(0, cdc.source("app:src").admission.active)
            local results = channel.new(2)
            for _ = 1, 2 do coroutine.spawn(function() results:send(stream:receive()) end) end
            local changes = stream:channel()
            assert(changes == results:receive() and changes == results:receive() and changes == stream:channel())
            expect.same({ active = 1, snapshots = 0, reserved_bytes = 1 << 20, rejected = 0 },
                cdc.source("app:src").admission)
            write("INSERT INTO users (id) VALUES (2)")
            expect.same("insert users 2", take(changes, 1))
        ]])
    end)

    it("cannot attach where there is no task to suspend", function()
        fixture.new("sqlite"):run([[
            local stream = cdc.stream("app:src")
            string.gsub("x", ".", function() expect.fails(errors.INTERNAL, "task", stream:channel()) end)
            assert(stream:channel())
        ]])
    end)

    it("closes any number of times, and wakes its receiver", function()
        fixture.new("sqlite"):run([[
            for _, close in ipairs({ "close", "release" }) do
                local stream = cdc.stream("app:src")
                local changes = stream:channel()
                coroutine.spawn(function() expect.same(true, stream[close](stream)) end)
                expect.same({ nil, false }, { changes:receive() })
                expect.same({ nil, false }, { changes:receive() })
                expect.same(true, stream[close](stream))
                expect.fails(errors.INVALID, "closed", stream:channel())
            end
        ]])
    end)

    it("closes while it attaches", function()
        fixture.new("postgres"):run([[
            local writer = assert(require("sql").get("app:db"):begin())
            assert(writer:execute("INSERT INTO users (id) VALUES (1)")) -- a snapshot waits for this
            for _, snapshot in ipairs({ false, true }) do
                local attaching = cdc.stream("app:src", { snapshot = snapshot })
                coroutine.spawn(function() attaching:close() end)
                expect.fails(errors.INVALID, "closed", attaching:channel())
                expect.same({ active = 0, snapshots = 0, reserved_bytes = 0, rejected = 0 },
                    cdc.source("app:src").admission)
            end
        ]])
    end)

    it("closes with its task, its <close> variable, its channel, or the collector", function()
        fixture.new("sqlite"):run([[
            local function active() return cdc.source("app:src").admission.active end
            do
                local stream <close> = cdc.stream("app:src")
                stream:channel()
                expect.same(1, active())
            end
            expect.same(0, active())

            local handed = channel.new()
            coroutine.spawn(function() handed:send(open()) end)
            expect.same({ nil, false }, { handed:receive():receive() })
            expect.same(0, active())

            open():close()
            expect.same(0, active())
            open()
            collectgarbage()
            expect.same(0, active())
        ]])
    end)

    it("works in channel.select", function()
        fixture.new("sqlite"):run([[
            local changes = open()
            assert(channel.select({ changes:case_receive(), default = true }).default)
            coroutine.spawn(function() write("INSERT INTO users (id) VALUES (1)") end)
            local chosen = channel.select({ changes:case_receive(), time.after("1m"):case_receive() })
            assert(chosen.channel == changes and chosen.ok and chosen.value.after.id == 1)
        ]])
    end)

    it("is refused past each of the source's limits, until there is room", function()
        local limits = { max_subscriptions = 3, max_snapshot_subscriptions = 1, max_bytes = "4MiB" }
        fixture.new("sqlite", { subscriptions = limits }):run([[
            local function refused(limit, options)
                local stream = cdc.stream("app:src", options)
                assert(expect.fails(errors.UNAVAILABLE, limit, stream:channel()):retryable())
                return stream
            end
            write("INSERT INTO users (id) VALUES (1)")
            local first = open({ snapshot = true })
            refused("max_snapshot_subscriptions", { snapshot = true })
            refused("max_bytes", { max_bytes = 3 * 2^20 + 1 })
            local second, third = open({ max_bytes = 10 }), open({ max_bytes = 20 })
            local fourth = refused("max_subscriptions")
            expect.same({ active = 3, snapshots = 1, reserved_bytes = (1 << 20) + 30, rejected = 3 },
                cdc.source("app:src").admission)

            write("INSERT INTO users (id) VALUES (2)")
            expect.same("snapshot users 1, insert users 2", take(first, 2))
            expect.same(0, cdc.source("app:src").admission.snapshots)
            second:close()
            assert(fourth:channel() and third)
        ]])
    end)
end)
