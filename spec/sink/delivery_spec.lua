local fixture = require("spec.sink.fixture")
local json = require("spec.support.json")
local wait = require("spec.support.wait")

local function inserts(from, to)
    return fixture.lines("insert", from, to)
end

local BATCH_SIZES = [[return { handler = function(events) print(#events) end }]]

describe("a sink", function()
    it("gets changes in order, and none again after a clean stop", function()
        local rig = fixture.new({}):start()
        rig.db:sql("INSERT INTO t VALUES (1, 'a'); UPDATE t SET v = 'b'; DELETE FROM t; TRUNCATE t")
        assert.same({ "insert t 1", "update t 1", "delete t 1", "truncate t" }, rig:printed(4))
        rig.host:stop():succeed()
        rig:insert(2, 2)
        assert.same({ "insert t 2" }, rig:start():printed(1))
    end)

    it("starts at the oldest retained event", function()
        local rig = fixture.new({ sinks = { early = { script = BATCH_SIZES } } }):start()
        rig:insert(1, 3)
        rig.host:wait_lines(1)
        rig:configure({ late = {} })
        assert.same(inserts(1, 3), rig:restart():printed(3))
    end)

    it("gets batches that are bounded in events and in bytes", function()
        local rig = fixture.new({ sinks = { a = { script = BATCH_SIZES, batch_size = 40 } } }):start()
        rig:insert(1, 100)
        assert.same({ "40", "40", "20" }, rig.host:wait_lines(3))
        rig.db:sql("INSERT INTO t SELECT i, repeat('x', 600000) FROM generate_series(101, 103) i")
        assert.same({ "1", "1", "1" }, { table.unpack(rig.host:wait_lines(6), 4) })
    end)

    it("calls init, the handler and close with its context, and drains at a stop", function()
        local rig = fixture.new({ sinks = { a = { config = { big = 9007199254740993 }, script = [[
            return {
                init = function(ctx) print("init", ctx.config.big); ctx.kept = "kept" end,
                handler = function(events, ctx)
                    ctx.logger:info("handling")
                    require("time").sleep("300ms")
                    print("handled", #events, ctx.kept)
                end,
                close = function() print("close") end,
            }
        ]] } } }):start()
        rig:insert(1, 2)
        rig.host:wait_for("handling"):stop():succeed()
        assert.same({ "init\t9007199254740993", "handled\t2\tkept", "close" }, rig.host:lines())
        assert.equal(0, rig:start():await_lag("a", 0).delivered)
    end)

    it("finds the event that fails, shows it, and goes on once that is skipped", function()
        local script = fixture.printer([[if event.after.id == 37 then return nil, "no thirty-seven" end]])
        local rig = fixture.new({ sinks = { a = { script = script } } }):start()
        assert.matches("no single event blocks", rig:command("skip", "a").stderr)
        rig:insert(1, 100)
        local status = rig:await("a", { blocked_by = true })
        assert.equal('the insert of public.t {"id":37}', status.blocked_by.event)
        assert.matches("no thirty%-seven", status.error)
        assert.equal(64, status.lag.events)
        assert.same(inserts(1, 36), rig:printed(36))
        assert.matches("subscription skip ext:a", rig.app:run({ "status" }).stdout)

        rig:command("skip", "a"):succeed()
        assert.same(inserts(38, 100), { table.unpack(rig:printed(99), 37) })
        assert.equal(json.null, rig:await_lag("a", 0).error)
        local record = rig:restart():json("audit", "a")[1]
        assert.same({ "skip", "command line", { id = 37, v = "v" } },
            { record.action, record.actor, record.event.after })
    end)

    it("waits a second and then two by default, and logs each attempt", function()
        local rig = fixture.new({ sinks = { a = { retry = json.null, script = [[
            local calls = 0
            return { handler = function() calls = calls + 1; assert(calls > 1, "not yet") end }
        ]] }, b = { retry = json.null, script = [[return { handler = function() error("never") end }]] } } }):start()
        rig:insert(1, 1)
        rig.host:wait_for('ext:b failed on the insert of public.t {"id":1}, and tries again in 2 s')
        rig:await("a", { delivered = 1 })
        local log = rig:json("deliveries", "a")
        assert.same({ 2, "success", json.null }, { log[1].attempt, log[1].status, log[1].errorMessage })
        assert.same({ 1, "failed", 1 }, { log[2].attempt, log[2].status, log[2].eventCount })
        assert.matches("not yet", log[2].errorMessage)
        assert.equal(rig:status("a").cursor, log[1].eventIdTo)
        assert.matches("tries again in 1 s", rig.host.stderr)
    end)

    it("fails a batch when the handler returns false, or a task that it spawned raises", function()
        local rig = fixture.new({ sinks = {
            a = { script = "return { handler = function() return false end }" },
            b = { script = [[return { handler = function()
                local finished = channel.new(1)
                coroutine.spawn(function()
                    local _ <close> = setmetatable({}, { __close = function() finished:close() end })
                    error("not written")
                end)
                finished:receive()
            end }]] },
        } }):start():insert(1, 1)
        assert.matches("handler returned false", rig:await("a", { blocked_by = true, delivered = 0 }).error)
        assert.matches("spawned task.*not written", rig:await("b", { blocked_by = true, delivered = 0 }).error)
    end)

    it("keeps a bounded delivery log", function()
        local rig = fixture.new({ sinks = { a = { batch_size = 1, script = "return { handler = function() end }" } } })
        rig:start():insert(1, 1200)
        rig:await("a", { delivered = 1200 })
        local log = rig:json("deliveries", "a", "--limit", "5000")
        assert.same({ 1000, "1200", "201" }, { #log, log[1].id, log[#log].id })
    end)

    it("fetches columns that an update did not send, when asked to", function()
        local script = [[return { handler = function(events, ctx)
            for _, event in ipairs(events) do
                if event.op == "update" then print(ctx.config, #(event.after.big or ""), (event.unchanged or {})[1]) end
            end
        end }]]
        local rig = fixture.new({
            sql = "CREATE TABLE t (id int PRIMARY KEY, v text, big text); ALTER TABLE t ALTER big SET STORAGE EXTERNAL",
            sinks = {
                a = { script = script, config = "fetch", unchanged = "fetch" },
                b = { script = script, config = "list" },
            },
        }):start()
        rig.db:sql("INSERT INTO t VALUES (1, 'a', repeat('x', 10000)); UPDATE t SET v = 'b'")
        local lines = rig.host:wait_lines(2)
        table.sort(lines)
        assert.same({ "fetch\t10000\tnil", "list\t0\tbig" }, lines)
    end)

    for _, fault in ipairs({ "subscription_before_checkpoint:kill:3", "subscription_after_checkpoint:kill:3" }) do
        it("misses nothing after " .. fault .. " #faults", function()
            local script = fixture.printer([[require("time").sleep("2ms")]])
            local rig = fixture.new({ sinks = { a = { script = script, batch_size = 10 } } }):start({ fault = fault })
            rig:insert(1, 300)
            local before = rig.host:wait():json()
            rig:start():insert(301, 301)
            local after = wait.eventually(function()
                local events = rig.host:json()
                return events[#events].after.id == 301 and events
            end)
            assert.same(inserts(1, #before), fixture.brief(before))
            assert.is_true(after[1].after.id > 1 and after[1].after.id <= #before + 1)
            assert.same(inserts(after[1].after.id, 301), fixture.brief(after))
        end)
    end

    it("goes on delivering while its checkpoint cannot be stored, and stores it later #faults", function()
        local rig = fixture.new({}):start({ fault = "subscription_before_checkpoint:fail:2" })
        rig:insert(1, 1)
        rig.host:wait_for("cannot store the checkpoint of ext:a")
        rig:insert(2, 2)
        assert.same(inserts(1, 2), rig:printed(2))
        assert.equal(0, rig:restart():await_lag("a", 0).delivered)
    end)
end)
