-- Finds the targets whose stored result is wrong, in short transactions that are rolled back. The engine cannot know
-- which rows a script writes for a target, so it recomputes many, sees whether the output changed, and halves until the
-- target is alone.
---@type fun(name: string): any, projection.Host
local import, host = ...
local Pace = import("pace") ---@type projection.Pace
local Walk = import("walk") ---@type projection.Walk
local Worker = import("worker") ---@type projection.Worker
local time = require("time")

local MOST_NAMED, PAGE_ROWS = 50, 5000
local CATCH_UP_POLLS, CATCH_UP_QUIET_POLLS, POLL = 100, 5, "100ms"

-- Past this many, the walk forgets which targets it has met, and may visit one twice.
local MOST_REMEMBERED = 200000

---@class projection.Finding
---@field text string
---@field key? string The target, if a change that was still on its way can explain it

---@class projection.Inspection
---@field worker projection.Worker
---@field walk projection.Walk
---@field pace projection.Pace
---@field is_full? boolean Whether it has stopped, with as many findings as are named
---@field is_live boolean
---@field repairs boolean Whether a target that has drifted is recomputed, and not reported
---@field recomputed table<string, boolean> The targets that were brought up to date meanwhile
---@field findings projection.Finding[]
---@field count integer Targets
---@field repaired integer
---@field made? integer The rows that a script makes for them, if that is known
---@field has_leftovers? boolean
local Inspection = {}
Inspection.__index = Inspection

--- As `Worker:try`, but it tries again after a lock conflict, such as one with a migration.
---@param action fun(tx: sql.Transaction)
function Inspection:try(action)
    Worker.retry_on_lock(function()
        self.worker:try(action)
    end)
end

---@param items projection.Item[]
function Inspection:note_failures(items)
    for _, item in ipairs(items) do
        if item.error and #self.findings < MOST_NAMED then
            local subject = item.key and "target " .. item.key or "a row of " .. item.table
            table.insert(self.findings, { text = ("%s fails: %s"):format(subject, tostring(item.error)) })
        end
    end
end

