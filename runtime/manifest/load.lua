-- The functions behind manifest.h. Each takes a request, and returns text, or nil and the problems.
local Reader = require("runtime.manifest.reader")
local common = require("runtime.manifest.common")
local document = require("runtime.manifest.document")
local encode = require("runtime.manifest.encode")
local files = require("runtime.manifest.files")
local native = require("runtime.manifest.native")
local schema = require("runtime.manifest.schema")

local MAX_ENTRIES = 2000
local MAX_PROBLEMS = 50
local TOO_MANY_PROBLEMS = {}

---@class Request
---@field path? string
---@field text? string
---@field check_scripts boolean
---@field working_dir? string

---@class Loaded
---@field config Entry
---@field node Node
---@field reader Reader
---@field locations table<string, string> "file:line" of the settings that its check has marked
---@field described? Type Absent when the kind is unknown

---@class Load
---@field request Request
---@field file string What messages call the manifest
---@field folder string
---@field namespace string
---@field problems {line: integer, order: integer, text: string}[]
---@field report fun(line: integer, message: string)
---@field entries Loaded[]
---@field by_id table<string, Loaded>
local Load = {}
Load.__index = Load

---@param prefix string
---@return Reader
function Load:reader(prefix)
    return Reader.new({
        folder = self.folder,
        namespace = self.namespace,
        substitutes = not self.request.text,
        check_scripts = self.request.check_scripts,
        report = self.report,
        prefix = prefix,
    })
end

--- The map at the top of the manifest, if there is one.
---@return Node?
function Load:root()
    local text, reason = self.request.text, nil
    if not text then
        text, reason = files.read(self.file)
    end
    if not text then
        return self.report(0, ("cannot read the manifest: %s; name one with -c, or write one with `moontail init`")
            :format(reason))
    end
    local root = document.parse(text, self.report)
    if root and root.shape ~= "map" then
        return self.report(root.line, "expected a map with `namespace` and `entries`")
    end
    return root
end

---@param node Node?
---@return string?
local function text_of(node)
    return node and not document.is_null(node) and node.text or nil
end

---@param node Node
function Load:add_entry(node)
    if node.shape ~= "map" then
        return self.report(node.line, "an entry is a map with a `name` and a `kind`")
    end
    local name, kind = text_of(node.values.name), text_of(node.values.kind)
    local id = name and self.namespace .. ":" .. name
    local entry = { node = node, reader = self:reader(id and id .. ": " or ""), config = {}, locations = {} }
    if native.kinds[kind] then
        entry.described = common.entry(kind --[[@as string]])
        entry.config = entry.reader:value(node, entry.described, "")
    else
        local message = kind and ('unknown kind "%s"'):format(kind) or '"kind" is required'
        entry.reader:problem(node.values.kind or node, "",
            message .. Reader.advice(kind or "", encode.sorted_keys(native.kinds)))
    end
    entry.config.id = id
    table.insert(self.entries, entry)
    if self.by_id[id] then
        entry.reader:problem(node.values.name, "", "duplicate name, first on line " .. self.by_id[id].node.line)
    elseif id then
        self.by_id[id] = entry
    end
end

---@param entry Loaded
---@param kinds string[]?
---@return boolean
local function is_of(entry, kinds)
    for _, kind in ipairs(kinds or { "*" }) do
        if not entry.described or native.matches(kind, entry.config.kind) then
            return true
        end
    end
    return false
end

