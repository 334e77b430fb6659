-- Takes out of the host's records what may quote a row, for a key that may see none. An error of a consumer or a script
-- often repeats the values that were refused, and a blocking event is described by its key.
local withhold = {}

local WITHHELD = "the text may quote a row, so a read-only key does not get it"

--- Replaces a field's text, if it has one.
---@param record? table
---@param field string|integer
function withhold.text(record, field)
    if record and type(record[field]) == "string" then
        record[field] = WITHHELD
    end
end

--- Sources, databases and feeds keep their errors, which are about connections and definitions.
---@param status table As `moontail status --json` prints it
function withhold.status(status)
    for _, subscription in ipairs(status.subscriptions) do
        withhold.text(subscription, "error")
        subscription.warnings = subscription.blocked_by and { WITHHELD } or subscription.warnings
        withhold.text(subscription.blocked_by, "event")
        for _, part in ipairs(subscription.backfill and subscription.backfill.tables or {}) do
            withhold.text(part, "error")
        end
    end
    for _, entry in ipairs(status.entries) do
        if not entry.kind:find("^db%.") and entry.kind ~= "cdc.feed" then
            withhold.text(entry, "error")
        end
        for index in ipairs(entry.kind == "cdc.projection" and entry.warnings or {}) do
            withhold.text(entry.warnings, index)
        end
    end
end

return withhold
