local files = require("spec.support.files")
local inside = require("spec.script.inside")
local json = require("spec.support.json")

describe("time", function()
    it("sleeps for at least the duration, as text or seconds", function()
        inside.run([[
            for duration, seconds in pairs({ ["2500us"] = 0.0025, ["10ms"] = 0.01, [0.005] = 0.005, [-1] = 0 }) do
                local start = time.now()
                time.sleep(duration)
                assert(time.now() - start >= seconds)
            end
            for _, wrong in ipairs({ "soon", "5", true, 0 / 0 }) do
                expect.raises('such as "250ms"', time.sleep, wrong)
            end
        ]])
    end)

    it("gives one time after a delay, and then the end, to all who wait", function()
        inside.run([[
            local start, alarm, results = time.now(), time.after("5ms"), channel.new()
            for _ = 1, 2 do coroutine.spawn(function() results:send({ alarm:receive() }) end) end
            local first, second = results:receive(), results:receive()
            if second[2] then first, second = second, first end -- either task may report first
            assert(first[1] - start >= 0.005)
            expect.same({ nil, false }, second)
            expect.same({ default = true }, channel.select({ time.after(math.huge):case_receive(), default = true }))
        ]])
    end)

    it("ticks until it is stopped", function()
        inside.run([[
            local start, ticker = time.now(), time.ticker("2ms")
            for i = 1, 3 do assert(ticker:channel():receive() - start >= i * 0.002) end
            assert(channel.select({ ticker:case_receive() }).channel == ticker)
            local slow = time.ticker("1h")
            coroutine.spawn(slow.stop, slow)
            expect.same({ nil, false }, { slow:receive() })
            expect.raises("more than zero", time.ticker, 0)
        ]])
    end)

    it("reads, compares and writes times", function()
        inside.run([[
            local moment = time.parse("2024-02-03T11:00:00.5+01:00")
            expect.same({ 1706954400, 1706954400500, 1706954400500000000, "2024-02-03T10:00:00.5Z" },
                { moment:unix(), moment:unix_milli(), moment:unix_nano(), moment:format_rfc3339() })
            assert(moment == time.parse(tostring(moment)) and moment < time.now() and moment <= moment)
            assert(math.abs(time.now():unix() - os.time()) < 60)
            expect.fails(errors.INVALID, "is not a time", time.parse("yesterday"))
        ]])
    end)
end)

describe("logger", function()
    it("writes one record for each call, with its entry and fields", function()
        local app = inside.project({ { name = "talker", kind = "process.lua", source = "talker.lua" } }, {
            ["talker.lua"] = [[
                local logger = require("logger")
                local child = logger:with({ a = 1, b = 1 }):with({ b = 2 })
                logger:debug("hidden")
                child:warn("two\nlines", { c = { true }, why = errors.new("cause") })
                child:error(errors.new("failed"), { a = print })
                logger:info(select(2, pcall(logger.info, "no colon")))
            ]],
        })
        local host = app:start_host({ args = { "--log-format", "json" } }):wait_for("has returned")
        local records = {}
        for _, record in ipairs(json.lines(host.stderr)) do
            if record.entry == "app:talker" and not record.msg:find("^the script") and record.msg ~= "running" then
                records[#records + 1] = { record.level, record.msg, record.fields }
            end
        end
        assert.same({
            { "warn", "two\nlines", { a = 1, b = 2, c = { true }, why = "cause" } },
            { "error", "failed", { a = "cannot encode $ as JSON: it is a function", b = 2 } },
            { "info", [[call a logger's methods with a colon, as in logger:info("text")]] },
        }, records)
    end)
end)

describe("env", function()
    it("reads only the variables that a policy allows", function()
        inside.run([[
            local env = require("env")
            expect.same({ "shown" }, { env.get("APP_NAME") })
            expect.same({}, { env.get("APP_UNSET") })
            expect.fails(errors.PERMISSION_DENIED, "env.get", env.get("TOKEN"))
            expect.fails(errors.PERMISSION_DENIED, "env.get", env.get("APP_SECRET"))
            expect.raises("NUL", env.get, "APP_SECRET\0x")
            expect.raises("'='", env.get, "APP_SECRET=a")
        ]], {
            allow = { ["env.get"] = "APP_*" },
            deny = { ["env.get"] = "APP_SECRET" },
            env = { APP_NAME = "shown", APP_SECRET = "a=b", TOKEN = "hidden" },
        })
    end)
end)

describe("crypto", function()
    it("matches the published test vectors", function()
        inside.run([[
            local crypto = require("crypto")
            expect.same("ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad", crypto.sha256("abc"))
            expect.same("47DEQpj8HBSa+/TImW+5JCeuQeRkm5NMpJWZG3hSuFU=", crypto.sha256("", "base64"))
            expect.same(crypto.sha256("a", "base64"), crypto.base64.encode(crypto.sha256("a", "binary")))
            expect.same("5bdcc146bf60754e6a042426089575c75a003f089d2739839dec58b964ec3843",
                crypto.hmac.sha256("Jefe", "what do ya want for nothing?"))
            expect.same("b613679a0814d9ec772f95d778c35fc5ff1697c493715653c6c712144292c5ad", crypto.hmac.sha256("", ""))
            expect.same("Zm9vYg==", crypto.base64.encode("foob"))
        ]])
    end)

    it("decodes what it encodes, and compares", function()
        inside.run([[
            local crypto = require("crypto")
            for size = 0, 40 do
                local bytes = crypto.random_bytes(size)
                expect.same({ size, bytes }, { #bytes, crypto.base64.decode(crypto.base64.encode(bytes)) })
            end
            assert(crypto.random_bytes(16) ~= crypto.random_bytes(16))
            expect.fails(errors.INVALID, "not base64", crypto.base64.decode("a!=="))
            local compare = crypto.constant_time_compare
            expect.same({ true, false, false },
                { compare("a\0b", "a\0b"), compare("a\0b", "a\0c"), compare("a", "ab") })
        ]])
    end)
end)

describe("docs/reference/lua.md", function()
    it("has examples that run", function()
        local outputs = {}
        for example in files.read(files.root .. "/docs/reference/lua.md"):gmatch("```lua\n(.-)```") do
            outputs[#outputs + 1] = #inside.run(example):json()
        end
        assert.same({ 3, 0, 0, 0 }, outputs)
    end)
end)
