-- A sink's hold on its replica: the transaction, the checkpoint and the records, read when the sink starts.
--
-- The host drops the Lua state after any failed call, so nothing here ever has to be undone.
local Checkpoint = require("connectors.sql.checkpoint")
local OldLog = require("connectors.sql.old_log")
local Records = require("connectors.sql.records")
local Transaction = require("connectors.sql.transaction")
local names = require("connectors.sql.names")
local sql = require("sql")

local ENGINES = { postgres = require("connectors.sql.postgres"), sqlite = require("connectors.sql.sqlite") }
local REMEMBERED_JOURNALS = 8

---@class mirror.Replica
---@field ctx SinkContext
---@field engine mirror.Engine
---@field tx mirror.Transaction
---@field schemas {chosen: string?, default: string?}
---@field schema? string Where the mirror's own tables are
---@field checkpoint mirror.Checkpoint
---@field handled string The latest cursor that this Lua state has known to be handled
---@field partitions table<string, mirror.Checkpoint> From Kafka, those that the open transaction moves
---@field state_changed boolean Whether the checkpoint's state has to be stored, which from Kafka it seldom does
---@field records mirror.Records
---@field verification? verify.Verification
---@field old_log? mirror.OldLog
---@field shapes table<mirror.Record, mirror.Shape>
---@field layouts table<cdc.Column[], mirror.Layout>
---@field asking table<mirror.Record, true> Those for which the host has yet to hear of `wants_backfill`
local Replica = {}
Replica.__index = Replica

---@param cursor string
---@return boolean
local function is_of_snapshot(cursor)
    return cursor:find("^%x+s") ~= nil
end

--- Makes the mirror's own tables if they are missing, and says whether the log of 0.1.0 is there.
---@return boolean
function Replica:make_own_tables()
    local tx, engine = self.tx, self.engine
    local own = {
        { schema = self.schema, name = Checkpoint.TABLE },
        { schema = self.schema, name = Records.TABLE },
        { schema = self.schemas.default, name = OldLog.TABLE },
    }
    local found = engine.inspect(tx, own)
    if not (found[names.quoted(own[1])] and found[names.quoted(own[2])]) then
        if engine.take_turn then
            tx:queue(engine.take_turn)
            engine.make_schema(tx, self.schema)
        end
        tx:queue(("CREATE TABLE IF NOT EXISTS %s %s"):format(names.quoted(own[1]), Checkpoint.COLUMNS))
        tx:queue(("CREATE TABLE IF NOT EXISTS %s %s"):format(names.quoted(own[2]), Records.COLUMNS))
        tx:commit()
    end
    return found[names.quoted(own[3])] ~= nil
end

--- A host with a sink of the same name, but another journal, is taken for this sink after a loss of its state. If this
--- journal then comes back, they are two sinks after all, and this one goes on under a longer name.
---@return mirror.Checkpoint
function Replica:find_checkpoint()
    local ctx = self.ctx
    local sink = ctx.id .. " from " .. ctx.source
    local checkpoint = Checkpoint.load(self.tx, self.schema, sink)
    if not ctx.journal or (checkpoint.state.journal or ctx.journal) == ctx.journal then
        return checkpoint
    end
    local own, former = Checkpoint.load(self.tx, self.schema, sink .. " " .. ctx.journal), {}
    for i, journal in ipairs(checkpoint.state.former_journals or {}) do
        if journal == ctx.journal then
            return own
        end
        former[i + 1] = i < REMEMBERED_JOURNALS and journal or nil
    end
    if own.version > 0 then
        return own
    end
    former[1] = checkpoint.state.journal
    checkpoint.state.former_journals, checkpoint.state.journal, checkpoint.cursor = former, nil, nil
    return checkpoint
end

--- Whether release 0.1.0 filled this replica. Another sink may have removed its log already.
---@param has_old_log boolean
---@return boolean
function Replica:is_from_first_release(has_old_log)
    local query = ([[SELECT 1 AS found FROM %s WHERE state LIKE '%%"took_over"%%']]):format(self.checkpoint.name)
    return not self.schemas.chosen and (has_old_log or self.tx:query(query)[1] ~= nil)
end

--- Compares the checkpoint with what the host knows this sink to have handled.
---@param has_old_log boolean
function Replica:compare_checkpoint(has_old_log)
    local checkpoint, journal, handled = self.checkpoint, self.ctx.journal, self.ctx.last_cursor
    local state, is_live = checkpoint.state, handled and not is_of_snapshot(handled)
    if not journal then
        return
    elseif handled and checkpoint.version == 0 and self:is_from_first_release(has_old_log) then
        state.took_over, state.commit_time, checkpoint.cursor = true, "", is_live and handled or nil
    elseif handled and state.journal ~= journal then
        state.wants_backfill = "the replica has no record of this sink, so it was emptied or replaced"
    elseif is_live and (checkpoint.cursor or "") < handled then
        state.wants_backfill = "the replica is behind what it was sent, so it was restored from a backup"
        checkpoint.cursor, state.commit_time = handled, state.commit_time or ""
    end
    self.handled = is_live and handled or ""
    self.state_changed = state.journal ~= journal or state.wants_backfill ~= nil
    state.journal = journal
end

