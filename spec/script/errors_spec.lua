local has = require("spec.support.has")
local inside = require("spec.script.inside")

describe("an error value", function()
    it("has a kind, a message, details and whether to retry", function()
        inside.run([[
            local function parts(err) return { err:kind(), err:message(), err:retryable(), err:details() } end
            expect.same({ "UNKNOWN", "plain", false, {} }, parts(errors.new("plain")))
            local slow = errors.new({ kind = errors.TIMEOUT, message = "slow", details = { tries = 3 } })
            expect.same({ "TIMEOUT", "slow", true, { tries = 3 } }, parts(slow))
            expect.same(false, errors.new({ kind = errors.TIMEOUT, message = "x", retryable = false }):retryable())
            local wrapped = errors.wrap(slow, "indexing")
            expect.same({ "TIMEOUT", "indexing: slow", true, { tries = 3 } }, parts(wrapped))
            assert(wrapped:cause() == slow)
            expect.same({ "UNKNOWN", "a: b", false, {} }, parts(errors.wrap("b", "a")))
            expect.same(nil, errors.wrap(nil, "a"))
            expect.same({ true, false }, { errors.is(wrapped, errors.TIMEOUT), errors.is(wrapped, errors.INVALID) })
            expect.same({ false, false }, { errors.is(nil, errors.TIMEOUT), errors.is("TIMEOUT", errors.TIMEOUT) })
            expect.raises("no kind of error", errors.is, slow, errors.MISSPELLED)
            expect.raises("`message` must be a string", errors.new, { kind = errors.INVALID })
        ]])
    end)

    it("survives raising, joining, printing and encoding", function()
        inside.run([[
            local err = errors.new({ kind = errors.CONFLICT, message = "taken" })
            assert(select(2, pcall(error, err)) == err and select(2, pcall(assert, nil, err)) == err)
            expect.same({ "taken", "a taken", "taken1" }, { tostring(err), "a " .. err, err .. 1 })
            expect.same('{"why":"taken"}', json.encode({ why = err }))
            err.op = "error"
            expect.same({ '{"op":"error"}', "taken" }, { json.encode(err), err:message() })
        ]])
    end)
end)

describe("an uncaught error", function()
    for name, case in pairs({
        ["a runtime error"] = { "local t = nil; return t.x", "attempt to index a nil value" },
        ["an error value"] = { "error(errors.new('custom'))", "custom" },
        ["a failed assert"] = { "assert(json.decode('{'))", "invalid JSON" },
        ["a string with no position"] = { "error('bare', 0)", "bare" },
        ["a table with a message"] = { "error({ message = 'own' })", "own" },
        ["an object"] = { "error(setmetatable({}, { __tostring = function() return 'shown' end }))", "shown" },
        ["nil"] = { "error()", "the error is a nil value" },
        ["a missing module"] = { "require('absent')", "module 'absent' not found" },
    }) do
        it("names the file and line of " .. name, function()
            has(inside.fail("\n\n" .. case[1]), " script_1.lua:3: " .. case[2])
        end)
    end
end)
