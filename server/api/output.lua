-- Gives a value the shape of its route's schema, so that an answer has what the OpenAPI document says and no more.
-- The host's own records name their fields in snake case, which also serves.
local json = require("json")

---@type table<string, string>
local snake_case = setmetatable({}, {
    __index = function(known, name)
        known[name] = name:gsub("%u", "_%0"):lower()
        return known[name]
    end,
})

---@param schema Schema
---@param value any
---@return any
local function shape(schema, value)
    if value == nil or value == json.null then
        if schema.optional then
            return nil
        end
        return schema.type == "array" and not schema.nullable and json.array() or json.null
    elseif schema.items then
        local items = json.array()
        for index, item in ipairs(value) do
            items[index] = shape(schema.items, item)
        end
        return items
    elseif not schema.properties then
        return value
    end
    local shaped = {}
    for name, described in pairs(schema.properties) do
        local field = value[name]
        if field == nil then
            field = value[snake_case[name]]
        end
        shaped[name] = shape(described, field)
    end
    return shaped
end

return shape
