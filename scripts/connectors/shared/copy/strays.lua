-- Repairs the stray writes that a store has found: those that it could not refuse, and that nobody waited for.
--
-- With a journal, the table is backfilled. Kafka has no backfills, so the group reads again from the batch that made
-- the write. If that batch is unknown, or if the table has no key, the table is listed for an operator.
local tally = require("connectors.shared.copy.tally")

local strays = {}

---@class copy.Stray
---@field relation string
---@field name string Of the table's copy
---@field is_keyless boolean
---@field offsets string[] Behind Kafka, what `ctx.offsets` gave for each batch that may have made it

local REASON = "the destination took a write to it that came late, or from someone else"
--- For so many seconds after a table has gone, its name is swept at each stray write.
local VACATED_WATCH = 24 * 3600

--- The tables that were listed in the last round.
local listed = {} ---@type table<string, true>

--- A late write can bring back rows of a table that was dropped or renamed. Someone else may use its name by now, so
--- only rows that have a version from before then are removed.
---@param state copy.State
---@param stray copy.Stray
local function sweep_vacated(state, stray)
    local altered = state.saved.altered[stray.relation]
    if altered and os.time() - altered.version // 1000000 < VACATED_WATCH then
        local schema, name = stray.relation:match("^(.-)%.(.*)$")
        local target = { name = stray.name, schema = schema, table = name, key = {}, floor = 1 }
        state.store:sweep(target --[[@as copy.Table]], altered.version)
    end
end

---@param state copy.State
---@param found copy.Stray[]
local function backfill(state, found)
    local by_relation = {}
    for _, stray in ipairs(found) do
        by_relation[stray.relation] = stray
    end
    for relation, stray in pairs(by_relation) do
        local target = state.saved.tables[relation]
        if not target then
            sweep_vacated(state, stray)
        elseif target.columns and not target.uncaptured and not state.contested[target.name] then
            state:want(target, REASON)
        end
    end
    state:save()
end

---@param state copy.State
---@param stray copy.Stray
---@return string
local function way_out(state, stray)
    if not stray.is_keyless then
        return ("delete %s there before the backfill"):format(stray.name)
    end
    return ("when the backfill's truncate stops this sink, delete %s and %s there, and then skip it")
        :format(stray.name, tally.table(state, stray --[[@as copy.Table]]).name)
end

--- The host stores its list only after the call has returned. So a table that is new to it is settled a round later.
---@param state copy.State
---@param found copy.Stray[]
---@param is_denied? boolean The brokers do not let the group be rewound
---@return boolean is_durable
local function read_again(state, found, is_denied)
    local ctx, offsets, is_stored = state.ctx, {}, true
    for _, stray in ipairs(found) do
        if not (is_denied or stray.is_keyless) and stray.offsets[1] then
            table.insert(offsets, table.concat(stray.offsets))
        elseif not listed[stray.relation] then
            ctx.needs_backfill(REASON .. "; " .. way_out(state, stray), stray.relation)
            listed[stray.relation], is_stored = true, false
        end
    end
    if is_stored and offsets[1] then
        ctx.logger:warn("the destination took a write that may have come late, so the group reads its messages again")
        local ok, problem = ctx.rewind(table.concat(offsets))
        if not ok then
            ctx.logger:warn(tostring(problem))
            return errors.is(problem, errors.PERMISSION_DENIED) and read_again(state, found, true)
        end
    end
    listed = is_stored and {} or listed
    return is_stored
end

--- It must be this lane's turn.
---@param state copy.State
function strays.repair(state)
    if state.store.find_strays and (state.ctx.journal or state.ctx.group_id) then
        state.store:find_strays(function(found)
            if state.ctx.group_id then
                return read_again(state, found)
            end
            backfill(state, found)
            return true
        end)
    end
end

return strays
