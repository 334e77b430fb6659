-- Checked settings as JSON text, which is how they reach C. Bytes above ASCII pass as they are.
local encode = {}

---@type table<table, string[]>
local key_orders = setmetatable({}, { __mode = "k" })
local LIST, RAW, NESTED = {}, {}, {}

--- Marks a table as a list, so that it is `[]` when empty.
---@generic T: table
---@param items T
---@return T
function encode.list(items)
    return setmetatable(items, LIST)
end

--- Fixes the order in which a map's keys are written; by default they are sorted.
---@param map table
---@param keys string[]
---@return table
function encode.ordered(map, keys)
    key_orders[map] = keys
    return map
end

---@param text string JSON
---@return table
function encode.raw(text)
    return setmetatable({ text = text }, RAW)
end

--- Marks a map to be written as a string that holds its JSON text.
---@param map table
---@return table
function encode.nested(map)
    return setmetatable(map, NESTED)
end

---@param map table<string, any>
---@return string[]
function encode.sorted_keys(map)
    local keys = {}
    for key in pairs(map) do
        keys[#keys + 1] = key
    end
    table.sort(keys)
    return keys
end

---@param character string
---@return string
local function escape(character)
    return (character:find("%c") and "\\u%04x" or "\\%c"):format(character:byte())
end

---@param value any
---@return string
function encode.json(value)
    if type(value) == "string" then
        return '"' .. value:gsub('[%c"\\]', escape) .. '"'
    elseif type(value) ~= "table" then
        return tostring(value)
    elseif getmetatable(value) == RAW then
        return value.text
    end
    local parts = {}
    if getmetatable(value) == LIST or value[1] ~= nil then
        for i, item in ipairs(value) do
            parts[i] = encode.json(item)
        end
        return "[" .. table.concat(parts, ",") .. "]"
    end
    for _, key in ipairs(key_orders[value] or encode.sorted_keys(value)) do
        if value[key] ~= nil then
            parts[#parts + 1] = encode.json(key) .. ":" .. encode.json(value[key])
        end
    end
    local text = "{" .. table.concat(parts, ",") .. "}"
    return getmetatable(value) == NESTED and encode.json(text) or text
end

return encode
