-- Keeps a replica's own foreign keys, unique constraints and triggers out of the way of the source's rows.
--
-- The source has checked its constraints and run its triggers already. A role that may set session_replication_role
-- turns foreign keys and triggers off with that. For any other, triggers are disabled for the length of a transaction,
-- and a constraint that the rows cannot satisfy yet is suspended: it is dropped, and its definition is stored with the
-- checkpoint until it can be added again, which is usually before the same transaction commits.
local names = require("connectors.sql.names")

---@class mirror.Constraints
---@field replica mirror.Replica
---@field may_set_role? boolean
---@field role? string The open transaction's session_replication_role
---@field entered table<mirror.Record, true> The tables that were readied without it
---@field freed table<mirror.Record, true> Those whose foreign keys the open transaction has suspended
---@field disabled string[] The statements that enable their triggers again
local Constraints = {}
Constraints.__index = Constraints

---@param replica mirror.Replica
---@return mirror.Constraints
function Constraints.new(replica)
    return setmetatable({ replica = replica, entered = {}, freed = {}, disabled = {} }, Constraints)
end

--- The triggers of a table that the mirror made were put there for its writes, so they fire.
---@param record mirror.Record
---@return {table: string, name: string}[]
function Constraints:unwanted_triggers(record)
    return record.is_adopted and self.replica:shape(record).triggers or {}
end

--- Readies a table for writing, and says whether its foreign keys are enforced.
---@param record mirror.Record
---@return boolean
function Constraints:prepare(record)
    local tx, shape = self.replica.tx, self.replica:shape(record)
    if not (shape.has_foreign_keys or self:unwanted_triggers(record)[1]) then
        return false
    elseif self.may_set_role == nil then
        self.may_set_role, self.role = tx:try("SET LOCAL session_replication_role = replica"), "unknown"
    end
    if self.may_set_role then
        return false
    elseif not self.entered[record] then
        self.entered[record] = true
        for _, trigger in ipairs(self:unwanted_triggers(record)) do
            tx:queue(("ALTER TABLE ONLY %s DISABLE TRIGGER %s"):format(trigger.table, trigger.name))
            table.insert(self.disabled, ("ALTER TABLE ONLY %s ENABLE TRIGGER %s"):format(trigger.table, trigger.name))
        end
        -- A table with checks that wait for the commit cannot be altered.
        tx:queue("SET CONSTRAINTS ALL IMMEDIATE")
    end
    return shape.has_foreign_keys == true and not self.freed[record]
end

--- Sets the role for the next statement, which writes to a prepared table.
---@param record mirror.Record
function Constraints:enter(record)
    local is_quiet = self.replica:shape(record).has_foreign_keys or self:unwanted_triggers(record)[1]
    local role = is_quiet and "replica" or "DEFAULT"
    if self.may_set_role and role ~= (self.role or "DEFAULT") then
        self.replica.tx:queue("SET LOCAL session_replication_role TO " .. role)
        self.role = role
    end
end

--- A rollback to a savepoint may have undone the role.
function Constraints:forget_role()
    self.role = "unknown"
end

--- Readies a table for a statement that removes rows whatever refers to them.
---@param record mirror.Record
function Constraints:enter_unchecked(record)
    if self:prepare(record) then
        self:suspend_foreign_keys(record)
    end
    self:enter(record)
end

--- Undoes what `prepare` and `enter` did, before a commit or a change of definition.
function Constraints:leave()
    local tx = self.replica.tx
    if self.role and self.may_set_role then
        tx:queue("SET LOCAL session_replication_role TO DEFAULT")
    end
    if tx:has_begun() and self.replica.engine.name == "postgres" then
        tx:queue("SET CONSTRAINTS ALL IMMEDIATE")
    end
    for _, enable in ipairs(self.disabled) do
        tx:queue(enable)
    end
    self.role, self.entered, self.freed, self.disabled = nil, {}, {}, {}
end

--- The quoted name of the foreign key that a statement adds, if it adds one.
---@param restore string
---@return string?
local function foreign_key_of(restore)
    return restore:match(" ADD CONSTRAINT (.-) FOREIGN KEY ")
end

---@param constraints mirror.Constraint[]
---@return boolean any
function Constraints:suspend(constraints)
    local state = self.replica.checkpoint.state
    for _, constraint in ipairs(constraints) do
        self.replica.tx:run(constraint.drop)
        state.suspended, self.replica.state_changed = state.suspended or {}, true
        -- Foreign keys come back last, since they need the unique indexes that they refer to.
        local index = foreign_key_of(constraint.restore) and #state.suspended + 1 or 1
        table.insert(state.suspended, index, constraint.restore)
    end
    return constraints[1] ~= nil
end

---@param record mirror.Record
---@return boolean any
function Constraints:suspend_foreign_keys(record)
    self.freed[record] = true
    return self:suspend(self.replica.engine.foreign_keys(self.replica.tx, record.target))
end

---@param record mirror.Record
---@param except string[] Names of indexes
---@return boolean any
function Constraints:suspend_uniques(record, except)
    self:suspend_foreign_keys(record)
    return self:suspend(self.replica.engine.unique_constraints(self.replica.tx, record.target, except))
end

--- Lets rows share the values of deferrable constraints until the commit, and says whether the table has any.
---@param record mirror.Record
---@return boolean
function Constraints:defer_uniques(record)
    local any = false
    for _, unique in ipairs(self.replica:shape(record).uniques) do
        if unique.deferrable then
            local name = names.quoted({ schema = record.target.schema, name = unique.name })
            self.replica.tx:queue(("SET CONSTRAINTS %s DEFERRED"):format(name))
            any = true
        end
    end
    return any
end

--- A stored definition names tables and columns. So while those are renamed, the suspended foreign keys are put back
--- unchecked, and Postgres renames their parts with the rest.
---@param rename fun()
function Constraints:keep_across(rename)
    local tx, state, returned, waiting = self.replica.tx, self.replica.checkpoint.state, {}, {}
    for _, restore in ipairs(state.suspended or {}) do
        local name = foreign_key_of(restore)
        local is_back = name and not restore:find(" NOT VALID$") and tx:try(restore .. " NOT VALID")
        table.insert(is_back and returned or waiting, is_back and name or restore)
    end
    state.suspended = waiting[1] and waiting or nil
    rename()
    if returned[1] then
        self:suspend(self.replica.engine.unchecked_foreign_keys(tx, returned))
    end
end

--- Adds the suspended constraints that the rows satisfy. One that no longer fits the tables is given up.
---@return string[] refusals Why the others have to wait
function Constraints:restore()
    local replica, waiting, refusals = self.replica, {}, {}
    local state = replica.checkpoint.state
    for _, restore in ipairs(state.suspended or {}) do
        local ok, err = replica.tx:try(restore)
        if err and (replica.engine.refusal(err) or waiting[1] and foreign_key_of(restore)) then
            table.insert(waiting, restore)
            table.insert(refusals, err:message())
        elseif not ok then
            replica.ctx.logger:warn("a constraint of the replica no longer fits its table, and is not added again",
                { statement = restore, error = tostring(err) })
        end
    end
    state.suspended, replica.state_changed = waiting[1] and waiting or nil, true
    replica:forget_shapes()
    return refusals
end

return Constraints
