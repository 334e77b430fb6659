-- Sizes steps by how long the last one took, so that no transaction holds its locks for long.
---@type fun(name: string): any, projection.Host
local _, host = ...
local time = require("time")

local GOAL_SECONDS = 0.1

-- SQLite has no queue for its write lock: a writer that waits looks again after a pause, which grows to a tenth of a
-- second. It gets its turn only if the lock is left free for that long.
local RESTS, LEAST_REST, MOST_REST = host.db:type() == "sqlite", 0.03, 0.11
local busy_since, busy_until = 0, 0

---@class projection.Pace
---@field size integer
---@field most integer
---@field amortizes? boolean Whether a step with a large fixed cost may spend as long again on its items
---@field quickest number The seconds of the quickest step, which fewer items would not save: round trips and a commit
local Pace = {}
Pace.__index = Pace

--- Call it outside a transaction.
function Pace.rest()
    local now = host.clock()
    if now - busy_until >= LEAST_REST then
        busy_since = now
    elseif RESTS and now - busy_since >= GOAL_SECONDS then
        time.sleep(math.min(math.max(LEAST_REST, (now - busy_since) / 4), MOST_REST))
        busy_since = host.clock()
    end
    busy_until = host.clock()
end

---@param most integer
---@param amortizes? boolean
---@return projection.Pace
function Pace.new(most, amortizes)
    return setmetatable({ size = 1, most = most, amortizes = amortizes, quickest = math.huge }, Pace)
end

--- Calls `step` with how many items it may take.
---@param step fun(size: integer): boolean Returns whether it had that many
function Pace:time(step)
    local started, size = host.clock(), self.size
    local was_full = step(size)
    busy_until = host.clock()
    local seconds = busy_until - started
    self.quickest = math.min(self.quickest, seconds)
    local goal = math.max(GOAL_SECONDS, self.amortizes and self.quickest or 0)
    local fits = math.floor(size * goal / math.max(seconds - self.quickest, 0.001))
    local growth = not was_full and 1 or seconds < GOAL_SECONDS / 2 and 4 or 2
    self.size = math.max(1, size // 4, math.min(fits, growth * size, self.most))
end

--- The same for a step that has transactions of its own.
---@param step fun(size: integer): boolean
function Pace:run(step)
    Pace.rest()
    self:time(step)
end

--- Calls `step` with all the items, some at a time.
---@generic T
---@param items T[]
---@param step fun(some: T[])
function Pace:each(items, step)
    local done = 0
    while done < #items do
        self:run(function(size)
            local some = table.move(items, done + 1, math.min(done + size, #items), 1, {})
            step(some)
            done = done + #some
            return #some == size
        end)
    end
end

return Pace
