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

--- Whether the text fits a pattern in which `*` matches any text, as in a permission.
---@param pattern string
---@param text string
---@return boolean
function native.matches(pattern, text) end

--- A URL's "scheme://host:port", or nil and what is wrong with it.
---@param url string
---@return string?, string?
function native.origin_of(url) end

--- The paths of the files that are built into the binary.
---@return string[]
function native.embedded_paths() end

return native
