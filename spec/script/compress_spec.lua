local inside = require("spec.script.inside")
local process = require("spec.support.process")

for _, format in ipairs({ "gzip", "zstd" }) do
    local function run(source, options)
        return inside.run(('local codec = require("compress").%s '):format(format) .. source, options)
    end

    describe("compress." .. format, function()
        it("agrees with the program of that name, also on files that were joined", function()
            local app = inside.project({ { name = "out", kind = "fs.directory", directory = "." } })
            app:write("theirs", process.output({ format }, { input = "one" }):rep(2))
            run([[
                local dir = assert(require("fs").get("app:out"))
                expect.same("oneone", codec.decode(dir:read("theirs")))
                assert(dir:write("ours", codec.encode(("two\0"):rep(50000), 9)))
            ]], { app = app })
            assert.is_true(("two\0"):rep(50000) == process.output({ format, "-d" }, { input = app:read("ours") }))
        end)

        it("gives back any bytes, at sizes around its steps", function()
            run([[
                for _, size in ipairs({ 0, 1, 65535, 65536, 65537, 131072, 300000 }) do
                    for _, bytes in ipairs({ require("crypto").random_bytes(size), ("x"):rep(size) }) do
                        assert(assert(codec.decode(codec.encode(bytes), size)) == bytes)
                    end
                end
            ]])
        end)

        it("refuses damaged data, and a result past the limit", function()
            run([[
                local packed = codec.encode(("some text "):rep(100))
                for size = 0, #packed - 1 do
                    expect.fails(errors.INVALID, "damaged", codec.decode(packed:sub(1, size)))
                end
                expect.fails(errors.INVALID, "damaged", codec.decode(packed .. "more bytes"))
                expect.fails(errors.INVALID, "damaged", codec.decode(packed:sub(1, -5) .. "\0\0\0\0"))
                expect.fails(errors.INVALID, "larger than 999 bytes", codec.decode(packed, 999))
                local huge = codec.encode(("\0"):rep(1 << 20)):rep(10000)
                expect.fails(errors.INVALID, "larger than 67108864 bytes", codec.decode(huge))
                expect.raises("from 1 to 9", codec.encode, "x", 10)
            ]])
        end)

        it("lets other tasks run while it works, and can be ended meanwhile", function()
            run([[
                local bytes, done = require("crypto").random_bytes(1 << 20):rep(100), false
                coroutine.spawn(function() done = codec.encode(bytes, 1) end)
                time.sleep("1ms")
                assert(not done)
            ]])
        end)
    end)
end
