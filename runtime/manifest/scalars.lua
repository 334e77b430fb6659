-- The types that are written as one scalar. Each parser takes the text and the type, and gives the
-- value, or nil and what was expected.
local native = require("runtime.manifest.native")

local MAX_EXACT = 1 << 53
local BOOLEANS = { ["true"] = true, yes = true, on = true, ["false"] = false, no = false, off = false }
local SIZE_UNITS = {
    [""] = 1, b = 1, kib = 1 << 10, mib = 1 << 20, gib = 1 << 30, tib = 1 << 40,
    kb = 1e3, mb = 1e6, gb = 1e9, tb = 1e12,
}

---@alias Parser fun(text: string, described: Type): any, string?

---@param parse fun(text: string): number?
---@param expected string
---@return Parser
local function bounded(parse, expected)
    return function(text, described)
        local value = #text <= 64 and parse(text:match("^%s*(.-)%s*$"))
        local min, max = described.min, described.max
        if not value or value > MAX_EXACT or value < -MAX_EXACT then
            return nil, expected
        elseif (min and value < parse(tostring(min))) or (max and value > parse(tostring(max))) then
            return nil, min and max and ("%s to %s"):format(min, max) or min and "at least " .. min or "at most " .. max
        end
        return math.floor(value)
    end
end

---@type table<string, Parser>
local scalars = {}

function scalars.string(text, described)
    if described.pattern and not text:find(described.pattern) then
        return nil, described.expects or ("text that matches " .. described.pattern)
    elseif text == "" and (described.required or described.min) then
        return nil, "text that is not empty"
    elseif #text < (described.min or 0) then
        return nil, ("at least %d characters"):format(described.min)
    elseif #text > (described.max or #text) then
        return nil, ("at most %d characters"):format(described.max)
    end
    return text
end

scalars.secret = scalars.string

function scalars.boolean(text)
    return BOOLEANS[text:lower():match("^%s*(%a+)%s*$")], "true or false"
end

function scalars.enum(text, described)
    for _, value in ipairs(described.values) do
        if text == value then
            return text
        end
    end
    return nil, "one of " .. table.concat(described.values, ", ")
end

scalars.integer = bounded(function(text)
    return text:find("^[+-]?%d+$") and tonumber(text) or nil
end, "a whole number")

scalars.duration = bounded(function(text)
    local us = text == "0" and 0 or native.parse_duration((text:gsub("(%d) +(%a)", "%1%2")))
    return us and us >= 0 and -(-us // 1000) or nil
end, "a duration with its unit, such as 250ms, 10s or 7d")

scalars.size = bounded(function(text)
    local amount, unit = text:lower():match("^(%d+%.?%d*) *(%a*)$")
    local bytes = SIZE_UNITS[unit] and (tonumber(amount) + 0.0) * SIZE_UNITS[unit]
    return bytes and (SIZE_UNITS[unit] > 1 or not amount:find(".", 1, true)) and bytes or nil
end, "a size, such as 64MiB or a number of bytes")

return scalars
