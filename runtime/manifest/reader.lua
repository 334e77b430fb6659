-- Reads nodes as the types of schema.lua, and reports each place where they do not fit.
local document = require("runtime.manifest.document")
local encode = require("runtime.manifest.encode")
local files = require("runtime.manifest.files")
local native = require("runtime.manifest.native")
local scalars = require("runtime.manifest.scalars")

---@class Reference
---@field id string
---@field kinds string[]
---@field node Node
---@field label string
---@field hidden boolean Whether its text may not be repeated

--- One reader serves one entry, or the top of the manifest.
---@class Reader
---@field folder string
---@field namespace string
---@field substitutes boolean
---@field check_scripts boolean
---@field report fun(line: integer, message: string)
---@field prefix string
---@field references Reference[]
---@field files table<string, string> Contents by path
---@field literal? boolean
---@field in_config? boolean Where a `${` that names no secret is plain text
local Reader = {}
Reader.__index = Reader

local SHAPES = { list = "list", map = "map", record = "map", entry = "map" }
local SHAPE_NAMES = { list = "a list", map = "a map", scalar = "a single value" }
local LITERALS = { ["true"] = true, True = true, TRUE = true, ["false"] = true, False = true, FALSE = true }

---@param options table The fields up to `prefix`
---@return Reader
function Reader.new(options)
    options.references, options.files = {}, {}
    return setmetatable(options, Reader)
end

--- The end of a message about a name that is not among `names`.
---@param typed string
---@param names string[]
---@return string
function Reader.advice(typed, names)
    local nearest = native.nearest(typed, names)
    if nearest then
        return ('; did you mean "%s"?'):format(nearest)
    end
    return #names > 0 and #names <= 40 and "; choose from " .. table.concat(names, ", ") or ""
end

---@param node Node
---@param label string
---@param message string
function Reader:problem(node, label, message)
    self.report(node.line, self.prefix .. (label == "" and "" or label .. ": ") .. message)
end

--- A scalar's text, with its secrets read.
---@param node Node
---@param label string
---@return string?
function Reader:text(node, label)
    if not self.substitutes or not node.text:find("${", 1, true) then
        return node.text
    elseif self.literal then
        return self:problem(node, label, "must be a literal, with no ${env:} or ${file:}")
    end
    local text, problem = files.substitute(node.text, self.folder, not self.in_config)
    return text or self:problem(node, label, assert(problem))
end

---@type table<string, fun(reader: Reader, node: Node, described: Type, label: string): any>
local read = {}

function read.scalar(reader, node, described, label)
    local text = reader:text(node, label)
    if not text then
        return nil
    end
    local value, expected = scalars[described.type](text, described)
    if value == nil then
        local hidden = text ~= node.text or described.type == "secret" or #text > 80 or text:find("[@=]")
        local nearest = not hidden and described.values and native.nearest(text, described.values)
        reader:problem(node, label, "expected " .. expected .. (hidden and "" or (', not "%s"'):format(text))
            .. (nearest and ('; did you mean "%s"?'):format(nearest) or ""))
    end
    return value
end

function read.path(reader, node, described, label)
    local text = reader:text(node, label)
    if text == "" then
        return reader:problem(node, label, "expected a path, not empty text")
    elseif not text or text == ":memory:" then
        return text
    end
    local path = files.absolute(reader.folder, (text:gsub("^file://", "")))
    if described.watch then
        reader.files[path] = (files.read(path) or ""):gsub("\0", "\\0")
    end
    return path
end

function read.script(reader, node, described, label)
    local path = read.path(reader, node, described, label)
    if path then
        path = files.absolute(reader.folder, path)
        files.gather_script(reader.folder, path, reader.files)
    end
    if path and reader.check_scripts then
        for _, each in ipairs(reader.files[path] and encode.sorted_keys(reader.files) or { path }) do
            local problem = (each == path or each:find("%.lua$")) and native.compile_problem(each)
            if problem then
                reader:problem(node, label, problem)
            end
        end
    end
    return path
end

function read.reference(reader, node, described, label)
    local text = reader:text(node, label)
    local id = text and (text:find(":", 1, true) and text or reader.namespace .. ":" .. text)
    if id then
        local hidden = text ~= node.text or not id:find("^[%w_.:-]*$")
        local reference = { id = id, kinds = described.kinds, node = node, label = label, hidden = hidden }
        table.insert(reader.references, reference)
    end
    return id
end

--- The JSON for a plain scalar that YAML reads as something other than text.
---@param text string
---@return string?
local function json_literal(text)
    local digits = text:match("^[+-]?(%d+)$")
    if LITERALS[text] then
        return text:lower()
    elseif digits then
        return not digits:find("^0.") and text:gsub("^%+", "") or nil
    end
    local number = (text:find("^[+-]?[%d.][%d.eE+-]*$") or text:find("^0x%x+$")) and tonumber(text)
    if number and math.abs(number) ~= math.huge then
        return (math.type(number) == "integer" and "%d" or "%.17e"):format(number)
    end
end

