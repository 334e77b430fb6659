-- A rebuild is a projection's backfill. It goes in short steps beside live changes, and stores its bookmark with each.
--
--   due ─▶ begin ─▶ collect ─▶ recompute ─┬───────────────────────────────────────────────────┬─▶ finish
--                                         └─▶ find_unmarked ─▶ mark ─▶ find_owners ─▶ delete ─┘
--
-- In the query form the output's keys are targets too, so recomputing removes the rows that have gone. A script's rows
-- do not say which target they belong to, so its output is swept. A row is "unmarked" if nothing has written it since
-- the rebuild began and the worklist has no mark for it. Such a row may be left over, or the script may have left it
-- alone because it was already right. The sweep tells the two apart:
--
--   find_unmarked   looks for one unmarked row. If there is none, there is nothing to sweep.
--   mark            runs the script against an empty copy of the output, and marks the rows that it makes there. This
--                   only serves to keep the next two phases short.
--   find_owners     recomputes a page of targets with and without the unmarked rows, and rolls both back. If the
--                   targets make more rows without them, they may own some, and are listed as "owners".
--   delete          deletes the unmarked rows and recomputes the owners in one transaction, so that a row which is
--                   right is never missing.
---@type fun(name: string): any, projection.Host
local import, host = ...
local Pace = import("pace") ---@type projection.Pace
local Walk = import("walk") ---@type projection.Walk
local Worker = import("worker") ---@type projection.Worker
local jobs = import("jobs")
local json = require("json")
local logger = require("logger")

local PAGE_ROWS = 5000

-- How long the bookmark may go unstored while targets are recomputed, which is what a crash repeats.
local STORE_AFTER_SECONDS = 0.05

---@class projection.Rebuild
---@field worker projection.Worker
---@field walk projection.Walk
---@field pace projection.Pace For targets
---@field row_pace projection.Pace
---@field trial_pace projection.Pace
---@field state projection.Jobs As last read
---@field rate? {at: number, done: integer} When this process first saw the job recompute, and how far it was
---@field waiting? string For status
---@field error? string Why the last step failed
---@field finished integer How many whole ones have ended here
---@field count integer The targets of the last of those
local Rebuild = {}
Rebuild.__index = Rebuild

---@param worker projection.Worker
---@return projection.Rebuild
function Rebuild.new(worker)
    local self = { worker = worker, walk = Walk.new(worker), state = {}, finished = 0, count = 0 }
    self.pace, self.row_pace = Pace.new(worker.form.per_transaction), Pace.new(PAGE_ROWS)
    self.trial_pace = Pace.new(PAGE_ROWS, true)
    return setmetatable(self, Rebuild)
end

---@param job projection.Job
---@param phase string
local function enter(job, phase)
    job.phase, job.part, job.bookmark, job.after = phase, nil, nil, nil
end

-- Each phase is a method that takes one step, and changes the job. The function that it may return runs in the
-- transaction that stores the job.

--- Postgres can send a commit before other sessions see it. If that commit lies before the checkpoint, no batch will
--- bring its targets, and the walk could miss its rows. So the rebuild first waits for the commits under way.
---@param job projection.Job
function Rebuild:due(job)
    local settings = self.worker.settings
    logger:info("rebuilding " .. settings.output .. ": " .. job.reason, { group_id = settings.group_id })
    self.worker.dialect.await_commits(host.db)
    job.found, job.done, job.needed = 0, 0, job.needed or self.worker.ledger.failed > 0 and not job.parts or nil
    enter(job, "begin")
end

--- Empties the worklist and, for a whole rebuild, forgets the stored failures. Whatever still fails will be stored
--- again, whereas a failure from an earlier definition might never succeed when it is retried.
---@param job projection.Job
---@return fun(tx: sql.Transaction)?
function Rebuild:begin(job)
    local worker = self.worker
    return function(tx)
        job.after = worker.worklist:clear(tx, job.after, PAGE_ROWS)
        if job.after or not job.parts and worker.ledger:forget_some(tx, PAGE_ROWS) then
            return
        end
        local sweeps = not job.parts and not worker.form.has_key
        if sweeps and assert(tx:query("SELECT 1 FROM " .. worker.output .. " LIMIT 1"))[1] then
            job.since = worker.dialect.write_clock(tx)
        end
        enter(job, "collect")
    end
end

