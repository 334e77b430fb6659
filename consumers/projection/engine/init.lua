-- The engine behind both forms of projection. method_call.c runs each method as a task, and several may run at once:
-- they keep out of each other's way as workers on different hosts do, through the database's locks.
---@type projection.Host
local host = ...

local imported = {}

--- Loads a file of this folder.
---@param name string
---@return any
local function import(name)
    imported[name] = imported[name] or host.load("consumers/projection/engine/" .. name .. ".lua")(import, host)
    return imported[name]
end

local Ledger = import("ledger") ---@type projection.Ledger
local Pace = import("pace") ---@type projection.Pace
local Partitions = import("partitions") ---@type projection.Partitions
local Rebuild = import("rebuild") ---@type projection.Rebuild
local Worker = import("worker") ---@type projection.Worker
local Worklist = import("worklist") ---@type projection.Worklist
local crypto = require("crypto")
local identity = import("identity") ---@type projection.Identity
local jobs = import("jobs")
local json = require("json")
local logger = require("logger")
local time = require("time")

local POLL_SECONDS = 0.2

local settings = json.decode(host.settings) ---@type projection.Settings
local dialect = import(assert(host.db:type())) ---@type projection.Dialect
local ledger = Ledger.new(settings.group_id)
local retry = settings.retry or {}
local first_delay = (retry.initial_delay or 1000) / 1000
local longest_delay = math.max(first_delay, (retry.max_delay or 60000) / 1000)

local worker = setmetatable({ settings = settings, dialect = dialect, ledger = ledger, watchers = {} }, Worker)
worker.worklist = Worklist.new(settings.group_id, dialect)
worker.partitions = Partitions.new(settings, dialect)
local rebuild ---@type projection.Rebuild Made with the form
local failures, requests = channel.new(1), channel.new(1) -- each wakes a task of `keep_up`
local stepping = channel.new(1) -- full while a task takes a step of the rebuild
local has_new_failures = false
local checkpoint ---@type string? Its name; known once the subscription is open
local catalog = "" -- as `read_catalog` gave it in the last set-up
local filled_for ---@type string? As it was at the start
local is_set_up = false
local unlisted_child ---@type string? The problem, while a listed table has a child by inheritance that is not listed

---@param start string
---@return string
local function fingerprint(start)
    local definition = identity.encode({ settings.tables, settings.key or {}, settings.deletes or "" })
    return crypto.sha256(start .. definition .. worker.form.definition .. catalog)
end

--- What the output must have been filled for.
---@return string?
local function wanted_fill()
    return checkpoint and fingerprint(checkpoint)
end

--- Describes what can change the results without a schema event. No event tells of a view or a function, and an input
--- carries none for the listed tables either.
---@param tx sql.Runner
---@return string
local function read_catalog(tx)
    local described = {}
    for name in pairs(host.is_input and settings.tables or {}) do
        described[name] = dialect.describe_table(tx, name)
    end
    local used = worker.form.describe_used and worker.form.describe_used(tx) or ""
    return (host.is_input and identity.encode(described) or "") .. used
end

--- Makes the tables that are missing.
---@param tx sql.Transaction
---@return boolean is_new Whether the output was among them, or had other columns
local function set_up(tx)
    dialect.lock_setup(tx)
    dialect.limit_lock_waits(tx)
    if dialect.check_children then
        dialect.check_children(tx, settings.tables)
    end
    ledger:create_tables(tx, dialect)
    worker.partitions:set_up(tx)
    local record = ledger:record(tx)
    local is_same_output = record.output == settings.output
    local output, shape, is_new = worker.form.set_up(tx, is_same_output and record.shape or nil)
    worker.output, catalog = output, read_catalog(tx)
    if is_new or not is_same_output or shape ~= record.shape then
        ledger:set(tx, "output", settings.output)
        ledger:set(tx, "shape", shape)
        ledger:set(tx, "filled_for", nil)
        jobs.change(tx, settings.group_id, function(state)
            state.fill, state.command = nil, nil
        end)
    end
    return is_new or is_same_output and shape ~= record.shape
end

local function prepare()
    Worker.retry_on_lock(function()
        Worker.transact(set_up)
    end)
end

