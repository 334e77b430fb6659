-- Keeps the destination's tables in step with the source's: their definitions, truncates and the sweeps of backfills.
-- All of it runs in a lane's turn, and may be repeated after a failure at any point.
local json = require("json")
local names = require("connectors.shared.names")
local checkpoint = require("connectors.shared.copy.checkpoint")
local tally = require("connectors.shared.copy.tally")
local watch = require("connectors.shared.copy.watch")

local tables = {}

---@alias copy.Definition cdc.Change|cdc.Table|SinkTable

--- The facts of a column that show in a row's JSON, and all those that a typed table may depend on.
local SHAPE = { "name", "id", "kind", "element" }
local TYPES = { "name", "id", "kind", "element", "type", "precision", "scale", "not_null" }

---@param target copy.Table
---@param facts string[]
---@return string
local function signature(target, facts)
    local parts = {}
    for _, column in ipairs(target.columns) do
        for _, fact in ipairs(facts) do
            table.insert(parts, column[fact] or false)
        end
    end
    for _, column in ipairs(target.key) do
        table.insert(parts, column.name)
    end
    return assert(json.encode(parts))
end

--- Whether rows have the same ids under both definitions, as they do when a key's column is renamed.
---@param old copy.Table
---@param new copy.Table
---@return boolean
local function keeps_ids(old, new)
    for i, column in ipairs(new.key) do
        local was = old.key[i]
        if not was or was.kind ~= column.kind or was.id ~= column.id then
            return false
        end
    end
    return #old.key == #new.key and (#new.key > 0 or signature(old, SHAPE) == signature(new, SHAPE))
end

---@param source copy.Definition|copy.Table
---@return string
local function relation_of(source)
    return source.schema .. "." .. source.table
end

---@param state copy.State
---@param source copy.Definition
---@return copy.Table
local function describe(state, source)
    local name = state.store:name(source.schema, source.table)
    local target = { name = name, schema = source.schema, table = source.table, witnesses = {} }
    target.columns, target.key = source.columns, names.key_of(source)
    return target
end

--- A table's copy. A new one has no definition yet.
---@param state copy.State
---@param source copy.Definition
---@return copy.Table
local function find(state, source)
    local target = state.saved.tables[relation_of(source)]
    if not target then
        target = describe(state, source)
        target.columns, target.key = nil, nil
        state.saved.tables[relation_of(source)], state.is_dirty = target, true
    end
    return target
end

---@param state copy.State
---@param target copy.Table
local function forget_counts(state, target)
    if target.key and #target.key == 0 then
        state:drop(tally.table(state, target))
    end
end

--- Removes every row but those that `on_drop` keeps.
---@param state copy.State
---@param target copy.Table
function tables.clear(state, target)
    local version = state:next_version()
    watch.before_sweep(state, target, version)
    state:provide(target)
    if state.store.mark then
        state.store:mark(target)
    end
    state.store:sweep(target, version)
    forget_counts(state, target)
end

--- Puts the rows below a version out of the reach of sweeps.
---@param state copy.State
---@param target copy.Table
---@param version integer
---@param bounds? cdc.Bound[][]
local function spare(state, target, version, bounds)
    if state.store.spare then
        state.store:spare(target, version, bounds)
    end
    target.floor, target.spares = not bounds and version or target.floor, nil
end

--- A table has given up its name. If rows stay under it, so does what is known of them.
---@param state copy.State
---@param target copy.Table
---@param keeps boolean Whether its rows stay
local function vacate(state, target, keeps)
    local store, version = state.store, state:next_version()
    watch.before_sweep(state, target, version)
    forget_counts(state, target)
    if keeps and store.set_aside then
        store:set_aside(target)
        target.floor = nil
    elseif keeps then
        if store.mark then
            store:mark(target)
        end
        spare(state, target, version)
    elseif target.floor and target.columns then
        tables.clear(state, target)
    elseif not target.floor then
        state:drop(target)
    end
    local left = { name = target.name, schema = target.schema, table = target.table, witnesses = {} }
    left.floor = target.floor
    state.saved.tables[relation_of(target)] = left.floor and left
    state.provided[target.name], state.unasked[relation_of(target)] = nil, nil
end

