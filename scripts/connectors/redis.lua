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

local command = Client.command
local MULTI, EXEC = command({ "MULTI" }), command({ "EXEC" })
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

function Store.provide() end

--- One transaction has the rows and the position, so Redis keeps or loses them together.
function Store:write(groups)
    local commands, written, deleted = { MULTI }, { "MSET" }, { "UNLINK" }
    for _, group in ipairs(groups) do
        local target, ids, rows = group.table, group.ids, group.rows
        local prefix, count = target.name .. ":", #written
        local is_marked = target.backfill and target.backfill.marked
        local seen = (is_marked or target.floor) and { "SREM", "" }
        for i = 1, #ids do
            local key, row = prefix .. ids[i], rows[i]
            if row then
                written[count + 1], written[count + 2], count = key, assert(json.encode(row)), count + 2
            else
                deleted[#deleted + 1] = key
            end
            if seen then
                seen[i + 2] = key
            end
        end
        for kind, applies in pairs(seen and { unswept = is_marked, kept = target.floor } or {}) do
            seen[2] = self:set(kind, target)
            commands[#commands + 1] = applies and command(seen) or nil
        end
    end
    commands[#commands + 1] = written[2] and command(written)
    commands[#commands + 1] = deleted[2] and command(deleted)
    table.insert(commands, EXEC)
    self.client:pipeline(commands)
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
    self:scan(function(cursor) return { "SSCAN", set, cursor } end, function(keys) self.client:call({ "UNLINK" }, keys) end)
    self.client:call({ "UNLINK", set })
end

function Store:spare(target)
    local kept = self:set("kept", target)
    self.client:call({ "SUNIONSTORE", kept, kept, self:set("unswept", target) })
    self.client:call({ "UNLINK", self:set("unswept", target) })
end

function Store:drop(target)
    self:scan_table(target, function(keys) self.client:call({ "UNLINK" }, keys) end)
    self.client:call({ "UNLINK", self:set("unswept", target) })
end

return copy.sink(function(config)
    return setmetatable({ client = Client.new(config), prefix = config.prefix }, Store)
end)
