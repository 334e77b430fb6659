local inside = require("spec.script.inside")
local random = require("spec.support.random")

describe("a channel", function()
    it("holds a sender until the value is taken, or there is room", function()
        inside.run([[
            for size = 0, 2 do
                local ch, sent = channel.new(size), 0
                coroutine.spawn(function() for i = 1, 5 do ch:send(i) sent = i end end)
                repeat time.sleep(0) until sent >= size
                for _ = 1, 10 do time.sleep(0) end -- turns in which it must get no further
                expect.same(size, sent)
                for i = 1, 5 do expect.same({ i, true }, { ch:receive() }) end
            end
        ]])
    end)

    it("carries nil and false, and gives what it holds before its end", function()
        inside.run([[
            local ch = channel.new(2)
            ch:send(nil) ch:send(false)
            expect.same({ true, true }, { ch:close(), ch:close() })
            expect.same({ nil, true }, { ch:receive() })
            expect.same({ false, true }, { ch:receive() })
            expect.same({ nil, false }, { ch:receive() })
            expect.raises("closed channel", ch.send, ch, 1)
        ]])
    end)

    it("wakes those who wait when it closes", function()
        inside.run([[
            local empty, full, seen = channel.new(), channel.new(), {}
            coroutine.spawn(function() seen.receive = { empty:receive() } end)
            coroutine.spawn(function() seen.send = pcall(full.send, full, 1) end)
            time.sleep(0)
            do local _ <close> = empty end
            full:close()
            repeat time.sleep(0) until seen.receive and seen.send ~= nil
            expect.same({ receive = { nil, false }, send = false }, seen)
        ]])
    end)

    it("names a wrong argument", function()
        inside.run([[
            local ch = channel.new()
            expect.raises("cannot be negative", channel.new, -1)
            expect.raises("channel expected", ch.receive)
            expect.raises("channel expected", ch.receive, json.null)
            expect.raises("channel expected", ch.receive, time.now())
            expect.raises("no cases", channel.select, {})
            expect.raises("case 1 is not from ch:case_receive()", channel.select, { ch })
            expect.raises("receive-only", ch.send, time.after(1), 1)
        ]])
    end)
end)

describe("channel.select", function()
    it("carries out exactly one case", function()
        inside.run([[
            local a, b = channel.new(), channel.new()
            expect.same({ default = true }, channel.select({ a:case_receive(), b:case_send(1), default = true }))
            coroutine.spawn(function() expect.same("out", (b:receive())) end)
            local sent = channel.select({ a:case_receive(), b:case_send("out") })
            expect.same({ channel = b, ok = true, value = "out" }, sent)
            coroutine.spawn(function() a:send("first") end)
            coroutine.spawn(function() b:send("second") end)
            local received = channel.select({ a:case_receive(), b:case_receive() })
            local values, other = { [a] = "first", [b] = "second" }, received.channel == a and b or a
            expect.same({ true, values[received.channel] }, { received.ok, received.value })
            expect.same(values[other], (other:receive()))
            b:close()
            expect.same({ channel = b, ok = false }, channel.select({ a:case_receive(), b:case_receive() }))
        ]])
    end)

    it("lets no ready case hide another", function()
        inside.run([[
            local busy, timeout = channel.new(), time.after("5ms")
            busy:close()
            repeat until channel.select({ busy:case_receive(), timeout:case_receive() }).channel == timeout
        ]])
    end)

    it("delivers each value once, among many tasks", function()
        inside.run("math.randomseed(" .. random.new():int(1, 1 << 30) .. [[)
            local channels, done, seen = { channel.new(), channel.new(1), channel.new(7) }, channel.new(), {}
            local function pick() return channels[math.random(#channels)] end
            for task = 0, 4 do
                coroutine.spawn(function()
                    for id = task * 1000 + 1, task * 1000 + 1000 do
                        channel.select({ pick():case_send(id), pick():case_send(id) })
                        if math.random(20) == 1 then time.sleep(0) end
                    end
                end)
                coroutine.spawn(function()
                    local cases = { channels[1]:case_receive(), channels[2]:case_receive(), channels[3]:case_receive() }
                    while true do done:send(channel.select(cases).value) end
                end)
            end
            for _ = 1, 5000 do
                local id = done:receive()
                assert(not seen[id])
                seen[id] = true
            end
            for id = 1, 5000 do assert(seen[id]) end
        ]])
    end)
end)
