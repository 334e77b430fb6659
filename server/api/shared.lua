-- The schemas that several files of routes have in common.
local native = require("server.api.native")
local refuse = require("server.api.refuse")
local types = require("server.api.types")

local named, nullable, optional = types.named, types.nullable, types.optional

local shared = {}

shared.Cursor = named("Cursor", types.text("A place in a source's journal. It is opaque."))
shared.Operation = named("Operation", types.enum({ "create", "update", "delete" }))
shared.PayloadMode = named("PayloadMode", types.enum({ "reference", "snapshot" },
    "With snapshot, events carry the row. By default, and at most, it is the feed's mode."))
shared.Total = named("Total", types.object({ total = types.integer() }))
shared.Deleted = named("Deleted", types.object({ id = types.string(), deleted = { const = true } }))

shared.Time = types.text({
    examples = { "2024-02-03T10:00:00Z" },
    check = function(text, name)
        if not native.is_time(text) then
            refuse("VALIDATION_ERROR", "%s takes a time like 2024-02-03T10:00:00Z", name)
        end
    end,
})

shared.collections = optional(types.list(types.text({ check = function(name) native.check_collection(name) end }),
    { maxItems = 1000, description = "Only these collections; empty for all." }))
shared.operations = optional(types.list(shared.Operation,
    { maxItems = 1000, description = "Only these operations; empty for all." }))

---@param default integer
---@param most integer
---@return Schema
function shared.limit(default, most)
    return optional(types.integer({ minimum = 1, maximum = most, default = default }), "The most to return.")
end

shared.Errors = named("Errors", types.object({
    errors = types.list(named("Error", types.object({
        code = types.string(),
        message = types.string(),
        earliestCursor = optional(shared.Cursor),
    })), { minItems = 1 }),
}))

shared.Lag = named("Lag", types.object({
    events = types.integer("The events that wait for it."),
    behindMs = types.integer("The age of the oldest of those."),
}))

shared.rates = types.list(types.number(), "Events a second, at every 2 s of the last minute, oldest first.")

shared.Envelope = named("Envelope", types.object({
    id = types.string("The idempotency key: unique, and the same on every delivery."),
    type = types.string({ pattern = "^(items|collections|fields)\\.(create|update|delete)$" }),
    schemaVersion = { const = 1 },
    siteId = types.string(),
    collection = types.string(),
    itemId = types.string("The primary key; a JSON array as a string when it is composite."),
    operation = shared.Operation,
    occurredAt = types.time(),
    actor = types.object({
        type = types.enum({ "user", "api_key", "agent", "system" }),
        id = optional(types.string()),
    }),
    source = types.enum({ "api", "agent", "flow", "system" }),
    changedFields = optional(types.list(types.string())),
    changedFieldsUpperBound = optional({ const = true }, "Some of `changedFields` may not have changed."),
    data = optional(types.anything("The row, in snapshot mode; a table's or column's definition; or, for "
        .. "`collections.update`, `truncated` or `incomplete`.")),
    incomplete = optional({ const = true }, "The collection's rows may differ from what the events told: reload it."),
    renamedFrom = optional(types.string("For `fields.create`, the column's earlier name.")),
    renamedTo = optional(types.string("For `fields.delete`, the column's new name.")),
    unchanged = optional(types.list(types.string(), "Columns that the database did not send.")),
    cursor = shared.Cursor,
}))

shared.Delivery = named("Delivery", types.object({
    id = types.string(),
    eventIdFrom = nullable(types.string()),
    eventIdTo = nullable(types.string()),
    eventCount = types.integer(),
    attempt = types.integer(),
    status = types.enum({ "success", "failed" }),
    httpStatus = nullable(types.integer()),
    errorMessage = nullable(types.string()),
    url = optional(types.string("Where a failed attempt was posted.")),
    responseBody = optional(types.string("The start of the answer to a failed attempt.")),
    durationMs = types.integer(),
    createdAt = types.time(),
}))

return shared