--- Release 0.1.0 took array keys that differ only in their bounds for one.
function Replica:renew_array_keys()
    for _, record in pairs(self.records.by_target) do
        for _, column in ipairs(record.columns) do
            for _, name in ipairs(column.kind == "array" and record.key or {}) do
                if name == column.name then
                    self:want_backfill(record, "its keys lack the bounds of arrays")
                end
            end
        end
    end
    self.checkpoint.state.keys_have_bounds, self.state_changed = true, true
end

---@param ctx SinkContext
---@return mirror.Replica
function Replica.open(ctx)
    local db = assert(sql.get(ctx.config.db))
    local engine = ENGINES[assert(db:type())]
    local self = setmetatable({ ctx = ctx, engine = engine, partitions = {}, asking = {} }, Replica)
    self:forget_shapes()
    self.tx = Transaction.new(db, engine, ctx.heartbeat)
    self.schemas = { chosen = ctx.config.schema, default = engine.default_schema(self.tx) }
    self.schema = self.schemas.default and (self.schemas.chosen or self.schemas.default)
    local has_old_log = self:make_own_tables()
    self.checkpoint = self:find_checkpoint()
    self:compare_checkpoint(has_old_log)
    self.old_log = has_old_log and OldLog.new(self.tx, self.schemas.default) or nil
    self.records = Records.load(self.tx, self.schema, self.checkpoint.sink)
    for _, record in pairs(self.records.by_target) do
        self.asking[record] = record.wants_backfill and true
    end
    if ctx.journal and not self.checkpoint.state.keys_have_bounds then
        self:renew_array_keys()
    end
    self:commit()
    if self.checkpoint.state.wants_backfill then
        ctx.backfill(self.checkpoint.state.wants_backfill)
    end
    return self
end

--- Whether the replica has changes that the host has yet to deliver again, as after a crash.
---@return boolean
function Replica:is_ahead()
    local applied, handled = self.checkpoint.cursor, self.ctx.last_cursor
    return applied ~= nil and handled ~= nil and (is_of_snapshot(handled) or applied > handled)
end

--- Whether the stored checkpoint is still the one that this sink wrote last.
---@return boolean
function Replica:is_as_left()
    return self:has_table({ schema = self.schema, name = Checkpoint.TABLE }) and self.checkpoint:is_current()
end

--- Has the catalog read again before a table is next used.
---@param record? mirror.Record All of them by default
function Replica:forget_shapes(record)
    if record then
        self.shapes[record] = nil
    else
        self.shapes = setmetatable({}, { __mode = "k" })
    end
    self.layouts = setmetatable({}, { __mode = "k" })
end

---@param record mirror.Record
---@return mirror.Shape
function Replica:shape(record)
    self.shapes[record] = self.shapes[record] or select(2, next(self.engine.inspect(self.tx, { record.target })))
    return self.shapes[record]
end

--- A column of a copy, by its name in the replica.
---@param record mirror.Record
---@param name string
---@return mirror.ShapeColumn?
function Replica:column(record, name)
    local shape, engine = self:shape(record), self.engine.name
    if not shape.by_name then
        shape.by_name = {}
        for _, column in ipairs(shape.columns) do
            shape.by_name[names.fold(engine, column.name)] = column
        end
    end
    return shape.by_name[names.fold(engine, name)]
end

---@param target mirror.Target
---@return boolean
function Replica:has_table(target)
    return next(self.engine.inspect(self.tx, { target })) ~= nil
end

--- A free name under which to set a table aside.
---@param target mirror.Target
---@return mirror.Target
function Replica:table_aside(target)
    local name = names.aside(self.engine.name, target.name, function(candidate)
        return self:has_table({ schema = target.schema, name = candidate })
    end)
    return { schema = target.schema, name = name }
end

--- Asks for a backfill of a table once this transaction has committed. Kafka has none to give.
---@param record mirror.Record
---@param reason string
function Replica:want_backfill(record, reason)
    if self.ctx.journal and not record.wants_backfill then
        record.wants_backfill, self.asking[record] = reason, true
        self.records:save(record)
    end
end

--- Reads the checkpoints of these Kafka partitions, which another host may have moved since the last batch. The next
--- commit stores them.
---@param streams table<string, true>
function Replica:load_partitions(streams)
    self.partitions = Checkpoint.load_each(self.tx, self.schema, self.checkpoint.sink, streams)
end

--- Stores the records and the checkpoint with whatever was written.
function Replica:commit()
    local tx, journal, checkpoint = self.tx, self.ctx.journal, self.checkpoint
    if journal and self.old_log and checkpoint.cursor and self.old_log:retire(journal, checkpoint.cursor) then
        self.old_log = nil
    end
    self.verification = self.verification and self.verification.is_running() and self.verification or nil
    if checkpoint.state.verify_notes and not self.verification then
        tx:queue("DROP TABLE IF EXISTS " .. checkpoint.state.verify_notes)
        checkpoint.state.verify_notes = nil
    end
    self.records:store()
    for _, partition in pairs(self.partitions) do
        partition:store()
    end
    if self.state_changed or journal and tx:has_begun() then
        checkpoint:store()
    elseif tx:has_begun() then
        checkpoint:compare() -- another host of the Kafka group may have renamed columns meanwhile
    end
    if tx:has_begun() then
        tx:commit()
    end
    for record in pairs(self.asking) do
        if record.wants_backfill and self.records:find(record) == record then
            self.ctx.backfill(record.wants_backfill, record.schema .. "." .. record.table)
        end
    end
    self.partitions, self.asking, self.state_changed = {}, {}, false
end

return Replica
