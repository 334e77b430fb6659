-- The two tables that can accompany a copy. Each has the copy's key, or all of its columns if it has no key, and every
-- change to those columns is repeated in them.
--
--   moontail_seen_TAG     the rows that have come since a backfill began
--   moontail_spared_TAG   the rows that a sweep must leave: those that the table had before the mirror came, and, with
--                         moontail_kept = 1, those that `on_drop: keep` holds on to
local names = require("connectors.sql.names")
local sql = require("sql")

local companions = {}

---@param replica mirror.Replica
---@param record mirror.Record
---@param role "seen"|"spared"
---@return mirror.Target
function companions.target(replica, record, role)
    return { schema = replica.schema, name = ("moontail_%s_%s"):format(role, record.tag) }
end

---@param replica mirror.Replica
---@param record mirror.Record
---@param role "seen"|"spared"
---@return string
function companions.name(replica, record, role)
    return names.quoted(companions.target(replica, record, role))
end

--- The quoted names of the columns that tell a copy's rows apart.
---@param record mirror.Record
---@return string[]
function companions.columns(record)
    local quoted = {}
    for i, name in ipairs(record.key) do
        quoted[i] = sql.quote_ident(name)
    end
    for i, column in ipairs(record.key[1] and {} or record.columns) do
        quoted[i] = sql.quote_ident(column.name)
    end
    return quoted
end

--- The copy, and then those of its companions that have a column.
---@param replica mirror.Replica
---@param record mirror.Record
---@param name string
---@return mirror.Target[]
function companions.holders(replica, record, name)
    local targets, is_held = { record.target }, not record.key[1]
    for _, key in ipairs(record.key) do
        is_held = is_held or key == name
    end
    if is_held and record.backfill and record.backfill.marks then
        table.insert(targets, companions.target(replica, record, "seen"))
    end
    if is_held and record.has_spared then
        table.insert(targets, companions.target(replica, record, "spared"))
    end
    return targets
end

--- Ends a table's backfill, finished or not.
---@param replica mirror.Replica
---@param record mirror.Record
function companions.end_backfill(replica, record)
    if record.backfill and record.backfill.marks then
        replica.tx:queue("DROP TABLE IF EXISTS " .. companions.name(replica, record, "seen"))
    end
    record.backfill = nil
    replica.records:save(record)
end

---@param replica mirror.Replica
---@param record mirror.Record
function companions.spare_none(replica, record)
    if record.has_spared then
        replica.tx:queue("DROP TABLE IF EXISTS " .. companions.name(replica, record, "spared"))
    end
    record.has_spared = nil
    replica.records:save(record)
end

--- Lists the copy's rows that meet a condition as not to be swept.
---@param replica mirror.Replica
---@param record mirror.Record
---@param is_kept boolean
---@param condition string
function companions.spare(replica, record, is_kept, condition)
    local spared, columns = companions.name(replica, record, "spared"), table.concat(companions.columns(record), ", ")
    local write = record.has_spared and ("INSERT INTO %s (%s, moontail_kept)"):format(spared, columns)
        or ("CREATE TABLE %s AS"):format(spared)
    replica.tx:run(("%s SELECT %s, %d AS moontail_kept FROM %s WHERE %s")
        :format(write, columns, is_kept and 1 or 0, names.quoted(record.target), condition))
    record.has_spared = true
    replica.records:save(record)
end

--- A condition on the copy that holds for the rows whose key is in a companion.
---@param replica mirror.Replica
---@param record mirror.Record
---@param role "seen"|"spared"
---@return string
function companions.lists(replica, record, role)
    local columns, same = companions.columns(record), {}
    for i, column in ipairs(columns) do
        same[i] = ("listed.%s %s %s.%s"):format(column, replica.engine.equals, names.quoted(record.target), column)
    end
    replica.tx:run(replica.engine.prepare_join(companions.target(replica, record, role), columns))
    return ("EXISTS (SELECT 1 FROM %s AS listed WHERE %s)")
        :format(companions.name(replica, record, role), table.concat(same, " AND "))
end

return companions
