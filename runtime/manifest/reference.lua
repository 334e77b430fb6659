-- The manual's page of manifest fields, in Markdown, from the schemas that the loader checks against.
local common = require("runtime.manifest.common")
local encode = require("runtime.manifest.encode")
local native = require("runtime.manifest.native")

local INTRODUCTION = [[
# Manifest fields

This page lists the fields of every kind of entry, and the options of every connector. [The manifest](manifest.md)
explains how values are written. A field `a.b` is the key `b` of the map `a`, and `a[].b` is that key in each item of
the list `a`.

`moontail generate reference` prints this page from the schemas that manifests are checked against, so do not
edit it.]]

local TYPE_NAMES = { string = "text", script = "path", config = "any", record = "map" }

--- For each type that the loader turns into a number, the units in which a user would write it, largest first.
local UNITS = {
    duration = { { "m", 60 * 1000 }, { "s", 1000 }, { "ms", 1 } },
    size = { { "GiB", 1 << 30 }, { "MiB", 1 << 20 }, { "KiB", 1 << 10 }, { "B", 1 } },
}

---@generic T
---@param items T[]
---@param describe fun(item: T): string
---@param conjunction string
---@return string
local function enumerate(items, describe, conjunction)
    local words = {}
    for i, item in ipairs(items) do
        words[i] = describe(item)
    end
    local last = table.remove(words)
    return words[1] and ("%s %s %s"):format(table.concat(words, ", "), conjunction, last) or last
end

---@param value any
---@return string
local function code(value)
    return "`" .. (type(value) == "table" and "[" .. table.concat(value, ", ") .. "]" or tostring(value)) .. "`"
end

---@param field Type
---@return string
local function range(field)
    if not (field.type == "integer" or UNITS[field.type]) or not field.max then
        return ""
    end
    return field.min and (", %s to %s"):format(field.min, field.max) or ", up to " .. field.max
end

---@param field Type
---@return string
local function type_name(field)
    if field.values then
        return enumerate(field.values, code, "or")
    elseif field.kinds then
        return "id of " .. enumerate(field.kinds, code, "or")
    elseif field.choices then
        return enumerate(field.choices, type_name, "or")
    elseif field.type == "list" then
        local item = type_name(field.of)
        return "list of " .. item:gsub("^map$", "maps"):gsub("^id ", "ids ")
    end
    return (TYPE_NAMES[field.type] or field.type) .. range(field)
end

---@param field Type
---@return string
local function default(field)
    local value = field.default
    if value == nil or value == "" or type(value) == "table" and not value[1] then
        return field.required and "required" or field.implied or ""
    end
    return code(value)
end

---@param fields table<string, Type>
---@return string[] names The required ones first
local function in_order(fields)
    local names = encode.sorted_keys(fields)
    table.sort(names, function(a, b)
        local a_required, b_required = fields[a].required == true, fields[b].required == true
        if a_required ~= b_required then
            return a_required
        end
        return a < b
    end)
    return names
end

--- Adds a row for each field that is nested in `parent`, however deep.
---@param lines string[]
---@param path string
---@param parent Type
local function add_rows(lines, path, parent)
    for _, name in ipairs(in_order(parent.fields or {})) do
        local field, inner = parent.fields[name], path == "" and name or path .. "." .. name
        local doc = (field.doc or ""):gsub("[|*<]", "\\%0")
        lines[#lines + 1] = ("| `%s` | %s | %s | %s |"):format(inner, type_name(field), default(field), doc)
        add_rows(lines, inner, field)
    end
    for _, choice in ipairs(parent.choices or {}) do
        add_rows(lines, path, choice)
    end
    if parent.of then
        add_rows(lines, path .. (parent.type == "list" and "[]" or ".NAME"), parent.of)
    end
end

---@param lines string[]
---@param heading string
---@param described Type
---@param path string
local function add_section(lines, heading, described, path)
    lines[#lines + 1] = "\n" .. heading .. (described.doc and "\n\n" .. described.doc or "")
    lines[#lines + 1] = "\n| Field | Type | Default | Meaning |\n|---|---|---|---|"
    add_rows(lines, path, described)
end

---@param presets table<string, any>
---@param fields table<string, Type>
---@return string
local function describe_presets(presets, fields)
    return enumerate(encode.sorted_keys(presets), function(name)
        for _, unit in ipairs(UNITS[fields[name].type] or {}) do
            if presets[name] % unit[2] == 0 then
                return code(("%s: %d%s"):format(name, presets[name] // unit[2], unit[1]))
            end
        end
        return code(("%s: %s"):format(name, presets[name]))
    end, "and")
end

---@param lines string[]
---@param kind Type
local function add_variants(lines, kind)
    for _, name in ipairs(encode.sorted_keys(kind.fields)) do
        local field = kind.fields[name]
        for _, value in ipairs(encode.sorted_keys(field.variants or {})) do
            local variant = field.variants[value]
            add_section(lines, ("### `%s: %s`"):format(field.chosen_by, value), variant, name)
            if variant.presets then
                lines[#lines + 1] = "\nThe entry defaults to " .. describe_presets(variant.presets, kind.fields) .. "."
            end
        end
    end
end

---@return string
return function()
    local lines = { INTRODUCTION }
    add_section(lines, "## The top level", common.top, "")
    add_section(lines, "## Every entry", common.every_entry, "")
    for _, name in ipairs(encode.sorted_keys(native.kinds)) do
        add_section(lines, "## " .. code(name), common.kind(name), "")
        add_variants(lines, common.kind(name))
    end
    return table.concat(lines, "\n") .. "\n"
end