local function load_form()
    if not worker.form then
        worker.form = import(settings.query and "query_form" or "script_form")(settings, dialect)
        worker.pace, rebuild = Pace.new(worker.form.per_transaction), Rebuild.new(worker)
    end
end

local function report()
    local job, warnings, progress = rebuild.state.job, ledger:warnings(), rebuild:progress()
    local status = { rebuilding = job ~= nil, failed = ledger.failed, failures = ledger.shown, warnings = warnings }
    local failing = warnings[1] and ("%d of its targets or rows fail; %s"):format(ledger.failed, warnings[1])
    host.report(
        assert(json.encode(status)),
        rebuild.error and "its rebuild cannot go on for now: " .. rebuild.error or unlisted_child or failing,
        progress and json.encode(progress),
        job ~= nil and job.phase ~= nil,
        jobs.is_needed(rebuild.state)
    )
end

---@param wakes Channel
local function wake(wakes)
    channel.select({ wakes:case_send(true), default = true })
end

function worker.on_failure()
    has_new_failures, ledger.failed = true, math.max(ledger.failed, 1)
    wake(failures)
end

local function refresh()
    has_new_failures = false
    ledger:refresh()
    report()
end

---@param change fun(state: projection.Jobs, tx: sql.Transaction)
local function change_jobs(change)
    local changed
    Worker.transact(function(tx)
        changed = jobs.change(tx, settings.group_id, function(state)
            change(state, tx)
        end)
    end)
    rebuild.state = changed
    report()
    wake(requests)
end

--- Stores the requests, and one for a fill if the output was not made for what the projection is now. While the entry
--- runs, only the catalog can call for a fill. A table may gain partitions faster than a rebuild takes, so that fill
--- lets a running rebuild finish first.
---@param list projection.Request[]
---@param is_start? boolean
local function request(list, is_start)
    change_jobs(function(state, tx)
        local fill = wanted_fill()
        if fill and fill ~= (state.fill or ledger:record(tx).filled_for) then
            state.fill = fill
            local reason = "its table, definition, checkpoint or source columns are new"
            jobs.add(state, { reason = reason, needed = true, waits = not is_start })
        end
        worker.partitions:follow(tx, state)
        for _, each in ipairs(list) do
            jobs.add(state, each)
        end
    end)
end

local must_check_query = false -- set after a failure, which may mean that a migration has broken the query

--- Takes a step of the rebuild. After a failure the query is compiled again first. If a migration has broken it, that
--- raises once, which saves failing on every target.
---@return string outcome As from `Rebuild.step`
local function step()
    stepping:send(true)
    local _ <close> = setmetatable({}, {
        __close = function()
            channel.select({ stepping:case_receive(), default = true })
        end,
    })
    if must_check_query then
        prepare()
        request({})
    end
    local phase = rebuild.state.job and rebuild.state.job.phase
    local ok, outcome = pcall(rebuild.step, rebuild)
    if not ok and Worker.is_lock_conflict(outcome) then
        ok, outcome, rebuild.waiting = true, "blocked", "for a lock"
    end
    must_check_query = not ok or has_new_failures
    if not ok then
        error(outcome, 0)
    end
    rebuild.error = nil
    if outcome == "done" and not rebuild.state.owed then
        host.clear_needs()
    end
    local has_moved_on = phase ~= (rebuild.state.job and rebuild.state.job.phase)
    if has_new_failures or has_moved_on and ledger.failed > 0 then
        refresh()
    end
    report()
    return outcome
end

--- Runs the rebuilds that are stored, for as long as the entry runs. They pause with the subscription.
local function run_rebuilds()
    local delay = first_delay
    while true do
        local ok, outcome = true, "paused"
        if host.is_active() then
            ok, outcome = pcall(step)
        end
        local pause = outcome == "done" and longest_delay or POLL_SECONDS
        if not ok then
            if rebuild.state.job and rebuild.error ~= tostring(outcome) then
                rebuild.error = tostring(outcome)
                logger:warn("its rebuild cannot go on for now: " .. rebuild.error, { group_id = settings.group_id })
            end
            report()
            pause = delay
        end
        delay = ok and first_delay or math.min(2 * delay, longest_delay)
        if outcome ~= "stepped" then
            channel.select({ requests:case_receive(), time.after(pause):case_receive() })
        end
    end
end

