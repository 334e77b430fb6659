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

--- A number may be stored as text, which Lua does not compare with a number.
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
strings.__index = function(_, name)
    return string[name] or error(("text has no field %s; for JSON, write json.decode(row.NAME)"):format(name), 2)
end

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

local TIME = "(%d%d%d%d%-%d%d%-%d%dT%d%d:%d%d:%d%d)([.%d]*)Z"
local WHOLE_TIME = "^" .. TIME .. "$"
local UNUSUAL_NUMBERS = { NaN = 0 / 0, Infinity = math.huge, ["-Infinity"] = -math.huge }

--- As text, 10:00:00.5Z is less than 10:00:00Z. Without the Z and trailing zeros, times sort as they should.
---@param seconds string
---@param fraction string
---@return string
local function sortable(seconds, fraction)
    return seconds .. fraction:gsub("%.?0*$", "")
end

--- Lua always compares two strings as text, so decimals and times need another form.
---@param value any
---@param kind cdc.Kind
---@return any
local function comparable(value, kind)
    if type(value) ~= "string" then
        return value
    elseif kind == "decimal" then
        return tonumber(value) or UNUSUAL_NUMBERS[value] or value
    end
    return (value:gsub(WHOLE_TIME, sortable))
end

---@param text string
---@param kinds table<string, cdc.Kind> Of the columns that it reads
---@return fun(row: table): any
local function compile(text, kinds)
    text = text:gsub("(['\"])([%d.:TZ-]+)%1", function(quote, literal)
        return quote .. comparable(literal, "text") .. quote
    end)
    local test = assert(load("local row = ... return (" .. text .. "\n)", "=where", "t", environment))
    return function(row)
        for name, kind in pairs(kinds) do
            row[name] = comparable(row[name], kind)
        end
        return test(row)
    end
end

return compile, null
