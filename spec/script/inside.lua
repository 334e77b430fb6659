-- Runs Lua inside the real binary, where it can make assertions of its own.
--
--   inside.project([entries], [files])  a project that holds `expect.lua`
--   inside.run(source, [options])       runs it in a new project, and raises unless it exits 0
--   inside.fail(source, [options])      the same, raising unless it exits 1; gives its stderr
--
-- Options: app (a project to use); entries; files; entry (fields of a process.lua entry to run as); allow
-- and deny (each maps an action to resources); env. The source sees `json`, `time` and:
--
--   expect.same(expected, actual)    deep equality, where 1 is not 1.0
--   expect.raises(text, fn, ...)     fn raises an error that holds the text; gives the error
--   expect.fails(kind, text, ...)    the results are `nil, err`, of that kind and with that text
local assert = require("luassert")
local process = require("spec.support.process")
local project = require("spec.support.project")

local inside = {}

local EXPECT = [[
local json = require("json")
local expect = {}

local function equal(a, b)
    if type(a) ~= "table" or type(b) ~= "table" then
        return a == b and math.type(a or 0) == math.type(b or 0)
    end
    for key, value in pairs(a) do
        if not equal(value, b[key]) then return false end
    end
    for key in pairs(b) do
        if a[key] == nil then return false end
    end
    return true
end

function expect.same(expected, actual)
    if not equal(expected, actual) then
        error(("expected %s, got %s"):format(json.encode(expected) or expected, json.encode(actual) or actual), 2)
    end
end

function expect.raises(text, fn, ...)
    local ok, err = pcall(fn, ...)
    if ok or not tostring(err):find(text, 1, true) then
        error(("expected an error with %q, got %s"):format(text, ok and "none" or err), 2)
    end
    return err
end

function expect.fails(kind, text, value, err)
    if value ~= nil or not errors.is(err, kind) or not err:message():find(text, 1, true) then
        error(("expected %s with %q, got %s, %s: %s"):format(kind, text, value, err and err:kind(), err), 2)
    end
    return err
end

return expect
]]

-- On the script's first line, so that line numbers hold.
local PRELUDE = 'local expect, json, time = require("expect"), require("json"), require("time") '

function inside.project(entries, files)
    return project.new(entries, process.merged({ ["expect.lua"] = EXPECT, ["idle.lua"] = "" }, files))
end

local function entries_for(options)
    local entries, policies = { table.unpack(options.entries or {}) }, {}
    for _, effect in ipairs({ "allow", "deny" }) do
        for action, resources in pairs(options[effect] or {}) do
            local name = "policy_" .. #policies
            policies[#policies + 1] = "app:" .. name
            entries[#entries + 1] = {
                name = name,
                kind = "security.policy",
                policy = { effect = effect, actions = action, resources = resources },
            }
        end
    end
    entries[#entries + 1] = process.merged(
        { name = "me", kind = "process.lua", source = "idle.lua", security = { policies = policies } },
        options.entry
    )
    return entries
end

local function execute(source, options)
    options = options or {}
    local app = options.app or inside.project(entries_for(options), options.files)
    local restricted = options.entry or options.allow or options.deny
    return app:try_exec(PRELUDE .. source, { as = restricted and "app:me" or nil, env = options.env })
end

function inside.run(source, options)
    return execute(source, options):succeed()
end

function inside.fail(source, options)
    local child = execute(source, options)
    assert.equal(1, child.code, child:describe())
    return child.stderr
end

return inside