--- Steps until a whole rebuild has ended, and raises if anything fails in it.
---@return integer targets
local function finish_rebuild()
    local finished = rebuild.finished
    repeat
        local outcome = step()
        if outcome ~= "stepped" and outcome ~= "done" then
            time.sleep(POLL_SECONDS)
        end
    until outcome == "done" or outcome == "held" or rebuild.finished > finished
    refresh()
    local first, problem = ledger.shown[1], rebuild.state.owed and host.id .. "'s rebuild was canceled"
    if first then
        local message = "%s is rebuilt, but for %d that fail, such as %s %s: %s"
        problem = message:format(host.id, ledger.failed, first.kind, first.item, first.error)
    end
    if problem then
        error(errors.new({ kind = errors.CONFLICT, message = problem }))
    end
    return rebuild.count
end

local engine = {}

--- An input does not describe its tables, so their replica identities are checked in the projection's own database.
function engine:start()
    load_form()
    for name, route in pairs(host.is_input and settings.tables or {}) do
        for _, column in ipairs(route.column) do
            dialect.check_identity(host.db, name, column)
        end
    end
    prepare()
    is_set_up = true
    rebuild.state, filled_for = jobs.load(host.db, settings.group_id), ledger:record(host.db).filled_for
    refresh()
end

local followed ---@type string? The catalog that `follow_catalog` has dealt with

--- Sets up again, and asks for a rebuild if one is needed, when the catalog has changed. It also does so while a
--- query fails, since a migration of a table that is not listed may have fixed it and changed its result's types.
local function follow_catalog()
    if read_catalog(host.db) ~= followed or ledger.failed > 0 and settings.query then
        prepare()
        local prepared = catalog
        request({})
        followed = prepared
    end
end

--- Looks for children by inheritance that are not listed, since no event announces one. Targets that were recomputed
--- while there was such a child have counted its rows, so a rebuild follows once it has gone.
local function follow_children()
    local ok, problem = pcall(dialect.check_children, host.db, settings.tables)
    if not ok and not errors.is(problem, errors.INVALID) then
        error(problem, 0)
    elseif ok and unlisted_child then
        request({ { reason = "a child by inheritance has come and gone", needed = true } })
    end
    unlisted_child = not ok and problem:message() or nil
end

