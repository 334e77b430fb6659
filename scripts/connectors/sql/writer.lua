-- Writes the work for several tables, and finds a way past the replica's constraints.
--
-- Only the last version of each row is written, so rows can collide in ways that they never did in the source. Each
-- write is tried the cheapest way first, under a savepoint. After a refusal it is tried again with the next remedy.
local Pending = require("connectors.sql.pending")
local batch = require("cdc.batch")
local companions = require("connectors.sql.companions")
local failure = require("connectors.sql.failure")
local keys = require("connectors.sql.keys")
local layouts = require("connectors.sql.layout")
local names = require("connectors.sql.names")
local statements = require("connectors.sql.statements")

--- A plain INSERT costs half of an upsert. After one has met a row, a table goes without for this many writes.
local UPSERTS_AFTER_CONFLICT = 20

--- One table's work, and how it is being tried.
---@class mirror.Write: mirror.Work
---@field is_enforced boolean Whether foreign keys are, in which case rows are written first and deleted last
---@field trusts_inserts boolean
---@field replaces? boolean Whether rows are deleted and inserted again, which lets them swap unique values
---@field defers? boolean

---@class mirror.Writer
---@field replica mirror.Replica
---@field constraints mirror.Constraints
---@field upserts_left table<mirror.Record, integer>
local Writer = {}
Writer.__index = Writer

---@param replica mirror.Replica
---@param constraints mirror.Constraints
---@return mirror.Writer
function Writer.new(replica, constraints)
    local upserts_left = setmetatable({}, { __mode = "k" })
    return setmetatable({ replica = replica, constraints = constraints, upserts_left = upserts_left }, Writer)
end

