-- moontail_mirror_log, in which release 0.1.0 noted each change that it could not apply twice.
--
-- Changes that it applied after its last checkpoint come again after the upgrade. The log says which those are, and
-- it is removed once they have passed.
local names = require("connectors.sql.names")

---@class mirror.OldLog
---@field tx mirror.Transaction
---@field name string Quoted
---@field last table<string, string> The last cursor that it has from each stream
local OldLog = { TABLE = "moontail_mirror_log" }
OldLog.__index = OldLog

---@param tx mirror.Transaction
---@param schema string?
---@return mirror.OldLog
function OldLog.new(tx, schema)
    return setmetatable({ tx = tx, name = names.quoted({ schema = schema, name = OldLog.TABLE }), last = {} }, OldLog)
end

--- The last cursor in the log that starts with `stream`, or an empty text.
---@param stream string
---@return string
function OldLog:last_of(stream)
    if not self.last[stream] then
        local query = ("SELECT max(change) AS last FROM %s WHERE change LIKE $1"):format(self.name)
        self.last[stream] = self.tx:query(query, { stream .. "%" })[1].last or ""
    end
    return self.last[stream]
end

--- The log's rows for a change: one for a table without a key, or the large values of a row whose key changed.
---@param stream string
---@param change cdc.Change
---@return {name: string, value: any}[]
function OldLog:entries(stream, change)
    if change.cursor > self:last_of(stream) then
        return {}
    end
    return self.tx:query(("SELECT name, value FROM %s WHERE change = $1"):format(self.name), { change.cursor })
end

--- Removes a journal's rows if the sink has passed them all, and the table with the last of its rows.
---@param journal string
---@param cursor string
---@return boolean has_passed
function OldLog:retire(journal, cursor)
    if cursor < self:last_of(journal .. "-") then
        return false
    end
    local tx, longest_retention = self.tx, 90 * 24 * 3600
    tx:without_timeout(function()
        local delete = ("DELETE FROM %s WHERE change LIKE $1 OR at < $2"):format(self.name)
        tx:execute(delete, { journal .. "%", os.time() - longest_retention })
        if not tx:query(("SELECT 1 AS found FROM %s LIMIT 1"):format(self.name))[1] then
            tx:queue("DROP TABLE " .. self.name)
        end
    end)
    return true
end

return OldLog
