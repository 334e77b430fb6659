-- Removes, at the end of a backfill, the rows that it did not bring.
--
-- While a table with a key is backfilled, the key of every row that comes is noted in its `seen` companion. For a table
-- without a key that companion takes the rows themselves, and they replace the copy's in one transaction. A copy that
-- is empty at the start has no rows to remove, so it notes nothing.
local bounds = require("connectors.sql.bounds")
local companions = require("connectors.sql.companions")
local keys = require("connectors.sql.keys")
local names = require("connectors.sql.names")
local statements = require("connectors.sql.statements")

---@class mirror.Backfill
---@field id any
---@field relation? string What it calls the table
---@field marks? true Whether it has a `seen` companion
---@field requested? true
---@field bounds? cdc.Bound[][]
---@field cleared_keyless? true Whether the rows with a NULL in their key have been removed, to come again

local sweep = {}

local KEY_TRIES = 10

---@param replica mirror.Replica
---@param record mirror.Record
---@param source SinkTable
---@param has_rows boolean
function sweep.begin(replica, record, source, has_rows)
    companions.end_backfill(replica, record)
    record.backfill = { id = source.backfill, requested = source.requested, bounds = source.bounds }
    record.backfill.relation = source.relation
    record.backfill.marks, record.has_rows, record.last_row = has_rows or nil, has_rows or nil, nil
    if not source.bounds then
        record.wants_backfill, record.was_swept, record.refill = nil, nil, record.was_swept and source.backfill
    end
    if has_rows then
        replica.tx:queue(("CREATE TABLE %s AS SELECT %s FROM %s LIMIT 0"):format(
            companions.name(replica, record, "seen"), table.concat(companions.columns(record), ", "),
            names.quoted(record.target)))
    else
        companions.spare_none(replica, record)
    end
end

--- Deletes the rows that meet a condition and are not spared.
---@param replica mirror.Replica
---@param record mirror.Record
---@param condition string
local function delete_unspared(replica, record, condition)
    local name, spared = names.quoted(record.target), companions.name(replica, record, "spared")
    if record.has_spared and not record.key[1] then
        local rows = ("(SELECT * FROM %s WHERE %s)"):format(spared, condition)
        replica.tx:run(statements.match_rows(replica, name, companions.columns(record), rows, "keep", condition))
        return
    elseif record.has_spared then
        condition = condition .. " AND NOT " .. companions.lists(replica, record, "spared")
    end
    replica.tx:run(("DELETE FROM %s WHERE %s"):format(name, condition))
end

--- Stops sparing the rows that meet a condition.
---@param replica mirror.Replica
---@param record mirror.Record
---@param condition string
local function release(replica, record, condition)
    if record.has_spared then
        local spared = companions.name(replica, record, "spared")
        replica.tx:run(("DELETE FROM %s WHERE %s"):format(spared, condition))
        if not replica.tx:query(("SELECT 1 AS found FROM %s LIMIT 1"):format(spared))[1] then
            companions.spare_none(replica, record)
        end
    end
end

---@param replica mirror.Replica
---@param record mirror.Record
---@param within string? nil to remove nothing
local function sweep_by_key(replica, record, within)
    local key, seen = table.concat(companions.columns(record), ", "), companions.name(replica, record, "seen")
    release(replica, record, ("(%s) IN (SELECT %s FROM %s)"):format(key, key, seen))
    if within then
        within = record.backfill.cleared_keyless and ("%s AND NOT (%s)"):format(within, keys.lacking(record)) or within
        delete_unspared(replica, record, ("%s AND NOT %s"):format(within, companions.lists(replica, record, "seen")))
    end
end

---@param replica mirror.Replica
---@param record mirror.Record
---@param within string? nil to remove nothing, and only add the rows that the copy lacks
local function replace_rows(replica, record, within)
    local tx, name, columns = replica.tx, names.quoted(record.target), companions.columns(record)
    local seen, spared = companions.name(replica, record, "seen"), companions.name(replica, record, "spared")
    if record.has_spared then
        tx:run(statements.match_rows(replica, spared, columns, name, "keep", "true"))
        tx:run(statements.match_rows(replica, spared, columns, seen, "delete", "true"))
        release(replica, record, "false")
    end
    if within then
        delete_unspared(replica, record, within)
    else
        tx:run(statements.match_rows(replica, seen, columns, name, "delete", "true"))
    end
    local written = {}
    for i, column in ipairs(record.columns) do
        written[#written + 1] = not replica:column(record, column.name).generated and columns[i] or nil
    end
    local list = table.concat(written, ", ")
    tx:run(("INSERT INTO %s (%s) %s SELECT %s FROM %s"):format(name, list, replica.engine.insert_as_given, list, seen))
end

--- Which rows a backfill may remove, as a condition: nil for none.
---@param replica mirror.Replica
---@param record mirror.Record
---@return string?
local function reach(replica, record)
    local backfill = record.backfill --[[@as mirror.Backfill]]
    if not backfill.requested and replica.records:is_shared(record) then
        return nil
    end
    local within = bounds.condition(replica, record, backfill.bounds or { {} })
    if not within then
        replica:want_backfill(record, "its copy cannot be tested for the bounds of a partition")
    end
    return within
end

---@param replica mirror.Replica
---@param constraints mirror.Constraints
---@param record mirror.Record
function sweep.finish(replica, constraints, record)
    local backfill = record.backfill --[[@as mirror.Backfill]]
    if backfill.marks then
        constraints:enter_unchecked(record)
        if backfill.requested then
            release(replica, record, "moontail_kept = 0")
        end
        local remove = record.key[1] and sweep_by_key or replace_rows
        remove(replica, record, reach(replica, record))
        constraints:leave()
        if backfill.requested and replica.records:is_shared(record) then
            replica.records:alert_others(record, replica.checkpoint.name, "another sink's backfill swept their table")
        end
        if record.has_spared and replica.ctx.config.on_drop ~= "keep" then
            replica.ctx.logger:warn("this table has rows that the mirror did not write and the source lacks; "
                .. "`moontail subscription snapshot` removes them", { table = names.quoted(record.target) })
        end
        record.has_rows = nil
    end
    keys.try_to_ensure(replica, record, KEY_TRIES)
    companions.end_backfill(replica, record)
end

--- Empties a copy, but for the rows of the partitions that it keeps.
---@param replica mirror.Replica
---@param constraints mirror.Constraints
---@param record mirror.Record
function sweep.truncate(replica, constraints, record)
    constraints:enter_unchecked(record)
    release(replica, record, "moontail_kept = 0")
    -- Postgres truncates no table that a foreign key refers to, or that has a deferred check waiting.
    local shape = replica:shape(record)
    local may_truncate = replica.engine.name == "postgres" and not (record.has_spared or shape.has_foreign_keys)
    for _, unique in ipairs(shape.uniques) do
        may_truncate = may_truncate and not unique.deferrable
    end
    if may_truncate then
        replica.tx:run("TRUNCATE " .. names.quoted(record.target))
    else
        delete_unspared(replica, record, "true")
    end
    if replica.records:is_shared(record) then
        replica.records:alert_others(record, replica.checkpoint.name, "another sink's source truncated their table")
    end
    record.has_rows = nil
    replica.records:save(record)
end

return sweep
