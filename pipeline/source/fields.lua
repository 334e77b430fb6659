-- The fields that every kind of source has, and the check that goes with them.
local schema = require("runtime.manifest.schema")

local source = {}

---@type table<string, Type>
source.fields = {
    tables = schema.list({ doc = "The tables to capture.", of = schema.string(), min = 1, unique = true }),
    snapshot = schema.boolean({
        doc = "Whether each new stream, sink and Kafka output starts with the existing rows.",
        default = false,
    }),
    mask = schema.map({
        doc = 'For each table, the columns whose values become "[masked]" before they are stored.',
        of = schema.list({ of = schema.string(), single = true, min = 1, unique = true }),
    }),
    retention = schema.duration({ doc = "How long events are kept.", default = "7d", min = "1ms", max = "90d" }),
    max_journal_bytes = schema.size({
        doc = "Past this size, the oldest events that every subscription has consumed go early.",
        implied = "`10GiB`, or half of a smaller disk",
        min = 1,
    }),
    backfill_rate = schema.integer({
        doc = "The most rows a second that its backfills read, all together.",
        implied = "no limit",
        min = 1,
    }),
    subscriptions = schema.record({
        doc = "Limits on the streams that the source serves at once.",
        default = {},
        fields = {
            max_subscriptions = schema.integer({ doc = "The most open streams.", default = 1024, min = 1 }),
            max_snapshot_subscriptions = schema.integer({ doc = "The most snapshots.", default = 4, min = 0 }),
            max_bytes = schema.size({ doc = "The sum of their `max_bytes`.", default = "256MiB", min = 1 }),
        },
    }),
}

---@param name string
---@return boolean
local function is_reserved(name)
    return ("." .. name):lower():find('%."?moontail_[^.]*$') ~= nil
end

---@param entry Entry
---@param context CheckContext
function source.check(entry, context)
    local message = "%s is reserved: tables whose names begin with moontail_ are never captured"
    for index, name in ipairs(entry.tables or {}) do
        if is_reserved(name) then
            context.problem({ "tables", index }, message:format(name), "RESERVED_NAME")
        end
    end
    for name in pairs(entry.mask or {}) do
        if is_reserved(name) then
            context.problem({ "mask", name }, message:format(name), "RESERVED_NAME")
        end
    end
end

return source
