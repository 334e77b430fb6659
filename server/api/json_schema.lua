-- The schemas of types.lua as standard JSON Schema, for the OpenAPI document and for MCP.
local encode = require("runtime.manifest.encode")

local OWN_MEMBERS = { optional = true, nullable = true, named = true, check = true }

--- With `components`, a named schema is added to them and referred to. Without, it is written in place.
---@param schema Schema
---@param components? table<string, table>
---@return table
local function export(schema, components)
    if components and schema.named then
        local name, base = schema.named.name, schema.named.schema
        components[name] = components[name] or export(base, components)
        local use = { ["$ref"] = "#/components/schemas/" .. name }
        use = schema.nullable and { anyOf = { use, { type = "null" } } } or use
        use.description = schema.description ~= base.description and schema.description or nil
        return use
    end
    local exported = {}
    for member, value in pairs(schema) do
        if (member == "items" or member == "additionalProperties") and value then
            exported[member] = export(value, components)
        elseif not OWN_MEMBERS[member] then
            exported[member] = value
        end
    end
    if schema.properties then
        exported.properties, exported.required = {}, encode.list({})
        for _, name in ipairs(encode.sorted_keys(schema.properties)) do
            exported.properties[name] = export(schema.properties[name], components)
            exported.required[#exported.required + 1] = not schema.properties[name].optional and name or nil
        end
    end
    if schema.nullable then
        exported.type = { schema.type, "null" }
        exported.enum = schema.enum and { encode.raw("null"), table.unpack(schema.enum) }
    end
    return exported
end

return export
