-- Keeps an index of OpenSearch or Elasticsearch for each table, with a document for each row.
--
-- Documents carry external versions, so a request that timed out and arrives late overwrites nothing, and a sweep can
-- tell which a backfill has written. OpenSearch soon forgets the version of a deleted document, though, and a late put
-- would then bring it back. So puts go through an alias, which is the fence: `provide` replaces it with one of a new
-- name, and only a sender that still waits for its puts sends them again. The alias is also deleted with its index, so
-- puts then fail, where they would otherwise create an index without its fields.
local Service = require("connectors.shared.service")
local copy = require("connectors.shared.copy")
local failure = require("connectors.shared.failure")
local json = require("json")
local mapping = require("connectors.opensearch.mapping")
local names = require("connectors.shared.names")

---@class opensearch.Store: copy.Store
---@field service connectors.Service
---@field prefix string
---@field aliases table<string, string> The alias that each index was last known to have
local Store = { compares_versions = true }
Store.__index = Store

local ALIAS = "moontail-writes."
--- An index's name has at most 255 bytes, which must leave room for the prefix and the alias.
local NAMING = { separator = ".", forbidden = "[^a-z0-9_-]", bytes = 170 }
local PAGE = 5000
local BULK = "/_bulk?require_alias=true&filter_path=errors,items.*.error"

function Store:name(schema, table)
    return self.prefix .. names.table(schema, table, NAMING)
end

function Store.fits(id)
    return #id > 0 and #id <= 512
end

--- Makes room for an index with other fields. The documents that `on_drop` keeps move to an index of their own.
---@param target copy.Table
function Store:replace(target)
    if target.floor then
        local aside = ("/%s.kept-%d"):format(target.name, target.floor)
        self.service:call("PUT", aside, { mappings = { enabled = false } }, 400)
        self.service:call("POST", "/" .. target.name .. "/_refresh")
        local request = { source = { index = target.name }, dest = { index = aside:sub(2) } }
        local failed = self.service:call("POST", "/_reindex", request).failures[1]
        if failed then
            error(failure.outage("OpenSearch cannot copy " .. target.name .. ": " .. json.encode(failed)))
        end
    end
    self:drop(target)
end

--- Fields that the index has from a template or from its owner stay as they are. The type of a field cannot change, so
--- when that of its column does, the index is made anew for the backfill that follows.
function Store:provide(target)
    local path, service = "/" .. target.name, self.service
    local found = service:call("GET", path .. "/_mapping", nil, 404)
    if not found then
        local settings = { ["index.mapping.total_fields.limit"] = 5000 }
        service:call("PUT", path, { settings = settings, mappings = { date_detection = false } })
        found = service:call("GET", path .. "/_mapping")
    end
    local mappings = select(2, next(found)).mappings
    local meta, added = mappings._meta or {}, {}
    meta.moontail = meta.moontail or {}
    for name, field in pairs(mapping.fields(target)) do
        if meta.moontail[name] and meta.moontail[name] ~= field.type then
            self:replace(target)
            return self:provide(target)
        elseif not (mappings.properties and mappings.properties[name]) then
            added[name], meta.moontail[name] = field, field.type
        end
    end
    if next(added) then
        service:call("PUT", path .. "/_mapping", { _meta = meta, properties = added })
    end
    self:raise_fence(target)
end

---@param target copy.Table
function Store:raise_fence(target)
    local alias = ALIAS .. target.name .. "." .. names.random(8)
    local remove, add = { index = target.name, alias = ALIAS .. "*" }, { index = target.name, alias = alias }
    self.service:call("POST", "/_aliases", { actions = { { remove = remove }, { add = add } } })
    self.aliases[target.name] = alias
end

--- Takes up the aliases that the indexes have now, and says whether any differs from the one that was used.
---@param used table<string, string> By index
---@return boolean
function Store:follow_aliases(used)
    local differs = false
    for index, alias in pairs(used) do
        local _, found = next(self.service:call("GET", "/" .. index .. "/_alias/" .. ALIAS .. "*", nil, 404) or {})
        if found and next(found.aliases) and not found.aliases[alias] then
            self.aliases[index], differs = next(found.aliases), true
        end
    end
    return differs
end

