-- Keeps a Postgres or SQLite database equal to the source: its tables, their definitions and their rows.
--
--   use: sql
--   config: {db: "app:replica"}
--   capabilities: ["cdc:subscribe:*", "db:app:replica"]
--
-- docs/reference/mirror.md describes it. Its parts are in sql/, and mirror.lua is the one to read first.
local Mirror = require("connectors.sql.mirror")
local Verification = require("connectors.verify.verification")
local backfills = require("connectors.sql.backfills")
local failure = require("connectors.sql.failure")

local mirror ---@type mirror.Mirror?

--- Makes one of the sink's functions. The replica is opened at the first call, since only then does `ctx` say how far
--- the sink has come.
---@param method fun(self: mirror.Mirror, argument: any)
---@return fun(argument: any, ctx: SinkContext): true?, any
local function calling(method)
    return function(argument, ctx)
        local ok, problem = pcall(function()
            mirror = mirror or Mirror.open(ctx)
            method(mirror, argument)
        end)
        return ok or nil, not ok and failure.of_call(problem --[[@as Error]]) or nil
    end
end

--- The hosts of a Kafka group share the replica, so it is opened again if another of them has migrated a table.
---@param self mirror.Mirror
---@param events SinkChange[]
local function apply(self, events)
    local replica = self.replica
    mirror = (replica.ctx.journal or replica.checkpoint:is_current()) and self or Mirror.open(replica.ctx)
    mirror:apply(events)
end

--- A replica that is not as this sink left it is opened again, which finds out what happened to it.
---@param self mirror.Mirror
local function idle(self)
    mirror = self.replica:is_as_left() and self or Mirror.open(self.replica.ctx)
    mirror:idle()
end

return {
    lazy = true,
    transactional = true,
    sweeps = true,
    sweeps_bounds = true,
    handler = calling(apply),
    schema_changed = calling(Mirror.schema_changed),
    snapshot_begin = calling(backfills.begin),
    snapshot_end = calling(function(self, tables) backfills.finish(self, tables, true) end),
    snapshot_cancel = calling(function(self, tables) backfills.finish(self, tables, false) end),
    verify = calling(Verification.step),
    idle = function(ctx) return calling(idle)(nil, ctx) end,
}
