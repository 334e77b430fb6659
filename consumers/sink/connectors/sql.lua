local needs = require("consumers.sink.needs")
local schema = require("runtime.manifest.schema")

---@type Connector
return {
    fields = {
        db = schema.reference({ doc = "The replica.", kinds = { "db.sql.*" }, required = true }),
        schema = schema.string({ doc = "The replica's schema for the copies.", implied = "each table's own", min = 1 }),
        on_drop = schema.enum({
            doc = "What becomes of the tables, columns and partitions that the source drops.",
            values = { "drop", "keep" },
            default = "drop",
        }),
    },
    serial = true,
    reaches = "db",
    needs = needs.entry("db"),
    needs_changes = true,
    keeps_copy = true,
    defaults = function() return { batch_size = 10000 } end,
}
