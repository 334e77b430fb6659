-- YAML text as a tree of nodes that know their lines, within limits of nesting and alias expansion.
local native = require("runtime.manifest.native")

---@class Node
---@field shape "scalar"|"list"|"map"|"alias"|"end"|"error"
---@field line integer
---@field text string A scalar's
---@field plain? boolean Whether a scalar had no quotes
---@field items Node[] A list's
---@field keys Node[] A map's, in order
---@field values table<string, Node> A map's
---@field weight integer Its size with aliases expanded
---@field height integer
---@field anchor? string
---@field tag? string
---@field offset? integer Of an error in the encoding
---@field from_line? integer Where the construct that holds an error began

local document = {}

local MAX_DEPTH = 64
local NODE_WEIGHT = 40
local MAX_WEIGHT = 8 << 20 -- bytes of text, with NODE_WEIGHT more for each value
local NULLS = { [""] = true, ["~"] = true, null = true, Null = true, NULL = true }
local STRING_TAG = "tag:yaml.org,2002:str"

--- Advice by what a line that does not parse holds.
local HINTS = {
    { "^ *\t", "indent with spaces, not tabs" },
    { "^```", "remove the ``` lines" },
    { "\u{A0}", "there is a no-break space here or just above; use ordinary spaces" },
    { "[%[{].*[%s%[,]%${", 'inside {} or [], quote it: "${env:NAME}"' },
    { "[%s%[,]%*", 'quote a value that begins with *: "*"' },
    { '".*\\', "between double quotes \\ starts an escape; use single quotes" },
}

---@param node Node?
---@return boolean
function document.is_null(node)
    return not node or (node.plain and NULLS[node.text]) or false
end

--- The node for a value of a schema, such as a default.
---@param value any
---@param line integer
---@return Node
function document.node_of(value, line)
    if type(value) ~= "table" then
        return { shape = "scalar", line = line, text = tostring(value), plain = type(value) ~= "string" }
    end
    local node = { shape = value[1] and "list" or "map", line = line, items = {}, keys = {}, values = {} }
    for key, item in pairs(value) do
        if node.shape == "list" then
            node.items[key] = document.node_of(item, line)
        else
            table.insert(node.keys, document.node_of(key, line))
            node.values[key] = document.node_of(item, line)
        end
    end
    return node
end

---@param line integer
---@param message string
local function refuse(line, message)
    error({ line = line, message = message })
end

---@param text string
---@param number integer
---@return string?
local function hint(text, number)
    local start = 1
    for _ = 2, number do
        start = (text:find("\n", start, true) or #text) + 1
    end
    local line = text:sub(start, start + 300):match("^[^\n]*")
    for _, advice in ipairs(HINTS) do
        if line:find(advice[1]) then
            return "; " .. advice[2]
        end
    end
end

---@param text string
---@param event Node
local function refuse_syntax(text, event)
    if event.offset then
        local _, breaks = text:sub(1, event.offset):gsub("\n", "")
        refuse(breaks + 1, event.text .. "; save the file as UTF-8 text")
    end
    local message = "not valid YAML: " .. event.text
    if event.from_line and event.from_line ~= event.line then
        message = ("%s, in what begins on line %d"):format(message, event.from_line)
    end
    refuse(event.line, message .. (hint(text, event.line) or hint(text, event.line - 1) or ""))
end

--- Gives a map the keys that it lacks from the map, or list of maps, after its `<<`.
---@param map Node
---@param merged Node
local function merge(map, merged)
    for _, from in ipairs(merged.items or { merged }) do
        if from.shape ~= "map" then
            refuse(map.line, "<< takes a map, or a list of maps")
        end
        for _, key in ipairs(from.keys) do
            if not map.values[key.text] then
                table.insert(map.keys, key)
                map.values[key.text] = from.values[key.text]
            end
        end
    end
end

---@class Composer
---@field text string
---@field next_event fun(): Node
---@field anchors table<string, Node>
---@field weight integer So far
---@field report fun(line: integer, message: string)
local Composer = {}
Composer.__index = Composer

---@param map Node
---@param depth integer
function Composer:fill_map(map, depth)
    local lines, merged = {}, nil
    map.keys, map.values = {}, {}
    for key in self:each(depth) do
        local value = assert(self:read(depth))
        map.height = math.max(map.height, value.height + 1)
        if key.shape ~= "scalar" then
            refuse(key.line, "a key must be text; quote a value that begins with { or [")
        elseif lines[key.text] then
            self.report(key.line, ('duplicate key "%s", first on line %d'):format(key.text, lines[key.text]))
        elseif key.text == "<<" and key.plain then
            merged = value
        else
            table.insert(map.keys, key)
            map.values[key.text] = value
        end
        lines[key.text] = lines[key.text] or key.line
    end
    if merged then
        merge(map, merged)
    end
end

---@param node Node
---@param depth integer
function Composer:fill(node, depth)
    local before = self.weight
    self.weight = before + NODE_WEIGHT + #(node.text or "")
    node.height = 1
    if node.shape == "map" then
        self:fill_map(node, depth + 1)
    elseif node.shape == "list" then
        node.items = {}
        for item in self:each(depth + 1) do
            table.insert(node.items, item)
            node.height = math.max(node.height, item.height + 1)
        end
    elseif node.tag and node.tag ~= STRING_TAG then
        refuse(node.line, "YAML tags are not supported; quote a value that begins with !")
    elseif node.text:find("\0", 1, true) then
        refuse(node.line, "text may not hold a NUL character")
    end
    node.weight = self.weight - before
end

--- The next node, or nil at the end of its list, map or file.
---@param depth integer
---@return Node?
function Composer:read(depth)
    local node = self.next_event()
    local line = node.line
    if node.shape == "end" then
        return nil
    elseif node.shape == "error" then
        refuse_syntax(self.text, node)
    elseif node.shape == "alias" then
        node = self.anchors[node.text] or refuse(line, "an alias has no anchor; quote a value that begins with *")
        self.weight = self.weight + node.weight
    end
    if depth + (node.height or 1) > MAX_DEPTH then
        refuse(line, ("nested more than %d levels deep"):format(MAX_DEPTH))
    end
    if not node.height then
        self:fill(node, depth)
        self.anchors[node.anchor or ""] = node
    end
    if self.weight > MAX_WEIGHT then
        refuse(line, ("too large with its aliases expanded: the limit is %d values or %d MiB")
            :format(MAX_WEIGHT // NODE_WEIGHT, MAX_WEIGHT >> 20))
    end
    return node
end

--- The nodes up to the end of a list, map or file.
---@param depth integer
---@return fun(): Node?
function Composer:each(depth)
    return function() return self:read(depth) end
end

--- The root, or nil if the text cannot be read.
---@param text string
---@param report fun(line: integer, message: string)
---@return Node?
function document.parse(text, report)
    local composer = { text = text, next_event = native.yaml_events(text), anchors = {}, weight = 0, report = report }
    setmetatable(composer, Composer)
    local parsed, result = pcall(function()
        local root = composer:read(0) or refuse(1, "the manifest is empty; `moontail init` writes one")
        for extra in composer:each(0) do
            if not document.is_null(extra) then
                refuse(extra.line, "a manifest is one YAML document; remove the --- above this line")
            end
        end
        return root
    end)
    if parsed then
        return result
    elseif type(result) ~= "table" or not result.message then
        error(result, 0)
    end
    report(result.line, result.message)
end

return document