--- Sends actions, and raises the error of the first that fails.
---@param lines string[]
function Store:bulk(lines)
    table.insert(lines, "")
    local body = table.concat(lines, "\n")
    local answer = self.service:call("POST", BULK, body)
    if answer.errors == false then
        return
    end
    -- The short answer has no ids or statuses. Versions make it harmless to ask again for a full one.
    answer = self.service:call("POST", BULK:match("^[^&]*"), body)
    for _, item in ipairs(answer.items or error(failure.outage("the answer to /_bulk is not OpenSearch's"))) do
        local outcome = item.index or item.delete
        local cause = outcome.error
        if cause then
            local reason = cause.reason .. (cause.caused_by and ": " .. tostring(cause.caused_by.reason) or "")
            local message = ("OpenSearch refused %s of %s: %s: %s")
                :format(outcome._id, outcome._index, cause.type, reason)
            local is_closed = cause.type == "index_closed_exception"
            error(is_closed and failure.outage(message) or failure.of_status(outcome.status, message))
        end
    end
end

--- The end of an action's line, after its id.
---@param index string
---@param version integer
---@return string
local function action_end(index, version)
    return (',"_index":"%s","version":%d,"version_type":"external_gte"}}'):format(index, version)
end

---@param document table
---@param from_to table<string, string>
---@return table
local function with_names(document, from_to)
    for from, to in pairs(from_to) do
        document[to], document[from] = document[from], nil
    end
    return document
end

--- A delete names the index itself. Through an alias that has gone, it would create an index of that name, and succeed.
---@param groups copy.Group[]
---@param version integer
---@param aliases table<string, string> By index
---@return string[]
local function actions_of(groups, version, aliases)
    local lines, encode = {}, json.encode
    for _, group in ipairs(groups) do
        local index, renamed = group.table.name, mapping.renamed(group.table)
        local put_end, delete_end = action_end(aliases[index], version), action_end(index, version)
        for i, id in ipairs(group.ids) do
            local text = group.texts[i]
            text = text and next(renamed) and encode(with_names(json.decode(text), renamed)) or text
            lines[#lines + 1] = text and '{"index":{"_id":' .. encode(id) .. put_end .. "\n" .. text
                or '{"delete":{"_id":' .. encode(id) .. delete_end
        end
    end
    return lines
end

function Store:write(groups, version)
    local used = {}
    for _, group in ipairs(groups) do
        used[group.table.name] = self.aliases[group.table.name]
    end
    local ok, problem = pcall(self.bulk, self, actions_of(groups, version, used))
    if ok then
        return
    end
    ---@cast problem Error
    if failure.is_outage(problem) and problem:details().http_status == 404 and self:follow_aliases(used) then
        return self:write(groups, version)
    end
    error(problem)
end

function Store:get(target, ids)
    local found, restored = {}, {}
    for column, field in pairs(mapping.renamed(target)) do
        restored[field] = column
    end
    for _, document in ipairs(self.service:call("POST", "/" .. target.name .. "/_mget", { ids = ids }).docs) do
        if document.found then
            found[document._id] = { row = with_names(document._source or {}, restored), version = document._version }
        elseif document.error and document.error.type ~= "index_not_found_exception" then
            error(failure.outage(("OpenSearch cannot read %s: %s"):format(target.name, document.error.reason)))
        end
    end
    return found
end

function Store:sweep(target, before)
    local path, service, ending = "/" .. target.name, self.service, action_end(target.name, before)
    service:call("POST", path .. "/_refresh")
    local request = { size = PAGE, version = true, _source = false, sort = { "_doc" } }
    local page = service:call("POST", path .. "/_search?scroll=5m&allow_partial_search_results=false", request)
    while page._shards.failed == 0 and page.hits.hits[1] do
        local lines = {}
        for _, hit in ipairs(page.hits.hits) do
            if hit._version < before and hit._version >= (target.floor or 0) then
                table.insert(lines, '{"delete":{"_id":' .. json.encode(hit._id) .. ending)
            end
        end
        if lines[1] then
            self:bulk(lines)
        end
        self.ctx.heartbeat()
        page = service:call("POST", "/_search/scroll", { scroll = "5m", scroll_id = page._scroll_id })
    end
    service:call("DELETE", "/_search/scroll", { scroll_id = page._scroll_id }, 404)
    if page._shards.failed > 0 then
        error(failure.outage("OpenSearch cannot read every shard of " .. target.name))
    end
end

function Store:drop(target)
    self.service:call("DELETE", "/" .. target.name, nil, 404)
end

return copy.sink(function(config)
    local authorization = config.api_key and "ApiKey " .. config.api_key
        or config.user and Service.basic(config.user, config.password)
    local service = Service.new("OpenSearch", config.url, { authorization = authorization }, config.aws)
    return setmetatable({ service = service, prefix = config.prefix or "", aliases = {} }, Store)
end)
