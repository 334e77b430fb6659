-- Puts a sink's `transform` in front of its shipped connector. handler.c runs this file in the sink's own Lua state,
-- with the connector's table, the value that the user's file returned, and the connector's name.
local connector, transform, use = ...
local key_of = require("connectors.shared.names").key_of

--- These write only the columns that a table's definition has.
local TYPED = { sql = true, clickhouse = true }
local NO_KEY = {}

if type(transform) ~= "function" then
    error("the transform's file must return function(change, ctx) ... return change end", 0)
end

local sink = {}
for name, value in pairs(connector) do
    sink[name] = value
end
sink.lazy = nil

---@type table<cdc.Column[], table<string, true>>
local names_of = setmetatable({}, { __mode = "k" })

---@param columns cdc.Column[]
---@param row table<string, any>
local function check_fields(columns, row)
    local names = names_of[columns]
    if not names then
        names = {}
        for _, column in ipairs(columns) do
            names[column.name] = true
        end
        names_of[columns] = names
    end
    for name in pairs(row) do
        if not names[name] then
            error(("the transform added the field %s, for which the copy has no column"):format(name), 0)
        end
    end
end

--- The columns by which a copy finds a row again, which are all of them in a table with no key.
---@type table<cdc.Column[], cdc.Column[]>
local keys = setmetatable({}, { __mode = "k" })

---@param change SinkChange
---@return cdc.Column[]
local function key_columns(change)
    local key = keys[change.columns] or key_of(change)
    keys[change.columns] = key
    return key[1] and key or change.columns
end

---@param key cdc.Column[]
---@param row? table<string, any>
---@return any[]?
local function pick(key, row)
    if not (row and key[1]) then
        return nil
    end
    local values = {}
    for i, column in ipairs(key) do
        values[i] = row[column.name]
    end
    return values
end

--- A row that was stored under another key would be out of the reach of its own delete.
---@param key cdc.Column[]
---@param was? any[]
---@param row? table<string, any>
local function check_key(key, was, row)
    if not (was and row) then
        return
    end
    for i, column in ipairs(key) do
        local value = row[column.name]
        local are_nan = value ~= value and was[i] ~= was[i]
        if value ~= was[i] and not are_nan then
            error(("the transform changed %s, by which the copy finds its rows; "):format(column.name)
                .. "it must keep the key, and every column of a table that has none", 0)
        end
    end
end

--- A copy is swept, truncated and migrated under the name that the host gives it, so its rows must keep that name.
---@param change SinkChange
---@param ctx SinkContext
---@return SinkChange?
local function reshape(change, ctx)
    local schema, name, relation, cursor = change.schema, change.table, change.relation, change.cursor
    local key = connector.sweeps and change.columns and key_columns(change) or NO_KEY
    local before, after = pick(key, change.before), pick(key, change.after)
    local result, problem = transform(change, ctx)
    if not result then
        return problem ~= nil and error(problem, 0) or nil
    elseif type(result) ~= "table" or result[1] ~= nil then
        error("the transform must return one change, or nil to drop it", 0)
    elseif not connector.sweeps then
        return result
    elseif result.schema ~= schema or result.table ~= name or result.relation ~= relation
        or result.cursor ~= cursor then
        error("before a connector that keeps a copy, a transform must keep the change's table and cursor; "
            .. "rename a table with `as`", 0)
    elseif TYPED[use] and result.after then
        check_fields(result.columns, result.after)
    end
    check_key(key, before, result.before)
    check_key(key, after, result.after)
    return result
end

--- A transactional connector commits at the event that ends a transaction, and that one may be dropped. So the last
--- event that was kept waits here until it is known whether more follow. The checkpoint stays before its transaction.
local waiting ---@type SinkChange?

--- Of `events`, only the first and the last can be schema events.
---@param events SinkChange[]
---@param ctx SinkContext
---@return boolean? ok
---@return any problem
local function pass_on(events, ctx)
    local last = events[#events]
    waiting = connector.transactional and last and not last.ends_transaction and table.remove(events) or nil
    while events[1] do
        local ok, problem
        if events[1].op == "schema" then
            ok, problem = connector.schema_changed(table.remove(events, 1), ctx)
        else
            local changes = events
            events = { changes[#changes].op == "schema" and table.remove(changes) or nil }
            ok, problem = connector.handler(changes, ctx)
        end
        if ok == false or not ok and problem ~= nil then
            return ok, problem
        end
    end
    return true
end

function sink.handler(events, ctx)
    local kept = { waiting }
    for _, change in ipairs(events) do
        local ends, transaction = change.ends_transaction, change.transaction
        kept[#kept + 1] = reshape(change, ctx)
        local last = kept[#kept]
        if ends and last and (connector.transactional or last.transaction == transaction) then
            last.ends_transaction = true
        end
    end
    return pass_on(kept, ctx)
end

if connector.schema_changed then
    function sink.schema_changed(event, ctx)
        return pass_on(waiting and { waiting, event } or { event }, ctx)
    end
end

return sink
