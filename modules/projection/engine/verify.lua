-- Finds the targets whose stored result is wrong. The engine cannot know which rows a script writes for a target, so
-- it recomputes many, sees whether the output changed, and halves until the target is alone.
---@type fun(name: string): any, projection.Host
local import, host = ...
local Worker = import("worker") ---@type projection.Worker
local time = require("time")

local MOST_NAMED = 50
local CATCH_UP_POLLS, CATCH_UP_QUIET_POLLS, POLL = 100, 5, "100ms"

---@class projection.Finding
---@field text string
---@field key? string The target, if a change that was still on its way can explain it

---@class projection.Inspection
---@field worker projection.Worker
---@field tx sql.Transaction
---@field findings projection.Finding[]
---@field count integer Targets
local Inspection = {}
Inspection.__index = Inspection

--- Runs `action`, and undoes what it wrote.
---@param action fun()
function Inspection:try(action)
    assert(self.tx:execute("SAVEPOINT moontail_verify"))
    action()
    assert(self.tx:execute("ROLLBACK TO moontail_verify; RELEASE moontail_verify"))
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

---@param targets projection.Item[]
function Inspection:inspect(targets)
    local worker, found_before = self.worker, #self.findings
    if #targets == 0 or found_before >= MOST_NAMED then
        return
    end
    local function recompute()
        worker:recompute(self.tx, targets)
    end
    local drifted, unstable
    self:try(function()
        drifted = worker.dialect.changes(self.tx, worker.output, recompute)
        unstable = worker.dialect.changes(self.tx, worker.output, recompute)
    end)
    if not (drifted or unstable) then
        self:note_failures(targets)
        return
    elseif #targets > 1 then
        self:inspect(Worker.slice(targets, 1, #targets // 2))
        self:inspect(Worker.slice(targets, #targets // 2 + 1, #targets))
    end
    if #self.findings == found_before then
        local key = targets[1].key
        local subject = #targets == 1 and "target " .. key or ("one of %d targets from %s"):format(#targets, key)
        local problem = unstable and " differs between two runs" or " has drifted"
        table.insert(self.findings, { text = subject .. problem, key = not unstable and key or nil })
    end
end

--- Rows that a script once wrote, and that no target names now.
function Inspection:find_leftovers()
    local count = "SELECT count(*) AS count FROM " .. self.worker.output
    local left = assert(self.tx:query(count))[1].count
    self:try(function()
        self.worker:rebuild(self.tx, function() end)
        left = left - assert(self.tx:query(count))[1].count
    end)
    if left > 0 then
        local message = "%s has drifted: %d of its rows belong to no target"
        table.insert(self.findings, { text = message:format(self.worker.settings.output, left), key = "*" })
    end
end

---@param worker projection.Worker
---@return projection.Inspection
local function inspect_all(worker)
    local tx <close> = assert(host.db:begin({ isolation = "repeatable_read" }))
    local self = setmetatable({ worker = worker, tx = tx, findings = {}, count = 0 }, Inspection)
    worker.dialect.lock_output(tx, worker.output)
    worker:walk(tx, function() end, function(targets, routes)
        self.count = self.count + #targets
        self:note_failures(routes)
        self:inspect(targets)
    end)
    if worker.form.clears and not worker.settings.deletes and #self.findings == 0 then
        self:find_leftovers()
    end
    assert(tx:rollback())
    return self
end

local function await_catch_up()
    for poll = 1, CATCH_UP_POLLS do
        time.sleep(POLL)
        if poll >= CATCH_UP_QUIET_POLLS and not host.is_behind() then
            return
        end
    end
end

--- Beside a live subscription, a target that is recomputed meanwhile was only behind.
---@param worker projection.Worker
---@param is_live boolean
---@return string summary Raises if anything is wrong
return function(worker, is_live)
    local recomputed = {}
    worker.watchers[recomputed] = true
    local _ <close> = setmetatable({}, {
        __close = function()
            worker.watchers[recomputed] = nil
        end,
    })
    local inspection = inspect_all(worker)
    if is_live and #inspection.findings > 0 then
        await_catch_up()
    end
    local lines = {}
    for _, finding in ipairs(inspection.findings) do
        local was_behind = recomputed[finding.key] or finding.key == "*" and next(recomputed) or recomputed["*"]
        lines[#lines + 1] = not (finding.key and was_behind) and "\n  " .. finding.text or nil
    end
    if #inspection.findings >= MOST_NAMED then
        lines[#lines + 1] = #lines > 0 and "\n  and perhaps more" or "\n  too many targets were changing; try again"
    end
    if #lines > 0 then
        local message = "%s does not match its source rows:%s\n`moontail projection rebuild %s` repairs drift"
        error(errors.new({ kind = errors.CONFLICT, message = message:format(host.id, table.concat(lines), host.id) }))
    end
    return ("%s matches its source rows: %d targets\n"):format(host.id, inspection.count)
end
