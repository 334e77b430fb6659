-- Keeps apart the keys 16 and '16' of an SQLite column without a type, whose copy in Postgres is text.
--
-- Whichever came first to a column, numbers or texts that read as numbers, is written plainly. The other kind gets a ␛
-- at its end. When the last plain one has gone, the other kind becomes the plain one, and a backfill rewrites its keys.
local batch = require("cdc.batch")
local json = require("json")
local names = require("connectors.sql.names")
local sql = require("sql")

---@class mirror.Twins
---@field plain "number"|"string"
---@field has_marks? true

local twin_keys = {}

local MARK = "\u{241B}"
local NUMERAL, NUMERAL_IN_SQL = "^%-?%d[%d.e+-]*$", "'^-?[0-9][0-9.e+-]*$'"

--- The Lua type of a value that can have a twin.
---@param value any
---@return string?
local function kind_of(value)
    local kind = type(value)
    local is_numeral = kind == "number" and math.abs(value) < math.huge or kind == "string" and value:find(NUMERAL)
    return is_numeral and kind or nil
end

--- Notes the kinds of key that are about to be written.
---@param replica mirror.Replica
---@param column mirror.Column
---@param rows sql.Row[]
function twin_keys.notice(replica, column, rows)
    local record, place = column.twins_of.record, column.twins_of.place
    local held = #rows > 0 and batch.pluck(rows, column.field) or {}
    for i = 1, #rows do
        local kind, twins = kind_of(held[i]), record.twins and record.twins[place]
        if kind and not (twins and (twins.plain == kind or twins.has_marks)) then
            record.twins = record.twins or {}
            record.twins[place] = twins and { plain = twins.plain, has_marks = true } or { plain = kind }
            replica.records:save(record)
        end
    end
end

--- The text for a key that is not of the plain kind.
---@param column mirror.Column
---@param value any
---@return string?
function twin_keys.marked(column, value)
    local all = column.twins_of and column.twins_of.record.twins
    local twins = all and all[column.twins_of.place]
    if not twins or (kind_of(value) or twins.plain) == twins.plain then
        return nil
    end
    return (type(value) == "string" and value or json.encode(value)) .. MARK
end

--- Does away with the marks that no longer keep anything apart.
---@param replica mirror.Replica
---@param record mirror.Record
function twin_keys.review(replica, record)
    for place, twins in pairs(not record.backfill and record.twins or {}) do
        local name = twins.has_marks and record.key[tonumber(place:sub(2))]
        local query = name and ("SELECT 1 AS found FROM %s WHERE %s::text ~ %s LIMIT 1")
            :format(names.quoted(record.target), sql.quote_ident(name), NUMERAL_IN_SQL)
        if query and not replica.tx:without_timeout(function() return replica.tx:query(query)[1] end) then
            record.twins[place] = { plain = twins.plain == "number" and "string" or "number" }
            replica.records:save(record)
            replica:want_backfill(record, "its keys no longer mix numbers and text")
        end
    end
end

return twin_keys
