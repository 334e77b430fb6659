-- What is written to one table at once. A row that is put again takes the place of what the group had for it.
local json = require("json")

---@class copy.Group
---@field table copy.Table
---@field ids string[] None is there twice
---@field texts (string|false)[] For each id, its row's JSON, or false to delete it
---@field rows (table|false)[] The same as tables, which are built when indexed and are only good for `json.encode`
---@field gone table<integer, table> For each that is deleted, the old row, of which only the key is sure to be there
---@field index table<string, integer> The place of each id
---@field origins (integer|table)[] For each id, its row or old row, or the number of the change that has that
local Group = {}
Group.__index = Group

---@param target copy.Table
---@param afters? table[] The new rows of the changes that it is gathered from
---@param befores? table[] Their old rows
---@return copy.Group
function Group.new(target, afters, befores)
    local texts, origins = {}, {}
    local function row_at(list, i)
        return math.type(origins[i]) and list[origins[i]] or origins[i]
    end
    return setmetatable({
        table = target,
        ids = {},
        texts = texts,
        index = {},
        origins = origins,
        rows = setmetatable({}, { __index = function(_, i) return texts[i] and row_at(afters, i) end }),
        gone = setmetatable({}, { __index = function(_, i) return row_at(befores, i) end }),
    }, Group)
end

---@param id string
---@param text string|false
---@param origin integer|table
function Group:put(id, text, origin)
    local index, ids = self.index, self.ids
    local i = index[id] or #ids + 1
    index[id], ids[i], self.texts[i], self.origins[i] = i, id, text, origin
end

---@param id string
---@param row table
function Group:put_row(id, row)
    self:put(id, assert(json.encode(row)), row)
end

--- For a table of the connector's own.
---@param id string
---@param note table
function Group:put_note(id, note)
    self:put_row(id, { id = id, value = assert(json.encode(note)) })
end

return Group
