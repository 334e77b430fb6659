-- Targets and routing rows as one line of ASCII, such as `{course_id=7,user="ann"}`. Equal values give equal text, so
-- it de-duplicates, names a lock, is stored with a failure, and is shown to people.
local sql = require("sql")

---@class projection.Identity
local identity = {}

local BINARY = getmetatable(sql.as.binary(""))
local DEEPEST = 16
local words = { ["true"] = true, ["false"] = false, null = sql.NULL, nan = 0 / 0, inf = 1 / 0, ["-inf"] = -1 / 0 }

---@param byte string
---@return string
local function escape(byte)
    return ("\\x%02x"):format(byte:byte())
end

--- Any text, in a form that a database of any encoding stores.
---@param text string
---@return string
function identity.printable(text)
    return (text:gsub("[^ -~]", escape))
end

---@param text string
---@return string
local function quote(text)
    return '"' .. text:gsub("[^ !#-Z%[%]^_`a-~]", escape) .. '"'
end

---@param value any
---@return boolean
function identity.is_scalar(value)
    return type(value) ~= "table" or getmetatable(value) == BINARY
end

---@param value any
---@param depth? integer
---@return string
function identity.encode(value, depth)
    local kind = type(value)
    if kind == "number" then
        return value ~= value and "nan" or tostring(math.tointeger(value) or ("%.17g"):format(value))
    elseif kind == "string" then
        return quote(value)
    elseif kind == "boolean" or value == sql.NULL then
        return kind == "boolean" and tostring(value) or "null"
    elseif kind ~= "table" or depth == DEEPEST then
        error("a " .. kind .. " cannot name a target", 0)
    elseif getmetatable(value) == BINARY then
        return "b" .. quote(value.bytes)
    end
    local fields, below = {}, (depth or 0) + 1
    for name, field in pairs(value) do
        local is_plain = type(name) == "string" and name:find("^[%a_][%w_]*$")
        fields[#fields + 1] = (is_plain and name or "[" .. identity.encode(name, below) .. "]")
            .. "="
            .. identity.encode(field, below)
    end
    -- In Postgres, arrays that differ only in their first index are different values. `__array` is that index less 1.
    local shift = (getmetatable(value) or {}).__array or 0
    fields[#fields + 1] = shift ~= 0 and "__array=" .. shift or nil
    table.sort(fields)
    return "{" .. table.concat(fields, ",") .. "}"
end

---@param digits string
---@return string
local function unescape(digits)
    return string.char(tonumber(digits, 16))
end

---@param text string
---@param at integer
---@return any value
---@return integer next
local function read(text, at)
    local mark, quoted, after = text:match('^(b?)"([^"]*)"()', at)
    if quoted then
        local bytes = quoted:gsub("\\x(%x%x)", unescape)
        return mark == "b" and sql.as.binary(bytes) or bytes, after
    elseif text:sub(at, at) ~= "{" then
        local word
        word, after = text:match("^([^,}%]]+)()", at)
        return tonumber(word) or words[word], after
    end
    local value = {}
    at = at + 1
    while text:sub(at, at) ~= "}" do
        local name
        name, after = text:match("^,?([%w_]+)=()", at)
        if not name then
            name, after = read(text, text:match("^,?%[()", at))
            after = after + #"]="
        end
        value[name], at = read(text, after)
    end
    if value.__array then
        setmetatable(value, { __array = value.__array }).__array = nil
    end
    return value, at + 1
end

---@param text string From `encode`
---@return any
function identity.decode(text)
    return (read(text, 1))
end

return identity
