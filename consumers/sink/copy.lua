-- What the connectors that keep a copy through scripts/connectors/shared/copy.lua have in common.
local schema = require("runtime.manifest.schema")

local copy = {}

--- The field `on_drop` of their `config`.
---@param default "drop"|"keep"
---@return Type
function copy.on_drop(default)
    local doc = "What becomes of the tables and partitions that the source drops."
    return schema.enum({ doc = doc, values = { "drop", "keep" }, default = default })
end

--- A copy starts with the existing rows, repairs itself and gets whole rows. Kafka can give it none of that.
---@param _ Entry
---@param from Entry
---@return table<string, any>
function copy.defaults(_, from)
    local reads_source = from.kind:find("^db%.cdc%.") ~= nil
    return {
        snapshot = reads_source,
        refresh = reads_source,
        unchanged = reads_source and "fetch" or "list",
        batch_size = 10000,
        timeout = 60 * 1000,
    }
end

return copy
