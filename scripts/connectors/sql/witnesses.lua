-- Notices a copy that someone else has emptied while the mirror goes on writing to it, so that it is never seen empty.
--
-- It remembers the keys of a few rows that the mirror wrote and that no change has touched since. If several of them
-- have gone from the copy, it is backfilled. A migration, a truncate or a backfill discards a table's witnesses.
local batch = require("cdc.batch")
local sql = require("sql")
local statements = require("connectors.sql.statements")

local MOST = 8
--- Fewer rows than this may have been deleted one by one, which is for `verify` to find.
local LEAST = 4
--- Reading a key builds its row in Lua, so rows that are this large together give no witnesses.
local HUGE_BYTES = 16 << 20

---@class mirror.Witness
---@field key sql.Row
---@field last any The value of the key's last column, as `batch.pluck` gives it
---@field was_found? boolean

---@class mirror.Witnesses
---@field replica mirror.Replica
---@field by_record table<mirror.Record, {layout: mirror.Layout, [integer]: mirror.Witness}>
---@field turns mirror.Record[] Those that this round of checks has yet to look at
local Witnesses = {}
Witnesses.__index = Witnesses

---@param replica mirror.Replica
---@return mirror.Witnesses
function Witnesses.new(replica)
    return setmetatable({ replica = replica, by_record = {}, turns = {} }, Witnesses)
end

---@param record mirror.Record?
function Witnesses:forget(record)
    if record then
        self.by_record[record] = nil
    end
end

--- The witnesses whose keys are certainly not among those of the rows.
---@param witnesses mirror.Witness[]
---@param rows sql.Row[]
---@param field string
---@return mirror.Witness[]
local function untouched(witnesses, rows, field)
    if not witnesses[1] or #rows == 0 then
        return witnesses
    end
    local is_safe, held = {}, batch.pluck(rows, field)
    for _, witness in ipairs(witnesses) do
        is_safe[witness.last] = true
    end
    for i = 1, #rows do
        if is_safe[held[i]] then
            is_safe[held[i]] = nil
        end
    end
    return statements.filter(witnesses, function(witness) return is_safe[witness.last] end)
end

--- Takes note of what is about to be written.
---@param work mirror.Work
function Witnesses:follow(work)
    local layout, record, fields = work.layout, work.layout.record, work.layout.key_fields
    if not (fields[1] and layout.key_index) or layout.is_deferrable or record.backfill or work.delete_like[1] then
        return self:forget(record)
    end
    local field = fields[#fields]
    local witnesses = untouched(untouched(self.by_record[record] or {}, work.delete, field), work.upsert, field)
    local rows = #work.insert > 0 and work.insert or work.upsert
    local shape = self.replica:shape(record)
    local keeps_rows = shape.takes_copy and not (record.is_adopted or shape.triggers[1])
    local wanted = math.min(#rows, MOST - #witnesses)
    for i = 1, wanted > 0 and batch.size(rows) < HUGE_BYTES and wanted or 0 do
        local witness = { key = {}, last = batch.get(rows, i, field), was_found = keeps_rows }
        for ordinal, value in ipairs(sql.pick(rows[i], fields)) do
            witness.key[fields[ordinal]] = value ~= sql.NULL and value or nil
        end
        local is_comparable = type(witness.last) == "string" or math.type(witness.last) == "integer"
        witnesses[#witnesses + 1] = is_comparable and witness or nil
    end
    self.by_record[record] = table.move(witnesses, 1, #witnesses, 1, { layout = layout })
end

---@param layout mirror.Layout
---@param witness mirror.Witness
---@return boolean
function Witnesses:is_in_copy(layout, witness)
    local condition, params = statements.condition(self.replica, layout.key, witness.key)
    local query = ("SELECT 1 AS found FROM %s WHERE %s"):format(layout.name, condition)
    return self.replica.tx:query(query, params)[1] ~= nil
end

--- Looks for a table's witnesses in its copy, and asks for a backfill if too many have gone. If the oldest is there,
--- the copy was not emptied, so those that were found before are not looked up again. A witness that was never found
--- does not count as gone, since a trigger of the replica may have kept its row out.
---@param record mirror.Record
function Witnesses:check(record)
    local witnesses = self.by_record[record]
    if not witnesses then
        return
    end
    local kept, lost = { layout = witnesses.layout }, 0
    for i, witness in ipairs(witnesses) do
        if witness.was_found and i > 1 and kept[1] == witnesses[1] or self:is_in_copy(witnesses.layout, witness) then
            kept[#kept + 1], witness.was_found = witness, true
        elseif witness.was_found then
            lost = lost + 1
        end
    end
    self.by_record[record] = kept
    if lost >= LEAST then
        self.replica:want_backfill(record, "its copy was emptied")
    end
end

--- Checks one table, and another each time.
function Witnesses:check_next()
    for record in pairs(not self.turns[1] and self.by_record or {}) do
        table.insert(self.turns, record)
    end
    if self.turns[1] then
        self:check(table.remove(self.turns))
    end
end

return Witnesses
