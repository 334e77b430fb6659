-- Applies what a sink is given to its replica: batches of changes and schema events, in the source's transactions.
local Constraints = require("connectors.sql.constraints")
local Pending = require("connectors.sql.pending")
local Replica = require("connectors.sql.replica")
local Tally = require("connectors.sql.tally")
local Witnesses = require("connectors.sql.witnesses")
local Writer = require("connectors.sql.writer")
local backfills = require("connectors.sql.backfills")
local batch = require("cdc.batch")
local columns = require("connectors.sql.columns")
local copies = require("connectors.sql.copies")
local failure = require("connectors.sql.failure")
local keys = require("connectors.sql.keys")
local layouts = require("connectors.sql.layout")
local repeats = require("connectors.sql.repeats")
local schema_events = require("connectors.sql.schema_events")
local statements = require("connectors.sql.statements")
local sweep = require("connectors.sql.sweep")
local time = require("time")
local twin_keys = require("connectors.sql.twin_keys")
local unordered = require("connectors.sql.unordered")

--- Upkeep that comes with batches waits this many times as long as it took before it runs again.
local REST_FACTOR = 50

---@class mirror.Mirror
---@field replica mirror.Replica
---@field constraints mirror.Constraints
---@field writer mirror.Writer
---@field witnesses mirror.Witnesses
---@field pending table<mirror.Record, mirror.Pending|mirror.Tally>
---@field order mirror.Record[] Those that have something pending, by their first change
---@field lost_rows table<mirror.Record, true> The copies that the open transaction may have emptied
---@field has_snapshot_rows boolean Whether the batch has
---@field due table<string, number> When each kind of upkeep may run next
---@field unchecked mirror.Record[] The copies that this round of idle checks has yet to look at
---@field warned_of? string
local Mirror = {}
Mirror.__index = Mirror

---@param ctx SinkContext
---@return mirror.Mirror
function Mirror.open(ctx)
    local replica = Replica.open(ctx)
    local constraints = Constraints.new(replica)
    local self = { replica = replica, constraints = constraints, writer = Writer.new(replica, constraints) }
    self.pending, self.order, self.lost_rows, self.due, self.unchecked = {}, {}, {}, {}, {}
    self.witnesses = Witnesses.new(replica)
    return setmetatable(self, Mirror)
end

--- Runs upkeep unless that would take more than a small share of the time.
---@param name string
---@param work fun()
function Mirror:now_and_then(name, work)
    local started = time.now():unix_nano()
    if started >= (self.due[name] or 0) then
        work()
        self.due[name] = started + (time.now():unix_nano() - started) * REST_FACTOR
    end
end

--- Whether some copy is waiting for a backfill to make it right.
---@return boolean
function Mirror:is_backfilling()
    for _, record in pairs(self.replica.records.by_target) do
        if record.backfill or record.is_rewritten or record.wants_backfill then
            return true
        end
    end
    return self.has_snapshot_rows
end

--- A copy that someone else has emptied is told from one that the source has emptied by this.
---@param record mirror.Record
---@param has_rows true?
function Mirror:set_has_rows(record, has_rows)
    if record.has_rows ~= has_rows then
        record.has_rows = has_rows
        self.replica.records:save(record)
    end
end

