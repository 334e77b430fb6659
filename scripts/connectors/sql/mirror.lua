-- Applies what a sink is given to its replica: batches of changes, schema events, and the two ends of a backfill.
local Constraints = require("connectors.sql.constraints")
local Pending = require("connectors.sql.pending")
local Replica = require("connectors.sql.replica")
local Tally = require("connectors.sql.tally")
local Writer = require("connectors.sql.writer")
local columns = require("connectors.sql.columns")
local companions = require("connectors.sql.companions")
local copies = require("connectors.sql.copies")
local failure = require("connectors.sql.failure")
local keys = require("connectors.sql.keys")
local layouts = require("connectors.sql.layout")
local names = require("connectors.sql.names")
local repeats = require("connectors.sql.repeats")
local schema_events = require("connectors.sql.schema_events")
local sweep = require("connectors.sql.sweep")
local time = require("time")
local values = require("connectors.sql.values")

--- Postgres holds a lock on each table until the commit, and has room for only so many.
local TABLES_AT_ONCE = 100
--- A chore that comes with batches waits this many times as long as it took before it runs again.
local REST_FACTOR = 50

---@class mirror.Mirror
---@field replica mirror.Replica
---@field constraints mirror.Constraints
---@field writer mirror.Writer
---@field pending table<mirror.Record, mirror.Pending|mirror.Tally>
---@field order mirror.Record[] Those that have something pending, by their first change
---@field lost_rows table<mirror.Record, true> The copies that the open transaction may have emptied
---@field has_snapshot_rows boolean Whether the batch has
---@field due table<string, number> When each chore may run next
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
    return setmetatable(self, Mirror)
end

---@generic T
---@param list T[]
---@return fun(): T[]?
local function in_groups(list)
    local done = 0
    return function()
        done = done + TABLES_AT_ONCE
        return list[done - TABLES_AT_ONCE + 1] and table.move(list, done - TABLES_AT_ONCE + 1, done, 1, {}) or nil
    end
end

--- Runs a chore unless that would take more than a small share of the time.
---@param name string
---@param chore fun()
function Mirror:now_and_then(name, chore)
    local started = time.now():unix_nano()
    if started >= (self.due[name] or 0) then
        chore()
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
---@param is_consistent boolean Whether the source had no keys in common at this point
---@param ends_transaction? boolean
function Mirror:flush(is_consistent, ends_transaction)
    local works, waiting, cascades = {}, {}, false
    for _, record in ipairs(self.order) do
        local work = failure.naming(record, self.pending[record].take, self.pending[record], is_consistent)
        if work then
            works[#works + 1], self.pending[record] = work, nil
            cascades = cascades or self.replica:shape(record).cascades == true
            if work.delete[1] and work.layout.has_spellings then
                -- Under foreign keys, deletes come last, and one could meet the row that has replaced its own.
                failure.naming(record, self.constraints.enter_unchecked, self.constraints, record)
            end
            if work.insert[1] or work.upsert[1] then
                self:set_has_rows(record, true)
            elseif work.delete.query or work.delete[1] or work.delete_like[1] then
                self:set_has_rows(record, nil)
                self.lost_rows[record] = true
            end
        else
            table.insert(waiting, record)
        end
    end
    self.order = waiting
    local is_settled = ends_transaction and not (cascades and self:is_backfilling())
    self.writer:write(works, is_settled or false, self.has_snapshot_rows)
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
            for group in in_groups(lost) do
                self:note_rows(group)
            end
        end)
    end
    self.lost_rows = {}
    self.constraints:leave()
    if replica.position.state.suspended and not self:is_backfilling() then
        self:now_and_then("restore", function() self.constraints:restore() end)
    end
    replica:commit()
end

--- Has the copies of a batch's tables ready, and checks that none of them has been emptied.
---@param changes cdc.Change[]
function Mirror:open_tables(changes)
    local replica, sources, known, is_listed = self.replica, {}, {}, {}
    for i = 1, #changes do
        local version = changes[i].columns
        if not is_listed[version] then
            local layout = replica.layouts[version]
            is_listed[version] = true
            if not layout and changes[i].op == "snapshot" then
                self:follow_missed_rename(changes[i])
            end
            table.insert(layout and known or sources, layout and layout.record or changes[i])
        end
    end
    if not replica.tx:has_begun() then
        self:now_and_then("emptied", function()
            for group in in_groups(known) do
                copies.notice_emptied(replica, group)
            end
        end)
    end
    for group in in_groups(sources) do
        copies.provide(replica, group, true)
    end
end

--- What collects the changes to a change's table.
---@param change cdc.Change
---@return mirror.Pending|mirror.Tally
function Mirror:pending_for(change)
    local replica = self.replica
    local layout = replica.layouts[change.columns]
    if not layout then
        if not columns.match(replica, assert(replica.records:find(change)), change) then
            self:flush(true)
        end
        local record = failure.naming(change, copies.align, replica, self.constraints, change)
        layout = layouts.of(replica, record, change)
        replica.layouts[change.columns] = layout
    end
    local record = layout.record
    if not self.pending[record] then
        self.pending[record] = (layout.key[1] and not layout.is_deferrable and Pending or Tally).new(replica, layout)
        table.insert(self.order, record)
    end
    return self.pending[record]
end