---@param job projection.Job
---@return fun(tx: sql.Transaction)?
function Rebuild:collect(job)
    local parts, number = job.parts or self.walk:all_parts(), job.part or 1
    if not parts[number] then
        enter(job, "recompute")
        return nil
    end
    local ok, targets, routes, rest = pcall(self.walk.page, self.walk, parts[number], job.bookmark or {})
    if not ok and parts[number].where and errors.is(targets, errors.INVALID) then
        -- A later migration has made the condition invalid. The whole table is read instead, which includes the rows
        -- that the condition meant.
        parts[number].where = nil
        return nil
    elseif not ok then
        error(targets, 0)
    end
    job.part, job.bookmark = rest and number or number + 1, rest
    return function(tx)
        job.found = job.found + self.worker.worklist:add(tx, targets)
        self.worker.ledger:settle(tx, routes)
        self.worker:note(routes)
    end
end

--- Gives the next targets of the worklist to `visit`.
---@param job projection.Job
---@param visit fun(targets: projection.Item[])
---@return boolean has_more
function Rebuild:take_targets(job, visit)
    local started = host.clock()
    repeat
        self.pace:run(function(size)
            local targets, last = self.worker.worklist:read(job.after, size)
            if targets[1] then
                visit(targets)
            end
            job.after = last
            return last ~= nil
        end)
    until not job.after or host.clock() - started >= STORE_AFTER_SECONDS
    return job.after ~= nil
end

---@param job projection.Job
function Rebuild:recompute(job)
    local has_more = self:take_targets(job, function(targets)
        self.worker:update(targets)
        self.worker:tell_watchers(targets)
        self.worker:note(targets)
        job.done = job.done + #targets
    end)
    if not has_more then
        enter(job, job.since and "find_unmarked" or "finish")
    end
end

--- The FROM and WHERE clauses that select the unmarked rows.
---@param tx sql.Transaction
---@param job projection.Job
---@return string
function Rebuild:unmarked_rows(tx, job)
    local worker = self.worker
    local is_unwritten, digest = worker.dialect.row_facts(tx, worker.output, job.since)
    local from = "FROM %s AS moontail_row WHERE %s AND "
        .. "(SELECT 1 FROM moontail_projection_work moontail_mark WHERE moontail_mark.id = '%s' || %s) IS NULL"
    return from:format(worker.output, is_unwritten, worker.worklist.marks, digest)
end

---@param job projection.Job
---@return fun(tx: sql.Transaction)?
function Rebuild:find_unmarked(job)
    return function(tx)
        local found
        self.row_pace:time(function(size)
            local range, params, rest = self.walk:range(tx, self.worker.output, job.bookmark or {}, size)
            local query = ("SELECT 1 %s AND %s LIMIT 1"):format(self:unmarked_rows(tx, job), range)
            found = assert(tx:query(query, params))[1]
            job.bookmark = rest
            return rest ~= nil
        end)
        if found or not job.bookmark then
            enter(job, found and "mark" or "finish")
        end
    end
end

---@param job projection.Job
function Rebuild:mark(job)
    local has_more = self:take_targets(job, function(targets)
        Worker.transact(function(tx)
            self.worker.dialect.limit_lock_waits(tx)
            self.worker.worklist:mark(tx, (self.worker:rows_from_empty(tx, targets)))
        end)
    end)
    if not has_more then
        enter(job, "find_owners")
    end
end

---@param tx sql.Transaction
---@param job projection.Job
---@return integer rows
function Rebuild:delete_unmarked(tx, job)
    self.worker.dialect.limit_lock_waits(tx, true)
    local deleted = assert(tx:execute("DELETE " .. self:unmarked_rows(tx, job), {}))
    self.worker.dialect.limit_lock_waits(tx, false)
    return deleted.rows_affected
end

--- Whether the targets make more rows when the unmarked rows are gone than when they are there. A target that fails
--- counts as doing so. This leaves writes in the transaction, which the caller must roll back.
---@param tx sql.Transaction
---@param job projection.Job
---@param targets projection.Item[]
---@return boolean? may_own Nil if there is no unmarked row
function Rebuild:may_own_unmarked(tx, job, targets)
    local worker = self.worker
    local function rows_afterwards()
        local ok, err = pcall(worker.recompute_all, worker, tx, targets)
        if not ok and Worker.is_lock_conflict(err) then
            error(err, 0)
        end
        return ok and assert(tx:query("SELECT count(*) AS count FROM " .. worker.output))[1].count
    end
    assert(tx:execute("SAVEPOINT moontail_trial"))
    local gone = self:delete_unmarked(tx, job)
    if gone == 0 then
        return nil
    end
    local without = rows_afterwards()
    assert(tx:execute("ROLLBACK TO moontail_trial"))
    return not without or rows_afterwards() ~= without + gone
end

