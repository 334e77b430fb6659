-- The engine behind both forms of projection. errand.c runs each method as a task, and several may run at once: they
-- keep out of each other's way as workers on different hosts do, through the database's locks.
---@type projection.Host
local host = ...

local imported = {}

--- Loads a file of this folder.
---@param name string
---@return any
local function import(name)
    imported[name] = imported[name] or host.load("modules/projection/engine/" .. name .. ".lua")(import, host)
    return imported[name]
end

local Ledger = import("ledger") ---@type projection.Ledger
local Worker = import("worker") ---@type projection.Worker
local crypto = require("crypto")
local identity = import("identity") ---@type projection.Identity
local json = require("json")
local logger = require("logger")
local time = require("time")

local settings = json.decode(host.settings) ---@type projection.Settings
local dialect = import(assert(host.db:type())) ---@type projection.Dialect
local ledger = Ledger.new(settings.group_id)
local retry = settings.retry or {}
local first_delay = (retry.initial_delay or 1000) / 1000
local longest_delay = math.max(first_delay, (retry.max_delay or 60000) / 1000)

local worker = setmetatable({ settings = settings, dialect = dialect, ledger = ledger, watchers = {} }, Worker)
local nudges = channel.new(1)
local checkpoint ---@type string? Its name; known once the subscription is open
local columns = "" -- of the listed tables, as last read; only behind an input
local is_set_up = false

--- What the output must have been filled for.
---@return string?
local function wanted_fill()
    local definition = identity.encode({ settings.tables, settings.key or {}, settings.deletes or "" })
    return checkpoint and crypto.sha256(checkpoint .. definition .. worker.form.definition .. columns)
end

--- An input carries no schema events, so the projection's database says what the columns are now.
---@param tx sql.Runner
---@return string
local function read_columns(tx)
    local described = {}
    for name in pairs(host.is_input and settings.tables or {}) do
        described[name] = dialect.describe_table(tx, name)
    end
    return host.is_input and identity.encode(described) or ""
end

--- Makes the tables that are missing.
---@param tx sql.Transaction
---@return boolean is_new Whether the output was among them
local function set_up(tx)
    dialect.lock_setup(tx)
    ledger:create_tables(tx, dialect)
    columns = read_columns(tx)
    local record = ledger:record(tx)
    local is_same_output = record.output == settings.output
    local output, shape, is_new = worker.form.set_up(tx, is_same_output and record.shape or nil)
    worker.output = output
    if is_new or not is_same_output or shape ~= record.shape then
        ledger:set(tx, "output", settings.output)
        ledger:set(tx, "shape", shape)
        ledger:set(tx, "filled_for", nil)
    end
    return is_new
end

local function load_form()
    worker.form = worker.form or import(settings.query and "query_form" or "script_form")(settings, dialect)
end

--- Tells `keep_up` that something has newly failed.
local function nudge()
    channel.select({ nudges:case_send(true), default = true })
end

