---@meta runtime.manifest.native
-- What manifest.c gives to the Lua files of this folder.
local native = {}

--- The path of each kind's schema, by the kind's name.
---@type table<string, string>
native.kinds = {}

--- Gives one event at each call: a node, or one whose shape is "alias", "end" or "error".
---@param text string
---@return fun(): Node
function native.yaml_events(text) end

---@param text string
---@return integer? microseconds
function native.parse_duration(text) end

---@param typed string
---@param names string[]
---@return string?
function native.nearest(typed, names) end

--- Why the Lua file does not compile, or nil.
---@param path string
---@return string?
function native.compile_problem(path) end

return native
