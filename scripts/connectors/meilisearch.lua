-- Keeps an index of Meilisearch for each table, with a document for each row.
--
-- Meilisearch runs an index's tasks in the order in which it took them, and a write has succeeded only when its task
-- has. Each document gains two fields: its id, and the version that tells a sweep whether a backfill has written it.
local Ledger = require("connectors.meilisearch.ledger")
local Service = require("connectors.shared.service")
local copy = require("connectors.shared.copy")
local failure = require("connectors.shared.failure")
local names = require("connectors.shared.names")
local time = require("time")

---@class meilisearch.Store: copy.Store
---@field service connectors.Service
---@field prefix string
---@field ledger meilisearch.Ledger
local Store = {}
Store.__index = Store

local ID, VERSION = "_moontail_id", "_moontail_version"
--- No document has this field. It marks a list of searchable fields as the connector's own.
local OWN_LIST = "_moontail"
--- An index's name has at most 400 bytes, which must leave room for the prefix.
local NAMING = { separator = "-", forbidden = "[^A-Za-z0-9_]", bytes = 300 }
local PAGE = 5000
--- The pause between two looks at a task is this part of the time that it has taken, within these seconds.
local POLL_SHARE, POLL_LEAST, POLL_MOST = 0.05, 0.002, 0.25

function Store:name(schema, table)
    return self.prefix .. names.table(schema, table, NAMING)
end

function Store.fits(id)
    return #id <= 511 and id:find("^[A-Za-z0-9_-]+$") ~= nil
end

--- Enqueues changes of documents, and waits for them. Sinks share their notes, and `moontail test` is not the sink that
--- it tries, so no ledger is kept of those.
---@param requests {[1]: copy.Table, [2]: string, [3]: string|table}[] Each has a table, the end of a path, and a body
function Store:change_documents(requests)
    local tasks, is_sink = {}, self.ctx.journal or self.ctx.group_id
    local ok, problem = pcall(function()
        for i, request in ipairs(requests) do
            local target, body = request[1], request[3]
            local path = "/indexes/" .. target.name .. "/documents" .. request[2]
            local is_watched = is_sink and (target.counts_of or not target.internal)
            tasks[i] = is_watched and self.ledger:post(target, path, body) or self.service:call("POST", path, body)
        end
    end)
    -- The tasks from before a failure need their receipts too.
    self.ledger:flush()
    if not ok then
        error(problem)
    end
    for _, task in ipairs(tasks) do
        self:await(task)
    end
end

function Store:find_strays(repair)
    self.ledger:check(repair)
end

--- Waits for a task to succeed, or to fail with the code `tolerated`. Meilisearch may have hours of other work first.
---@param enqueued {taskUid: integer}
---@param tolerated? string
function Store:await(enqueued, tolerated)
    local started, path = time.now(), "/tasks/" .. enqueued.taskUid
    local task = self.service:call("GET", path)
    while task.status == "enqueued" or task.status == "processing" do
        self.ctx.heartbeat()
        time.sleep(math.min(math.max((time.now() - started) * POLL_SHARE, POLL_LEAST), POLL_MOST))
        task = self.service:call("GET", path)
    end
    local cause = type(task.error) == "table" and task.error or { code = task.status, message = "it did not run" }
    if task.status ~= "succeeded" and cause.code ~= tolerated then
        local message = ("Meilisearch's task for %s failed: %s: %s"):format(task.indexUid, cause.code, cause.message)
        local blames_row = cause.code:find("document") or cause.code:find("vector") or cause.code:find("fields_limit")
        error((blames_row and failure.refusal or failure.outage)(message))
    end
end

--- By default every field is searched, and a search would match the ids and versions. So the other fields are listed as
--- searchable, unless the index's owner has made a list. A transform can add fields that are not columns.
---@param target copy.Table
function Store:list_fields(target)
    local path, fields, listed = "/indexes/" .. target.name, {}, { [ID] = true, [VERSION] = true, ["*"] = true }
    local current = self.service:call("GET", path .. "/settings/searchable-attributes")
    local is_own = current[#current] == OWN_LIST
    if not is_own and current[1] ~= "*" then
        return
    end
    local function list(name)
        fields[#fields + 1], listed[name] = not listed[name] and name ~= OWN_LIST and name or nil, true
    end
    for _, name in ipairs(current) do
        list(name)
    end
    for _, column in ipairs(target.internal and {} or target.columns) do
        list(column.name)
    end
    for name in pairs(target.internal and {} or self.service:call("GET", path .. "/stats").fieldDistribution) do
        list(name)
    end
    table.insert(fields, OWN_LIST)
    if not is_own or #fields > #current then
        self:await(self.service:call("PUT", path .. "/settings/searchable-attributes", fields))
    end
end

--- An index that its owner has made beforehand can be given another primary key while it is empty.
function Store:provide(target)
    local path, service = "/indexes/" .. target.name, self.service
    local index = service:call("GET", path, nil, 404)
    if not index then
        self:await(service:call("POST", "/indexes", { uid = target.name, primaryKey = ID }), "index_already_exists")
    elseif index.primaryKey ~= ID then
        self:await(service:call("PATCH", path, { primaryKey = ID }))
    end
    self:list_fields(target)
end

function Store:write(groups, version)
    local requests = {}
    local ending = ('","%s":%d}'):format(VERSION, version)
    for _, group in ipairs(groups) do
        local lines, deleted = {}, {}
        for i, id in ipairs(group.ids) do
            local text = group.texts[i]
            if text then
                lines[#lines + 1] = text:sub(1, -2) .. (#text > 2 and ',"' or '"') .. ID .. '":"' .. id .. ending
            else
                deleted[#deleted + 1] = id
            end
        end
        requests[#requests + 1] = deleted[1] and { group.table, "/delete-batch", deleted }
        requests[#requests + 1] = lines[1] and { group.table, "?primaryKey=" .. ID, table.concat(lines, "\n") }
    end
    self:change_documents(requests)
    for _, group in ipairs(groups) do
        if not group.table.internal then
            self:list_fields(group.table)
        end
    end
end

function Store:get(target, ids)
    local found, path = {}, "/indexes/" .. target.name .. "/documents/"
    for _, id in ipairs(ids) do
        local document = self.service:call("GET", path .. id, nil, 404)
        found[id] = document and { row = document, version = document[VERSION] }
        self.ctx.heartbeat()
    end
    return found
end

--- It reads the versions page by page, since a filter on them would depend on a setting that is the owner's to replace.
function Store:sweep(target, before)
    local path, offset = "/indexes/" .. target.name .. "/documents", 0
    repeat
        local request = { fields = { ID, VERSION }, limit = PAGE, offset = offset }
        local answer, stale = self.service:call("POST", path .. "/fetch", request, 404), {}
        local page = answer and answer.results or {}
        for _, document in ipairs(page) do
            local version = tonumber(document[VERSION]) or 0
            stale[#stale + 1] = version < before and version >= (target.floor or 0) and document[ID] or nil
        end
        if stale[1] then
            self:change_documents({ { target, "/delete-batch", stale } })
        end
        offset = offset + #page - #stale
        self.ctx.heartbeat()
    until #page < PAGE
end

function Store:drop(target)
    self:await(self.service:call("DELETE", "/indexes/" .. target.name), "index_not_found")
end

return copy.sink(function(config)
    local headers = { authorization = config.api_key and "Bearer " .. config.api_key }
    local service = Service.new("Meilisearch", config.url, headers)
    local store = setmetatable({ service = service, prefix = config.prefix or "" }, Store)
    store.ledger = Ledger.new(store)
    return store
end)