---@param reason string
---@param is_fill? boolean It is needless if another task or worker has got there first
---@return integer targets
local function rebuild(reason, is_fill)
    ledger.rebuilds = ledger.rebuilds + 1
    local _ <close> = setmetatable({}, {
        __close = function()
            ledger.rebuilds = ledger.rebuilds - 1
            ledger:report()
        end,
    })
    ledger:report()
    local fill = wanted_fill()
    if fill and ledger:record(host.db).filled_for ~= fill then
        dialect.await_commits(host.db)
    end
    local count = 0
    Worker.transact(function(tx)
        dialect.lock_output(tx, worker.output)
        if is_fill and ledger:record(tx).filled_for == fill then
            return
        end
        logger:info("rebuilding " .. settings.output .. ": " .. reason, { group_id = settings.group_id })
        ledger:forget_all(tx)
        ledger.failed = 0
        worker:rebuild(tx, function(items)
            ledger:settle(tx, items)
            ledger:log(items)
            count = count + (items[1] and items[1].kind == "target" and #items or 0)
        end)
        if fill then
            ledger:set(tx, "filled_for", fill)
        end
    end)
    for watcher in pairs(worker.watchers) do
        watcher["*"] = true
    end
    ledger:refresh()
    if ledger.failed > 0 then
        nudge()
    end
    return count
end

local function fill_if_needed()
    if ledger:record(host.db).filled_for ~= wanted_fill() then
        rebuild("its table, definition, checkpoint or source columns are new", true)
    end
end

local engine = {}

--- An input has no catalog, so the projection's database answers for the replica identities.
function engine:start()
    load_form()
    for name, route in pairs(host.is_input and settings.tables or {}) do
        for _, column in ipairs(route.column) do
            dialect.check_identity(host.db, name, column)
        end
    end
    Worker.transact(set_up)
    is_set_up = true
    ledger:refresh()
end

local followed ---@type string? The columns that `follow_columns` has dealt with

local function follow_columns()
    local now = read_columns(host.db)
    if now ~= followed then
        Worker.transact(set_up)
        fill_if_needed()
        followed = now
    end
end

local function look_after()
    follow_columns()
    local due = ledger:due()
    ledger.failed = math.max(ledger.failed, #due)
    worker:handle(due)
    ledger:refresh()
end

--- Fills the output if it needs that, and then looks after it for as long as the entry runs.
---@param checkpoint_name string
function engine:keep_up(checkpoint_name)
    checkpoint, followed = checkpoint_name, columns
    fill_if_needed()
    local delay, due = first_delay, time.after(first_delay)
    while true do
        if channel.select({ due:case_receive(), nudges:case_receive() }).channel == due then
            local ok, err = pcall(look_after)
            if not ok then
                logger:warn("its upkeep failed for now: " .. tostring(err), { group_id = settings.group_id })
            end
            delay = ledger.failed > 0 and math.min(2 * delay, longest_delay) or longest_delay
            due = time.after(delay)
        elseif delay > first_delay then
            delay, due = first_delay, time.after(first_delay)
        end
    end
end

--- A batch, as routes.h describes it. After a batch that failed, the tables may be what is missing.
---@param work {routes: table[], xids: string, rebuild: string?}
function engine:handle(work)
    if not is_set_up then
        Worker.transact(set_up)
        fill_if_needed()
    end
    is_set_up = false
    dialect.await_visible(host.db, work.xids)
    if work.rebuild then
        Worker.transact(set_up) -- the query's types follow those of its tables
        rebuild(work.rebuild)
    else
        local routes = {}
        for i, route in ipairs(work.routes) do
            routes[i] = worker:route(route.table, route.relation, route.row, route.deleted)
        end
        local any_failed = ledger:log(worker:handle(routes))
        if any_failed or ledger.failed > 0 then
            ledger:refresh()
        end
        if any_failed then
            nudge()
        end
    end
    is_set_up = true
end

--- A message that an input could not read.
---@param description string
function engine:set_aside(description)
    local items = { { kind = "message", table = "", value = description, error = description } }
    Worker.transact(function(tx)
        ledger:settle(tx, items)
    end)
    ledger:log(items)
    ledger:refresh()
end

---@param is_live boolean
---@return string
function engine:verify(is_live)
    load_form()
    local tx <close> = assert(host.db:begin())
    local is_new = set_up(tx)
    assert(tx:rollback())
    if is_new then
        local message = "%s is missing or out of date; `moontail projection rebuild %s` makes it"
        error(errors.new({ kind = errors.NOT_FOUND, message = message:format(settings.output, host.id) }))
    end
    return import("verify")(worker, is_live)
end

---@return string
function engine:repair()
    load_form()
    Worker.transact(set_up)
    local count = rebuild("it was asked for")
    if ledger.failed > 0 then
        local first = ledger.shown[1]
        local message = ("%s is rebuilt, but for %d that fail, such as %s %s: %s"):format(
            host.id,
            ledger.failed,
            first.kind,
            first.item,
            first.error
        )
        error(errors.new({ kind = errors.CONFLICT, message = message }))
    end
    return ("%s is rebuilt: %d targets\n"):format(host.id, count)
end

return engine
