-- Keeps each row in Redis as JSON, under the key schema.table:KEY.
--
-- A value has no room for a version. When a backfill begins, the table's keys are therefore noted in a set. Each write
-- takes its key out of the set, and the sweep deletes those that are left.
local Client = require("connectors.redis.client")
local copy = require("connectors.shared.copy")
local json = require("json")
local names = require("connectors.shared.names")

---@class redis.Store: copy.Store
---@field client redis.Client
---@field prefix string
local Store = {}
Store.__index = Store

--- Redis reads one command while the next is being made.
local KEYS_PER_COMMAND = 250
local PAGE = "2000"

function Store:name(schema, table)
    return self.prefix .. names.escape(schema, "[%%:.]") .. "." .. names.escape(table, "[%%:]")
end

--- The key of a set of a table's keys: those that are `unswept`, or those that `on_drop` has `kept`.
---@param kind string
---@param target copy.Table
---@return string
function Store:set(kind, target)
    return self:name("moontail", kind) .. ":" .. target.name
end

--- Calls `each` with every page of a SCAN or an SSCAN that is not empty.
---@param words fun(cursor: string): string[]
---@param each fun(keys: string[])
function Store:scan(words, each)
    local cursor = "0"
    repeat
        local reply = self.client:call(words(cursor), { "COUNT", PAGE })
        cursor = reply[1]
        if reply[2][1] then
            each(reply[2])
        end
        self.ctx.heartbeat()
    until cursor == "0"
end

---@param target copy.Table
---@param each fun(keys: string[])
function Store:scan_table(target, each)
    local pattern = target.name:gsub("[\\*?%[%]]", "\\%0") .. ":*"
    self:scan(function(cursor) return { "SCAN", cursor, "MATCH", pattern } end, each)
end

function Store:provide()
    self.client:raise_fence()
end

--- This is the connector's hottest loop, so it lays out MSET without a list of its words.
---@param send fun(command: string)
---@param group copy.Group
---@param first integer
---@param last integer
local function write_rows(send, group, first, last)
    local prefix, ids, texts, heads = group.table.name .. ":", group.ids, group.texts, Client.heads
    local parts, count, deleted = { "" }, 1, { "UNLINK" }
    for i = first, last do
        local id, text = ids[i], texts[i]
        if text then
            count = count + 1
            parts[count] = heads[#prefix + #id] .. prefix .. id .. heads[#text] .. text
        else
            deleted[#deleted + 1] = prefix .. id
        end
    end
    if count > 1 then
        parts[1], parts[count + 1] = "*" .. 2 * count - 1 .. heads[4] .. "MSET", "\r\n"
        send(table.concat(parts))
    end
    if deleted[2] then
        send(Client.command(deleted))
    end
end

--- The checkpoint comes last, so Redis cannot keep it and lose the rows.
function Store:write(groups)
    self.client:stream(function(send)
        for _, group in ipairs(groups) do
            local target, ids = group.table, group.ids
            local sets = { unswept = target.backfill and target.backfill.marked or nil, kept = target.floor }
            for first = 1, #ids, KEYS_PER_COMMAND do
                local last = math.min(first + KEYS_PER_COMMAND - 1, #ids)
                for kind in pairs(sets) do
                    local words = { "SREM", self:set(kind, target) }
                    for i = first, last do
                        table.insert(words, target.name .. ":" .. ids[i])
                    end
                    send(Client.command(words))
                end
                write_rows(send, group, first, last)
            end
        end
    end)
end

function Store:get(target, ids)
    local keys, found = {}, {}
    for i, id in ipairs(ids) do
        keys[i] = target.name .. ":" .. id
    end
    for i, text in ipairs(self.client:call({ "MGET" }, keys)) do
        local row = text and json.decode(text)
        found[ids[i]] = type(row) == "table" and { row = row } or nil
    end
    return found
end

function Store:mark(target)
    local set, has_any = self:set("unswept", target), false
    self.client:call({ "UNLINK", set })
    self:scan_table(target, function(keys)
        has_any = true
        self.client:call({ "SADD", set }, keys)
    end)
    return has_any
end

function Store:sweep(target)
    local set = self:set("unswept", target)
    if target.floor then
        self.client:call({ "SDIFFSTORE", set, set, self:set("kept", target) })
    end
    local function unlink(keys) self.client:call({ "UNLINK" }, keys) end
    self:scan(function(cursor) return { "SSCAN", set, cursor } end, unlink)
    self.client:call({ "UNLINK", set })
end

function Store:spare(target)
    local kept = self:set("kept", target)
    self.client:call({ "SUNIONSTORE", kept, kept, self:set("unswept", target) })
    self.client:call({ "UNLINK", self:set("unswept", target) })
end

--- A user may be denied INFO.
function Store:evicts()
    local ok, info = pcall(self.client.call, self.client, { "INFO" })
    local function figure(name) return tonumber(info:match("\n" .. name .. ":(%d+)")) or 0 end
    return ok and figure("evicted_keys") > 0 and figure("maxmemory") > 0
        and figure("used_memory") > figure("maxmemory") / 2
end

function Store:drop(target)
    self:scan_table(target, function(keys) self.client:call({ "UNLINK" }, keys) end)
    self.client:call({ "UNLINK", self:set("unswept", target) })
end

return copy.sink(function(config)
    local client = Client.new(config, config.prefix .. "moontail.fence")
    return setmetatable({ client = client, prefix = config.prefix }, Store)
end)