---@param job projection.Job
---@return fun(tx: sql.Transaction)?
function Rebuild:find_owners(job)
    local worker, targets, may_own = self.worker, {}, nil
    self.trial_pace:run(function(size)
        worker:try(function(tx)
            targets, job.after = worker.worklist:page(tx, worker.worklist.targets, job.after, size)
            may_own = self:may_own_unmarked(tx, job, targets)
        end)
        return job.after ~= nil
    end)
    if may_own == nil or not job.after then
        enter(job, may_own == nil and "finish" or "delete")
    end
    return function(tx)
        worker.worklist:add(tx, may_own and targets or {}, worker.worklist.owners)
    end
end

--- A target that fails writes nothing, so its rows are unmarked too. The deletion therefore waits until nothing fails.
--- Otherwise a script that a migration has broken would lose all its rows.
---@param job projection.Job
---@param state projection.Jobs
---@return fun(tx: sql.Transaction)?
function Rebuild:delete(job, state)
    local is_held = self.worker.ledger:due()[1]
    if is_held and state.next then
        -- The failures may never pass, and the next job would wait with them. The two are merged, and start over.
        jobs.add(state, { reason = job.reason })
        return nil
    elseif is_held then
        self.waiting = "for the failures to pass, before rows that belong to no target are removed"
        return nil
    end
    local worker = self.worker
    return function(tx)
        worker.dialect.lock_output(tx, worker.output)
        job.swept = self:delete_unmarked(tx, job) > 0
        repeat
            local owners
            owners, job.after = worker.worklist:page(tx, worker.worklist.owners, job.after, PAGE_ROWS)
            worker:recompute_all(tx, owners)
        until not job.after
        worker.partitions.add(state, worker.partitions:attached(tx))
        enter(job, "finish")
    end
end

---@param job projection.Job
---@param state projection.Jobs
---@return fun(tx: sql.Transaction)?
function Rebuild:finish(job, state)
    local worker = self.worker
    return function(tx)
        job.after = worker.worklist:clear(tx, job.after, PAGE_ROWS)
        if job.after then
            return
        elseif job.parts == nil then
            if state.fill then
                worker.ledger:set(tx, "filled_for", state.fill)
            end
            state.fill, state.owed = nil, nil
        end
        state.job, state.next, state.command = state.next, nil, nil
    end
end

---@param job projection.Job
function Rebuild:note_end(job)
    local settings = self.worker.settings
    logger:info(("%s is rebuilt: %d targets"):format(settings.output, job.done), { group_id = settings.group_id })
    self.rate = nil
    if not job.parts then
        self.finished, self.count = self.finished + 1, job.done
    end
    if job.swept then
        self.worker:tell_watchers({ { key = "*" } })
    end
end

--- Takes the next step of the job that is due.
---@return string outcome "stepped"; "done" if there is no job; or why it waits: "early", "held" or "overtaken"
function Rebuild:step()
    local group_id = self.worker.settings.group_id
    local known = self.state
    local shown = jobs.load(host.db, group_id)
    if self.state ~= known then
        return "stepped"
    end
    self.state, self.waiting = shown, nil
    local job = shown.job
    if not job then
        return "done"
    elseif not job.phase and jobs.now_ms() < (job.due_ms or 0) then
        return "early"
    end
    local state = jobs.parse(shown.stored)
    job = assert(state.job)
    local write = self[job.phase or "due"](self, job, state)
    if self.waiting then
        return "held"
    end
    Pace.rest()
    local tx <close> = Worker.begin()
    self.worker.dialect.limit_lock_waits(tx, true)
    if write then
        write(tx)
    end
    if not jobs.save(tx, group_id, state) then
        return "overtaken"
    end
    assert(tx:commit())
    self.state = self.state == shown and state or self.state
    if job.phase == "finish" and state.job ~= job then
        self:note_end(job)
    end
    return "stepped"
end

--- The subscription's `backfill` in status. Its rows are targets.
---@return table?
function Rebuild:progress()
    local job = self.state.job
    if not job then
        return nil
    end
    local done, found, now = job.done or 0, job.found or 0, host.clock()
    if not self.rate or done == 0 or done < self.rate.done then
        self.rate = { at = now, done = done }
    end
    local waiting = self.waiting or job.phase == "collect" and "finding the targets" or json.null
    local tables = {}
    for i, part in ipairs(job.parts or { {} }) do
        tables[i] = {
            table = part.table or self.worker.settings.output,
            state = job.phase and "running" or "due",
            where = part.where or json.null,
            rows = done,
            estimated_rows = found,
            waiting = waiting,
            error = self.error or json.null,
        }
    end
    local rate = math.floor((done - self.rate.done) / math.max(now - self.rate.at, 0.001))
    return { tables = tables, rows = done, estimated_rows = found, rate = rate, waiting = waiting }
end

return Rebuild
