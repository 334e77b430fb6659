-- The replica's transaction. It begins at the first write, and can stay open from one call of the sink to the next.
--
-- Statements wait in a queue and travel together, so that many cost one round trip. Every method raises on an error.
-- Each answer from the replica starts the sink's timeout anew.
local time = require("time")

local HEARTBEAT_SECONDS = 0.05
--- Statements that travel together have one answer, so each after the first extends the timeout by this much.
local SECONDS_PER_STEP = 1

---@class mirror.Step: sql.Step
---@field owner? any

---@class mirror.Transaction
---@field db sql.Database
---@field engine mirror.Engine
---@field heartbeat fun()
---@field queued (string|mirror.Step)[]
---@field owner? any What statements are being queued for; after a refusal, what the refused one was for
---@field open? sql.Transaction
---@field ended? Channel Closed to let go of `open`
local Transaction = {}
Transaction.__index = Transaction

---@param db sql.Database
---@param engine mirror.Engine
---@param heartbeat fun()
---@return mirror.Transaction
function Transaction.new(db, engine, heartbeat)
    return setmetatable({ db = db, engine = engine, heartbeat = heartbeat, queued = {} }, Transaction)
end

--- A transaction ends with the task that began it, and each call of the sink is a task. So a task of its own holds it.
function Transaction:begin()
    local begun, ended = channel.new(1), channel.new()
    coroutine.spawn(function()
        local open <close>, err = self.db:begin()
        begun:send({ open, err })
        ended:receive()
    end)
    local answer = begun:receive()
    self.ended, self.open = ended, assert(answer[1], answer[2])
    if self.engine.settings then
        table.insert(self.queued, 1, self.engine.settings)
    end
end

---@return boolean
function Transaction:has_begun()
    return self.open ~= nil or self.queued[1] ~= nil
end

--- Queues a statement without parameters. If it fails, the error is raised by the later call that sends the queue, so
--- a caller that wants to name the table in that error sends the queue itself.
---@param text string
function Transaction:queue(text)
    self.queued[#self.queued + 1] = text
end

--- Queues a statement that has parameters or rows. The caller sends it before the sink's call ends, since the
--- rows end with that call.
---@param step mirror.Step
function Transaction:queue_step(step)
    step.owner, step.binary = self.owner, step.copy ~= nil
    self.queued[#self.queued + 1] = step
end

--- Holds off the sink's timeout for so long, or until the result is closed.
---@param seconds number
---@return Channel
function Transaction:keep_alive(seconds)
    local done = channel.new()
    coroutine.spawn(function()
        local ticker = time.ticker(HEARTBEAT_SECONDS)
        while seconds > 0 and channel.select({ ticker:case_receive(), done:case_receive() }).channel ~= done do
            self.heartbeat()
            seconds = seconds - HEARTBEAT_SECONDS
        end
        ticker:stop()
    end)
    return done
end

--- Sends the queue.
---@return sql.Transaction
function Transaction:send()
    if not self.open then
        self:begin()
    end
    local queued, steps = self.queued, 0
    if not queued[1] then
        return self.open
    end
    self.queued = {}
    for _, entry in ipairs(queued) do
        steps = steps + (type(entry) == "table" and 1 or 0)
    end
    local _ <close> = steps > 1 and self:keep_alive((steps - 1) * SECONDS_PER_STEP) or nil
    local _, err = self.open:pipeline(steps > 0 and queued or { table.concat(queued, ";\n") })
    if err then
        local refused = queued[math.tointeger(tonumber(err:details().step or 0))]
        self.owner = type(refused) == "table" and refused.owner or self.owner
        error(err, 0)
    end
    self.heartbeat()
    return self.open
end

---@param text string
---@param params any[]
---@return integer rows_affected
function Transaction:execute(text, params)
    local summary = assert(self:send():execute(text, params))
    self.heartbeat()
    return summary.rows_affected
end

--- Reads inside the transaction, if that has begun.
---@param text string
---@param params? any[]
---@return sql.Row[]
function Transaction:query(text, params)
    local rows = assert((self:has_begun() and self:send() or self.db):query(text, params))
    self.heartbeat()
    return rows
end

--- Calls `work` with no timeout, for statements that take as long as a table is large. The sql module still gives up a
--- link that has gone silent, and the wait for a lock has a limit.
---@param work fun(): ...
---@return ...
function Transaction:without_timeout(work)
    local _ <close> = self:keep_alive(math.huge)
    self.queued[#self.queued + 1] = self.engine.lock_limit
    return work()
end

--- Runs statements without a timeout.
---@param text string
function Transaction:run(text)
    self:without_timeout(function()
        self:queue(text)
        self:send()
    end)
end

--- Calls `work` under a savepoint. If the replica refuses one of its statements, all of them are undone.
---@param work fun()
---@return boolean succeeded
---@return Error? refusal
function Transaction:attempt(work)
    if self.queued[1] and self.queued[#self.queued] ~= "RELEASE SAVEPOINT attempt" then
        self:send()
    end
    self:queue("SAVEPOINT attempt")
    local ok, problem = pcall(function()
        work()
        self:send()
    end)
    if not ok then
        ---@cast problem -nil
        if type(problem) == "string" or problem:retryable() or not self.open then
            error(problem, 0)
        end
        self.queued = { "ROLLBACK TO SAVEPOINT attempt" }
    end
    self:queue("RELEASE SAVEPOINT attempt")
    return ok, problem
end

--- Runs statements without a timeout, and says whether the replica took them.
---@param text string
---@return boolean succeeded
---@return Error? refusal
function Transaction:try(text)
    return self:attempt(function() self:run(text) end)
end

--- Ends the transaction. Whatever was not committed is rolled back.
function Transaction:close()
    local _ <close> = self.ended
    local _ <close> = self.open
    self.open, self.ended, self.queued = nil, nil, {}
end

function Transaction:commit()
    self:queue("COMMIT")
    self:send()
    self:close()
end

return Transaction
