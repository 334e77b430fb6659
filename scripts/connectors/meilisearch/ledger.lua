-- Tells the tasks that a sink has waited for from any others on the documents of its indexes.
--
-- Meilisearch has no conditional write. A request that timed out, or that a killed host had sent, can therefore arrive
-- after later ones and undo them. It still leaves a task, whose number its sender was never told. So a writer stores a
-- receipt for each task that it is told of, and a task that gets none is stray. Behind Kafka, a writer first stores an
-- intent with the offsets of its batch, so that a stray task can be repaired by reading them again.
--
-- The ledger is an index of its own, which outlives a host and which the workers of a group share. It only takes new
-- entries and deletes old ones, so a write to it that arrives late undoes nothing.
local crypto = require("crypto")
local names = require("connectors.shared.names")
local time = require("time")

--- An entry has its id and the fields of one kind.
---@class meilisearch.Entry
---@field id string
---@field index? string
---@field relation? string The sink writes `index` for this table, whose own index is `name`
---@field name? string
---@field is_keyless? boolean
---@field offsets? string An intent to write `index`, at the time `at`
---@field at? integer In seconds
---@field task? integer A receipt
---@field intent? string The id of the intent that the receipt closes
---@field checked? integer The tasks up to this one need nothing more; the highest such entry counts

---@class meilisearch.Task
---@field uid integer
---@field indexUid string
---@field status string

--- The entries at one moment, sorted out.
---@class meilisearch.Contents
---@field entries meilisearch.Entry[]
---@field indexes table<string, meilisearch.Entry> By name
---@field receipts table<integer, true> By task
---@field open table<string, meilisearch.Entry> The intents that have no receipt, by id
---@field checked? integer

---@class meilisearch.Ledger
---@field store meilisearch.Store
---@field unsent table<string, meilisearch.Entry> By id, until Meilisearch has taken them
---@field first_seen table<integer|string, time.Time> For each task and intent that lacked a receipt at the last check
local Ledger = {}
Ledger.__index = Ledger

local QUERY = "/tasks?types=documentAdditionOrUpdate,documentDeletion&limit=%d"
local FIRST_PAGE, PAGE, ALL = 50, 1000, 1000000
--- How long a task's receipt may take, in seconds. Another worker's may take longer than another lane's.
local GRACE, GROUP_GRACE = 2, 5
--- How long an intent without a receipt is kept, in seconds. It limits how much a repair reads again.
local INTENT_LIFE = 3600

---@param store meilisearch.Store
---@return meilisearch.Ledger
function Ledger.new(store)
    return setmetatable({ store = store, unsent = {}, first_seen = {} }, Ledger)
end

--- The name of its index.
---@return string
function Ledger:index()
    local ctx = self.store.ctx
    return self.store:name("moontail", "ledger_" .. crypto.sha256(ctx.group_id or ctx.id):sub(1, 16))
end

--- Makes a request about its index.
---@param method string
---@param path string What follows the index's name
---@param body table
---@param tolerated? integer
---@return any
function Ledger:call(method, path, body, tolerated)
    return self.store.service:call(method, "/indexes/" .. self:index() .. path, body, tolerated)
end

---@param entry table
---@return string id
function Ledger:add(entry)
    entry.id = entry.id or names.random(24)
    self.unsent[entry.id] = entry
    return entry.id
end

--- Enqueues the entries that were added. After a failure, they go with the next ones.
function Ledger:flush()
    local entries = {}
    for _, entry in pairs(self.unsent) do
        table.insert(entries, entry)
    end
    if entries[1] then
        self:call("POST", "/documents?primaryKey=id", entries)
    end
    for _, entry in ipairs(entries) do
        self.unsent[entry.id] = nil
    end
end

--- Posts a request that makes a task on the documents of a table, or of its counts. The caller must then `flush`.
---@param target copy.Table
---@param path string
---@param body string|table
---@return {taskUid: integer}
function Ledger:post(target, path, body)
    local source, ctx, intent = target.counts_of or target, self.store.ctx, nil
    self:add({
        id = crypto.sha256(target.name),
        index = target.name,
        relation = source.schema .. "." .. source.table,
        name = source.name,
        is_keyless = #source.key == 0,
    })
    if ctx.offsets then
        intent = self:add({ index = target.name, offsets = ctx.offsets(), at = os.time() })
        self:flush()
    end
    local task = self.store.service:call("POST", path, body)
    self:add({ task = task.taskUid, intent = intent })
    return task
end

--- One request reads all the entries, so they are of one moment.
---@return meilisearch.Contents
function Ledger:read()
    local page = self:call("POST", "/documents/fetch", { limit = ALL }, 404)
    local contents = { entries = page and page.results or {}, indexes = {}, receipts = {}, open = {} }
    for _, entry in ipairs(contents.entries) do
        if entry.relation then
            contents.indexes[entry.index] = entry
        elseif entry.offsets then
            contents.open[entry.id] = entry
        elseif entry.checked then
            contents.checked = math.max(contents.checked or entry.checked, entry.checked)
        end
    end
    for _, entry in ipairs(contents.entries) do
        if entry.task then
            contents.receipts[entry.task], contents.open[entry.intent or ""] = true, nil
        end
    end
    return contents
