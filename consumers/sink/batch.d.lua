---@meta cdc.batch

--- Each function takes the batch of a `lazy` sink, a list that another of them has made, or a plain list of tables.
---@class cdc.batch
local batch = {}

---@class cdc.batch.Options
---@field columns? "full"|"brief"|"none" How much each change says of its table's columns

---@class cdc.batch.Framing: cdc.batch.Options
---@field open? string Goes before the first item
---@field separator? string Goes between items. Without it, a newline follows each.
---@field close? string Goes after the last

--- The old or the new row of each change. Where a change has none, the item is nil.
---@param changes table[]
---@param side "before"|"after"
---@return sql.Row[]
function batch.rows(changes, side) end

--- The items with those numbers, or those from `first` to `last`.
---@generic T
---@param list T[]
---@param first integer|integer[]
---@param last? integer
---@return T[]
function batch.select(list, first, last) end

--- `list[i][name]`, without building the item.
---@param list table[]
---@param i integer
---@param name string
---@return any value
---@return boolean has_item
function batch.get(list, i, name) end

--- `list[i][name]` for each `i`, as a plain table.
---@param list table[]
---@param name string
---@return any[]
function batch.pluck(list, name) end

--- A change that may lack `before`, `after` and `unchanged`, so that its values are not built.
---@generic T
---@param changes T[]
---@param i integer
---@return T
function batch.head(changes, i) end

--- The identity of a change's table, as a schema event gives it. It is 0 if it is unknown, as in a plain list.
---@param changes table[]
---@param i integer
---@return integer
function batch.table_id(changes, i) end

--- About how many bytes the items' values have.
---@param list table[]
---@return integer
function batch.size(list) end

--- The items as one text, by default JSON Lines.
---@param list table[]
---@param options? cdc.batch.Framing
---@return string
function batch.encode(list, options) end

--- The JSON of each item, as a plain table.
---@param list table[]
---@param options? cdc.batch.Options
---@return string[]
function batch.encode_each(list, options) end

--- Loops over JSON Lines in pieces of at most 1 MiB. A piece that starts a line comes with the number of bytes from
--- there to the end of the next piece that ends one, which may be itself.
---@param list table[]
---@param options? cdc.batch.Options
---@return fun(): string?, integer?
function batch.pieces(list, options) end

return batch
