-- The world of a `where` expression. It has a Lua state of its own, and sees nothing that could make one row give two
-- answers, such as a clock. predicate.c gives this file the json module, and makes `null` the metatable of nil.
local json = ...

local function nothing() end

local function never()
    return false
end

-- As in SQL, whatever is computed from NULL is NULL, and NULL is neither less nor more than anything.
local null = { __lt = never, __le = never }
for name in ("index call len concat add sub mul div idiv mod pow unm band bor bxor shl shr bnot"):gmatch("%l+") do
    null["__" .. name] = nothing
end

--- A decimal comes as a string, which Lua does not compare with a number.
---@param compare fun(a: number, b: number): boolean
---@return fun(a: any, b: any): boolean
local function comparing(compare)
    return function(a, b)
        if a == nil or b == nil then
            return false
        end
        local left, right = tonumber(a), tonumber(b)
        if not (left and right) then
            error(("attempt to compare %s with %s"):format(type(a), type(b)), 2)
        end
        return compare(left, right)
    end
end

local strings = getmetatable("")
strings.__lt = comparing(function(a, b) return a < b end)
strings.__le = comparing(function(a, b) return a <= b end)

---@param call function
---@return function
local function passing_null(call)
    return function(first, ...)
        if first ~= nil then
            return call(first, ...)
        end
    end
end

---@type table<string, any>
local globals = { type = type, tostring = tostring, select = select, tonumber = passing_null(tonumber) }
globals.ipairs = function(list) return ipairs(list or {}) end
globals.pairs = function(map) return pairs(map or {}) end
for name, library in pairs({ string = string, math = math, utf8 = utf8, table = table, json = json }) do
    globals[name] = {}
    for key, value in pairs(library) do
        globals[name][key] = type(value) == "function" and passing_null(value) or value
    end
end
globals.math.random, globals.math.randomseed = nil, nil

local environment = setmetatable({}, {
    __index = function(_, name)
        return globals[name] or error(("%s is not defined; a column is written row.%s"):format(name, name), 2)
    end,
    __newindex = function(_, name) error(("%s cannot be set"):format(name), 2) end,
})

---@param text string
---@return fun(row: table): any
local function compile(text)
    return assert(load("local row = ... return (" .. text .. "\n)", "=where", "t", environment))
end

return compile, null