--- While the subscription runs, a target may differ only because its change has not been handled yet. So this waits for
--- it to catch up, and drops the findings whose targets were recomputed meanwhile.
function Inspection:drop_lagging_findings()
    for poll = 1, self.is_live and self.findings[1] and CATCH_UP_POLLS or 0 do
        time.sleep(POLL)
        if poll >= CATCH_UP_QUIET_POLLS and not host.is_behind() then
            break
        end
    end
    local kept, recomputed = {}, self.recomputed
    for _, finding in ipairs(self.findings) do
        local was_behind = recomputed[finding.key] or finding.key == "*" and next(recomputed)
        kept[#kept + 1] = not was_behind and finding or nil
    end
    self.findings = kept
end

--- Whether there is room for another finding.
---@return boolean
function Inspection:goes_on()
    if #self.findings >= MOST_NAMED and not self.is_full then
        self:drop_lagging_findings()
        self.is_full = #self.findings >= MOST_NAMED
    end
    return not self.is_full
end

---@param targets projection.Item[]
---@return ("drifted"|"unstable")? problem
function Inspection:test(targets)
    local digests = {}
    self:try(function(tx)
        local query = self.worker.dialect.watch(tx, self.worker.output)
        digests[0] = assert(tx:query(query))[1].digest
        for run = 1, 2 do
            self.worker:recompute(tx, targets)
            digests[run] = assert(tx:query(query))[1].digest
        end
    end)
    if digests[1] ~= digests[2] then
        return "unstable"
    elseif digests[0] ~= digests[1] then
        return "drifted"
    end
    self:note_failures(targets)
    return nil
end

---@param targets projection.Item[] At least one of them is wrong
---@param unstable boolean
function Inspection:report(targets, unstable)
    if self.repairs and not unstable then
        Worker.retry_on_lock(function()
            self.worker:update(targets)
        end)
        self.repaired = self.repaired + #targets
        self:note_failures(targets)
        return
    end
    local key = targets[1].key
    local subject = #targets == 1 and "target " .. key or ("one of %d targets from %s"):format(#targets, key)
    local problem = unstable and " differs between two runs" or " has drifted"
    table.insert(self.findings, { text = subject .. problem, key = not unstable and key or nil })
end

--- Halves a group that has a problem. If neither half has it, the targets write over each other, or have caught up.
---@param targets projection.Item[]
---@param problem "drifted"|"unstable"
function Inspection:narrow(targets, problem)
    local middle, is_explained = #targets // 2, false
    for _, bounds in ipairs(middle > 0 and { { 1, middle }, { middle + 1, #targets } } or {}) do
        local half, found = Worker.slice(targets, bounds[1], bounds[2]), nil
        if not self:goes_on() then
            return
        end
        self.pace:run(function()
            found = self:test(half)
            return false
        end)
        if found then
            is_explained = true
            self:narrow(half, found)
        end
    end
    if middle == 0 or not is_explained and self:test(targets) then
        self:report(targets, problem == "unstable")
    end
end

---@param targets projection.Item[]
function Inspection:inspect(targets)
    local wrong = {}
    self.count = self.count + #targets
    self.pace:each(targets, function(some)
        wrong[#wrong + 1] = { some, self:test(some) }
        if self.made then
            self:try(function(tx)
                local digests, is_sure = self.worker:rows_from_empty(tx, some)
                self.made = is_sure and self.made + #digests or nil
            end)
        end
    end)
    for _, group in ipairs(wrong) do
        if group[2] and self:goes_on() then
            self:narrow(group[1], group[2])
        end
    end
end

function Inspection:inspect_all()
    local seen, met = {}, 0
    for _, part in ipairs(self.walk:all_parts()) do
        local bookmark = {} ---@type projection.Bookmark?
        while bookmark and self:goes_on() do
            local targets, routes, new = {}, {}, {}
            Worker.retry_on_lock(function()
                targets, routes, bookmark = self.walk:page(part, bookmark)
            end)
            for _, target in ipairs(targets) do
                new[#new + 1] = not seen[target.key] and target or nil
                seen[target.key] = true
            end
            self:note_failures(routes)
            self:inspect(new)
            met = met + #new
            if met > MOST_REMEMBERED then
                seen, met = {}, 0
            end
        end
    end
end

--- Rows that a script once wrote, and that no target names now.
function Inspection:find_leftovers()
    local worker, pace, left = self.worker, Pace.new(PAGE_ROWS), -self.made
    local bookmark = {} ---@type projection.Bookmark?
    while bookmark do
        pace:run(function(size)
            self:try(function(tx)
                worker.dialect.limit_lock_waits(tx, true)
                local range, params, rest = self.walk:range(tx, worker.output, bookmark, size)
                local count = ("SELECT count(*) AS count FROM %s WHERE %s"):format(worker.output, range)
                left, bookmark = left + assert(tx:query(count, params))[1].count, rest
            end)
            return true
        end)
    end
    if left > 0 then
        local message = "%s has drifted: %d of its rows belong to no target"
        table.insert(self.findings, { text = message:format(worker.settings.output, left), key = "*" })
    end
end

---@param worker projection.Worker
---@param is_live boolean
---@param repairs boolean
---@return projection.Inspection
return function(worker, is_live, repairs)
    local self = { worker = worker, is_live = is_live, repairs = repairs, count = 0, repaired = 0 }
    setmetatable(self, Inspection)
    self.walk, self.pace = Walk.new(worker), Pace.new(worker.form.per_transaction)
    self.findings, self.recomputed = {}, {}
    self.made = not worker.form.has_key and not worker.settings.deletes and 0 or nil
    worker.watchers[self.recomputed] = true
    local _ <close> = setmetatable({}, {
        __close = function()
            worker.watchers[self.recomputed] = nil
        end,
    })
    self:inspect_all()
    self:drop_lagging_findings()
    if self.made and not self.findings[1] then
        self:find_leftovers()
        self:drop_lagging_findings()
        self.has_leftovers = self.findings[1] ~= nil
    end
    return self
end
