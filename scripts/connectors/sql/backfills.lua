-- The beginning and the end of a backfill. Its rows are written like any change, and sweep.lua removes the others.
local batch = require("cdc.batch")
local companions = require("connectors.sql.companions")
local copies = require("connectors.sql.copies")
local failure = require("connectors.sql.failure")
local keys = require("connectors.sql.keys")
local names = require("connectors.sql.names")
local schema_events = require("connectors.sql.schema_events")
local sweep = require("connectors.sql.sweep")

local backfills = {}

--- A backfill names its tables as the source has them now, which may be ahead of the changes that have been applied.
---@param replica mirror.Replica
---@param source SinkTable
---@return mirror.Record?
local function find_record(replica, source)
    local records = replica.records
    return records:find(source) or records:with_id(source.table_id, replica.ctx.journal)
end

--- A backfill's rows come after every schema event that they reflect. If their table's record still has another name,
--- its rename was in a stretch of the journal that was passed over.
---@param replica mirror.Replica
---@param source mirror.Definition
function backfills.follow_missed_rename(replica, source)
    local records = replica.records
    for _, record in pairs(not records:find(source) and records.by_target or {}) do
        if record.backfill and record.backfill.relation == source.relation then
            copies.repair(replica, { record })
            failure.naming(source, schema_events.rename, replica, record, source)
            return
        end
    end
end

--- The rows that `moontail test` replays are not all of a table's, so nothing is swept for them.
---@param mirror mirror.Mirror
---@param sources SinkTable[]
function backfills.begin(mirror, sources)
    local replica = mirror.replica
    for group in copies.in_groups(sources) do
        local present, repaired, records = {}, {}, {}
        for i, source in ipairs(group) do
            present[i] = find_record(replica, source) or source
            repaired[#repaired + 1] = source.repairs and present[i] or nil
        end
        copies.provide(replica, repaired, true)
        copies.provide(replica, present, false)
        for i, source in ipairs(present) do
            records[i] = assert(replica.records:find(source))
        end
        local with_rows = copies.with_rows(replica, records)
        for i, source in ipairs(replica.ctx.journal and group or {}) do
            mirror.witnesses:forget(records[i])
            sweep.begin(replica, records[i], source, with_rows[records[i]] or false)
        end
        replica.checkpoint.state.wants_backfill = nil
        mirror:commit()
    end
end

--- A table that had no rows gets its definition here.
---@param mirror mirror.Mirror
---@param source SinkTable
---@param record mirror.Record
local function complete(mirror, source, record)
    local replica = mirror.replica
    backfills.follow_missed_rename(replica, source)
    if record.backfill and (record.backfill.marks or not replica.shapes[record]) then
        copies.repair(replica, { record })
    end
    if replica.records:find(source) == record and not replica:is_ahead() then
        copies.align(replica, mirror.constraints, source)
    end
    if record.backfill then
        mirror.lost_rows[record], record.is_rewritten, record.is_whole = true, nil, true
        sweep.finish(replica, mirror.constraints, record)
    end
end

--- The rows that the source has lost cannot be told from another sink's, so they stay until an operator asks.
---@param replica mirror.Replica
---@param source SinkTable
---@param record mirror.Record
local function report_unswept(replica, source, record)
    if source.removes and source.repairs and not source.requested and record.refill ~= source.backfill
        and replica.records:is_shared(record) then
        local reason = "another sink also fills this table, so rows that the source has lost are left in it"
        replica.ctx.needs_backfill(reason, source.relation)
    end
end

--- Ends the backfills of those tables that are still running.
---@param mirror mirror.Mirror
---@param sources SinkTable[]
---@param is_complete boolean
function backfills.finish(mirror, sources, is_complete)
    local replica = mirror.replica
    mirror.has_snapshot_rows = false
    for group in copies.in_groups(sources) do
        for _, source in ipairs(group) do
            local record = find_record(replica, source)
            local is_running = record and record.backfill and record.backfill.id == source.backfill
            if is_running and is_complete then
                failure.naming(source, complete, mirror, source, record)
            elseif record and is_running then
                companions.end_backfill(replica, record)
            end
            if record and is_complete then
                report_unswept(replica, source, record)
            end
        end
        mirror.due.restore, mirror.due.rows = nil, nil
        mirror:commit()
        for _, source in ipairs(group) do
            keys.retry(replica, find_record(replica, source))
        end
        replica:commit()
    end
end

--- The tags of the records whose rows with a NULL in their key this Lua state has removed.
---@type table<string, true>
local cleared_here = {}

--- SQLite lets a key be NULL. Such rows cannot be matched with the copy's, so a backfill replaces all of them. One
--- that resumes after a crash may repeat some, which look like new ones, so another backfill follows it.
---@param replica mirror.Replica
---@param layout mirror.Layout
---@param changes mirror.Changes
---@param i integer
function backfills.clear_keyless(replica, layout, changes, i)
    local record, lacks_key = layout.record, false
    local backfill = record.backfill
    for _, field in ipairs(backfill and layout.key_fields or {}) do
        local value, has_row = batch.get(changes.after, i, field)
        lacks_key = lacks_key or has_row and value == nil
    end
    if not (backfill and lacks_key) then
        return
    elseif not backfill.cleared_keyless then
        replica.tx:run(("DELETE FROM %s WHERE %s"):format(names.quoted(record.target), keys.lacking(record)))
        backfill.cleared_keyless, cleared_here[record.tag] = true, true
        replica.records:save(record)
    elseif changes.ops[i] == "snapshot" and not cleared_here[record.tag] then
        replica:want_backfill(record, "a resumed backfill may have repeated rows that have a NULL in their key")
    end
end

return backfills
