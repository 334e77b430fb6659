-- Repeats in the replica what a schema event says of a table. The host starts any backfill that its rows need.
local Migration = require("connectors.sql.migration")
local bounds = require("connectors.sql.bounds")
local columns = require("connectors.sql.columns")
local companions = require("connectors.sql.companions")
local copies = require("connectors.sql.copies")
local names = require("connectors.sql.names")

local schema_events = {}

---@param replica mirror.Replica
---@param record mirror.Record
local function forget(replica, record)
    companions.end_backfill(replica, record)
    companions.spare_none(replica, record)
    replica.records:remove(record)
    replica:forget_shapes(record)
end

--- A table that is no longer written must not hold back the rows of those that are, so its foreign keys go.
---@param replica mirror.Replica
---@param target mirror.Target
local function drop_foreign_keys(replica, target)
    for _, constraint in ipairs(replica.engine.foreign_keys(replica.tx, target)) do
        replica.tx:run(constraint.drop)
    end
end

---@param replica mirror.Replica
---@param target mirror.Target
---@param why string
local function set_aside(replica, target, why)
    local aside = replica:table_aside(target)
    replica.engine.rename_table(replica.tx, target, aside)
    replica.ctx.logger:info("a table is set aside: " .. why, { table = names.quoted(target), as = aside.name })
end

--- Whether the copy has a column whose values the mirror did not write.
---@param replica mirror.Replica
---@param record mirror.Record
---@return boolean
local function has_other_columns(replica, record)
    local others = 0
    for _, column in ipairs(replica:shape(record).columns) do
        others = others + (column.generated and 0 or 1)
    end
    for _, column in ipairs(record.columns) do
        local found = replica:column(record, column.name)
        others = others - (found and not found.generated and 1 or 0)
    end
    return others > 0
end

--- A table that holds rows of others stays where it is. So does one without an identity, which the source dropped
--- before the upgrade from 0.1.0.
---@param replica mirror.Replica
---@param record mirror.Record
---@param event cdc.Change
local function drop(replica, record, event)
    local keeps, target = replica.ctx.config.on_drop == "keep", record.target
    local stays = not replica:shape(record) or event.table_id == 0 or replica.records:is_shared(record)
        or record.has_spared and not keeps
    if not stays then
        drop_foreign_keys(replica, target)
        if keeps or has_other_columns(replica, record) or not replica.tx:try("DROP TABLE " .. names.quoted(target)) then
            set_aside(replica, target, "its source was dropped")
        end
    end
    forget(replica, record)
    replica:forget_shapes()
end

--- Moves a copy to the name that its table now has, and says whether it could. One that another sink fills stays.
---@param replica mirror.Replica
---@param record mirror.Record
---@param source mirror.Definition
---@return boolean
function schema_events.rename(replica, record, source)
    local displaced, from = replica.records:find(source), record.target
    if displaced then
        forget(replica, displaced)
        -- A backfill that began ahead of this event made an empty copy, perhaps of a still later table of that name.
        if not (displaced.uncaptured or displaced.is_adopted or displaced.has_rows) then
            replica.tx:queue("DROP TABLE " .. names.quoted(displaced.target))
        end
    end
    if replica.records:is_shared(record) then
        forget(replica, record)
        return false
    end
    replica.records:remove(record)
    local named = { schema = source.schema, table = source.table, relation = source.relation }
    named.has_lsn = not record.from_sqlite
    record.schema, record.table, record.target = source.schema, source.table, copies.target_for(replica, named)
    if replica.records:id_of(from) ~= replica.records:id_of(record.target) and replica:has_table(record.target) then
        if replica.records:is_shared(record) then
            forget(replica, record)
            return false
        end
        set_aside(replica, record.target, "another table takes its name")
    end
    if record.target.schema ~= from.schema then
        replica.engine.make_schema(replica.tx, record.target.schema)
    end
    replica.engine.rename_table(replica.tx, from, record.target)
    replica.records:save(record)
    replica:forget_shapes(record)
    return true
end

--- A table that comes back may have another name by now. It has missed changes, so rows that are only added would not
--- make its copy right.
---@param replica mirror.Replica
---@param constraints mirror.Constraints
---@param event cdc.Change
local function join(replica, constraints, event)
    local renamed = replica.records:with_id(event.table_id or 0, replica.ctx.journal)
    if renamed and renamed.uncaptured and renamed ~= replica.records:find(event) then
        copies.repair(replica, { renamed })
        schema_events.rename(replica, renamed, event)
    end
    local is_back = replica.records:find(event) ~= nil
    copies.provide(replica, { event }, false)
    local record = copies.align(replica, constraints, event)
    if is_back and event.rows ~= "unknown" and next(copies.with_rows(replica, { record })) then
        replica:want_backfill(record, "it is captured again")
    end
end

---@param replica mirror.Replica
---@param constraints mirror.Constraints
---@param event cdc.Change
local function alter(replica, constraints, event)
    local previous = event.previous --[[@as cdc.Change]]
    previous.commit_lsn = event.commit_lsn
    copies.provide(replica, { previous }, true)
    local record = copies.align(replica, constraints, previous)
    local is_renamed = previous.schema ~= event.schema or previous.table ~= event.table
    if is_renamed and not schema_events.rename(replica, record, event) then
        join(replica, constraints, event)
        replica:want_backfill(assert(replica.records:find(event)), "it has a new name")
        return
    elseif not columns.match(replica, record, event) then
        Migration.run(replica, constraints, record, event)
    end
    if event.rows == "removed" and replica.ctx.config.on_drop == "keep" then
        companions.spare(replica, record, true, bounds.condition(replica, record, { event.bounds or {} }) or "true")
    end
    record.table_id, record.is_rewritten = event.table_id, event.rows ~= "same" or record.is_rewritten
    replica.records:save(record)
end

---@param replica mirror.Replica
---@param constraints mirror.Constraints
---@param event cdc.Change
function schema_events.apply(replica, constraints, event)
    constraints:leave()
    if event.previous then
        return constraints:keep_across(function() alter(replica, constraints, event) end)
    elseif not event.dropped then
        return join(replica, constraints, event)
    elseif replica.checkpoint.state.took_over and not replica.records:find(event) then
        copies.provide(replica, { event }, true)
    end
    local record = replica.records:find(event)
    if record and event.uncaptured then
        record.uncaptured, record.wants_backfill = true, nil
        companions.end_backfill(replica, record)
    elseif record then
        drop(replica, record, event)
    end
end

return schema_events
