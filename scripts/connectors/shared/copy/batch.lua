-- Turns changes into writes. Of several changes to one row only the last is written, and a change of key is a delete
-- and a write.
local Group = require("connectors.shared.copy.group")
local json = require("json")
local lists = require("cdc.batch")
local names = require("connectors.shared.names")
local checkpoint = require("connectors.shared.copy.checkpoint")
local tables = require("connectors.shared.copy.tables")
local tally = require("connectors.shared.copy.tally")
local watch = require("connectors.shared.copy.watch")

local batch = {}

---@class copy.Gathered: copy.Group
---@field columns cdc.Column[] Of its changes
---@field id_of fun(rows: table[], i: integer): string?
---@field keyless? cdc.Change[] The changes of a table without a key
---@field partial table<string, copy.Partial> The rows that lack values, by id

--- An update does not send the large values that it leaves alone. The host fetches them, unless it is told not to, or
--- the row or the table has gone from the source since. They are then taken from the row as it was before.
---@class copy.Partial
---@field missing string[]
---@field id string The row's id before the change
---@field text? string|false The row before the change, if that is in this batch
---@field earlier? copy.Partial What that row lacks in turn

--- Past this many rows that may lack a value, their table is backfilled at once.
local DOUBTS = 1000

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

--- Adds an update that left values out, or a change of a table without a key.
---@param group copy.Gathered
---@param change cdc.Change
local function add_unusual(group, change)
    local missing = change.unchanged and missing_of(change)
    if group.keyless then
        return table.insert(group.keyless, change)
    end
    local id = assert(group.id_of({ change.after }, 1))
    local old = change.before and group.id_of({ change.before }, 1) or id
    local partial = { missing = missing, id = old, text = group.texts[group.index[old]], earlier = group.partial[old] }
    if old ~= id then
        group:put(old, false, change.before)
    end
    group:put_row(id, change.after)
    group.partial[old], group.partial[id] = nil, nil
    group.partial[id] = missing and partial
end

--- A partial row with the values that can be found for it.
---@param text string
---@param partial copy.Partial?
---@param stored table<string, copy.Found>
---@return table row
---@return boolean is_sure
local function complete(text, partial, stored)
    local row, wanted = assert(json.decode(text)), {}
    for _, name in ipairs(assert(partial).missing) do
        wanted[name] = true
    end
    while next(wanted) and partial do
        local found = partial.text == nil and stored[partial.id]
        local earlier = partial.text and json.decode(partial.text) or found and found.row or {}
        for name in pairs(wanted) do
            row[name], wanted[name] = earlier[name], earlier[name] == nil or nil
        end
        partial = partial.earlier
    end
    return row, not next(wanted)
end

--- The first of the partial rows that led to this one.
---@param partial copy.Partial
---@return copy.Partial
local function first_of(partial)
    local earlier = partial.earlier
    if earlier then
        return first_of(earlier)
    end
    return partial
end

--- Completes the group's rows, and notes which of them may be wrong. A later change usually replaces or deletes such a
--- row; if none does, the table is backfilled. The copy of a row's old key may be of a newer row, if the change has
--- come before.
---@param state copy.State
---@param group copy.Gathered
local function resolve(state, group)
    local target, ids = group.table, {}
    for _, partial in pairs(group.partial) do
        ids[#ids + 1] = first_of(partial).text == nil and first_of(partial).id or nil
    end
    local stored = ids[1] and state.store:get(target, ids) or {}
    local doubts, count = target.doubts or { since = os.time(), ids = {} }, 0
    for i, id in ipairs(group.ids) do
        local partial, is_doubtful = group.partial[id], nil
        if partial then
            local row, is_sure = complete(group.texts[i] --[[@as string]], partial, stored)
            group:put_row(id, row)
            is_doubtful = not is_sure or first_of(partial).id ~= id or doubts.ids[id]
        end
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
---@param ctx SinkContext
---@param sequence string
local function write(state, gathered, ctx, sequence)
    local groups, counts = {}, {}
    for _, group in ipairs(gathered) do
        if group.keyless then
            local notes = tally.count(state, group, group.keyless, ctx.redriven)
            counts[#counts + 1] = notes.ids[1] and notes or nil
        end
        groups[#groups + 1] = group.ids[1] and group or nil
    end
    do
        local _ <close> = state:take_turn()
        for _, group in ipairs(groups) do
            watch.before_write(state, group)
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
    local version = state:write(table.move(groups, 1, #groups, 1, {}), "lane-" .. (ctx.lane or 1), {}, sequence)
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
---@param afters table[]
---@param befores table[]
---@return copy.Gathered|false
local function new_group(state, change, afters, befores)
    local relation = change.schema .. "." .. change.table
    local target = state.saved.tables[relation] ---@type copy.Table?
    if not target or compared[target] ~= change.columns or checkpoint.covers(state.saved.altered[relation], change) then
        local _ <close> = state:take_turn()
        target = tables.for_change(state, change)
    end
    if not target then
        return false
    end
    compared[target] = change.columns
    local group = Group.new(target, afters, befores) --[[@as copy.Gathered]]
    group.columns, group.partial, group.keyless = change.columns, {}, #target.key == 0 and {} or nil
    group.id_of = names.identifier(target.key, state.store.fits)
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

--- Most changes are never built as tables: their keys and their JSON come straight from the host's batch.
---@param state copy.State
---@param changes cdc.Change[]
---@param ctx SinkContext
function batch.apply(state, changes, ctx)
    local afters, befores = lists.rows(changes, "after"), lists.rows(changes, "before")
    local ops, relations = lists.pluck(changes, "op"), lists.pluck(changes, "relation")
    local columns, unchanged = lists.pluck(changes, "columns"), lists.pluck(changes, "unchanged")
    local texts, gathered, by_relation, last = lists.encode_each(afters), {}, {}, nil
    local function flush()
        write(state, gathered, ctx, checkpoint.sequence(ctx.journal and last and changes[last].cursor))
        gathered, by_relation = {}, {}
    end
    for i = 1, #changes do
        local op, group = ops[i], by_relation[relations[i]]
        local differs = group and group.columns ~= columns[i] and not same_columns(group.columns, columns[i])
        if differs or group and op == "truncate" then
            flush()
            group = nil
        end
        if not group and op ~= "message" then
            group = new_group(state, changes[i], afters, befores)
            by_relation[relations[i]], gathered[#gathered + 1] = group, group or nil
        end
        if group and op == "truncate" then
            local _ <close> = state:take_turn()
            tables.clear(state, group.table)
        elseif group and (group.keyless or unchanged[i]) then
            add_unusual(group, changes[i])
        elseif group then
            local id = op ~= "delete" and group.id_of(afters, i)
            local old = (op == "delete" or op == "update") and group.id_of(befores, i)
            if old and old ~= id then
                group:put(old, false, i)
                group.partial[old] = nil
            end
            if id then
                group:put(id, texts[i], i)
                group.partial[id] = nil
            end
        end
        last = op ~= "snapshot" and i or last
    end
    flush()
end

return batch
