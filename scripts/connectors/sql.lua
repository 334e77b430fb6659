-- Mirrors tables into a Postgres or SQLite database, under the same names.
--
--   use: sql
--   config: {db: "app:replica"}
--   capabilities: ["cdc:subscribe:*", "db:app:replica"]
--
-- A batch is one transaction. Only the last change to each row is written, many rows to a statement, and writing a
-- row twice does no harm. The few changes for which it would are noted in the table moontail_mirror_log.
local Batch = require("connectors.sql.batch")
local Pending = require("connectors.sql.pending")
local replica = require("connectors.sql.replica")
local sql = require("sql")

local BATCHES_BEFORE_TRUST = 20

local db ---@type sql.Database
local next_pruning = 0
local calm_batches = 0

--- What was known of the copies is forgotten after a failure: they may have been dropped, or their changes undone.
---@param work fun(...)
---@param ... any
local function attempt(work, ...)
    if os.time() >= next_pruning then
        replica.use(db)
        replica.tend_log()
        next_pruning = os.time() + 24 * 3600
    end
    local scheduled = next_pruning
    next_pruning = 0
    work(...)
    next_pruning = scheduled
end

local sink = {}

---@param ctx SinkContext
function sink.init(ctx)
    db = assert(sql.get(assert(ctx.config.db, "config.db must name a db.sql entry")))
end

--- Rows without a key cannot be matched with an earlier attempt's, so their table starts afresh.
---@param sources SinkTable[]
function sink.snapshot_begin(sources)
    attempt(function()
        for _, source in ipairs(sources) do
            local copy = replica.table_for(source)
            if #copy.key == 0 then
                assert(db:execute("DELETE FROM " .. copy.name))
                assert(db:execute("DELETE FROM moontail_mirror_log WHERE name = $1", { source.relation }))
            end
        end
    end)
end

---@param changes cdc.Change[]
---@param trusts_inserts boolean
local function apply(changes, trusts_inserts)
    assert(changes[1].columns, "the sql connector needs changes: its `from` cannot be a feed")
    local copies = {} ---@type mirror.Table[]
    for i = 1, #changes do
        copies[i] = replica.table_for(changes[i])
    end
    local tx <close> = Batch.new(db)
    local by_table = {} ---@type table<string, mirror.Pending>
    for i = 1, #changes do
        local copy = copies[i]
        local pending = by_table[copy.name]
        if not pending or pending.copy ~= copy then
            if pending then
                pending:flush()
            end
            pending = Pending.new(tx, copy, trusts_inserts)
            by_table[copy.name] = pending
        end
        pending:apply(changes[i])
    end
    for _, pending in pairs(by_table) do
        pending:flush()
    end
    tx:commit()
end

--- A plain INSERT costs half of an upsert, but fails on a change that comes again. So it is used only after a run of
--- batches has gone well, and a conflict has the batch written again with upserts.
---@param changes cdc.Change[]
function sink.handler(changes)
    local trusts_inserts = calm_batches >= BATCHES_BEFORE_TRUST
    local ok, problem = pcall(attempt, apply, changes, trusts_inserts)
    calm_batches = ok and calm_batches + 1 or 0
    if not ok and trusts_inserts and errors.is(problem, errors.CONFLICT) then
        attempt(apply, changes, false)
    elseif not ok then
        error(problem, 0)
    end
end

return sink