--- Brings a copy to a definition. A store that cannot alter a table in place has its rows written again.
---@param state copy.State
---@param target copy.Table
---@param source copy.Definition
---@return copy.Table
local function alter(state, target, source)
    local store, new = state.store, describe(state, source)
    local is_renamed = relation_of(new) ~= relation_of(target)
    if not is_renamed and target.columns and signature(new, TYPES) == signature(target, TYPES) then
        return target
    end
    local displaced = is_renamed and state.saved.tables[relation_of(new)]
    local is_whole = not is_renamed and (not target.columns or signature(new, SHAPE) == signature(target, SHAPE))
    if store.alter and target.columns then
        if displaced and displaced.columns and store.set_aside then
            vacate(state, displaced, true)
        end
        state:provide(target)
        is_whole = store:alter(target, new) and keeps_ids(target, new) and not (is_renamed and #new.key == 0)
        if is_renamed then
            forget_counts(state, target)
        end
        state.provided[target.name], state.saved.tables[relation_of(target)] = nil, nil
        state.unasked[relation_of(target)] = nil
    elseif is_renamed then
        vacate(state, target, false)
        target = displaced or find(state, source)
    end
    target.name, target.schema, target.table = new.name, new.schema, new.table
    target.columns, target.key = new.columns, new.key
    state.saved.tables[relation_of(new)], state.provided[new.name], state.is_dirty = target, nil, true
    if not is_whole or target.wants then
        state:want(target, is_renamed and "it has a new name" or "its columns have changed")
    end
    return target
end

--- Returns the copy that a change goes to, or nil if the change is to be left out. A replay or a dead letter can bring
--- a change that is older than its table's last schema event. Its columns may no longer fit the copy, so a backfill
--- brings its row instead.
---@param state copy.State
---@param change cdc.Change
---@return copy.Table?
function tables.for_change(state, change)
    local target = state.saved.tables[relation_of(change)]
    if not checkpoint.covers(state.saved.altered[relation_of(change)], change) then
        return alter(state, find(state, change), change)
    elseif target and target.columns and not target.wants then
        state:want(target, "a change came from before its last migration")
    end
    return nil
end

---@param state copy.State
---@param event cdc.Change
function tables.schema_changed(state, event)
    local saved, keeps = state.saved, state.ctx.config.on_drop == "keep"
    local former = event.previous or event
    local target = saved.tables[relation_of(former)]
    if checkpoint.covers(saved.altered[relation_of(event)], event) then
        return
    elseif not event.dropped then
        local before = target and target.columns and signature(target, TYPES)
        target = alter(state, target or find(state, event), event)
        target.spares = keeps and event.rows == "removed" or target.spares
        if target.uncaptured then
            target.uncaptured = nil
            state:want(target, "it is captured again")
        end
        state:provide(target)
        local is_same = before == signature(target, TYPES) and relation_of(former) == relation_of(event)
        if is_same and event.rows == "same" then
            return
        end
    elseif target and event.uncaptured then
        target.uncaptured, target.backfill, target.wants, target.witnesses = true, nil, nil, {}
    elseif target then
        vacate(state, target, keeps)
    end
    local reached = checkpoint.of(event) --[[@as copy.Alteration]]
    reached.version = state:next_version()
    saved.altered[relation_of(former)], saved.altered[relation_of(event)] = reached, reached
    state.is_dirty = true
end

--- A backfill's definitions may be ahead of the changes, so none is taken from its beginning.
---@param state copy.State
---@param sources SinkTable[]
function tables.begin_backfill(state, sources)
    for _, source in ipairs(sources) do
        local target = find(state, source)
        if #names.key_of(source) == 0 then
            state:drop(tally.table(state, target))
        end
        local marked = state.store.mark and state.store:mark(target)
        target.backfill = { id = source.backfill, version = state:next_version(), marked = marked }
        if not source.where then
            target.wants, target.doubts, state.unasked[relation_of(source)] = nil, nil, nil
        end
        state.provided[target.name], state.is_dirty = nil, true
        state.ctx.heartbeat()
    end
    state.saved.wants = state.unasked[true]
end

--- Removes the rows that a complete backfill did not bring.
---@param state copy.State
---@param sources SinkTable[]
---@param is_complete boolean
function tables.end_backfill(state, sources, is_complete)
    for _, source in ipairs(sources) do
        local target = state.saved.tables[relation_of(source)]
        local backfill = target and target.backfill
        if backfill and backfill.id == source.backfill then
            if is_complete then
                state:provide(target.columns and target or alter(state, target, source))
                watch.before_sweep(state, target, backfill.version)
            end
            if is_complete and (target.spares or source.bounds and state.ctx.config.on_drop == "keep") then
                spare(state, target, backfill.version, source.bounds)
            elseif is_complete then
                state.store:sweep(target, backfill.version, source.bounds)
            end
            target.backfill, state.is_dirty = nil, true
            state.ctx.heartbeat()
        end
    end
end

return tables
