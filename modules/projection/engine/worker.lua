-- Turns routes into targets and brings targets up to date, for either form. A failure touches only its own item. It
-- is stored in the database, so when that is down the whole call raises, and nothing is skipped.
---@type fun(name: string): any, projection.Host
local import, host = ...
local handles = import("handles") ---@type projection.Handles
local identity = import("identity") ---@type projection.Identity
local sql = require("sql")
local text = import("text") ---@type projection.Text

-- Past this many, a walk forgets which targets it has met, and may visit one twice.
local MOST_REMEMBERED = 200000

---@class projection.Worker
---@field settings projection.Settings
---@field dialect projection.Dialect
---@field form projection.Form
---@field ledger projection.Ledger
---@field output string Quoted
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
local function add_targets(targets, values, name)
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

---@param within sql.Transaction?
---@param routes projection.Item[]
---@param targets projection.Targets
function Worker:derive(within, routes, targets)
    local by_table, reads = {}, false
    for _, route in ipairs(routes) do
        reads = reads or self.form.reads(route.table)
        by_table[route.table] = by_table[route.table] or {}
        table.insert(by_table[route.table], route)
    end
    local function derive_all(attempt)
        for name, group in pairs(by_table) do
            isolate(self.settings.tables[name] and group or {}, self.form.step, function(some)
                return attempt(function(db)
                    add_targets(targets, self.form.derive(db, some), name)
                end)
            end)
        end
    end
    if reads then
        handles.reading(self.dialect, within, derive_all)
    else
        derive_all(pcall)
    end
end

--- The caller holds the targets' locks.
---@param tx sql.Transaction
---@param targets projection.Item[]
function Worker:recompute(tx, targets)
    assert(tx:execute("SAVEPOINT moontail_target"))
    isolate(targets, self.form.step, function(some)
        local ok, err = pcall(function()
            self.form.recompute(tx, some)
            assert(tx:execute("RELEASE moontail_target; SAVEPOINT moontail_target"))
        end)
        if not ok then
            assert(tx:execute("ROLLBACK TO moontail_target"))
        end
        return ok, err
    end)
    assert(tx:execute("RELEASE moontail_target"))
end

--- A transaction in which each statement sees all that was committed before it.
---@return sql.Transaction
local function begin()
    return assert(host.db:begin({ isolation = "read_committed" }))
end

---@param body fun(tx: sql.Transaction)
function Worker.transact(body)
    local tx <close> = begin()
    body(tx)
    assert(tx:commit())
end

--- Brings targets up to date in one transaction. A deferred constraint fails only its commit, so that is halved too.
---@param targets projection.Item[]
function Worker:update(targets)
    isolate(targets, #targets, function(some)
        local tx <close> = begin()
        self.dialect.lock_targets(tx, self.output, some)
        self:recompute(tx, some)
        self.ledger:settle(tx, some)
        local ok, err = tx:commit()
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

--- Handles routes and targets. Routes are settled last: until its targets are done, a route stands for them.
---@param items projection.Item[]
---@return projection.Item[] handled With the targets that were derived
function Worker:handle(items)
    local routes, targets = {}, { list = {}, seen = {} }
    for _, item in ipairs(items) do
        if item.kind == "target" then
            add_targets(targets, { item.value }, item.table)
        else
            routes[#routes + 1] = item
        end
    end
    self:derive(nil, routes, targets)
    local list, size = targets.list, self.form.per_transaction
    for first = 1, #list, size do
        self:update(Worker.slice(list, first, first + size - 1))
    end
    for watcher in pairs(self.watchers) do
        for key in pairs(targets.seen) do
            watcher[key] = true
        end
    end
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

---@param tx sql.Transaction
---@param name string
---@param visit fun(routes: projection.Item[])
function Worker:scan_table(tx, name, visit)
    local found = self.dialect.find_table(tx, name)
    if not found then
        error(errors.new({ kind = errors.NOT_FOUND, message = name .. " is not a table of the projection's db" }))
    end
    local columns = self.settings.tables[name].column
    local query = "SELECT DISTINCT %s FROM %s moontail_source WHERE %s"
    local is_not_empty = text.list(columns, "moontail_source.@ IS NOT NULL", " OR ")
    self.dialect.scan(tx, query:format(text.list(columns), found.quoted, is_not_empty), function(rows)
        local routes = {}
        for i, row in ipairs(rows) do
            routes[i] = self:route(name, found.relation, row)
        end
        visit(routes)
    end)
end

--- Walks every target that should exist, and every one that does, as far as the form can tell.
---@param tx sql.Transaction
---@param before fun() Called before the first visit, once the output is no longer needed to find targets
---@param visit fun(targets: projection.Item[], routes: projection.Item[]) Failed routes have their `error`
function Worker:walk(tx, before, visit)
    local targets, met = { list = {}, seen = {} }, 0
    local function flush(routes)
        visit(targets.list, routes)
        targets.list, met = {}, met + #targets.list
        if met > MOST_REMEMBERED then
            targets.seen, met = {}, 0
        end
    end
    if self.form.all_targets then
        handles.reading(self.dialect, tx, function(attempt)
            add_targets(targets, select(2, assert(attempt(self.form.all_targets))), self.settings.output)
        end)
        before()
        flush({})
        return
    end
    before()
    for name in pairs(self.settings.tables) do
        self:scan_table(tx, name, function(routes)
            self:derive(tx, routes, targets)
            flush(routes)
        end)
    end
    if not self.form.clears then
        local key = self.settings.key
        self.dialect.scan(tx, ("SELECT %s FROM %s"):format(text.list(key), self.output), function(rows)
            for _, row in ipairs(rows) do
                local values = sql.pick(row, key)
                for i, name in ipairs(key) do
                    row[name] = values[i]
                end
            end
            add_targets(targets, rows, self.settings.output)
            flush({})
        end)
    end
end

--- Recomputes everything. The caller holds the output's lock.
---@param tx sql.Transaction
---@param done fun(items: projection.Item[]) Gets every target and route, some at a time
function Worker:rebuild(tx, done)
    self:walk(tx, function()
        if self.form.clears then
            assert(tx:execute("DELETE FROM " .. self.output))
        end
    end, function(targets, routes)
        self:recompute(tx, targets)
        done(targets)
        done(routes)
    end)
end

return Worker