--- Writes what is pending.
---@param ends_transaction boolean
---@param altered? mirror.Record A table that the source alters here, for which it has checked any deferred key
function Mirror:flush(ends_transaction, altered)
    local works, waiting, cascades = {}, {}, false
    for _, record in ipairs(self.order) do
        local pending = self.pending[record]
        local work = failure.naming(record, pending.take, pending, ends_transaction or record == altered)
        if work then
            works[#works + 1], self.pending[record] = work, nil
            self.witnesses:follow(work)
            cascades = cascades or self.replica:shape(record).cascades == true
            if #work.delete > 0 and work.layout.has_spellings then
                -- Under foreign keys, deletes come last, and one could meet the row that has replaced its own.
                failure.naming(record, self.constraints.enter_unchecked, self.constraints, record)
            end
            if #work.insert > 0 or #work.upsert > 0 then
                self:set_has_rows(record, true)
            elseif statements.any(work.delete) or work.delete_like[1] then
                self:set_has_rows(record, nil)
                self.lost_rows[record] = true
            end
        else
            table.insert(waiting, record)
        end
    end
    self.order = waiting
    local is_settled = ends_transaction and not (cascades and self:is_backfilling())
    self.writer:write(works, is_settled, self.has_snapshot_rows)
end

---@param records mirror.Record[]
function Mirror:note_rows(records)
    local with_rows = copies.with_rows(self.replica, records)
    for _, record in ipairs(records) do
        self:set_has_rows(record, with_rows[record])
    end
end

function Mirror:commit()
    local replica, lost = self.replica, {}
    for record in pairs(self.lost_rows) do
        lost[#lost + 1] = replica.records:find(record) == record and record or nil
    end
    if lost[1] then
        self:now_and_then("rows", function()
            for group in copies.in_groups(lost) do
                self:note_rows(group)
            end
        end)
    end
    self.lost_rows = {}
    self.constraints:leave()
    if replica.checkpoint.state.suspended and not self:is_backfilling() then
        self:now_and_then("restore", function() self.constraints:restore() end)
    end
    replica:commit()
end

--- Has the copies of a batch's tables ready, and checks that none of them has been emptied.
---@param changes cdc.Change[]
---@param versions cdc.Column[][] The `columns` of each
function Mirror:open_tables(changes, versions)
    local replica, sources, known, is_listed = self.replica, {}, {}, {}
    for i = 1, #versions do
        local version = versions[i]
        if not is_listed[version] then
            local layout = replica.layouts[version]
            local source = not layout and unordered.definition(replica, changes, i)
            is_listed[version] = true
            if source and source.op == "snapshot" then
                backfills.follow_missed_rename(replica, source)
            end
            table.insert(layout and known or sources, source or layout.record)
        end
    end
    if not replica.tx:has_begun() then
        self:now_and_then("emptied", function()
            for group in copies.in_groups(known) do
                copies.notice_emptied(replica, group)
            end
            self.witnesses:check_next()
        end)
    end
    for group in copies.in_groups(sources) do
        copies.provide(replica, group, true)
    end
end

--- What collects the changes to a change's table.
---@param changes cdc.Change[]
---@param i integer
---@return mirror.Pending|mirror.Tally
function Mirror:pending_for(changes, i)
    local replica = self.replica
    local layout = replica.layouts[batch.get(changes, i, "columns")]
    if not layout then
        local change = unordered.definition(replica, changes, i)
        local record = assert(replica.records:find(change))
        if not columns.match(replica, record, change) then
            self:flush(false, record)
            self.witnesses:forget(record)
        end
        failure.naming(change, copies.align, replica, self.constraints, change)
        layout = layouts.of(replica, record, change)
        -- Behind Kafka the same columns can come again in a message that is not late, as after a rename is undone.
        replica.layouts[change.columns] = not record.is_late and layout or nil
    end
    local record = layout.record
    if not self.pending[record] then
        self.pending[record] = (layout.key[1] and not layout.is_deferrable and Pending or Tally).new(replica, layout)
        table.insert(self.order, record)
    end
    return self.pending[record]
end

---@param pending mirror.Pending|mirror.Tally
function Mirror:truncate(pending)
    local record = pending.layout.record
    if pending.discard then
        pending:discard()
    end
    self.witnesses:forget(record)
    self.pending[record] = getmetatable(pending).new(self.replica, pending.layout)
    failure.naming(record, sweep.truncate, self.replica, self.constraints, record)
end

--- Applies a batch, and commits unless the source's transaction goes on in the next.
---@param events SinkChange[]
function Mirror:apply(events)
    local replica, last = self.replica, batch.head(events, #events)
    local list = repeats.remove(replica, events)
    local versions, ops = batch.pluck(list, "columns"), batch.pluck(list, "op")
    ---@type mirror.Changes
    local changes = {
        ops = ops,
        unchanged = batch.pluck(list, "unchanged"),
        before = batch.rows(list, "before"),
        after = batch.rows(list, "after"),
    }
    self.has_snapshot_rows = last.op == "snapshot"
    self:open_tables(list, versions)
    local version, pending, may_lack_key
    for i = 1, #ops do
        if ops[i] == "truncate" then
            self:truncate(self:pending_for(list, i))
            version = nil
        else
            if versions[i] ~= version then
                version, pending = versions[i], self:pending_for(list, i)
                may_lack_key = pending.layout.record.from_sqlite and pending.layout.key[1]
            end
            if may_lack_key then
                backfills.clear_keyless(replica, pending.layout, changes, i)
            end
            if not pending:apply(changes, i) then
                self:flush(false)
                pending = self:pending_for(list, i)
                pending:apply(changes, i)
            end
        end
    end
    if self.has_snapshot_rows then
        repeats.note(replica, list)
    end
    local ends = last.ends_transaction or self.has_snapshot_rows or not replica.ctx.journal
    self:flush(ends)
    if ends then
        self:commit()
    end
end

---@param event SinkChange
function Mirror:schema_changed(event)
    local replica = self.replica
    self.has_snapshot_rows = false
    if repeats.remove(replica, { event })[1] then
        self:flush(false, replica.records:find(event.previous or event))
        self.witnesses:forget(replica.records:find(event.previous or event))
        self.witnesses:forget(replica.records:find(event))
        failure.naming(event, schema_events.apply, replica, self.constraints, event)
        failure.naming(event, replica.tx.send, replica.tx)
    end
    if event.ends_transaction or not replica.ctx.journal then
        self:flush(true)
        self:commit()
    end
end

--- With nothing to deliver, looks for damage to some of the copies, and brings back suspended constraints.
function Mirror:idle()
    local replica, group = self.replica, {}
    self.has_snapshot_rows = false
    for _, record in pairs(replica.records.by_target) do
        if record.is_rewritten then
            record.is_rewritten = nil
            replica.records:save(record)
        end
        group[#group + 1] = not self.unchecked[1] and record or nil
    end
    self.unchecked, group = self.unchecked[1] and self.unchecked or group, {}
    while self.unchecked[1] and #group < copies.AT_ONCE do
        local record = table.remove(self.unchecked)
        group[#group + 1] = not record.uncaptured and replica.records:find(record) == record and record or nil
    end
    local unknown = {}
    for _, record in ipairs(group) do
        replica:forget_shapes(record)
    end
    for _, record in ipairs((copies.check(replica, group))) do
        unknown[#unknown + 1] = not record.has_rows and record or nil
        keys.retry(replica, record)
        self.witnesses:check(record)
        twin_keys.review(replica, record)
    end
    self:note_rows(unknown)
    if replica.checkpoint.state.suspended then
        self:now_and_then("restore", function()
            local refusal = self.constraints:restore()[1]
            if refusal and refusal ~= self.warned_of then
                replica.ctx.logger:warn("a constraint of the replica stays suspended, because the rows violate it",
                    { error = refusal })
            end
            self.warned_of = refusal
        end)
    end
    replica:commit()
end

return Mirror