---@param reader Reader
---@param reference Reference
function Load:check_reference(reader, reference)
    local target = self.by_id[reference.id]
    if target and is_of(target, reference.kinds) then
        return
    end
    local candidates = {}
    for _, entry in ipairs(self.entries) do
        candidates[#candidates + 1] = entry.described and is_of(entry, reference.kinds) and entry.config.id or nil
    end
    local wanted = table.concat(reference.kinds or {}, " or ")
    local message = target and ("%s is a %s, not a %s"):format(reference.id, target.config.kind, wanted)
        or reference.hidden and "names no entry"
        or ('there is no entry "%s"'):format(reference.id)
    local advice = #candidates > 0 and Reader.advice(reference.id, candidates) or "; add an entry of kind " .. wanted
    reader:problem(reference.node, reference.label, message .. advice)
end

---@param entry Loaded
---@param visits table<Loaded, "open"|"closed">
---@param ordered Loaded[] Gets the entry after those that it refers to
function Load:check_cycles(entry, visits, ordered)
    visits[entry] = "open"
    for _, reference in ipairs(entry.reader.references) do
        local target = self.by_id[reference.id]
        if visits[target] == "open" and is_of(target, reference.kinds) then
            entry.reader:problem(reference.node, reference.label, reference.id .. " depends on this entry in turn")
        elseif target and not visits[target] then
            self:check_cycles(target, visits, ordered)
        end
    end
    visits[entry] = "closed"
    ordered[#ordered + 1] = entry
end

--- The deepest node on a path below an entry, and the path as text.
---@param node Node
---@param where string|(string|integer)[]|nil
---@return Node, string
local function locate(node, where)
    local label = ""
    for _, step in ipairs(type(where) == "table" and where or { where }) do
        node = (node.items or node.values or {})[step] or node
        label = label .. (type(step) == "number" and "[%d]" or label == "" and "%s" or ".%s"):format(step)
    end
    return node, label
end

---@param line integer
---@return string
function Load:location(line)
    return self.file .. ((line == 0 or self.request.text) and "" or ":" .. line)
end

---@param ordered Loaded[] Each after those that it refers to
function Load:run_kind_checks(ordered)
    local configs, by_id = {}, {}
    for i, entry in ipairs(self.entries) do
        configs[i], by_id[entry.config.id] = entry.config, entry.config
    end
    for _, entry in ipairs(ordered) do
        if entry.described.check then
            entry.described.check(entry.config, {
                entries = configs,
                by_id = by_id,
                given = function(field) return not document.is_null(entry.node.values[field]) end,
                problem = function(where, message, code)
                    local node, label = locate(entry.node, where)
                    entry.reader:problem(node, label, code and ("%s (%s)"):format(message, code) or message)
                end,
                locate = function(where)
                    local node, label = locate(entry.node, where)
                    entry.locations[label] = self:location(node.line)
                    return label
                end,
            })
        end
    end
end

---@param list Node?
function Load:read_entries(list)
    if not list or document.is_null(list) or (list.keys and #list.keys == 0) then
        return
    elseif list.shape ~= "list" then
        return self.report(list.line, 'entries: expected a list; begin each entry with "- "')
    elseif #list.items > MAX_ENTRIES then
        return self.report(list.line, ("entries: more than the limit of %d"):format(MAX_ENTRIES))
    end
    for _, node in ipairs(list.items) do
        self:add_entry(node)
    end
    local visits, ordered = {}, {}
    for _, entry in ipairs(self.entries) do
        for _, reference in ipairs(entry.reader.references) do
            self:check_reference(entry.reader, reference)
        end
        if not visits[entry] then
            self:check_cycles(entry, visits, ordered)
        end
    end
    if #self.problems == 0 then
        self:run_kind_checks(ordered)
    end
end

---@param root Node
---@return string
function Load:manifest(root)
    local list = root.values.entries
    root.values.entries = nil
    local fields = schema.fields(common.top.fields, { entries = schema.config() })
    local top = self:reader(""):value(root, schema.record({ fields = fields }), "")
    self.namespace = top.namespace or self.namespace
    self:read_entries(list)
    local entries = encode.list({})
    for i, entry in ipairs(self.entries) do
        local references = encode.list({})
        for j, reference in ipairs(entry.reader.references) do
            references[j] = reference.id
        end
        entries[i] = {
            config = entry.config,
            references = references,
            files = entry.reader.files,
            location = self:location(entry.node.line),
            locations = entry.locations,
        }
    end
    top.folder, top.entries = self.folder, entries
    return encode.json(top)
end

---@param root Node
---@return string
function Load:state_dir(root)
    local described, given = common.top.fields.state_dir, root.values.state_dir
    local node = document.is_null(given) and document.node_of(described.default, root.line) or given
    return self:reader(""):value(node, described, "state_dir")
end

---@return string
function Load:describe_problems()
    table.sort(self.problems, function(a, b) return a.line < b.line or (a.line == b.line and a.order < b.order) end)
    local lines = {}
    for i, problem in ipairs(self.problems) do
        lines[i] = ("%s: %s"):format(self:location(problem.line), problem.text:gsub("\n", " "))
    end
    lines[#lines + 1] = #lines == MAX_PROBLEMS and ("%s: stopped at %d problems"):format(self.file, #lines) or nil
    return table.concat(lines, "\n")
end

---@param step fun(self: Load, root: Node): string
---@return fun(request: Request): string?, string?
local function loader(step)
    return function(request)
        local self = setmetatable({ request = request, problems = {}, entries = {}, by_id = {} }, Load)
        self.namespace = common.top.fields.namespace.default
        self.file = request.text and "settings" or assert(request.path)
        self.folder = files.absolute(request.working_dir or "/", self.file:match("^.*/") or ".")
        function self.report(line, text)
            table.insert(self.problems, { line = line, order = #self.problems, text = text })
            if #self.problems == MAX_PROBLEMS then
                error(TOO_MANY_PROBLEMS)
            end
        end
        local finished, result = pcall(function()
            local root = self:root()
            return root and step(self, root)
        end)
        if not finished and result ~= TOO_MANY_PROBLEMS then
            error(result, 0)
        elseif #self.problems > 0 then
            return nil, self:describe_problems()
        end
        return result
    end
end

return {
    manifest = loader(Load.manifest),
    state_dir = loader(Load.state_dir),
    json_schema = function() return require("runtime.manifest.json_schema")() end,
    reference = function() return require("runtime.manifest.reference")() end,
}
