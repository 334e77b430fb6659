-- Makes a sink that keeps a copy of its tables in a store, such as a cache, a search index or a warehouse.
--
--   return require("connectors.shared.copy").sink(function(config) return store end)
--
-- The store only has to write, find and remove rows by id. The files of copy/ do the rest: batch.lua turns changes into
-- writes, tables.lua follows schema events and sweeps, tally.lua serves tables without a key, watch.lua notices a
-- destination that has lost rows, claims.lua notices a second sink on a table, strays.lua repairs writes that came
-- late, and state.lua keeps what they know in the destination.
local State = require("connectors.shared.copy.state")
local batch = require("connectors.shared.copy.batch")
local failure = require("connectors.shared.failure")
local checkpoint = require("connectors.shared.copy.checkpoint")
local tables = require("connectors.shared.copy.tables")
local watch = require("connectors.shared.copy.watch")

--- Its functions raise an error of failure.lua when they fail, and may then be called again. Several lanes may be in
--- `write` and `get` at once. Each write has a version, which is a time in microseconds and higher than any before.
---@class copy.Store
---@field ctx SinkContext Is set for it, so that a long step can call `heartbeat`
---@field name fun(self, schema: string, table: string): string What a table is called there
---@field fits? fun(id: string): boolean Whether it allows an id; it must allow up to 80 of [a-z0-9-]
--- Creates the table if it is missing, and makes it ready for its columns. It comes before the table's next write
--- whenever an earlier one may have been given up, by this host or another, so a store raises its fence here. A row
--- whose version is below `least` is from before the last migration of that name, and can only come late.
---@field provide fun(self, table: copy.Table, least?: integer)
---@field compares_versions? true Of two writes to a row, it keeps the one with the higher version
---@field write fun(self, groups: copy.Group[], version: integer) Returns once `get` would find the rows
--- The rows that exist among these, by id; none if the table is missing. It may skip versions below `least`.
---@field get fun(self, table: copy.Table, ids: string[], least?: integer): table<string, copy.Found>
--- Removes the rows whose version is at least the table's `floor` and below `before`.
---@field sweep fun(self, table: copy.Table, before: integer, bounds?: cdc.Bound[][])
---@field drop fun(self, table: copy.Table) Removes the table, which may be missing
--- For a store that keeps no versions: notes the rows that exist now, so that `sweep` removes those that are not
--- written meanwhile, and says whether there are any.
---@field mark? fun(self, table: copy.Table): boolean
--- Takes the place of `sweep` when `on_drop` keeps those rows. Without bounds, the table's `floor` rises over them.
---@field spare? fun(self, table: copy.Table, before: integer, bounds?: cdc.Bound[][])
--- Gives a table its new name and columns in place. False says that its rows must be written again.
---@field alter? fun(self, old: copy.Table, new: copy.Table): boolean
--- For a store that cannot refuse a write that arrives late: passes those that `write` or `sweep` did not wait for to
--- `repair`, in this call and in later ones until that returns true.
---@field find_strays? fun(self, repair: fun(strays: copy.Stray[]): boolean)
---@field evicts? fun(self): boolean Whether it is a cache that is dropping rows to make room
---@field set_aside? fun(self, table: copy.Table) Moves a table that `on_drop` keeps out of the way of its name

---@class copy.Found
---@field row table As `json.decode` gives what was written
---@field version? integer

local copy = {}

--- How often the destination is checked for lost rows, in seconds.
local ROUND = 3
--- How long a row that lacks a value may wait for a later change while the sink is busy, in seconds.
local DOUBT = 60

--- Asks for the tables with rows that lack a value, once no change is likely to come for those.
---@param state copy.State
---@param age integer
local function settle_doubts(state, age)
    for _, target in pairs(state.saved.tables) do
        if target.doubts and os.time() - target.doubts.since >= age then
            state:want(target, "values that its updates did not send could not be found")
        end
    end
end

