-- The language in which routes describe what they take and give: JSON Schema, with a few members of our own.
local types = {}

---@class Schema
---@field type? string
---@field properties? table<string, Schema>
---@field additionalProperties? Schema|false
---@field items? Schema
---@field enum? any[]
---@field default? any
---@field [string] any Other members of JSON Schema
---@field optional? boolean As a property, it may be absent
---@field nullable? boolean
---@field named? { name: string, schema: Schema } The component that it is a use of
---@field check? fun(value: any, name: string) Raises for a value that fits the schema and is wrong all the same

--- A copy with more members. A string stands for a description.
---@param schema Schema
---@param more? Schema|string
---@return Schema
function types.with(schema, more)
    local copy = {}
    for _, members in ipairs({ schema, type(more) == "string" and { description = more } or more }) do
        for name, value in pairs(members) do
            copy[name] = value
        end
    end
    return copy
end

---@param base Schema
---@return fun(more?: Schema|string): Schema
local function constructor(base)
    return function(more) return types.with(base, more) end
end

types.string = constructor({ type = "string" })
types.integer = constructor({ type = "integer" })
types.number = constructor({ type = "number" })
types.boolean = constructor({ type = "boolean" })
types.time = constructor({ type = "string", format = "date-time" })
--- An object that is passed on as it is.
types.anything = constructor({ type = "object" })
--- A string that a client gives. None may hold a NUL.
types.text = constructor({ type = "string", minLength = 1, maxLength = 255, pattern = "^[^\\x00]*$" })

---@param values string[]
---@param more? Schema|string
---@return Schema
function types.enum(values, more)
    return types.with({ type = "string", enum = values }, more)
end

---@param items Schema
---@param more? Schema|string
---@return Schema
function types.list(items, more)
    return types.with({ type = "array", items = items }, more)
end

--- An object of an answer, to which later versions may add.
---@param properties table<string, Schema>
---@param more? Schema|string
---@return Schema
function types.object(properties, more)
    return types.with({ type = "object", properties = properties }, more)
end

--- A body or a query, which has no other fields than these.
---@param ... table<string, Schema>
---@return Schema
function types.input(...)
    local properties = {}
    for _, fields in ipairs({ ... }) do
        properties = types.with(properties, fields)
    end
    return types.object(properties, { additionalProperties = false })
end

---@param schema Schema
---@param more? Schema|string
---@return Schema
function types.optional(schema, more)
    return types.with(types.with(schema, more), { optional = true })
end

---@param schema Schema
---@param more? Schema|string
---@return Schema
function types.nullable(schema, more)
    return types.with(types.with(schema, more), { nullable = true })
end

--- Makes it a component of the OpenAPI document, and so a type of generated clients.
---@param name string
---@param schema Schema
---@return Schema
function types.named(name, schema)
    return types.with(schema, { named = { name = name, schema = schema } })
end

return types
