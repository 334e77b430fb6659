-- Turns changes into writes. Of several changes to one row only the last is written, and a change of key is a delete
-- and a write.
local json = require("json")
local names = require("connectors.shared.names")
local place = require("connectors.shared.copy.place")
local tables = require("connectors.shared.copy.tables")
local tally = require("connectors.shared.copy.tally")
local watch = require("connectors.shared.copy.watch")

local batch = {}

--- What is written to one table. No id is there twice.
---@class copy.Group
---@field table copy.Table
---@field ids string[]
---@field rows (table|false)[] For each id, a row that is only good for `json.encode`, or false to delete it
---@field gone table<integer, table> For each that is deleted, the old row, of which only the key is sure to be there

---@class copy.Gathered: copy.Group
---@field index table<string, integer> The place of each id
---@field id_of fun(row: table): string
---@field keyless? cdc.Change[] The changes of a table without a key
---@field partial table<table, copy.Partial> The rows that lack values

--- An update does not send the large values that it leaves alone. The host fetches them, unless it is told not to, or
--- the row or the table has gone from the source since. They are then taken from the row as it was before.
---@class copy.Partial
---@field missing string[]
---@field id string The row's id before the change
---@field earlier? table|false The row before the change, if that is in this batch

--- Past this many rows that may lack a value, their table is backfilled at once.
local DOUBTS = 1000

---@param group copy.Gathered
---@param id string
---@param row table|false
---@param before? table
local function put(group, id, row, before)
    local i = group.index[id] or #group.ids + 1
    group.index[id], group.ids[i], group.rows[i], group.gone[i] = i, id, row, before
end

