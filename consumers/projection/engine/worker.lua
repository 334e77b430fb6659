-- Turns routes into targets and brings targets up to date, for either form. An item that fails is recorded in the
-- database, and the others go on. If the database is down, nothing can be recorded and the whole call raises, so no
-- item is ever skipped.
---@type fun(name: string): any, projection.Host
local import, host = ...
local handles = import("handles") ---@type projection.Handles
local identity = import("identity") ---@type projection.Identity
local jobs = import("jobs")
local time = require("time")

---@class projection.Worker
---@field settings projection.Settings
---@field dialect projection.Dialect
---@field form projection.Form
---@field ledger projection.Ledger
---@field worklist projection.Worklist
---@field partitions projection.Partitions
---@field pace projection.Pace For the targets of changes
---@field output string Quoted
---@field on_failure fun() Called when something has newly failed
---@field watchers table<table<string, boolean>, true> Sets that get the key of each target that is brought up to date
local Worker = {}
Worker.__index = Worker

---@generic T
---@param items T[]
---@param first integer
---@param last integer
---@return T[]
function Worker.slice(items, first, last)
    return table.move(items, first, math.min(last, #items), 1, {})
end

--- Whether a statement failed on a lock timeout or a deadlock. That says nothing about its items, so it is retried.
---@param err any
---@return boolean
function Worker.is_lock_conflict(err)
    local may_be = errors.is(err, errors.TIMEOUT)
        or errors.is(err, errors.CONFLICT)
        or errors.is(err, errors.UNAVAILABLE)
    local details = may_be and err:details() or {}
    return details.sqlstate == "55P03" or details.sqlstate == "40P01" or details.code == "SQLITE_BUSY"
end

--- Calls `action` again for as long as it fails with a lock conflict.
---@param action fun()
function Worker.retry_on_lock(action)
    while true do
        local ok, err = pcall(action)
        if ok then
            return
        elseif not Worker.is_lock_conflict(err) then
            error(err, 0)
        end
        time.sleep("200ms")
    end
end

--- Tries the items `step` at a time, and halves a group that fails until each bad item is alone and has its `error`.
---@param items projection.Item[]
---@param step integer
---@param attempt fun(items: projection.Item[]): boolean, any
local function isolate(items, step, attempt)
    for first = 1, #items, step do
        local group = Worker.slice(items, first, first + step - 1)
        local ok, err = attempt(group)
        if #group == 1 then
            group[1].error = not ok and (err or "it failed") or nil
        elseif not ok then
            isolate(group, (#group + 1) // 2, attempt)
        end
    end
end

--- Distinct targets, in the order that they were named.
---@class projection.Targets
---@field list projection.Item[]
---@field seen table<string, boolean>

---@param targets projection.Targets
---@param values any[]
---@param name string The table that led to them
function Worker.add_targets(targets, values, name)
    for _, value in pairs(values) do
        local key = identity.encode(value)
        if not targets.seen[key] then
            targets.seen[key] = true
            targets.list[#targets.list + 1] = { kind = "target", key = key, value = value, table = name }
        end
    end
end

---@param name string
---@param relation string
---@param row sql.Row
---@param deleted boolean?
---@return projection.Item
function Worker:route(name, relation, row, deleted)
    local value = self.form.route_value(name, row)
    return { kind = deleted and "deleted" or "row", table = name, relation = relation, value = value }
end

---@param routes projection.Item[]
---@param targets projection.Targets
function Worker:derive(routes, targets)
    local by_table, reads = {}, false
    for _, route in ipairs(routes) do
        reads = reads or self.form.reads(route.table)
        by_table[route.table] = by_table[route.table] or {}
        table.insert(by_table[route.table], route)
    end
    local function derive_all(attempt)
        for name, group in pairs(by_table) do
            isolate(self.settings.tables[name] and group or {}, self.form.step, function(some)
                local ok, err = attempt(function(db)
                    Worker.add_targets(targets, self.form.derive(db, some), name)
                end)
                if not ok and Worker.is_lock_conflict(err) then
                    error(err, 0)
                end
                return ok, err
            end)
        end
    end
    if reads then
        handles.reading(self.dialect, derive_all)
    else
        derive_all(pcall)
    end
end

--- The caller holds the targets' locks.
---@param tx sql.Transaction
---@param targets projection.Item[]
---@param in_shadow? boolean
function Worker:recompute(tx, targets, in_shadow)
    assert(tx:execute("SAVEPOINT moontail_target"))
    isolate(targets, self.form.step, function(some)
        local ok, err = pcall(function()
            self.form.recompute(tx, some, in_shadow)
            assert(tx:execute("RELEASE moontail_target; SAVEPOINT moontail_target"))
        end)
        if not ok and Worker.is_lock_conflict(err) then
            error(err, 0)
        elseif not ok then
            assert(tx:execute("ROLLBACK TO moontail_target"))
        end
        return ok, err
    end)
    assert(tx:execute("RELEASE moontail_target"))
end

--- What a script makes for these targets when its output is empty. It writes a temporary table of the same name.
---@param tx sql.Transaction
---@param targets projection.Item[]
---@return string[] digests One for each row
---@return boolean is_sure False if a target failed, or if there is no row, as when a function writes the real output
function Worker:rows_from_empty(tx, targets)
    assert(tx:execute("SAVEPOINT moontail_shadow"))
    local found = assert(self.dialect.find_table(tx, self.settings.output))
    local query = self.dialect.shadow(tx, self.output, found.relation:match("%.(.*)"))
    self:recompute(tx, targets, true)
    local digests, is_sure = {}, true
    for i, row in ipairs(assert(tx:query(query))) do
        digests[i] = row.digest
    end
    assert(tx:execute("ROLLBACK TO moontail_shadow; RELEASE moontail_shadow"))
    for _, target in ipairs(targets) do
        is_sure, target.error = is_sure and not target.error, nil
    end
    return digests, is_sure and digests[1] ~= nil
end

--- Recomputes a script's targets without a savepoint for each, so it takes any number, and raises if one fails.
---@param tx sql.Transaction
---@param targets projection.Item[]
function Worker:recompute_all(tx, targets)
    for _, target in ipairs(targets) do
        self.form.recompute(tx, { target })
    end
end

--- Recomputes targets in a transaction that will be committed. While a sweep is pending, they are also added to the
--- worklist: a target may leave alone an unmarked row that is right, and the sweep must not lose that row. On SQLite a
--- row does not show when it was written, so the rows that are written here are marked too.
---@param tx sql.Transaction
---@param targets projection.Item[]
function Worker:write(tx, targets)
    local job = not self.form.has_key and jobs.load(tx, self.settings.group_id).job
    if not (job and job.since) or job.phase == "finish" then
        return self:recompute(tx, targets)
    end
    local is_past_marking = job.phase == "find_owners" or job.phase == "delete"
    self.worklist:add(tx, targets, is_past_marking and self.worklist.owners or nil)
    if not self.dialect.mark_writes then
        return self:recompute(tx, targets)
    end
    self.dialect.mark_writes(tx, self.output, self.worklist.marks, function()
        self:recompute(tx, targets)
    end)
end

--- Runs `action` while no worker writes the output, and undoes what it wrote.
---@param action fun(tx: sql.Transaction)
function Worker:try(action)
    local tx <close> = assert(host.db:begin({ isolation = "repeatable_read" }))
    self.dialect.lock_output(tx, self.output)
    self.dialect.limit_lock_waits(tx)
    action(tx)
    assert(tx:rollback())
end

--- A transaction in which each statement sees all that was committed before it.
---@return sql.Transaction
function Worker.begin()
    return assert(host.db:begin({ isolation = "read_committed" }))
end

---@param body fun(tx: sql.Transaction)
function Worker.transact(body)
    local tx <close> = Worker.begin()
    body(tx)
    assert(tx:commit())
end

--- Brings targets up to date in one transaction. A deferred constraint fails only at the commit, so a group whose
--- commit fails is halved until the target at fault is alone. This raises rather than wait long for a lock.
---@param targets projection.Item[]
function Worker:update(targets)
    isolate(targets, #targets, function(some)
        local tx <close> = Worker.begin()
        self.dialect.limit_lock_waits(tx)
        self.dialect.lock_targets(tx, self.output, some)
        self:write(tx, some)
        self.ledger:settle(tx, some)
        local ok, err = self.partitions:commit(tx)
        if ok then
            return not some[1].error or #some > 1, some[1].error
        elseif #some == 1 then
            tx:rollback()
            some[1].error = err
            Worker.transact(function(other)
                self.ledger:settle(other, some)
            end)
        end
        return false, err
    end)
end

---@param items {key: string}[]
function Worker:tell_watchers(items)
    for watcher in pairs(self.watchers) do
        for _, item in ipairs(items) do
            watcher[item.key] = true
        end
    end
end

--- Logs the failures among items that the ledger has recorded, and schedules their retry.
---@param items projection.Item[]
function Worker:note(items)
    if self.ledger:log(items) then
        self.on_failure()
    end
end

--- Derives the routes' targets, and recomputes those and any targets among `items`. The routes' outcomes are recorded
--- last, so that a route which had failed stays in the ledger until its targets are done.
---@param items projection.Item[]
---@return projection.Item[] handled With the targets that were derived
function Worker:handle(items)
    local routes, targets = {}, { list = {}, seen = {} }
    for _, item in ipairs(items) do
        if item.kind == "target" then
            local count = #targets.list
            Worker.add_targets(targets, { item.value }, item.table)
            if targets.list[count + 1] then
                targets.list[count + 1].attempts = item.attempts
            end
        else
            routes[#routes + 1] = item
        end
    end
    Worker.retry_on_lock(function()
        self:derive(routes, targets)
    end)
    local list = targets.list
    self.pace:each(list, function(some)
        Worker.retry_on_lock(function()
            self:update(some)
        end)
        self:tell_watchers(some)
    end)
    local must_settle = false
    for _, route in ipairs(routes) do
        must_settle = must_settle or route.error ~= nil or route.attempts ~= nil
    end
    if must_settle then
        Worker.transact(function(tx)
            self.ledger:settle(tx, routes)
        end)
    end
    return table.move(routes, 1, #routes, #list + 1, list)
end

return Worker
