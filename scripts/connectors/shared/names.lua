-- What a row and a table are called in a destination. A name stays readable where the destination allows that, and
-- otherwise ends in a digest, so that different rows or tables never share one.
local arrays = require("connectors.shared.arrays")
local crypto = require("crypto")
local json = require("json")
local lists = require("cdc.batch")

local names = {}

local DIGEST = "sha256-"

--- The id that stands for text which cannot be one itself.
---@param text string
---@return string
function names.digest(text)
    return DIGEST .. crypto.sha256(text)
end

--- Writes the bytes of a class as %XX.
---@param text string
---@param class string A Lua pattern for one byte, which must include the percent sign
---@return string
function names.escape(text, class)
    return (text:gsub(class, function(byte) return ("%%%02X"):format(byte:byte()) end))
end

--- The columns that tell a table's rows apart. Under a replica identity that lacks the primary key, a delete names only
--- the identity's columns, so they serve.
---@param definition {columns: cdc.Column[], primary_key: string[]}
---@return cdc.Column[]
function names.key_of(definition)
    local identity, by_name, key = {}, {}, {}
    for _, column in ipairs(definition.columns) do
        by_name[column.name] = column
        identity[#identity + 1] = column.identity and column or nil
    end
    for i, name in ipairs(definition.primary_key or {}) do
        key[i] = by_name[name]
    end
    return #identity > 0 and identity or key
end

---@param bytes string
---@return string
function names.hex(bytes)
    return (bytes:gsub(".", function(byte) return ("%02x"):format(byte:byte()) end))
end

--- So many random hexadecimal digits, which must be an even number.
---@param digits integer
---@return string
function names.random(digits)
    return names.hex(assert(crypto.random_bytes(digits // 2)))
end

---@param column cdc.Column
---@param value any
---@return string
local function text_of(column, value)
    if column.element == "bytes" then
        return arrays.spell(value, function(item)
            return json.encode(type(item) == "string" and names.hex(item) or item)
        end)
    elseif type(value) ~= "string" then
        return arrays.with_bounds(value) or assert(json.encode(value))
    elseif column.kind == "bytes" then
        return names.hex(value)
    elseif column.kind == "any" and (tonumber(value) or value:find("^'")) then
        -- In such a column of SQLite, the text '1' and the number 1 are different keys.
        return "'" .. value .. "'"
    end
    return value
end

--- Makes the function that gives the id of a row in a list, or nil if there is none at that place. An id is the key's
--- value, or the values of several columns with colons between them. SQLite lets a key be NULL, and such a row goes by
--- all its values.
---@param key cdc.Column[]
---@param fits? fun(id: string): boolean Whether the destination allows an id; it must allow any integer
---@return fun(rows: table[], i: integer): string?
function names.identifier(key, fits)
    local get, math_type, first, is_single = lists.get, math.type, key[1] and key[1].name, #key == 1
    return function(rows, i)
        local value, has_row = get(rows, i, first)
        if not has_row then
            return nil
        elseif is_single and value and math_type(value) == "integer" then
            return value .. ""
        end
        local parts = {}
        for ordinal, column in ipairs(key) do
            value = get(rows, i, column.name)
            if value == nil then
                return names.digest(assert(json.encode(rows[i])))
            end
            parts[ordinal] = is_single and text_of(column, value) or names.escape(text_of(column, value), "[%%:]")
        end
        local id = table.concat(parts, ":")
        local is_plain = utf8.len(id) and id:sub(1, #DIGEST) ~= DIGEST and (not fits or fits(id))
        return is_plain and id or names.digest(id)
    end
end

--- A table's name for a destination that allows few characters.
---@param schema string
---@param table string
---@param rules {separator: string, forbidden: string, bytes: integer} `forbidden` is a Lua pattern for one byte
---@return string
function names.table(schema, table, rules)
    local name = schema .. rules.separator .. table
    if #name <= rules.bytes and not (schema .. table):find(rules.forbidden) and not schema:find("^_") then
        return name
    end
    local function plain(text) return (text:lower():gsub(rules.forbidden, "_")) end
    local suffix = rules.separator .. crypto.sha256(schema .. "\0" .. table):sub(1, 12)
    return (plain(schema):gsub("^_", "x") .. rules.separator .. plain(table)):sub(1, rules.bytes - #suffix) .. suffix
end

return names
