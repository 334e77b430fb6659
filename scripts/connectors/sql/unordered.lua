-- Follows a table's columns through Kafka, where its definitions come in no order.
--
-- Values go to columns by identity, so order decides only the names, which are those of the latest definition. A
-- message with an earlier one is *late*, and renames nothing. A column that a definition lacks stays in the copy as a
-- *former* column, for the messages that have it.
local batch = require("cdc.batch")
local names = require("connectors.sql.names")

local unordered = {}

--- A change as the definition of its table. From Kafka it has the table's identity too, which no schema event brings.
---@param replica mirror.Replica
---@param changes cdc.Change[]
---@param i integer
---@return cdc.Change
function unordered.definition(replica, changes, i)
    local change = batch.head(changes, i)
    change.table_id = not replica.ctx.journal and batch.table_id(changes, i) or nil
    return change
end

--- Where a change stands among its source's, as text that sorts. A commit time has no trailing zeros, so its `Z` would
--- put a shorter one after a longer one.
---@param source mirror.Definition
---@return string
function unordered.position(source)
    local high, low = (source.lsn or "0/0"):match("(%x+)/(%x+)")
    local commit_time = (source.commit_time or ""):gsub("Z$", "")
    return ("%s %08x%08x"):format(commit_time, tonumber(high, 16), tonumber(low, 16))
end

---@param record mirror.Record
---@param source mirror.Definition
---@return boolean
function unordered.is_late(record, source)
    return unordered.position(source) <= (record.named_at or "")
end

--- Whether a message's columns have identities that can be compared with a record's. Debezium's have none, and
--- another shard's, or those of a table that was made again, are another table's.
---@param record mirror.Record
---@param source mirror.Definition
---@return boolean
function unordered.has_ids(record, source)
    for _, list in ipairs({ record.columns, source.columns }) do
        for _, column in ipairs(list) do
            if (column.id or 0) == 0 then
                return false
            end
        end
    end
    return not record.journal and (source.table_id or 0) ~= 0
        and (record.table_id or source.table_id) == source.table_id
end

--- The columns that the mirror has filled in a copy, the former ones too.
---@param replica mirror.Replica
---@param record mirror.Record
---@return mirror.RecordColumn[]
local function known_columns(replica, record)
    local known = table.move(record.columns, 1, #record.columns, 1, {})
    for _, column in ipairs(record.former or {}) do
        known[#known + 1] = replica:column(record, column.name) and column or nil
    end
    return known
end

--- Pairs a message's columns with the copy's, and names those whose names are not to follow their fields.
---@param migration mirror.Migration
---@param described mirror.RecordColumn[]
---@param is_late boolean
---@return mirror.RecordColumn[] former
function unordered.pair(migration, described, is_late)
    local replica, record = migration.replica, migration.record
    local engine, known, by_id, by_name = replica.engine.name, known_columns(replica, record), {}, {}
    for _, old in ipairs(known) do
        by_id[old.id], by_name[names.fold(engine, old.name)] = old, old
    end
    for _, new in ipairs(described) do
        local old, holder = by_id[new.id], by_name[names.fold(engine, new.field)]
        by_id[new.id] = nil
        if is_late then
            migration.twins[new], new.name = old, old and old.name or holder and migration:name_aside(new.field)
        elseif old and not holder and replica:column(record, new.field) then
            -- Someone has given the copy the new name already, and that column may hold the values.
            table.insert(migration.dropped, old)
        else
            migration.twins[new] = old
        end
    end
    local former = {}
    for _, old in ipairs(known) do
        if by_id[old.id] then
            table.insert(former, old)
            table.insert(migration.dropped, old)
        end
    end
    return former
end

return unordered
