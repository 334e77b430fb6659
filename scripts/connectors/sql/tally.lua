-- The changes that are yet to be written to a table whose key cannot tell rows apart: it has none, or a deferrable one.
--
-- Their old rows are whole, so each change takes one row away and adds one. Only the sum for each distinct row counts.
-- Under a deferrable key, rows can share a key until the source's transaction ends, as in `SET id = id + 1`. So the
-- sums of a transaction that spans batches wait in a temporary table, and the copy is written at its end.
local Pending = require("connectors.sql.pending")
local batch = require("cdc.batch")
local crypto = require("crypto")
local layouts = require("connectors.sql.layout")
local sql = require("sql")
local statements = require("connectors.sql.statements")
local values = require("connectors.sql.values")

---@class mirror.Tally
---@field replica mirror.Replica
---@field layout mirror.Layout
---@field changes? mirror.Changes
---@field numbers integer[] Of the changes that wait
---@field has_removals boolean
---@field staged integer[] The same, for a backfill's rows that wait for its end
---@field spilled integer How many rows the temporary table has
local Tally = {}
Tally.__index = Tally

local BOOKKEEPING = { { "moontail_print", "text" }, { "moontail_sum", "bigint" }, { "moontail_turn", "bigint" } }

--- The turn is odd if the last thing that a row did was to come. It then exists, even if it had gone before.
local SETTLED = [[
SELECT * FROM %s WHERE moontail_turn IN (SELECT max(moontail_turn) FROM %s GROUP BY moontail_print HAVING %s)]]
local EXISTS, IS_GONE = "sum(moontail_sum) > 0 OR max(moontail_turn) % 2 = 1", "sum(moontail_sum) < 0"

---@param replica mirror.Replica
---@param layout mirror.Layout
---@return mirror.Tally
function Tally.new(replica, layout)
    local self = { replica = replica, layout = layout, numbers = {}, staged = {}, spilled = 0 }
    return setmetatable(self, Tally)
end

---@param changes mirror.Changes
---@param i integer
---@return boolean taken
function Tally:apply(changes, i)
    local op, backfill = changes.ops[i], self.layout.record.backfill
    local is_staged = op == "snapshot" and not self.layout.key[1] and backfill and backfill.marks
    local list = is_staged and self.staged or self.numbers
    list[#list + 1], self.changes = i, changes
    self.has_removals = self.has_removals or op == "update" or op == "delete"
    return true
end

--- The distinct rows, in the order in which they first appeared.
---@return {row: sql.Row, print: string, sum: integer, came_last: boolean}[]
function Tally:sums()
    local sums, by_print = {}, {}
    local function count(row, sign)
        if not row then
            return
        end
        local print = values.fingerprint(self.layout.fields, row)
        local entry = by_print[print]
        if not entry then
            entry = { row = row, print = print, sum = 0 }
            sums[#sums + 1], by_print[print] = entry, entry
        end
        entry.sum, entry.came_last = entry.sum + sign, sign > 0
    end
    for _, i in ipairs(self.numbers) do
        count(self.changes.before[i], -1)
        count(self.changes.after[i], 1)
    end
    self.numbers = {}
    return sums
end

---@param numbers integer[]
---@return sql.Row[]
function Tally:new_rows(numbers)
    return numbers[1] and batch.select(self.changes.after, numbers) or {}
end

---@return string
function Tally:waiting()
    return sql.quote_ident("moontail_waiting_" .. self.layout.record.tag)
end

--- Moves the sums to the temporary table.
function Tally:spill()
    local replica, layout, rows = self.replica, self.layout, {}
    local columns, definitions = table.move(layout.columns, 1, #layout.columns, 1, {}), {}
    for _, extra in ipairs(BOOKKEEPING) do
        table.insert(columns, { field = extra[1], quoted = extra[1], found = { base = extra[2], type = extra[2] } })
    end
    for i, column in ipairs(self.spilled == 0 and self.numbers[1] and columns or {}) do
        local found = column.found.type
        definitions[i] = column.quoted .. " " .. (replica.engine.name == "sqlite" and sql.quote_ident(found) or found)
    end
    if definitions[1] then
        replica.tx:queue(("CREATE TEMPORARY TABLE %s (%s)"):format(self:waiting(), table.concat(definitions, ", ")))
    end
    for i, entry in ipairs(self:sums()) do
        rows[i], self.spilled = entry.row, self.spilled + 1
        entry.row.moontail_print, entry.row.moontail_sum = crypto.sha256(entry.print), entry.sum
        entry.row.moontail_turn = self.spilled * 2 + (entry.came_last and 1 or 0)
    end
    layouts.fit(replica, layout, rows)
    statements.note(replica, self:waiting(), columns, rows)
end

--- Throws away what waits, for a truncate.
function Tally:discard()
    if self.spilled > 0 then
        self.replica.tx:queue("DROP TABLE " .. self:waiting())
    end
end

---@param work mirror.Work
function Tally:settle_without_key(work)
    if not self.has_removals then
        work.insert = self:new_rows(self.numbers)
        return
    end
    for _, entry in ipairs(self:sums()) do
        for _ = 1, math.abs(entry.sum) do
            table.insert(entry.sum > 0 and work.insert or work.delete_like, entry.row)
        end
    end
end

--- Kafka keeps no transactions together, so there a row goes only if it has not been replaced by another already.
---@param work mirror.Work
function Tally:settle_by_key(work)
    local sums, fields, indexes = self:sums(), self.layout.key_fields, {}
    for _, entry in ipairs(sums) do
        if entry.sum > 0 or entry.came_last then
            local key = values.key(fields, entry.row)
            indexes[key] = indexes[key] or #work.upsert + 1
            work.upsert[indexes[key]] = entry.row
        end
    end
    for _, entry in ipairs(sums) do
        if entry.sum < 0 and not indexes[values.key(fields, entry.row)] then
            table.insert(self.replica.ctx.journal and work.delete or work.delete_like, entry.row)
        end
    end
end

--- What to write, or nil if that has to wait for the end of the source's transaction.
---@param is_consistent boolean Whether the source's rows satisfied its keys at this point
---@return mirror.Work?
function Tally:take(is_consistent)
    local work = Pending.no_work(self.layout)
    if not self.layout.key[1] then
        work.stage = self:new_rows(self.staged)
        self:settle_without_key(work)
    elseif not is_consistent then
        self:spill()
        return nil
    elseif self.spilled == 0 then
        self:settle_by_key(work)
    else
        self:spill()
        local waiting, key = self:waiting(), {}
        for i, column in ipairs(self.layout.key) do
            key[i] = column.quoted
        end
        local list, existing = table.concat(key, ", "), SETTLED:format(waiting, waiting, EXISTS)
        local gone = "SELECT %s FROM (%s) AS gone EXCEPT SELECT %s FROM (%s) AS existing"
        work.delete = { query = gone:format(list, SETTLED:format(waiting, waiting, IS_GONE), list, existing) }
        work.upsert, work.afterwards = { query = existing }, "DROP TABLE " .. waiting
    end
    return work
end

return Tally
