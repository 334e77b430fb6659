local inside = require("spec.script.inside")
local json = require("spec.support.json")
local random = require("spec.support.random")

describe("json.decode", function()
    it("keeps every digit and byte", function()
        inside.run([==[
            expect.same({ 9007199254740993, math.mininteger, math.maxinteger, 2.0 ^ 63, 1.0, 100.0, -0.5, 0.1 },
                json.decode("[9007199254740993,-9223372036854775808,9223372036854775807,9223372036854775808,"
                    .. "1.0,1e2,-5E-1,0.1]"))
            expect.same({ ["k\0"] = "a\0b" }, json.decode([[{"k\u0000":"a\u0000b"}]]))
            expect.same('"\\/\b\f\n\r\té€😀\u{fffd}x',
                json.decode([["\"\\\/\b\f\n\r\t\u00e9\u20AC\ud83d\ude00\ud83dx"]]))
            expect.same({ json.null, { a = json.null }, false },
                json.decode('\u{feff} [null,\r\n\t{"a" : null}, false] '))
            expect.same({ json.null }, { json.decode("null") })
        ]==])
    end)

    it("refuses what is not JSON, and says where", function()
        inside.run([==[
            for _, text in ipairs({
                "", " ", "{", "[1,]", "[,1]", "[1 2]", "[}", '{"a":1,}', '{"a"}', '{"a":}', "{a:1}", "{1:1}", "'x'",
                "01", "1.", ".5", "+1", "-", "1e", "0x10", "NaN", "Infinity", "tru", "nulll", '"x', '"\n"', '"\0"',
                [["\x"]], [["\u12"]], '"\\', "1 2", "[]]", "[]\0", "/**/1",
            }) do
                expect.fails(errors.INVALID, "invalid JSON", json.decode(text))
            end
            expect.fails(errors.INVALID, "expected ',' or ']' at byte 4", json.decode("[1 2]"))
            assert(json.decode(("["):rep(1000) .. ("]"):rep(1000)))
            expect.fails(errors.INVALID, "nested more than 1000 deep", json.decode(("["):rep(1000000)))
        ]==])
    end)
end)

describe("json.encode", function()
    it("writes each type", function()
        inside.run([==[
            expect.same('[1,-9223372036854775808,0.1,1e+300,true,null,"NaN","-Infinity"]',
                json.encode({ 1, math.mininteger, 0.1, 1e300, true, json.null, 0 / 0, -math.huge }))
            expect.same([["a\u0000\"\n\ufffdé"]], json.encode('a\0"\n\255é'))
            expect.same({ "null", "{}", "[]" }, { json.encode(nil), json.encode({}), json.encode(json.array()) })
            expect.same('[[],{},{"a":[]}]', json.encode(json.decode('[[], {}, {"a": []}]')))
            expect.same('"2024-02-03T10:00:00Z"', json.encode(time.parse("2024-02-03T10:00:00Z")))
            local backwards, shared = {}, { 1 }
            for i = 3, 1, -1 do backwards[i] = shared end
            expect.same("[[1],[1],[1]]", json.encode(backwards))
        ]==])
    end)

    it("writes a line for each item of a list", function()
        inside.run([==[
            local shared = { name = "a\n" }
            local list = { shared, { shared, { name = shared } }, "x", json.null }
            expect.same('{"name":"a\\n"}\n[{"name":"a\\n"},{"name":{"name":"a\\n"}}]\n"x"\nnull\n',
                json.encode_lines(list))
            shared.name = 1
            expect.same('{"name":1}\n{"name":1}\n', json.encode_lines({ shared, shared }))
            expect.same("", json.encode_lines({}))
            expect.fails(errors.INVALID, "$[2].f as JSON: it is a function", json.encode_lines({ 1, { f = print } }))
            expect.fails(errors.INVALID, "other keys", json.encode_lines(shared))
        ]==])
    end)

    it("refuses what JSON cannot say, and says where", function()
        inside.run([[
            local cycle, deep = { list = {} }, {}
            cycle.list[1] = cycle
            for _ = 1, 1000 do deep = { deep } end
            expect.fails(errors.INVALID, "$.list[1] as JSON: it is a cyclic table", json.encode(cycle))
            expect.fails(errors.INVALID, "nested more than 1000 deep", json.encode(deep))
            assert(json.encode(deep[1]))
            expect.fails(errors.INVALID, "nested more than 1000 deep", json.encode({ deep[1][1], deep[1] }))
            expect.fails(errors.INVALID, "$.a as JSON: it is a sparse array", json.encode({ a = { 1, nil, 3 } }))
            expect.fails(errors.INVALID, "sparse array", json.encode({ [1 << 60] = 1 }))
            expect.fails(errors.INVALID, "other keys", json.encode({ 1, name = 2 }))
            expect.fails(errors.INVALID, "neither all strings nor 1 to n", json.encode({ [true] = 1 }))
            expect.fails(errors.INVALID, "$[1] as JSON: it is a function", json.encode({ print }))
            expect.fails(errors.INVALID, "channel", json.encode(channel.new()))
        ]])
    end)

    it("writes a row by its columns' forms, whatever the script has done to it", function()
        inside.run([==[
            local function row(values)
                return setmetatable(values, { __columns = { "id", "toast", "blob", "doc", "docs" }, __forms = ".-bjJ" })
            end
            expect.same('{"id":null,"blob":"AP8=","doc":{"a": 9007199254740993},"docs":[[1],null]}',
                json.encode(row({ blob = "\0\255", doc = '{"a": \n9007199254740993}', docs = { "[1]", json.null } })))
            expect.same('{"id":1,"toast":"set","blob":["YQ=="],"doc":"{broken","docs":null,"extra":true}',
                json.encode(row({ id = 1, toast = "set", blob = { "a" }, doc = "{broken", extra = true })))
            expect.same({ "1", "true" }, json.decode(json.encode(row({ doc = json.decode('["1","true"]') }))).doc)
            expect.fails(errors.INVALID, "neither all strings", json.encode(row({ "positional" })))
        ]==])
    end)

    it("agrees with another implementation on random documents", function()
        local rng = random.new()
        local function value(depth)
            local choice = rng:int(1, depth > 3 and 4 or 6)
            if choice <= 4 then
                local text = utf8.char(rng:int(0, 127), rng:int(128, 0xd7ff), rng:int(0x10000, 0x10ffff))
                return ({ rng:int(-(1 << 62), 1 << 62), rng:float() * 10 ^ rng:int(-30, 10), text, json.null })[choice]
            end
            local container = choice == 5 and {} or json.object()
            for i = 1, rng:int(0, 5) do
                container[choice == 5 and i or rng:word(4)] = value(depth + 1)
            end
            return container
        end
        local documents = {}
        for i = 1, 500 do
            documents[i] = value(0)
        end
        local input = json.encode(documents)
        local child = inside.run("print(json.encode(json.decode(require('input'))))", {
            files = { ["input.lua"] = ("return %q"):format(input) },
        })
        assert.same(json.decode(input), child:json()[1])
    end)
end)
