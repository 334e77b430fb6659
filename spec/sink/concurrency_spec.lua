local fixture = require("spec.sink.fixture")
local json = require("spec.support.json")
local random = require("spec.support.random")
local wait = require("spec.support.wait")

describe("a sink with concurrency", function()
    it("has that many calls under way, each with a lane and a context of its own", function()
        local script = [[
            local time, running = require("time"), 0
            return {
                init = function(ctx) ctx.shared = "from init" end,
                handler = function(events, ctx)
                    ctx.mine, running = ctx.mine or ctx.lane, running + 1
                    while running < 4 do time.sleep("1ms") end
                    print(ctx.lane, ctx.mine, ctx.concurrency, ctx.shared, #events)
                end,
            }
        ]]
        local rig = fixture.new({ sinks = { a = { script = script, concurrency = 4, timeout = "1m" } } })
        local lines = rig:start():insert(1, 8).host:wait_lines(4)
        table.sort(lines)
        for lane = 1, 4 do
            assert.equal(("%d\t%d\t4\tfrom init\t2"):format(lane, lane), lines[lane])
        end
    end)

    it("keeps each row's changes in order through key changes, truncates, failures and kills", function()
        local script = [[
            local json, time = require("json"), require("time")
            return { handler = function(events)
                time.sleep(math.random(0, 3) .. "ms")
                assert(math.random(10) > 1, "now and then")
                for _, event in ipairs(events) do print(json.encode(event)) end
            end }
        ]]
        local rig = fixture.new({ sinks = { a = { script = script, concurrency = 8, batch_size = 3 } } }):start()
        local draw, tables = random.new(), {}
        for round = 1, 3 do
            local statements = {}
            for step = 1, 300 do
                local id, other = draw:int(1, 30), draw:int(1, 30)
                statements[step] = draw:pick({
                    "INSERT INTO t VALUES ($id, '$v') ON CONFLICT (id) DO UPDATE SET v = '$v'",
                    "INSERT INTO t VALUES ($id, '$v') ON CONFLICT (id) DO UPDATE SET v = '$v'",
                    "DELETE FROM t WHERE id = $id",
                    "UPDATE t SET id = $other WHERE id = $id AND NOT EXISTS (SELECT FROM t WHERE id = $other)",
                    step % 50 == 0 and "TRUNCATE t" or "UPDATE t SET v = '$v' WHERE id < $id",
                }):gsub("%$(%a+)", { id = id, other = other, v = round .. "." .. step })
            end
            rig.db:sql(table.concat(statements, ";"))
            if round < 3 then
                rig.host:wait_json(100)
                fixture.apply(rig.host:kill():json(), tables)
                rig:start()
            end
        end
        rig:insert(100, 100)
        wait.eventually(function() return rig.host.stdout:find('"id":100') end)
        rig:await_lag("a", 0)
        assert.same(rig:rows("t"), fixture.apply(rig.host:stop():json(), tables).t)
    end)

    it("lets the other lanes' calls end after a timeout, and then starts a fresh state", function()
        local script = [[
            local time, stuck = require("time"), false
            return { handler = function(events, ctx)
                local id = events[1].after.id
                if id == 1 then
                    local _ <close> = setmetatable({}, { __close = function() stuck = false end })
                    stuck = true
                    time.sleep(ctx.lane == 1 and "1h" or "0ms")
                end
                while stuck do ctx.heartbeat(); time.sleep("1ms") end
                print(id)
            end }
        ]]
        local rig = fixture.new({ sinks = { a = { script = script, concurrency = 2, timeout = "500ms" } } })
        assert.same({ "2" }, rig:start():insert(1, 2).host:wait_lines(1))
        assert.matches("ran past the sink's timeout", rig:await("a", { blocked_by = true }).error)
        assert.same({ "2", "3" }, rig:insert(3, 3).host:wait_lines(2))
    end)

    it("is refused for a script that takes one batch at a time", function()
        local script = "return { transactional = true, handler = function() end }"
        local rig = fixture.new({ sinks = { a = { script = script, concurrency = 2 } } })
        rig.app:start({ "run" }):wait_for("takes one batch at a time, so concurrency must be 1")
    end)
end)

describe("a sink with batch_wait", function()
    local SIZES = "return { handler = function(events) print(#events) end }"

    it("gathers commits until the batch is full", function()
        local rig = fixture.new({ sinks = { a = { script = SIZES, batch_wait = "1h", batch_size = 5 } } }):start()
        for id = 1, 12 do
            rig:insert(id, id)
        end
        assert.same({ "5", "5" }, rig.host:wait_lines(2))
        assert.equal(json.null, rig:await_lag("a", 2).error)
    end)

    it("stops at batch_bytes", function()
        local rig = fixture.new({ sinks = { a = { script = SIZES, batch_wait = "1h", batch_bytes = "1KiB" } } })
        rig:start().db:sql("INSERT INTO t SELECT i, repeat('x', 400) FROM generate_series(1, 5) i")
        assert.same({ "2", "2" }, rig.host:wait_lines(2))
    end)

    it("sends what it has when the time is up", function()
        local rig = fixture.new({ sinks = { a = { script = SIZES, batch_wait = "100ms" } } }):start()
        assert.same({ "3" }, rig:insert(1, 3).host:wait_lines(1))
    end)

    it("does not hold up the end of a backfill", function()
        local rig = fixture.new({ sinks = { a = { script = SIZES, batch_wait = "1h", snapshot = true } } })
        rig:insert(1, 7):start():await_lag("a", 0)
        assert.equal("7", rig.host:wait_lines(1)[#rig.host:lines()])
    end)
end)