--- The rows that lack large values, in groups that lack the same.
---@param work mirror.Work
---@return {columns: mirror.Column[], rows: sql.Row[], lacks_required: boolean?}[]
local function partial_groups(work)
    local groups, by_fields = {}, {}
    for row, missing in pairs(work.partial) do
        local id = table.concat(missing, "\0")
        if not by_fields[id] then
            local group, is_missing = { rows = {} }, {}
            for _, field in ipairs(missing) do
                is_missing[field] = true
            end
            group.columns = statements.filter(work.layout.columns, function(column)
                group.lacks_required = group.lacks_required or is_missing[column.field] and column.found.not_null
                return not is_missing[column.field]
            end)
            groups[#groups + 1], by_fields[id] = group, group
        end
        table.insert(by_fields[id].rows, row)
    end
    return groups
end

---@param write mirror.Write
function Writer:remove_rows(write)
    statements.delete_like(self.replica, write.layout, write.delete_like)
    statements.delete(self.replica, write.layout, write.delete)
end

--- A row that lacks large values and is not in the copy is left to the backfill that is bringing it, if there is one.
---@param write mirror.Write
function Writer:put_rows(write)
    local replica, layout = self.replica, write.layout
    if write.replaces then
        statements.delete(replica, layout, write.upsert)
        statements.delete(replica, layout, write.insert)
    end
    for _, group in ipairs(partial_groups(write)) do
        statements.update(replica, layout, group.columns, group.rows)
        if not (group.lacks_required or layout.record.backfill) then
            statements.insert_missing(replica, layout, group.columns, group.rows)
        end
    end
    statements.upsert(replica, layout, write.upsert)
    if #write.insert > 0 and (write.trusts_inserts or not layout.key[1]) then
        statements.append(replica, layout, write.insert)
    else
        statements.upsert(replica, layout, write.distinct and write.distinct() or write.insert)
    end
end

--- Orders writes so that a table follows those that it refers to, as far as cycles allow.
---@param writes mirror.Write[]
---@return mirror.Write[]
function Writer:parents_first(writes)
    local ordered, by_id, visited = {}, {}, {}
    for _, write in ipairs(writes) do
        by_id[self.replica:shape(write.layout.record).id or write] = write
    end
    local function visit(write)
        if write and not visited[write] then
            visited[write] = true
            for _, id in ipairs(write.is_enforced and self.replica:shape(write.layout.record).parents or {}) do
                visit(by_id[id])
            end
            table.insert(ordered, write)
        end
    end
    for _, write in ipairs(writes) do
        visit(write)
    end
    return ordered
end

--- Writes everything, or nothing.
---@param writes mirror.Write[]
---@return mirror.Write? refused
---@return Error? refusal
function Writer:attempt(writes)
    local tx = self.replica.tx
    local ok, refusal = tx:attempt(function()
        for _, write in ipairs(writes) do
            tx.owner = write
            self.constraints:enter(write.layout.record)
            if not write.is_enforced then
                self:remove_rows(write)
            end
            self:put_rows(write)
        end
        for i = #writes, 1, -1 do
            if writes[i].is_enforced then
                tx.owner = writes[i]
                self:remove_rows(writes[i])
            end
        end
    end)
    local refused = not ok and tx.owner or nil
    tx.owner = nil
    return refused, refusal
end

--- Whether the copy can hold rows that the source no longer has, which a backfill is to replace.
---@param record mirror.Record
---@return boolean
local function is_stale(record)
    return (record.is_rewritten or record.wants_backfill or record.backfill and record.backfill.marks) ~= nil
end

---@param write mirror.Write
---@return boolean any
function Writer:stop_enforcing(write)
    local was_enforced = write.is_enforced
    write.is_enforced = false
    return was_enforced and (self.constraints:suspend_foreign_keys(write.layout.record) or true)
end

--- Takes the next step against rows that collide, and says whether there was one.
---@param write mirror.Write
---@param has_snapshot_rows boolean
---@return boolean
function Writer:remedy_collision(write, has_snapshot_rows)
    local layout, constraints = write.layout, self.constraints
    if write.trusts_inserts and #write.insert > 0 then
        write.trusts_inserts, self.upserts_left[layout.record] = false, UPSERTS_AFTER_CONFLICT
        return true
    elseif layout.key[1] and not write.replaces then
        self:stop_enforcing(write)
        if next(write.partial) then
            write.upsert = table.move(write.upsert, 1, #write.upsert, 1, {})
        end
        for row, missing in pairs(write.partial) do
            if not Pending.fetch(self.replica, layout, row, missing, row)[1] then
                write.upsert[#write.upsert + 1], write.partial[row] = row, nil
            end
        end
        write.replaces = true
        return true
    elseif not write.defers then
        write.defers = true
        if not is_stale(layout.record) and constraints:defer_uniques(layout.record) then
            return true
        end
    end
    return (has_snapshot_rows and not layout.record.backfill or is_stale(layout.record))
        and constraints:suspend_uniques(layout.record, { layout.key_index and layout.key_index.name })
end

--- Takes the next step against a refusal, and says whether there was one.
---@param write mirror.Write
---@param refusal Error
---@param has_snapshot_rows boolean
---@return boolean
function Writer:remedy(write, refusal, has_snapshot_rows)
    local replica, record = self.replica, write.layout.record
    local cause, name = replica.engine.refusal(refusal)
    self.constraints:forget_role()
    if cause == "unique" then
        return self:remedy_collision(write, has_snapshot_rows)
    elseif cause == "foreign key" then
        return self:stop_enforcing(write)
    elseif cause == "null" and name then
        -- The source had this NOT NULL too. A row without a value can come before the event that says it has gone.
        for _, column in ipairs(record.columns) do
            if column.name == name and column.not_null and replica:column(record, name).not_null then
                replica.engine.allow_null(replica.tx, record.target, name)
                replica:column(record, name).not_null = false
                return true
            end
        end
    elseif cause == "partition" then
        -- The source has a partition that the replica lacks.
        local parent = { schema = record.target.schema, name = refusal:details().table or record.target.name }
        local default = names.distinct("postgres", parent.name .. "_default", record.tag, function(candidate)
            return replica:has_table({ schema = parent.schema, name = candidate })
        end)
        return (replica.tx:try(("CREATE TABLE %s PARTITION OF %s DEFAULT")
            :format(names.quoted({ schema = parent.schema, name = default }), names.quoted(parent))))
    end
    return false
end

--- SQLite lets a key be NULL, which a primary key in Postgres cannot be.
---@param write mirror.Write
function Writer:allow_null_keys(write)
    local replica, layout = self.replica, write.layout
    if not (layout.record.from_sqlite and layout.key[1] and layout.key[1].found.not_null) then
        return
    end
    for _, rows in ipairs({ write.insert, write.upsert }) do
        for _, field in ipairs(layout.key_fields) do
            local held = batch.pluck(rows, field)
            for i = 1, #rows do
                if held[i] == nil then
                    keys.drop(replica, layout.record)
                    keys.add_index(replica, layout.record)
                    layout.key[1].found.not_null = false
                    return
                end
            end
        end
    end
end

--- A delete that cascades is safe only if the rows that refer to it have been written already.
---@param work mirror.Work
---@param is_settled boolean Whether the replica will be in a state that the source had
---@return mirror.Write
function Writer:prepare(work, is_settled)
    local replica, record, write = self.replica, work.layout.record, work --[[@as mirror.Write]]
    for _, rows in ipairs({ work.insert, work.upsert, work.stage, work.delete, work.delete_like }) do
        layouts.fit(replica, work.layout, rows)
    end
    for row in pairs(work.partial) do
        layouts.fit(replica, work.layout, { row })
    end
    self:allow_null_keys(write)
    write.is_enforced = self.constraints:prepare(record)
    local deletes = statements.any(work.delete) or work.delete_like[1]
    if deletes and write.is_enforced and (not record.key[1] or replica:shape(record).cascades and not is_settled) then
        self:stop_enforcing(write)
    end
    local upserts_left = self.upserts_left[record]
    self.upserts_left[record] = upserts_left and upserts_left > 1 and upserts_left - 1 or nil
    write.trusts_inserts = not upserts_left and not is_stale(record) and work.layout.key_index ~= nil
        and not work.layout.key_index.deferrable
    return write
end

--- Notes the rows that came, for the sweep at the end of a backfill, or for a verification.
---@param write mirror.Write
---@param seen string The table in which to note them
function Writer:mark(write, seen)
    local replica, layout = self.replica, write.layout
    if not layout.key[1] then
        statements.note(replica, seen, layout.columns, write.stage)
        return
    end
    local partial = {}
    for row in pairs(write.partial) do
        partial[#partial + 1] = row
    end
    for _, rows in ipairs({ write.insert, write.upsert, partial }) do
        statements.note(replica, seen, layout.key, rows)
    end
end

---@param works mirror.Work[]
---@param is_settled boolean
---@param has_snapshot_rows boolean
function Writer:write(works, is_settled, has_snapshot_rows)
    local writes = {}
    for i, work in ipairs(works) do
        writes[i] = failure.naming(work.layout.record, self.prepare, self, work, is_settled)
    end
    writes = self:parents_first(writes)
    while writes[1] do
        local refused, refusal = self:attempt(writes)
        if not (refused and refusal) then
            break
        elseif not failure.naming(refused.layout.record, self.remedy, self, refused, refusal, has_snapshot_rows) then
            error(failure.of_write(self.replica, refused, refusal), 0)
        end
    end
    for _, write in ipairs(writes) do
        local record, verification = write.layout.record, self.replica.verification
        if record.backfill and record.backfill.marks then
            failure.naming(record, self.mark, self, write, companions.name(self.replica, record, "seen"))
        end
        local notes = verification and verification:notes_for(write.layout)
        if notes then
            failure.naming(record, self.mark, self, write, notes)
        end
        if write.afterwards then
            self.replica.tx:queue(write.afterwards)
        end
    end
end

return Writer