--- The host is idle only while no backfill is due or running. One that was asked for has therefore been canceled, and
--- one that seems to run had its end lost by the destination.
---@param state copy.State
local function settle_backfills(state)
    for relation, target in pairs(state.saved.tables) do
        if target.backfill then
            target.backfill = nil
            state:want(target, "its last backfill did not end")
        elseif target.wants and not state.unasked[relation] then
            target.wants, state.is_dirty = nil, true
        end
    end
    settle_doubts(state, 0)
end

--- The sink's checkpoint also moves past events that write nothing, and the copy's must not seem to be behind it.
---@param state copy.State
---@param cursor string?
local function reach(state, cursor)
    if checkpoint.sequence(cursor) > state.sequence then
        state.sequence, state.is_dirty = checkpoint.sequence(cursor), true
    end
end

---@param open fun(config: table): copy.Store
---@param traits? {sweeps_bounds: boolean} With `sweeps_bounds`, the store's `sweep` and `spare` heed `bounds`
---@return Sink
function copy.sink(open, traits)
    local store ---@type copy.Store
    local state ---@type copy.State
    local opening, next_round = channel.new(1), 0

    --- The state is read at the first call, since only then does `ctx` say how far the sink has come.
    ---@param ctx SinkContext
    local function prepare(ctx)
        if not state then
            opening:send(true)
            local _ <close> = setmetatable({}, { __close = function() opening:receive() end })
            state = state or State.load(store, ctx)
        end
        local _ <close> = state:take_turn()
        state:follow(ctx)
        if os.time() >= next_round then
            watch.round(state)
            settle_doubts(state, DOUBT)
            next_round = os.time() + ROUND
        end
    end

    ---@param step fun(state: copy.State, argument: any, ctx: SinkContext)
    ---@param argument any
    ---@param ctx SinkContext
    local function run(step, argument, ctx)
        local is_ready, problem = pcall(prepare, ctx)
        if not is_ready then
            error(failure.outage(problem --[[@as Error]]))
        end
        step(state, argument, ctx)
        local _ <close> = state:take_turn()
        state:save()
    end

    --- After an outage, the destination may not be as it was.
    ---@param step fun(state: copy.State, argument: any, ctx: SinkContext)
    ---@return fun(argument: any, ctx: SinkContext): true?, any
    local function calling(step)
        return function(argument, ctx)
            local ok, problem = pcall(run, step, argument, ctx)
            if state and ok then
                state:ask(ctx)
            elseif state and failure.is_outage(problem) then
                state.provided, next_round = {}, 0
            end
            return ok or nil, problem
        end
    end

    ---@param step fun(state: copy.State, argument: any, ctx: SinkContext)
    ---@return fun(argument: any, ctx: SinkContext): true?, any
    local function in_turn(step)
        return calling(function(_, argument, ctx)
            local _ <close> = state:take_turn()
            step(state, argument, ctx)
        end)
    end

    local idle = in_turn(function(_, _, ctx)
        reach(state, ctx.last_cursor)
        settle_backfills(state)
    end)

    return {
        lazy = true,
        sweeps = true,
        sweeps_bounds = traits and traits.sweeps_bounds,
        init = function(ctx) store = open(ctx.config) end,
        handler = calling(batch.apply),
        schema_changed = in_turn(function(_, event)
            tables.schema_changed(state, event)
            reach(state, event.cursor)
        end),
        -- The rows that `moontail test` replays are not all of a table's, so nothing is swept for them.
        snapshot_begin = in_turn(function(_, sources, ctx)
            tables.begin_backfill(state, ctx.journal and sources or {})
        end),
        snapshot_end = in_turn(function(_, sources) tables.end_backfill(state, sources, true) end),
        snapshot_cancel = in_turn(function(_, sources) tables.end_backfill(state, sources, false) end),
        idle = function(ctx)
            next_round = 0
            return idle(nil, ctx)
        end,
    }
end

return copy