--- SQLite lets a key be NULL. Such rows cannot be matched with the copy's, so a backfill replaces all of them.
---@param layout mirror.Layout
---@param change cdc.Change
function Mirror:clear_keyless(layout, change)
    local record = layout.record
    local backfill = record.backfill
    if backfill and not backfill.cleared_keyless and not values.has_all(layout.key_fields, change.after) then
        self.replica.tx:run(("DELETE FROM %s WHERE %s"):format(names.quoted(record.target), keys.lacking(record)))
        backfill.cleared_keyless = true
        self.replica.records:save(record)
    end
end

---@param change cdc.Change
function Mirror:truncate(change)
    local pending = self:pending_for(change)
    local record = pending.layout.record
    if pending.discard then
        pending:discard()
    end
    self.pending[record] = getmetatable(pending).new(self.replica, pending.layout)
    failure.naming(record, sweep.truncate, self.replica, self.constraints, record)
end

--- Applies a batch, and commits unless the source's transaction goes on in the next.
---@param batch cdc.Change[]
function Mirror:apply(batch)
    local replica, last = self.replica, batch[#batch]
    local changes = repeats.remove(replica, batch)
    self.has_snapshot_rows = last.op == "snapshot"
    self:open_tables(changes)
    local version, pending, may_lack_key
    for i = 1, #changes do
        local change = changes[i]
        if change.op == "truncate" then
            self:truncate(change)
            version = nil
        else
            if change.columns ~= version then
                version, pending = change.columns, self:pending_for(change)
                may_lack_key = pending.layout.record.from_sqlite and pending.layout.key[1]
            end
            if may_lack_key and change.after then
                self:clear_keyless(pending.layout, change)
            end
            if not pending:apply(change) then
                self:flush(false)
                pending = self:pending_for(change)
                pending:apply(change)
            end
        end
    end
    repeats.note(replica, changes)
    local ends = last.ends_transaction or self.has_snapshot_rows or not replica.ctx.journal
    self:flush(ends, ends)
    if ends then
        self:commit()
    end
end

--- Postgres checks deferred keys before it alters a table, so the rows that wait can be written.
---@param event cdc.Change
function Mirror:schema_changed(event)
    local replica = self.replica
    self.has_snapshot_rows = false
    if repeats.remove(replica, { event })[1] then
        self:flush(true)
        failure.naming(event, schema_events.apply, replica, self.constraints, event)
        failure.naming(event, replica.tx.send, replica.tx)
    end
    if event.ends_transaction or not replica.ctx.journal then
        self:commit()
    end
end

--- A backfill names its tables as the source has them now, which may be ahead of the changes that have been applied.
---@param source SinkTable
---@return mirror.Record?
function Mirror:find_record(source)
    local records = self.replica.records
    return records:find(source) or records:with_id(source.table_id, self.replica.ctx.journal)
end

--- A backfill's rows come after every schema event that they reflect. If their table's record still has another name,
--- its rename was in a stretch of the journal that was passed over.
---@param source mirror.Definition
function Mirror:follow_missed_rename(source)
    local records = self.replica.records
    for _, record in pairs(not records:find(source) and records.by_target or {}) do
        if record.backfill and record.backfill.relation == source.relation then
            copies.mend(self.replica, { record })
            failure.naming(source, schema_events.rename, self.replica, record, source)
            return
        end
    end
end

--- The rows that `moontail test` replays are not all of a table's, so nothing is swept for them.
---@param sources SinkTable[]
function Mirror:begin_backfill(sources)
    local replica = self.replica
    for group in in_groups(sources) do
        local present, records = {}, {}
        for i, source in ipairs(group) do
            present[i] = self:find_record(source) or source
        end
        copies.provide(replica, present, false)
        for i, source in ipairs(present) do
            records[i] = assert(replica.records:find(source))
        end
        local with_rows = copies.with_rows(replica, records)
        for i, source in ipairs(replica.ctx.journal and group or {}) do
            sweep.begin(replica, records[i], source, with_rows[records[i]] or false)
        end
        replica.position.state.wants_backfill = nil
        self:commit()
    end
end

--- A table that had no rows gets its definition here.
---@param source SinkTable
---@param record mirror.Record
function Mirror:complete(source, record)
    local replica = self.replica
    self:follow_missed_rename(source)
    if record.backfill and (record.backfill.marks or not columns.match(replica, record, source)) then
        copies.mend(replica, { record })
    end
    if replica.records:find(source) == record and not replica:is_ahead() then
        copies.align(replica, self.constraints, source)
    end
    if record.backfill then
        self.lost_rows[record], record.is_rewritten, record.is_whole = record.backfill.marks, nil, true
        sweep.finish(replica, self.constraints, record)
    end
end

--- Ends the backfills of those tables that are still running.
---@param sources SinkTable[]
---@param is_complete boolean
function Mirror:end_backfill(sources, is_complete)
    self.has_snapshot_rows = false
    for group in in_groups(sources) do
        for _, source in ipairs(group) do
            local record = self:find_record(source)
            local is_running = record and record.backfill and record.backfill.id == source.backfill
            if is_running and is_complete then
                failure.naming(source, self.complete, self, source, record)
            elseif record and is_running then
                companions.end_backfill(self.replica, record)
            end
        end
        self.due.restore, self.due.rows = nil, nil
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
    while self.unchecked[1] and #group < TABLES_AT_ONCE do
        local record = table.remove(self.unchecked)
        group[#group + 1] = not record.uncaptured and replica.records:find(record) == record and record or nil
    end
    local unknown = {}
    for _, record in ipairs(group) do
        replica:forget_shapes(record)
    end
    for _, record in ipairs((copies.check(replica, group))) do
        unknown[#unknown + 1] = not record.has_rows and record or nil
    end
    self:note_rows(unknown)
    if replica.position.state.suspended then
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
