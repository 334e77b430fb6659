-- How values are told apart, and how those that Postgres cannot hold as they are get stored. It needs no database.
--
-- Every other value is a plain parameter: the sql module writes back what a change holds.
local arrays = require("connectors.shared.arrays")
local hex = require("connectors.shared.names").hex
local json = require("json")
local sql = require("sql")

local values = {}

local NUMBERS = { bigint = true, numeric = true, ["double precision"] = true }
local NUL, ESCAPE = "\u{2400}", "\u{241B}"

--- Text that Postgres can hold, and from which the original can be told. A NUL becomes ␀, and a byte that is not UTF-8
--- becomes ␛ and two hex digits. A ␀ or ␛ of the text's own gets a ␛ before it.
---@param text string
---@return string
function values.escape(text)
    if utf8.len(text) and not (text:find("\0", 1, true) or text:find("\xe2\x90", 1, true)) then
        return text
    end
    text = text:gsub("\xe2\x90[\x80\x9b]", ESCAPE .. "%0"):gsub("\0", NUL)
    local parts, start = {}, 1
    while true do
        local _, invalid = utf8.len(text, start)
        if not invalid then
            return table.concat(parts) .. text:sub(start)
        end
        parts[#parts + 1] = text:sub(start, invalid - 1) .. ESCAPE .. hex(text:sub(invalid, invalid))
        start = invalid + 1
    end
end

--- What a Postgres text column holds for a value of any type.
---@param value any As `sql.pick` gives it
---@return any
function values.as_text(value)
    if type(value) == "table" then
        return value.bytes and "\\x" .. hex(value.bytes) or json.encode(value)
    end
    return type(value) == "string" and values.escape(value) or value
end

---@param element any
---@return string?
local function encode_element(element)
    return json.encode(type(element) == "table" and element.bytes and values.as_text(element) or element)
end

--- What a key's column holds for an array if it holds JSON, which alone would not tell it from one with other bounds.
---@param value any As `sql.pick` gives it
---@return any
function values.as_key(value)
    return arrays.with_bounds(value, encode_element) or value
end

--- An SQLite column takes any value. This is the type that its copy in Postgres needs for one, if it needs another.
---@param base string The copy's type
---@param value any
---@return string?
function values.wider_type(base, value)
    if type(value) == "string" then
        return NUMBERS[base] and "text" or nil
    end
    return base == "bigint" and math.type(value) == "float" and "numeric" or nil
end

---@param value any
---@return string
local function spell(value)
    if type(value) ~= "table" then
        return value == sql.NULL and "null" or ("%q"):format(value)
    elseif value.bytes then
        return ("x%q"):format(value.bytes)
    end
    local parts = {}
    for i, element in ipairs(value) do
        parts[i] = spell(element)
    end
    return "{" .. arrays.bounds(value) .. table.concat(parts, ",") .. "}"
end

--- A text that is equal for rows that are equal in those fields.
---@param fields string[]
---@param row sql.Row
---@return string
function values.fingerprint(fields, row)
    return spell(sql.pick(row, fields))
end

---@param fields string[]
---@param row sql.Row
---@return boolean
function values.has_all(fields, row)
    for i = 1, #fields do
        if row[fields[i]] == nil then
            return false
        end
    end
    return true
end

--- A Lua value that is equal for equal keys, or nil if the row does not have the whole key.
---@param fields string[]
---@param row sql.Row
---@return any
function values.key(fields, row)
    local first = row[fields[1]]
    if not fields[2] and math.type(first) == "integer" then
        return first
    end
    return values.has_all(fields, row) and values.fingerprint(fields, row) or nil
end

return values