---@return boolean retry_now Whether some failures have passed, and others were not tried in this round
local function run_upkeep()
    if dialect.check_children then
        follow_children()
    end
    follow_catalog()
    if worker.partitions:gone(host.db, jobs.load(host.db, settings.group_id)) ~= "" then
        request({})
    end
    local due = ledger:due()
    local before = math.max(ledger.failed, #due)
    ledger.failed = before
    worker:handle(due)
    refresh()
    return ledger.failed < before and #due < before
end

--- Asks for a fill if the output needs one, and then looks after it for as long as the entry runs.
---@param checkpoint_name string
function engine:keep_up(checkpoint_name)
    checkpoint, followed = checkpoint_name, catalog
    if wanted_fill() ~= (rebuild.state.fill or filled_for) then
        -- Storing the request takes a moment, and meanwhile status must not show the output as complete.
        rebuild.state = { job = { reason = "", needed = true } }
        report()
    end
    request({}, true)
    coroutine.spawn(run_rebuilds)
    local delay, due = first_delay, time.after(first_delay)
    while true do
        if channel.select({ due:case_receive(), failures:case_receive() }).channel == due then
            local ok, outcome = pcall(run_upkeep)
            if not ok then
                logger:warn("its upkeep failed for now: " .. tostring(outcome), { group_id = settings.group_id })
            end
            delay = ledger.failed > 0 and math.min(2 * delay, longest_delay) or longest_delay
            due = time.after(ok and outcome and 0.001 or delay)
        elseif delay > first_delay then
            delay, due = first_delay, time.after(first_delay)
        end
    end
end

--- Handles a batch, as routes.h describes it. The set-up runs again after a batch that failed, since a missing table
--- may have been the cause. It also runs after a migration, which may have changed the query's types. If the query is
--- no longer valid, the batch fails until that is fixed.
---@param work {routes: table[], xids: string, rebuild: string?, migrations: string?}
function engine:handle(work)
    local sets_up = not is_set_up or work.migrations ~= nil or work.rebuild ~= nil
    is_set_up = false
    dialect.await_visible(host.db, work.xids)
    if sets_up then
        prepare()
    end
    local routes = {}
    for i, route in ipairs(work.routes) do
        routes[i] = worker:route(route.table, route.relation, route.row, route.deleted)
    end
    worker:note(worker:handle(routes))
    if sets_up then
        local list = import("migrations")(json.decode(work.migrations or "[]"), worker.form)
        if work.rebuild then
            table.insert(list, 1, { reason = work.rebuild, needed = true, waits = true })
        end
        request(list)
        wake(failures)
    end
    if ledger.failed > 0 then
        refresh()
    end
    is_set_up = true
end

--- Turns a backfill from the subscription into rebuilds. A row that has gone could have led to any target, so even a
--- backfill of one table rebuilds them all, unless it has a condition.
---@param parts {table: string, where: string?, needed: boolean}[]
function engine:backfill(parts)
    local list = {}
    for i, part in ipairs(parts) do
        list[i] = {
            reason = part.needed and "it has missed changes" or "a snapshot was asked for",
            parts = part.where and { { table = part.table, where = part.where } },
            needed = part.needed,
        }
    end
    request(list)
end

--- Cancels the rebuilds. Their worklist stays in the database until the next rebuild clears it.
---@param is_wrong boolean Whether the subscription lists tables under `needs_backfill`
function engine:cancel(is_wrong)
    change_jobs(function(state)
        state.owed = is_wrong or nil
        state.job, state.next, rebuild.error = nil, nil, nil
    end)
end

--- A message that an input could not read.
---@param description string
function engine:set_aside(description)
    local items = { { kind = "message", table = "", value = description, error = description } }
    Worker.transact(function(tx)
        ledger:settle(tx, items)
    end)
    ledger:log(items)
    refresh()
end

---@param is_live boolean
---@param repairs boolean
---@return projection.Inspection
local function inspect(is_live, repairs)
    load_form()
    local is_new
    Worker.retry_on_lock(function()
        local tx <close> = assert(host.db:begin())
        is_new = set_up(tx)
        assert(tx:rollback())
    end)
    if is_new then
        local message = "%s is missing or out of date; `moontail projection rebuild %s` makes it"
        error(errors.new({ kind = errors.NOT_FOUND, message = message:format(settings.output, host.id) }))
    end
    return import("verify")(worker, is_live, repairs)
end

---@param inspection projection.Inspection
local function raise_findings(inspection)
    local lines = {}
    for i, finding in ipairs(inspection.findings) do
        lines[i] = "\n  " .. finding.text
    end
    if lines[1] then
        lines[#lines + 1] = inspection.is_full and "\n  and perhaps more" or nil
        local remedy = rebuild.state.job and "a rebuild is under way"
            or "`moontail projection rebuild " .. host.id .. "` repairs drift"
        local message = ("%s does not match its source rows:%s\n%s"):format(host.id, table.concat(lines), remedy)
        error(errors.new({ kind = errors.CONFLICT, message = message }))
    end
end

--- Raises an error that names the targets which have drifted.
---@param is_live boolean
---@return string
function engine:verify(is_live)
    local inspection = inspect(is_live, false)
    raise_findings(inspection)
    return ("%s matches its source rows: %d targets\n"):format(host.id, inspection.count)
end

--- Recomputes the targets that have drifted, and no others. Only a rebuild finds a script's rows that have no target.
---@param is_live boolean
---@return string
function engine:repair(is_live)
    load_form()
    prepare()
    refresh()
    local inspection = inspect(is_live, true)
    refresh()
    if inspection.has_leftovers then
        return self:rebuild(is_live)
    end
    raise_findings(inspection)
    local message = "%s matches its source rows: %d of %d targets were repaired\n"
    return message:format(host.id, inspection.repaired, inspection.count)
end

--- Runs a whole rebuild to its end. If no host is running, and an earlier call for the same definition left one
--- unfinished, that one is resumed.
---@param is_live boolean
---@return string
function engine:rebuild(is_live)
    load_form()
    prepare()
    local state, definition = jobs.load(host.db, settings.group_id), fingerprint("")
    if is_live or not state.job or state.job.parts or state.command ~= definition then
        request({ { reason = "it was asked for", command = definition } })
    end
    refresh()
    return ("%s is rebuilt: %d targets\n"):format(host.id, finish_rebuild())
end

return engine
