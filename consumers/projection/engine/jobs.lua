-- The rebuilds that a projection has yet to do, as one row of its database. Every change of it is a compare-and-set, so
-- a step that was overtaken by a request or by another worker changes nothing.
---@type fun(name: string): any
local import = ...
local identity = import("identity") ---@type projection.Identity
local time = require("time")

-- Migrations come in runs, and one rebuild after the last serves them all.
local SETTLE_MS, SETTLE_AT_MOST_MS = 2000, 30000

---@class projection.Job
---@field reason string
---@field parts? projection.Part[] None for all targets
---@field needed? boolean Whether the output is wrong until it ends
---@field asked_ms? integer
---@field due_ms? integer
---@field phase? string None until it begins. The fields below are its progress.
---@field part? integer
---@field bookmark? projection.Bookmark
---@field after? string In the worklist
---@field found? integer Targets
---@field done? integer
---@field since? string When the rebuild began, if the output must be swept. Rows written later are kept.
---@field swept? boolean Whether the sweep has removed a row

---@class projection.Jobs
---@field job? projection.Job
---@field next? projection.Job It waits for `job`
---@field fill? string What the output will have been filled for
---@field owed? boolean Whether a job that was needed has been canceled
---@field command? string If `job` is that of `projection rebuild`, the definition that it runs for
---@field counted? string The partitions whose rows the output may include; see partitions.lua
---@field stored? string The row that this was read from

local jobs = {}

---@return integer
function jobs.now_ms()
    return time.now():unix_milli()
end

---@param stored string?
---@return projection.Jobs
function jobs.parse(stored)
    local state = stored and identity.decode(stored) or {}
    state.stored = stored
    return state
end

---@param tx sql.Runner
---@param group_id string
---@return projection.Jobs
function jobs.load(tx, group_id)
    local query = "SELECT rebuild FROM moontail_projection_rebuilds WHERE group_id = $1"
    local row = assert(tx:query(query, { group_id }))[1]
    return jobs.parse(row and row.rebuild)
end

---@param tx sql.Transaction
---@param group_id string
---@param state projection.Jobs
---@return boolean saved False if the row has changed since it was read
function jobs.save(tx, group_id, state)
    local old = state.stored
    state.stored = nil
    state.stored = identity.encode(state)
    local statement = old
            and "UPDATE moontail_projection_rebuilds SET rebuild = $2 WHERE group_id = $1 AND rebuild = $3"
        or "INSERT INTO moontail_projection_rebuilds VALUES ($1, $2) ON CONFLICT DO NOTHING"
    return assert(tx:execute(statement, { group_id, state.stored, old })).rows_affected == 1
end

---@param tx sql.Transaction
---@param group_id string
---@param change fun(state: projection.Jobs)
---@return projection.Jobs
function jobs.change(tx, group_id, change)
    while true do
        local state = jobs.load(tx, group_id)
        change(state)
        if jobs.save(tx, group_id, state) then
            return state
        end
    end
end

--- One job, not yet begun, that does the work of both.
---@param old projection.Job?
---@param new projection.Job
---@param settles boolean?
---@return projection.Job
local function merged(old, new, settles)
    local now, parts = jobs.now_ms(), new.parts
    if old and parts then
        parts = old.parts and table.move(parts, 1, #parts, #old.parts + 1, old.parts)
    end
    local asked_ms = old and not old.phase and old.asked_ms or now
    return {
        reason = old and new.parts and old.reason or new.reason,
        parts = parts,
        needed = new.needed or old and old.needed or nil,
        asked_ms = asked_ms,
        due_ms = settles and math.min(now + SETTLE_MS, asked_ms + SETTLE_AT_MOST_MS) or nil,
    }
end

---@class projection.Request
---@field reason string
---@field parts? projection.Part[]
---@field needed? boolean
---@field command? string
---@field settles? boolean Whether more such requests are likely to follow
---@field waits? boolean Whether a job that runs may finish first, since such requests can come without end

---@param state projection.Jobs
---@param request projection.Request
function jobs.add(state, request)
    local job = request --[[@as projection.Job]]
    if state.job and state.job.phase and (request.waits or request.parts) then
        state.next = merged(state.next, job, request.settles)
    else
        local old = state.next and merged(state.job, state.next) or state.job
        state.job, state.next, state.command = merged(old, job, request.settles), nil, request.command
    end
end

--- Whether the output is wrong until the jobs are done.
---@param state projection.Jobs
---@return boolean
function jobs.is_needed(state)
    return state.job and state.job.needed or state.next and state.next.needed or false
end

return jobs
