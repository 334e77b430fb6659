-- The manifest's JSON Schema (draft 7), for editors, from the schemas that the loader checks against.
local common = require("runtime.manifest.common")
local encode = require("runtime.manifest.encode")
local native = require("runtime.manifest.native")

local SUBSTITUTION = { type = "string", pattern = "\\$\\{(env|file):" }

---@param pattern string
---@return table
local function text_like(pattern)
    return { type = "string", pattern = pattern }
end

---@type fun(described: Type): table
local convert

---@type table<string, fun(described: Type): table>
local by_type = {}

function by_type.string()
    return { type = { "string", "number", "boolean" } }
end

function by_type.boolean()
    return { anyOf = { { type = "boolean" }, { enum = { "true", "false", "yes", "no", "on", "off" } }, SUBSTITUTION } }
end

function by_type.integer(described)
    local number = { type = "integer", minimum = described.min, maximum = described.max }
    return { anyOf = { number, text_like("^[+-]?[0-9]+$"), SUBSTITUTION } }
end

function by_type.duration()
    return { anyOf = { text_like("^(0|([0-9.]+ ?(ns|us|ms|s|m|h|d))+)$"), { const = 0 }, SUBSTITUTION } }
end

function by_type.size()
    local text = text_like("^[0-9.]+ ?(([KkMmGgTt]i?)?[Bb])?$")
    return { anyOf = { text, { type = "integer", minimum = 0 }, SUBSTITUTION } }
end

function by_type.enum(described)
    local values = { table.unpack(described.values) } ---@type (string|number)[]
    for _, value in ipairs(described.values) do
        values[#values + 1] = value:find("^%d+$") and tonumber(value) or nil
    end
    return { anyOf = { { enum = values }, SUBSTITUTION } }
end

function by_type.config()
    return {}
end

function by_type.list(described)
    local list = { type = "array", items = convert(described.of), uniqueItems = described.unique }
    list.minItems, list.maxItems = described.min, described.max
    return described.single and { anyOf = { list, list.items } } or list
end

function by_type.map(described)
    return { type = "object", additionalProperties = convert(described.of), minProperties = described.min }
end

--- The conditions under which a field must fit one of its variants.
---@param name string
---@param field Type
---@param cases table[]
local function add_variants(name, field, cases)
    for _, value in ipairs(encode.sorted_keys(field.variants or {})) do
        cases[#cases + 1] = {
            ["if"] = { properties = { [field.chosen_by] = { const = value } }, required = { field.chosen_by } },
            ["then"] = { properties = { [name] = convert(field.variants[value]) } },
        }
    end
end

function by_type.record(described)
    local cases = {}
    local record = { type = "object", additionalProperties = false, properties = {}, required = encode.list({}) }
    for _, name in ipairs(encode.sorted_keys(described.fields)) do
        record.properties[name] = convert(described.fields[name])
        record.required[#record.required + 1] = described.fields[name].required and name or nil
        add_variants(name, described.fields[name], cases)
    end
    record.allOf = cases[1] and cases
    return record
end

by_type.entry = by_type.record

function by_type.one_of(described)
    local choices = {}
    for i, choice in ipairs(described.choices) do
        choices[i] = convert(choice)
    end
    return { anyOf = choices }
end

function convert(described)
    local converted = (by_type[described.type] or by_type.string)(described)
    converted.description = described.doc
    if type(described.default) ~= "table" then
        converted.default = described.default
    end
    return converted
end

---@return string
return function()
    local kinds, cases = encode.sorted_keys(native.kinds), {}
    for i, kind in ipairs(kinds) do
        local is_kind = { properties = { kind = { const = kind } }, required = { "kind" } }
        cases[i] = { ["if"] = is_kind, ["then"] = convert(common.entry(kind)) }
    end
    local entry = { type = "object", required = { "kind" }, properties = { kind = { enum = kinds } }, allOf = cases }
    local root = convert(common.top)
    root["$schema"] = "http://json-schema.org/draft-07/schema#"
    root.title = "moontail manifest"
    root.properties.entries = {
        type = "array",
        description = "The databases, sources, policies, scripts and consumers.",
        items = entry,
    }
    return encode.json(root)
end
