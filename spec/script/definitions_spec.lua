-- Holds every *.d.lua file of the tree to the names that the running binary has.
local files = require("spec.support.files")
local inside = require("spec.script.inside")
local json = require("spec.support.json")
local tcp = require("spec.support.tcp")

local ENTRIES = {
    { name = "db", kind = "db.sql.sqlite", file = "app.db" },
    { name = "changes", kind = "db.cdc.sqlite", db_resource = "app:db" },
    { name = "out", kind = "fs.directory", directory = "out" },
}

-- Runs in the binary. An object's methods cannot be listed, so it tries every name that the C source spells.
local SURVEY = [[
    local input = json.decode(require("input"))
    local function members(value, prefix, found)
        if type(value) == "table" and next(value) then
            for name, member in pairs(value) do
                found[#found + 1] = prefix .. name
                if type(member) == "table" then members(member, prefix .. name .. ".", found) end
            end
        else
            for _, name in ipairs(input.words) do
                if value[name] then found[#found + 1] = prefix .. name end
            end
        end
        table.sort(found)
        return found
    end

    local modules = {}
    for _, name in ipairs(input.words) do
        local ok, module = pcall(require, name)
        local is_ours = name == "expect" or name == "idle" or name == "input"
        if ok and not is_ours then modules[name] = members(module, "", {}) end
    end

    local db = assert(require("sql").get("app:db"))
    local objects = {
        errors.new("x"), channel.new(), time.now(), time.ticker(1), require("logger"),
        assert(require("cdc").stream("app:changes")),
        assert(require("fs").get("app:out")), db, assert(db:prepare("SELECT 1")), assert(db:begin()),
        assert(require("socket").connect("127.0.0.1", input.port)),
    }
    for i, object in ipairs(objects) do objects[i] = table.concat(members(object, "", {}), " ") end

    local globals = {}
    for name, value in pairs(_G) do
        if type(value) == "table" and value ~= _G then members(value, name .. ".", globals) end
    end
    print(json.encode({ modules = modules, objects = objects, globals = globals }))
]]

local function sorted_keys(set)
    local keys = {}
    for key in pairs(set) do
        keys[#keys + 1] = key
    end
    table.sort(keys)
    return keys
end

-- Adds a file's classes to `classes`. Gives its other names, by the variable that holds them, and its module's.
local function read_definitions(text, classes)
    local names, class_of = {}, {}
    local class -- the one whose comment is being read
    for line in text:gmatch("[^\n]*") do
        local name, parent = line:match("^%-%-%-@class ([%w_.]+):? *([%w_.]*)")
        if name then
            class = { parent = parent, methods = {} }
            classes[name] = class
        elseif not line:find("^%-%-") then
            class_of[line:match("^local ([%w_]+) = {}") or ""], class = class, nil
        end
        local variable, path = line:match("^function ([%w_]+)[.:]([%w_.]+)%(")
        if not variable then
            variable, path = line:match("^([%w_]+)%.([%w_.]+) = ")
        end
        if variable then
            names[variable] = names[variable] or {}
            names[variable][path] = true
            if line:find("^function [%w_]+:") then
                assert(class_of[variable], variable .. " has methods, but is no @class").methods[path] = true
            end
        end
    end
    return names, names[text:match("\nreturn ([%w_]+)")]
end

local function survey()
    local words, defined = {}, { modules = {}, native = {}, classes = {}, globals = {} }
    for _, folder in ipairs({ "runtime", "data", "pipeline", "modules", "consumers", "server", "scripts" }) do
        for _, path in ipairs(files.list(files.root .. "/" .. folder)) do
            local text = files.read(path)
            if path:find("%.c$") then
                for word in text:gmatch('"(%a[%w_]*)"') do
                    words[word] = true
                end
            elseif path:find("%.d%.lua$") then
                local module = text:match("^%-%-%-@meta ([%w_.]+)") or "_"
                local names, exported = read_definitions(text, defined.classes)
                if path:find("/globals%.d%.lua$") then
                    defined.globals = names
                elseif module ~= "_" then
                    defined[module:find(".", 1, true) and "native" or "modules"][module] = sorted_keys(exported)
                end
            end
        end
    end
    local port = tcp.listen(function() end)
    local input = ("return %q"):format(json.encode({ words = sorted_keys(words), port = port }))
    local found = inside.run(SURVEY, { entries = ENTRIES, files = { ["input.lua"] = input } }):json()[1]
    return defined, found, words
end

describe("the definitions for editors", function()
    local defined, found, words
    before_each(function()
        if not defined then
            defined, found, words = survey()
        end
    end)

    it("have each module, with exactly its names", function()
        assert.same(defined.modules, found.modules)
    end)

    it("have each global that is not Lua's own", function()
        local expected, actual = {}, {}
        for _, global in ipairs({ "errors", "channel", "coroutine" }) do
            for name in pairs(defined.globals[global]) do
                expected[global .. "." .. name] = true
            end
        end
        for _, path in ipairs(found.globals) do
            local global, name = path:match("^([^.]+)%.(.*)")
            actual[path] = global ~= "arg" and not (_G[global] and _G[global][name]) or nil
        end
        assert.same(expected, actual)
    end)

    it("have a class for each kind of object, with exactly its methods", function()
        local expected, actual, bases = {}, {}, {}
        for _, class in pairs(defined.classes) do
            bases[class.parent] = true
        end
        for _, methods in ipairs(found.objects) do
            actual[methods] = true
        end
        for name, class in pairs(defined.classes) do
            local all = {}
            repeat
                for method in pairs(class.methods) do
                    all[method] = true
                end
                class = defined.classes[class.parent]
            until not class
            local methods = table.concat(sorted_keys(all), " ")
            if methods ~= "" and (actual[methods] or not bases[name]) then -- a base may be abstract
                expected[methods] = true
            end
        end
        assert.same(expected, actual)
    end)

    it("name only what C provides, where the module is the host's own", function()
        for module, names in pairs(defined.native) do
            for _, name in ipairs(names) do
                assert.is_true(words[name], module .. "." .. name)
            end
        end
    end)
end)