---@param node Node
---@param label string
---@return any
function Reader:free_form(node, label)
    if node.shape == "scalar" then
        local literal = document.is_null(node) and "null" or node.plain and json_literal(node.text)
        return literal and encode.raw(literal) or self:text(node, label) or ""
    elseif node.shape == "list" then
        local list = encode.list({})
        for i, item in ipairs(node.items) do
            list[i] = self:free_form(item, ("%s[%d]"):format(label, i))
        end
        return list
    end
    local map = {}
    for _, key in ipairs(node.keys) do
        map[key.text] = self:free_form(node.values[key.text], label .. "." .. key.text)
    end
    return map
end

function read.config(reader, node, described, label)
    local value
    reader.in_config = true
    if described.of then
        value = encode.nested(reader:value(node, described.of, label) or {})
    else
        value = encode.json(reader:free_form(node, label))
    end
    reader.in_config = false
    return value
end

---@param node Node
---@param described Type
---@param label string
---@param count integer
function Reader:check_count(node, described, label, count)
    if count < (described.min or 0) then
        self:problem(node, label, described.min == 1 and "may not be empty" or "needs at least " .. described.min)
    elseif count > (described.max or count) then
        self:problem(node, label, ("may hold at most %d items"):format(described.max))
    end
end

function read.list(reader, node, described, label)
    local list, seen = encode.list({}), {}
    local items = node.items or (node.shape == "scalar" and { node } or {})
    for i, item in ipairs(items) do
        local item_label = item == node and label or ("%s[%d]"):format(label, i)
        local value = reader:value(item, described.of, item_label)
        if described.unique and seen[value] then
            reader:problem(item, item_label, ("duplicate of item %d"):format(seen[value]))
        elseif value ~= nil then
            seen[value] = i
            list[#list + 1] = value
        end
    end
    reader:check_count(node, described, label, #items)
    return list
end

function read.map(reader, node, described, label)
    local map, keys = {}, {}
    for i, key in ipairs(node.keys or {}) do
        keys[i] = reader.literal and reader:text(key, label) or key.text
        map[key.text] = reader:value(node.values[key.text], described.of, label .. "." .. key.text)
    end
    reader:check_count(node, described, label, #keys)
    return encode.ordered(map, keys)
end

---@param key Node
---@param names string[]
---@param label string
function Reader:unknown_key(key, names, label)
    -- `key:value` without its space, or a comma in an unquoted value, makes a key of what may be a secret.
    local word, rest = key.text:match("^([%a_][%w_-]*)(.?)")
    if rest == ":" then
        self:problem(key, label, ('put a space after "%s:"'):format(word))
    elseif rest ~= "" or #word > 40 then
        self:problem(key, label, "unknown key; inside {}, quote a value that holds a comma")
    else
        self:problem(key, label, ('unknown key "%s"%s'):format(word, Reader.advice(word, names)))
    end
end

--- A field's type, given the fields beside it.
---@param field Type
---@param values table<string, Node>
---@param reader Reader
---@return Type
local function variant_of(field, values, reader)
    local chooser = values[field.chosen_by]
    local chosen = chooser and chooser.text and field.variants[reader:text(chooser, field.chosen_by)]
    return chosen and { type = "config", of = chosen, default = {} } or field
end

function read.record(reader, node, described, label)
    local record, names, meant = {}, encode.sorted_keys(described.fields), {}
    local values = node.values or {}
    for _, key in ipairs(node.keys or {}) do
        if not described.fields[key.text] then
            reader:unknown_key(key, names, label)
            meant[native.nearest(key.text, names) or ""] = true
        end
    end
    for _, name in ipairs(names) do
        local field, given = variant_of(described.fields[name], values, reader), values[name]
        local field_label = label == "" and name or label .. "." .. name
        if not document.is_null(given) then
            record[name] = reader:value(given, field, field_label)
        elseif field.default ~= nil then
            record[name] = reader:value(document.node_of(field.default, node.line), field, field_label)
        elseif field.required and not meant[name] then
            reader:problem(node, label, ('"%s" is required'):format(name))
        end
    end
    return record
end

read.entry = read.record

---@param node Node
---@param described Type
---@return boolean
local function has_shape(node, described)
    local shape = SHAPES[described.type] or "scalar"
    local empty = node.shape ~= "scalar" and #(node.items or node.keys) == 0
    return node.shape == shape or described.type == "config" or described.type == "one_of"
        or (empty and shape ~= "scalar") or (node.shape == "scalar" and described.single) or false
end

function read.one_of(reader, node, described, label)
    local expected = {}
    for i, choice in ipairs(described.choices) do
        if has_shape(node, choice) then
            return reader:value(node, choice, label)
        end
        expected[i] = SHAPE_NAMES[SHAPES[choice.type] or "scalar"]
    end
    local wanted = table.concat(expected, " or ")
    reader:problem(node, label, ("expected %s, not %s"):format(wanted, SHAPE_NAMES[node.shape]))
end

--- The value, or nil after reporting why there is none.
---@param node Node
---@param described Type
---@param label string
---@return any
function Reader:value(node, described, label)
    if document.is_null(node) then
        return self:problem(node, label, "has no value")
    elseif not has_shape(node, described) then
        local expected = SHAPE_NAMES[SHAPES[described.type] or "scalar"]
        return self:problem(node, label, ("expected %s, not %s"):format(expected, SHAPE_NAMES[node.shape]))
    end
    local outer = self.literal
    self.literal = outer or described.literal
    local value = (read[described.type] or read.scalar)(self, node, described, label)
    self.literal = outer
    return value
end

return Reader
