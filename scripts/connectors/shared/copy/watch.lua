-- Notices that the destination has lost rows, and asks for the rows again.
--
-- If all of it was emptied or restored, its notes are older than those that it acknowledged. For the loss of a single
-- table, each has a few witnesses: rows that were written lately, and that must therefore still be there. A write to a
-- witness would hide the loss, so it is looked up before that.
local claims = require("connectors.shared.copy.claims")
local strays = require("connectors.shared.copy.strays")

local watch = {}

local WITNESSES = 4
--- So many tables are looked at in one round, and the others in later ones.
local TABLES_PER_ROUND = 16

--- The tables that have had a new witness in this round.
local renewed = {} ---@type table<copy.Table, true>
--- The tables that are next to be looked at.
local waiting = {} ---@type string[]

---@param map table<string, integer>
---@return string[] ids The oldest first
local function by_version(map)
    local ids = {}
    for id in pairs(map) do
        table.insert(ids, id)
    end
    table.sort(ids, function(a, b) return map[a] < map[b] end)
    return ids
end

--- A full cache drops rows by design. A backfill would only push out others, and so call for the next one.
---@param state copy.State
---@return boolean
local function evicts(state)
    return state.store.evicts ~= nil and state.store:evicts()
end

---@param state copy.State
---@param target copy.Table
---@param ids string[] Of witnesses, the oldest first
local function look_up(state, target, ids)
    local witnesses = target.witnesses
    local found = ids[1] and state.store:get(target, ids, witnesses[ids[1]])
    for _, id in ipairs(ids) do
        if not found[id] or (found[id].version or math.maxinteger) < witnesses[id] then
            state.provided[target.name], target.witnesses, state.is_dirty = nil, {}, true
            return evicts(state) or state:want(target, "the destination has lost rows of it")
        end
    end
end

---@param state copy.State
local function check_notes(state)
    local written = {}
    for id, version in pairs(state.written) do
        written[id] = version
    end
    local notes = next(written) and state:read_notes(state.notes, by_version(written)) or {}
    for id, version in pairs(written) do
        if not notes[id] or notes[id].version < version then
            state.written, state.is_dirty = {}, true
            return evicts(state) or state:lose()
        end
    end
end

--- Looks at the notes and at some tables. It must be this lane's turn.
---@param state copy.State
function watch.round(state)
    check_notes(state)
    for relation, target in pairs(#waiting == 0 and state.saved.tables or {}) do
        waiting[#waiting + 1] = target.columns and not target.uncaptured and relation or nil
    end
    local targets = {}
    for _ = 1, math.min(#waiting, TABLES_PER_ROUND) do
        targets[#targets + 1] = state.saved.tables[table.remove(waiting)]
    end
    claims.renew(state, targets)
    strays.repair(state)
    for _, target in ipairs(targets) do
        local ids = by_version(target.witnesses)
        look_up(state, target, ids)
        for i = 1, #ids - WITNESSES do
            target.witnesses[ids[i]], state.is_dirty = nil, true
        end
    end
    renewed = {}
end

--- A witness that is about to be deleted is given up first, or its absence after a crash would count as a loss.
---@param state copy.State
---@param group copy.Group
function watch.before_write(state, group)
    local target, index, touched = group.table, group.index, {}
    for id, version in pairs(target.witnesses) do
        touched[id] = index[id] and version
    end
    look_up(state, target, by_version(touched))
    for id in pairs(touched) do
        if not group.texts[index[id]] then
            target.witnesses[id], state.is_dirty = nil, true
        end
    end
end

--- Takes witnesses from both ends of what was written: one in each round, or more while the table has few.
---@param state copy.State
---@param group copy.Group
---@param version integer
function watch.after_write(state, group, version)
    local target, first, last = group.table, 1, #group.ids
    local count = #by_version(target.witnesses)
    if count >= WITNESSES and (renewed[target] or count > 2 * WITNESSES) then
        return
    end
    while first <= last and not group.texts[first] do
        first = first + 1
    end
    while first <= last and not group.texts[last] do
        last = last - 1
    end
    for _, i in ipairs(first > last and {} or count < WITNESSES and { first, last } or { last }) do
        state.is_dirty = state.is_dirty or count < WITNESSES and not target.witnesses[group.ids[i]]
        target.witnesses[group.ids[i]], renewed[target] = version, true
    end
end

--- Gives up the witnesses that a sweep may remove.
---@param state copy.State
---@param target copy.Table
---@param before integer
function watch.before_sweep(state, target, before)
    for id, version in pairs(target.witnesses) do
        if version < before then
            target.witnesses[id], state.is_dirty = nil, true
        end
    end
    state:save()
end

return watch