end

--- The tasks on any documents after that one, the newest first. It returns once those of the ledger have run.
---@param uid integer
---@return meilisearch.Task[]
function Ledger:tasks_after(uid)
    local tasks, query = {}, QUERY:format(FIRST_PAGE)
    repeat
        local page = self.store.service:call("GET", query)
        for _, task in ipairs(page.results) do
            tasks[#tasks + 1] = task.uid > uid and task or nil
        end
        query = QUERY:format(PAGE) .. "&from=" .. tostring(page.next)
        self.store.ctx.heartbeat()
    until not math.type(page.next) or page.next <= uid
    local index = self:index()
    for _, task in ipairs(tasks) do
        if task.indexUid == index and (task.status == "enqueued" or task.status == "processing") then
            self.store:await({ taskUid = task.uid })
            break
        end
    end
    return tasks
end

--- Begins a ledger that is missing. A task from before it cannot undo a write that it will have.
function Ledger:begin()
    local newest = self.store.service:call("GET", QUERY:format(1)).results[1]
    self:add({ checked = newest and newest.uid or -1 })
    self:flush()
    self.store:await(self:call("PUT", "/settings/searchable-attributes", { "id" }))
end

--- Finds the tasks that lack a receipt, the oldest first. It notes when they and the open intents were first seen.
---@param contents meilisearch.Contents
---@param tasks meilisearch.Task[]
---@return meilisearch.Task[]
function Ledger:without_receipt(contents, tasks)
    local found, first_seen, now = {}, {}, time.now()
    for i = #tasks, 1, -1 do
        local task = tasks[i]
        local is_watched = task.uid > contents.checked and contents.indexes[task.indexUid] and task.status ~= "failed"
        if is_watched and not contents.receipts[task.uid] then
            found[#found + 1], first_seen[task.uid] = task, self.first_seen[task.uid] or now
        end
    end
    for id in pairs(contents.open) do
        first_seen[id] = self.first_seen[id] or now
    end
    self.first_seen = first_seen
    return found
end

--- A stray task may be that of any open intent for its index that was there before it.
---@param contents meilisearch.Contents
---@param task meilisearch.Task
---@return copy.Stray
function Ledger:explain(contents, task)
    local offsets, written = {}, contents.indexes[task.indexUid]
    for id, intent in pairs(contents.open) do
        local is_earlier = self.first_seen[id] <= self.first_seen[task.uid]
        offsets[#offsets + 1] = intent.index == task.indexUid and is_earlier and intent.offsets or nil
    end
    return { relation = written.relation, name = written.name, is_keyless = written.is_keyless, offsets = offsets }
end

--- The ids of the entries that have no use once the tasks up to `checked` are settled.
---@param contents meilisearch.Contents
---@param checked integer
---@param expires boolean Whether old intents may go
---@return string[]
local function spent_entries(contents, checked, expires)
    local ids = {}
    for _, entry in ipairs(contents.entries) do
        local is_passed = entry.task and entry.task <= checked
        local has_expired = expires and entry.at and os.time() - entry.at > INTENT_LIFE
        ids[#ids + 1] = (is_passed or has_expired) and entry.id or nil
        ids[#ids + 1] = is_passed and entry.intent or nil
    end
    return ids
end

--- Stores `checked`, and then deletes the entries that are spent.
---@param contents meilisearch.Contents
---@param checked integer
---@param spent string[]
function Ledger:advance(contents, checked, spent)
    for _, entry in ipairs(contents.entries) do
        spent[#spent + 1] = entry.checked and entry.checked < checked and entry.id or nil
    end
    self:add({ checked = checked })
    self:flush()
    if spent[1] then
        self:call("POST", "/documents/delete-batch", spent)
    end
end

--- Passes the stray tasks to `repair`. They come again in later checks until that returns true.
---@param repair fun(strays: copy.Stray[]): boolean
function Ledger:check(repair)
    self:flush()
    local began, contents = time.now(), self:read()
    local tasks = contents.checked and self:tasks_after(contents.checked) or {}
    contents = tasks[1] and self:read() or contents
    if not contents.checked then
        return self:begin()
    end
    local doubtful, strays = self:without_receipt(contents, tasks), {}
    for _, task in ipairs(doubtful) do
        if began - self.first_seen[task.uid] < (self.store.ctx.group_id and GROUP_GRACE or GRACE) then
            break
        end
        table.insert(strays, self:explain(contents, task))
    end
    local repaired = strays[1] and repair(strays) and #strays or 0
    local unsettled = doubtful[repaired + 1]
    local checked = unsettled and unsettled.uid - 1 or math.max(contents.checked, tasks[1] and tasks[1].uid or -1)
    local spent = spent_entries(contents, checked, not unsettled)
    -- Storing `checked` makes tasks too, so an idle sink does that only after many of other programs.
    if repaired > 0 or spent[1] or checked - contents.checked > PAGE then
        self:advance(contents, checked, spent)
    end
end

return Ledger
