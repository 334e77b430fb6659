---@meta json

---@class json
local json = {}

--- JSON's null, where `nil` cannot stand.
---@type lightuserdata
json.null = nil

--- One line of valid JSON. Rows and changes keep their columns' types.
---@param value any
---@return string? text
---@return Error? err
function json.encode(value) end

--- JSON Lines: each item of a list as `json.encode` gives it, and a newline.
---@param list any[]
---@return string? text
---@return Error? err
function json.encode_lines(list) end

---@param text string
---@return any value
---@return Error? err
function json.decode(text) end

--- Marks a table, or a new one, so that it encodes as `[]` when empty.
---@generic T: table
---@param list? T
---@return T
function json.array(list) end

return json
