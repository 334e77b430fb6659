local has = require("spec.support.has")
local inside = require("spec.script.inside")

describe("tasks", function()
    it("start once the spawner waits, in order, with their arguments", function()
        inside.run([[
            local log = {}
            for i = 1, 3 do coroutine.spawn(function(a, b) log[#log + 1] = a .. b end, i, "x") end
            expect.same({}, log)
            time.sleep(0)
            expect.same({ "1x", "2x", "3x" }, log)
        ]])
    end)

    it("wait inside pcall, xpcall, metamethods, iterators and __close", function()
        inside.run([[
            local function slowly(value) time.sleep("1ms") return value end
            expect.same({ true, 1 }, { pcall(slowly, 1) })
            expect.same({ false, "late!" }, { xpcall(function() error(slowly("late"), 0) end, function(e)
                return e .. "!"
            end) })
            expect.same("key", setmetatable({}, { __index = function(_, key) return slowly(key) end }).key)
            for value in slowly, "once" do expect.same("once", value) break end
            local closed
            pcall(function()
                local _ <close> = setmetatable({}, { __close = function() closed = slowly(true) end })
                error("x")
            end)
            expect.same(true, closed)
        ]])
    end)

    it("wait inside nested coroutines, which still yield to their own resumers", function()
        inside.run([[
            local inner = coroutine.wrap(function(n)
                while true do time.sleep("1ms") n = coroutine.yield(n * 2) end
            end)
            local outer = coroutine.create(function(n)
                local next_n = coroutine.yield(inner(n), nil, "extra")
                time.sleep("1ms")
                return inner(next_n)
            end)
            expect.same({ true, 2, nil, "extra" }, { coroutine.resume(outer, 1) })
            expect.same("suspended", coroutine.status(outer))
            expect.same({ true, 10 }, { coroutine.resume(outer, 5) })
            expect.same("dead", coroutine.status(outer))
            expect.same({ false, "cannot resume dead coroutine" }, { coroutine.resume(outer) })
        ]])
    end)

    it("keep a waiting coroutine, and themselves, from other tasks", function()
        inside.run([[
            local gate, top = channel.new(), nil
            local co = coroutine.create(function() return gate:receive() end)
            local result = channel.new()
            coroutine.spawn(function()
                top = coroutine.running()
                result:send({ coroutine.resume(co) })
            end)
            time.sleep(0)
            for _, thread in ipairs({ co, top }) do
                expect.same("normal", coroutine.status(thread))
                expect.same({ false, "cannot resume non-suspended coroutine" }, { coroutine.resume(thread, "wrong") })
                expect.raises("running or waiting", coroutine.close, thread)
            end
            gate:send("right")
            expect.same({ true, "right", true }, (result:receive()))
            time.sleep(0)
            expect.same("dead", coroutine.status(top))
        ]])
    end)

    it("leave errors and closing in coroutines as Lua has them", function()
        inside.run([[
            local closed = {}
            local function guard()
                return setmetatable({}, { __close = function(_, e) closed[#closed + 1] = e or 0 end })
            end
            local failure = errors.new("boom")
            local wrapped = coroutine.wrap(function() local _ <close> = guard() time.sleep(0) error(failure) end)
            assert(expect.raises("boom", wrapped) == failure and closed[1] == failure)
            expect.raises("cannot resume dead coroutine", wrapped)
            local co = coroutine.create(function()
                local _ <close> = guard()
                coroutine.yield(coroutine.isyieldable())
            end)
            expect.same({ true, true }, { coroutine.resume(co) })
            expect.same({ true, 0, "dead" }, { coroutine.close(co), closed[2], coroutine.status(co) })
            expect.same({ false, true }, { coroutine.isyieldable(), (select(2, coroutine.running())) })
        ]])
    end)

    it("refuse a wait under a C callback, at any depth, and go on afterwards", function()
        inside.run([[
            local ch = channel.new()
            local nested = function() coroutine.wrap(function() coroutine.wrap(ch.receive)(ch) end)() end
            for _, wait in ipairs({ function() time.sleep("1h") end, nested }) do
                local err = expect.raises("cannot wait here", table.sort, { 1, 2 }, wait)
                expect.same(errors.INTERNAL, err:kind())
                expect.raises("cannot wait here", string.gsub, "x", ".", wait)
            end
            expect.same({ default = true }, channel.select({ ch:case_send(1), default = true }))
            time.sleep("1ms")
        ]])
    end)

    it("refuse a bare yield", function()
        has(inside.fail("coroutine.yield()"), "script_1.lua:1: attempt to yield from outside a coroutine")
    end)

    it("fail the script when a spawned one raises", function()
        has(inside.fail("coroutine.spawn(function()\nerror('lost') end) time.sleep('1h')"), ".lua:2: lost")
    end)

    it("end with the script, as do its timers", function()
        inside.run([[
            coroutine.spawn(time.sleep, "1h")
            coroutine.spawn(function() time.after("1h"):receive() end)
            coroutine.spawn(function() local ticker = time.ticker("1ms") while ticker:receive() do end end)
            time.sleep("5ms")
        ]])
    end)

    it("are not interleaved by preemption", function()
        inside.run([[
            local intruded = false
            coroutine.spawn(function() intruded = true end)
            local function compute() local stop = os.clock() + 0.05 while os.clock() < stop do end return "done" end
            compute()
            expect.same("done", coroutine.wrap(function() return select(2, pcall(coroutine.wrap(compute))) end)())
            string.gsub("x", ".", compute)
            expect.same(false, intruded)
        ]])
    end)

    it("let others run during a loop of calls that never need to wait", function()
        inside.run([[
            local stop = false
            coroutine.spawn(function() time.sleep("300ms") stop = true end)
            local ch = channel.new(1)
            while not stop do ch:send(1) ch:receive() end
        ]], { entry = { busy_limit = "100ms" } })
    end)

    it("are cheap enough to have ten thousand", function()
        inside.run([[
            local results, sum = channel.new(), 0
            for i = 1, 10000 do coroutine.spawn(function() time.sleep("1ms") results:send(i) end) end
            for _ = 1, 10000 do sum = sum + results:receive() end
            expect.same(50005000, sum)
        ]])
    end)
end)