--- Fills in the unchanged values that came with the old row, and names the others.
---@param change cdc.Change
---@return string[]?
local function missing_of(change)
    local missing = {}
    for _, name in ipairs(change.unchanged) do
        change.after[name] = change.after[name] or change.before and change.before[name]
        missing[#missing + 1] = change.after[name] == nil and name or nil
    end
    return missing[1] and missing
end

---@param group copy.Gathered
---@param change cdc.Change
local function add(group, change)
    local before, after = change.before, change.after
    local missing = change.unchanged and missing_of(change)
    if group.keyless then
        return table.insert(group.keyless, change)
    end
    local id, old = after and group.id_of(after), before and group.id_of(before)
    if missing then
        group.partial[after] = { missing = missing, id = old or id, earlier = group.rows[group.index[old or id]] }
    end
    if old and old ~= id then
        put(group, old, false, before)
    end
    if id then
        put(group, id, after)
    end
end

--- A partial row with the values that can be found for it.
---@param group copy.Gathered
---@param row table
---@param stored table<string, copy.Found>
---@return table row
---@return boolean is_whole
local function complete(group, row, stored)
    local whole, partial = assert(json.decode(assert(json.encode(row)))), group.partial[row]
    local wanted = {}
    for _, name in ipairs(partial.missing) do
        wanted[name] = true
    end
    while next(wanted) and partial do
        local found = stored[partial.id]
        local earlier = partial.earlier and json.decode(assert(json.encode(partial.earlier))) or found and found.row or {}
        for name in pairs(wanted) do
            whole[name], wanted[name] = earlier[name], earlier[name] == nil or nil
        end
        partial = group.partial[partial.earlier]
    end
    return whole, not next(wanted)
end

--- Completes the group's rows, and notes which of them may be wrong. A later change usually replaces or deletes such a
--- row; if none does, the table is backfilled. The copy of a row's old key may be of a newer row, if the change has come
--- before.
---@param state copy.State
---@param group copy.Gathered
local function resolve(state, group)
    local target, ids, seen = group.table, {}, {}
    for _, partial in pairs(group.partial) do
        ids[#ids + 1] = partial.earlier == nil and not seen[partial.id] and partial.id or nil
        seen[partial.id] = true
    end
    local stored = ids[1] and state.store:get(target, ids) or {}
    local doubts, count = target.doubts or { since = os.time(), ids = {} }, 0
    for i, id in ipairs(group.ids) do
        local partial, is_whole = group.partial[group.rows[i]], true
        if partial then
            group.rows[i], is_whole = complete(group, group.rows[i], stored)
        end
        local is_doubtful = partial and (not is_whole or partial.id ~= id or doubts.ids[id]) or nil
        state.is_dirty = state.is_dirty or is_doubtful ~= doubts.ids[id]
        doubts.ids[id] = is_doubtful
    end
    for _ in pairs(doubts.ids) do
        count = count + 1
    end
    target.doubts = count > 0 and doubts or nil
    if count > DOUBTS then
        state:want(target, "values that its updates did not send could not be found")
    end
end

---@param state copy.State
---@param gathered copy.Gathered[]
---@param lane integer
---@param sequence string
local function write(state, gathered, lane, sequence)
    local groups, counts = {}, {}
    for _, group in ipairs(gathered) do
        if group.keyless then
            local notes = tally.count(state, group.table, group.keyless, function(...) put(group, ...) end)
            counts[#counts + 1] = notes.ids[1] and notes or nil
        end
        groups[#groups + 1] = group.ids[1] and group or nil
    end
    do
        local _ <close> = state:take_turn()
        for _, group in ipairs(groups) do
            watch.before_write(state, group, group.index)
            state:provide(group.table)
            if next(group.partial) or group.table.doubts then
                resolve(state, group)
            end
        end
        for _, notes in ipairs(counts) do
            state:provide(notes.table)
        end
        state:provide(state.notes)
        state:save()
    end
    local version = state:write(table.move(groups, 1, #groups, 1, {}), "lane-" .. lane, {}, sequence)
    if counts[1] then
        state.store:write(counts, version)
    end
    local _ <close> = state:take_turn()
    for _, group in ipairs(groups) do
        watch.after_write(state, group, version)
    end
end

--- The columns that each copy was last compared with. Changes share that list, so most need no comparison.
local compared = setmetatable({}, { __mode = "k" }) ---@type table<copy.Table, cdc.Column[]>

---@param state copy.State
---@param change cdc.Change
---@return copy.Gathered|false
local function new_group(state, change)
    local relation = change.schema .. "." .. change.table
    local target = state.saved.tables[relation]
    if not target or compared[target] ~= change.columns or place.covers(state.saved.altered[relation], change) then
        local _ <close> = state:take_turn()
        target = tables.for_change(state, change)
    end
    if not target then
        return false
    end
    compared[target] = change.columns
    local group = { table = target, ids = {}, rows = {}, gone = {}, index = {}, partial = {} }
    group.id_of, group.keyless = names.identifier(target.key, state.store.fits), #target.key == 0 and {} or nil
    return group
end

--- Whether two lists of columns are the same, though they may be different Lua tables.
---@param a cdc.Column[]
---@param b cdc.Column[]
---@return boolean
local function same_columns(a, b)
    local is_same = #a == #b
    for i = 1, is_same and #a or 0 do
        is_same = is_same and a[i].name == b[i].name and a[i].kind == b[i].kind
    end
    return is_same
end

---@param state copy.State
---@param changes cdc.Change[]
---@param ctx SinkContext
function batch.apply(state, changes, ctx)
    local gathered, by_relation, columns, last_live = {}, {}, {}, nil
    local function flush()
        write(state, gathered, ctx.lane or 1, place.sequence(ctx.journal and last_live and last_live.cursor))
        gathered, by_relation, columns = {}, {}, {}
    end
    for i = 1, #changes do
        local change = changes[i]
        local relation, op = change.relation, change.op
        local known = columns[relation]
        if known and (op == "truncate" or known ~= change.columns and not same_columns(known, change.columns)) then
            flush()
        end
        local group = by_relation[relation]
        if group == nil and (op == "truncate" or change.after or change.before) then
            group = new_group(state, change)
            by_relation[relation], columns[relation], gathered[#gathered + 1] = group, change.columns, group or nil
        end
        if group and op == "truncate" then
            local _ <close> = state:take_turn()
            tables.clear(state, group.table)
        elseif group then
            add(group, change)
        end
        last_live = op ~= "snapshot" and change or last_live
    end
    flush()
end

return batch
