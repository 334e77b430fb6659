local has = require("spec.support.has")
local inside = require("spec.script.inside")
local wait = require("spec.support.wait")

describe("the sandbox", function()
    it("has no way out", function()
        inside.run([[
            for _, name in ipairs({ "io", "debug", "package", "dofile", "loadfile" }) do expect.same(nil, _G[name]) end
            local names = {}
            for name in pairs(os) do names[#names + 1] = name end
            table.sort(names)
            expect.same({ "clock", "date", "difftime", "time" }, names)
            expect.same(nil, string.dump)
            assert(select(2, load("\27Lua", "bytes", "b")):find("attempt to load a binary chunk"))
            expect.same({ 3, 4 }, { load("return 1 + 2")(), load("return x", "named", nil, { x = 4 })() })
            expect.same("function", type(load("return print")()))
            for _, name in ipairs({ "io", "os", "debug" }) do expect.raises("not found", require, name) end
        ]])
    end)

    it("keeps finalizers, the collector and the host's metatables to itself", function()
        inside.run([[
            expect.raises("__gc is not available", setmetatable, {}, { __gc = print })
            local late = {}
            setmetatable({}, late)
            late.__gc = function() late.ran = true end
            collectgarbage()
            expect.same(nil, late.ran)
            expect.raises("invalid option 'stop'", collectgarbage, "stop")
            assert(collectgarbage("count") > 0)
            for _, object in ipairs({ channel.new(), time.now(), errors.new("x") }) do
                expect.same(nil, getmetatable(object))
            end
            local own = {}
            assert(getmetatable(setmetatable({}, own)) == own)
        ]])
    end)

    it("runs no finalizer that is put on the metatable of a row, an array or bytes", function()
        inside.run([[
            local sql = require("sql")
            local db = assert(sql.get("app:db"))
            local ran = {}
            local function samples()
                local rows = assert(db:query("SELECT x'00' AS bytes UNION ALL SELECT x'01'"))
                return { row = rows[1], array = json.decode("[]"), bytes = sql.as.binary("") }
            end
            for name, sample in pairs(samples()) do
                assert(getmetatable(sample) == getmetatable(sample))
                local copy = setmetatable({ bytes = sample.bytes }, getmetatable(sample))
                expect.same(json.encode(sample), json.encode(copy))
                assert(name ~= "bytes" or assert(db:query("SELECT typeof(?) AS type", { copy }))[1].type == "blob")
                rawset(getmetatable(sample), "__gc", function() ran[name] = true end)
                expect.raises("__gc is not available", setmetatable, {}, getmetatable(sample))
                getmetatable(sample).__index = { reached = true }
                expect.same(nil, sample.reached)
            end
            samples()
            collectgarbage()
            expect.same({}, ran)
        ]], { entries = { { name = "db", kind = "db.sql.sqlite", file = ":memory:" } } })
    end)

    for name, source in pairs({
        ["a plain loop"] = "while true do end",
        ["a loop in pcall"] = "while true do pcall(function() while true do end end) end",
        ["a loop in a coroutine"] = "while true do pcall(coroutine.wrap(function() repeat until false end)) end",
        ["a loop of yields"] = "for _ in coroutine.wrap(function() while true do coroutine.yield(1) end end) do end",
        ["endless tail calls"] = "local function again() return again() end again()",
        ["a loop in a C callback"] = "while true do pcall(table.sort, { 1, 2 }, function() while true do end end) end",
        ["a loop in a message handler"] = "while true do xpcall(error, function() while true do end end) end",
        ["a loop in a spawned task"] = "coroutine.spawn(function() while true do end end) time.sleep('1h')",
        ["a find that backtracks"] = "while true do pcall(string.find, ('a'):rep(1e5), '.-.-.-b') end",
        ["a match that backtracks"] = "coroutine.wrap(string.match)(('a'):rep(1e5), '(a*)(a*)%a*b')",
        ["a gmatch that backtracks"] = "for _ in ('a'):rep(1e5):gmatch('.-.-.-b') do end",
        ["a gsub that backtracks, late"] = "string.gsub(('b'):rep(1e4) .. ('a'):rep(1e5), '.-.-.-b', string.upper)",
        ["backtracking in a C callback"] = [[local text = ('a'):rep(1e5) table.sort({ 1, 2 }, function() ]]
            .. [[while true do xpcall(text.find, function() while true do end end, text, '.-.-.-b') end end)]],
        ["backtracking in a closer"] = "local _ <close> = setmetatable({}, { __close = function() "
            .. "('a'):rep(1e5):find('.-.-.-b') end }) while true do end",
        ["an endless string.rep"] = "string.rep('', math.maxinteger)",
        ["an endless table.move"] = "table.move({}, 1, 1 << 60, 2)",
        ["an endless table.insert"] = "table.insert(setmetatable({}, { __len = function() return 1 << 60 end }), 1, 0)",
        ["loops in closers"] = [[local function spin() while true do end end
            local _ <close> = setmetatable({}, { __close = spin })
            string.gsub("x", ".", coroutine.wrap(function() local _ <close> = setmetatable({}, { __close = spin })
                spin() end))]],
    }) do
        it("stops " .. name, function()
            local log = inside.fail(source, { entry = { busy_limit = "30ms" } })
            has(log, "script_1.lua:1: stopped after computing for 0.03 s without a blocking call")
        end)
    end

    it("stops a loop that blocks the host much sooner than the busy limit #release", function()
        has(inside.fail("string.gsub('x', '.', function() while true do end end)"), "5 s inside a callback")
    end)

    it("stops a pattern that blocks the host much sooner than the busy limit #release", function()
        has(inside.fail("string.find(('a'):rep(1e5), '.-.-.-b')"), "5 s in one call of a string or table function")
    end)

    for name, mistake in pairs({ loop = "while true do end", pattern = "('a'):rep(1e5):find('.-.-.-b')" }) do
        it("closes the variables of a task that it stops in a " .. name, function()
            has(inside.fail([[
                local log = {}
                local function on_close(action) return setmetatable({}, { __close = action }) end
                local function guard(name) return on_close(function() log[#log + 1] = name end) end
                local logger = require("logger")
                local _ <close> = on_close(function() logger:info(table.concat(log, " ")) end)
                local _ <close> = guard("outer")
                coroutine.wrap(function() local _ <close> = guard("inner"); ]] .. mistake .. " end)()",
                { entry = { busy_limit = "30ms" } }), "inner outer")
        end)
    end

    it("finds a long text in linear time, and where Lua would", function()
        inside.run([[
            local text, needle = ("a"):rep(1e7), ("a"):rep(5e6) .. "b"
            expect.same({}, { text:find(needle) })
            expect.same({ 5000001, 10000001 }, { (text .. "b"):find(needle, 1, true) })
            needle = ("x"):rep(299) .. "\0"
            text = "." .. needle .. "." .. needle
            for _, from in ipairs({ math.mininteger, -603, -601, -600, -300, -299, 0, 2, 3, 303, 304, 603, 604 }) do
                expect.same({ text:find("x?" .. needle, from) }, { text:find(needle, from, true) })
            end
            expect.same({ 1, 301 }, { text:find("^." .. needle) })
        ]])
    end)

    for name, source in pairs({
        tables = "local all = {} while true do all[#all + 1] = {} end",
        strings = "local text = 'x' while true do text = text .. text end",
        ["one huge string"] = "string.rep('x', 1 << 30)",
        tasks = "while true do coroutine.spawn(print) end",
        ["a channel's queue"] = "local ch = channel.new(1 << 40) while true do ch:send({}) end",
        ["decoded JSON"] = "json.decode('[' .. ('[],'):rep(200000) .. '0]')",
    }) do
        it("holds " .. name .. " to the memory limit", function()
            has(inside.fail(source, { entry = { memory_limit = "4MiB" } }), "memory_limit is 4 MiB")
        end)
    end

    it("counts only live memory, and recovers from a caught shortage", function()
        inside.run([[
            expect.raises("not enough memory", function() local all = {} while true do all[#all + 1] = {} end end)
            for i = 1, 100000 do local _ = { i, tostring(i) } end
            local shared = { "leaf" }
            for _ = 1, 60 do shared = { shared, shared } end
            expect.fails(errors.INVALID, "memory_limit", json.encode(shared))
        ]], { entry = { memory_limit = "2MiB" } })
    end)

    it("turns deep recursion into an error", function()
        inside.run([[
            local function plain() return 1 + plain() end
            local function through_c() return (string.gsub("x", ".", through_c)) end
            local function through_coroutines() return (coroutine.wrap(through_coroutines)()) end
            local looped = setmetatable({}, { __index = function(self, key) return self[key] end })
            for _, recurse in ipairs({ plain, through_c, through_coroutines, function() return looped.x end }) do
                expect.raises("stack overflow", recurse)
            end
            local function through_closing()
                local co = coroutine.create(function()
                    local _ <close> = setmetatable({}, { __close = through_closing })
                    coroutine.yield()
                end)
                coroutine.resume(co)
                assert(coroutine.close(co))
            end
            expect.raises("too deeply", through_closing)
        ]])
        has(inside.fail("local function f() return 1 + f() end f()"), "script_1.lua:1: stack overflow")
    end)

    it("keeps one script's mistakes from the others", function()
        local mistakes = {
            spin = "while true do end",
            sorter = "while true do table.sort({ 3, 2, 1 }, function(a, b) return a < b end) end",
            pattern = "string.find(('a'):rep(1e5), '.-.-.-b')",
            hog = "local all = {} while true do all[#all + 1] = {} end",
            recurse = "local function f() return 1 + f() end f()",
            yield = "coroutine.yield()",
            denied = "require('fs')",
            reuse = "local ch = channel.new() ch:close() ch:send(1)",
            vandal = "string.format, shared = nil, 'changed' error('gone')",
        }
        local entries = { { name = "steady", kind = "process.lua", source = "steady.lua" } }
        local sources = {
            ["steady.lua"] = "while true do print(('tick %s'):format(shared)) require('time').sleep('1ms') end",
        }
        for name, source in pairs(mistakes) do
            sources[name .. ".lua"] = source
            entries[#entries + 1] = {
                name = name,
                kind = "process.lua",
                source = name .. ".lua",
                modules = { "json" },
                memory_limit = "4MiB",
                busy_limit = name == "pattern" and "30ms" or "1h",
            }
        end
        local host = inside.project(entries, sources):start_host()
        for _, name in ipairs({ "pattern", "hog", "recurse", "yield", "denied", "reuse", "vandal" }) do
            wait.eventually(function() return host.stderr:find("error app:" .. name) end, name .. " to fail")
        end
        local lines = host:wait_lines(#host:lines() + 10)
        assert.equal("tick nil", lines[#lines])
        for _, name in ipairs({ "steady", "spin", "sorter" }) do
            assert.is_nil(host.stderr:find("error app:" .. name))
        end
    end)
end)

describe("print", function()
    it("writes whole lines, and nothing of one that fails", function()
        assert.equal("a\t1\tnil\t2.5\n\nz\0z\n", inside.run([[
            print("a", 1, nil, 2.5) print()
            pcall(print, "half", setmetatable({}, { __tostring = error }))
            print("z\0z")
        ]]).stdout)
    end)

    it("is seen before the script waits, and while it loops", function()
        for _, rest in ipairs({ "require('time').sleep('1h')", "while true do end" }) do
            inside.project():start_exec("print('early') " .. rest):wait_for("early"):stop()
        end
    end)

    it("loses nothing of a long output", function()
        local lines = inside.run("for i = 1, 50000 do print(i) end"):lines()
        assert.same({ 50000, "50000" }, { #lines, lines[#lines] })
    end)

    it("holds up only its own task while the reader stalls", function()
        local flood = [[
            local count, seen = 0, nil
            coroutine.spawn(function()
                repeat seen = count require("time").sleep("50ms") until seen == count
                require("logger"):info("stalled")
            end)
            for i = 1, 20000 do print(i, ("x"):rep(i % 500)) count = i end
        ]]
        local function stall()
            local child = inside.project():start_exec(flood)
            child:pause_output()
            return child:wait_for("stalled")
        end
        local resumed = stall()
        resumed:resume_output()
        local lines = resumed:succeed():lines()
        assert.equal(20000, #lines)
        for i, line in ipairs(lines) do
            assert(line == i .. "\t" .. ("x"):rep(i % 500), line)
        end
        local stopped = stall()
        stopped:signal("sigterm")
        wait.eventually(function() return stopped.code end, "an exit on the first signal")
        stopped:resume_output()
    end)

    it("ends the host quietly when the pipe closes", function()
        local child = inside.project():start_exec("while true do print('more') end"):wait_for("more")
        child:close_output()
        child:wait()
        assert.is_nil(child.stderr:find("error"), child.stderr)
        assert.equal(0, child.code)
    end)
end)
