-- Checks what a request carries against its route's schemas, and fills in the defaults.
local encode = require("runtime.manifest.encode")
local json = require("json")
local refuse = require("server.api.refuse")

local input = {}

---@param format string
---@param ... any
local function invalid(format, ...)
    refuse("VALIDATION_ERROR", format, ...)
end

--- A decoded array has a metatable, and a decoded object has none.
---@param value any
---@return boolean
local function is_list(value)
    return type(value) == "table" and getmetatable(value) ~= nil
end

---@type table<string, fun(schema: Schema, value: any, name: string): any>
local by_type = {}

---@param schema Schema
---@param value any
---@param name string
---@return any
local function check(schema, value, name)
    if value == json.null and schema.nullable then
        return value
    end
    value = by_type[schema.type](schema, value, name)
    if schema.check then
        schema.check(value, name)
    end
    return value
end

function by_type.string(schema, value, name)
    for _, choice in ipairs(schema.enum or {}) do
        if value == choice then
            return value
        end
    end
    if schema.enum then
        invalid("%s takes: %s", name, table.concat(schema.enum, ", "))
    end
    local length = type(value) == "string" and not value:find("\0", 1, true) and utf8.len(value)
    if not length or length < schema.minLength or length > schema.maxLength then
        invalid("%s takes a string of %d to %d characters, with no NUL", name, schema.minLength, schema.maxLength)
    end
    return value
end

function by_type.integer(schema, value, name)
    local number = type(value) == "number" and math.tointeger(value)
    if not number or number < schema.minimum or number > schema.maximum then
        invalid("%s takes a whole number from %d to %d", name, schema.minimum, schema.maximum)
    end
    return number
end

function by_type.boolean(_, value, name)
    if type(value) ~= "boolean" then
        invalid("%s takes true or false", name)
    end
    return value
end

function by_type.array(schema, value, name)
    if not is_list(value) or #value < (schema.minItems or 0) or #value > schema.maxItems then
        invalid("%s takes a list of %d to %d", name, schema.minItems or 0, schema.maxItems)
    end
    for index, item in ipairs(value) do
        value[index] = check(schema.items, item, name)
    end
    return value
end

function by_type.object(schema, value, name)
    if type(value) ~= "table" or is_list(value) then
        invalid("%s takes an object", name)
    end
    local properties, prefix, count = schema.properties or {}, name == "" and "" or name .. ".", 0
    for field, item in pairs(value) do
        local described = properties[field] or schema.additionalProperties
        if not described then
            invalid('"%s" is not a field here; the fields are %s', field,
                table.concat(encode.sorted_keys(properties), ", "))
        end
        value[field], count = check(described --[[@as Schema]], item, prefix .. field), count + 1
    end
    if count < (schema.minProperties or 0) or count > (schema.maxProperties or count) then
        invalid(schema.properties and "give %s one of " .. table.concat(encode.sorted_keys(properties), " and ")
            or name .. " has too many fields", schema.minProperties and "exactly" or "at most")
    end
    local missing = {}
    for field, described in pairs(properties) do
        if value[field] == nil then
            missing[#missing + 1] = not described.optional and prefix .. field .. " is required" or nil
            value[field] = described.default
        end
    end
    if missing[1] then
        table.sort(missing)
        invalid("%s", table.concat(missing, "; "))
    end
    return value
end

---@param schema Schema
---@param body table
---@return table
function input.body(schema, body)
    return check(schema, body, "")
end

--- What cannot be read as its type stays text, for the check to refuse.
---@param schema Schema
---@param text string
---@return any
local function from_text(schema, text)
    if schema.type == "integer" then
        return text:find("^%d+$") and tonumber(text) or text
    elseif schema.type == "boolean" and (text == "true" or text == "false") then
        return text == "true"
    elseif schema.type ~= "array" then
        return text
    end
    local items = json.array()
    for item in (text == "" and "" or text .. ","):gmatch(" *([^,]*),") do
        items[#items + 1] = item
    end
    return items
end

---@param schema Schema
---@param query string As native.query gives it
---@return table
function input.query(schema, query)
    local values = {}
    for name, text in query:gmatch("([^\0]*)\0([^\0]*)\0") do
        local described = schema.properties[name]
        if not described or values[name] ~= nil then
            invalid('the parameter "%s" is unknown here, or repeated', name)
        end
        values[name] = from_text(described, text)
    end
    return check(schema, values, "")
end

return input
