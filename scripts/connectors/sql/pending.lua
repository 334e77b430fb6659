-- The changes to a table with a key that are yet to be written: for each key, only its last row.
local sql = require("sql")
local statements = require("connectors.sql.statements")
local values = require("connectors.sql.values")

local key_of = values.key

--- What is to be written to one table. No two of its rows have the same key.
---@class mirror.Work
---@field layout mirror.Layout
---@field delete mirror.Rows By key
---@field delete_like sql.Row[] By all that is known of them
---@field insert sql.Row[] Rows that the source had no earlier version of, or that have no key
---@field upsert mirror.Rows
---@field partial table<sql.Row, string[]> Rows that lack large values, with the fields that they lack
---@field stage sql.Row[] A backfill's rows for a table without a key, which wait for its end
---@field afterwards? string A statement to follow

---@class mirror.Pending
---@field replica mirror.Replica
---@field layout mirror.Layout
---@field places table<any, integer>
---@field rows sql.Row[]
---@field actions ("insert"|"upsert"|"delete"|"partial")[]
---@field missing table<sql.Row, string[]>
---@field delete_like sql.Row[]
---@field fetched_bytes integer
local Pending = {}
Pending.__index = Pending

local MOST_FETCHED_BYTES = 4 << 20

---@param replica mirror.Replica
---@param layout mirror.Layout
---@return mirror.Pending
function Pending.new(replica, layout)
    local self = { replica = replica, layout = layout, places = {}, rows = {}, actions = {}, missing = {} }
    self.delete_like, self.fetched_bytes = {}, 0
    return setmetatable(self, Pending)
end

---@param layout mirror.Layout
---@return mirror.Work
function Pending.no_work(layout)
    return { layout = layout, delete = {}, delete_like = {}, insert = {}, upsert = {}, partial = {}, stage = {} }
end

--- Fills in those of a row's missing fields that another row has, and returns the others.
---@param row sql.Row
---@param missing string[]
---@param from sql.Row
---@return string[]
local function fill(row, missing, from)
    local rest = {}
    for i, value in ipairs(sql.pick(from, missing)) do
        row[missing[i]] = value ~= sql.NULL and value or nil
        rest[#rest + 1] = value == sql.NULL and missing[i] or nil
    end
    return rest
end

--- Fills in a row's missing fields from the copy's row with the key of `old`, and returns those that it could not.
---@param replica mirror.Replica
---@param layout mirror.Layout
---@param row sql.Row
---@param missing string[]
---@param old sql.Row
---@return string[]
function Pending.fetch(replica, layout, row, missing, old)
    local wanted = {}
    for _, field in ipairs(missing) do
        local column = statements.filter(layout.columns, function(each) return each.field == field end)[1]
        table.insert(wanted, ("%s AS c%d"):format(column.quoted, #wanted + 1))
    end
    local condition, params = statements.condition(replica, layout.key, old)
    local query = ("SELECT %s FROM %s WHERE %s"):format(table.concat(wanted, ", "), layout.name, condition)
    local stored, found = replica.tx:query(query, params)[1] or {}, {}
    for i, field in ipairs(missing) do
        found[field] = sql.pick(stored, { "c" .. i })[1]
    end
    return fill(row, missing, found)
end

---@param key any nil for a row that has none
---@param row sql.Row
---@param action "insert"|"upsert"|"delete"|"partial"
function Pending:put(key, row, action)
    local earlier = self.places[key]
    local place = earlier or #self.rows + 1
    self.rows[place], self.actions[place] = row, earlier and action == "insert" and "upsert" or action
    if key ~= nil then
        self.places[key] = place
    end
end

--- Finds the large values that an update did not send: in its old row, which has a large key, then in the row that
--- waits here, and, if the row moves to another key, in the copy. Returns the fields that stay as they are.
---@param change cdc.Change
---@return string[]
function Pending:complete(change)
    local layout, after = self.layout, change.after --[[@as sql.Row]]
    local missing = fill(after, change.unchanged, change.before or {})
    local old, key = change.before or after, key_of(layout.key_fields, after)
    local old_key = key_of(layout.key_fields, old)
    local earlier = self.places[old_key]
    if earlier and self.actions[earlier] ~= "delete" then
        missing = fill(after, missing, self.rows[earlier])
    end
    if missing[1] and old_key ~= nil and old_key ~= key then
        missing = Pending.fetch(self.replica, layout, after, missing, old)
        for _, value in ipairs(sql.pick(after, change.unchanged)) do
            self.fetched_bytes = self.fetched_bytes + (value == sql.NULL and 0 or #(value.bytes or value))
        end
    end
    return missing
end

--- Takes a change, unless what waits here has to be written first.
---@param change cdc.Change
---@return boolean taken
function Pending:apply(change)
    local fields, before, after = self.layout.key_fields, change.before, change.after
    local old_key = before and key_of(fields, before)
    if before and old_key == nil and self.rows[1] or self.fetched_bytes > MOST_FETCHED_BYTES then
        return false
    end
    local missing = change.unchanged and self:complete(change)
    local new_key = after and key_of(fields, after)
    if before and old_key == nil then
        table.insert(self.delete_like, before)
    elseif before and old_key ~= new_key then
        self:put(old_key, before, "delete")
    end
    if after and missing and missing[1] then
        self.missing[after] = missing
        self:put(new_key, after, "partial")
    elseif after then
        self:put(new_key, after, change.op == "update" and "upsert" or "insert")
    end
    return true
end

---@return mirror.Work
function Pending:take()
    local work, actions, rows = Pending.no_work(self.layout), self.actions, self.rows
    work.delete_like = self.delete_like
    for place = 1, #actions do
        local action, row = actions[place], rows[place]
        if action == "partial" then
            work.partial[row] = self.missing[row]
        else
            local list = work[action]
            list[#list + 1] = row
        end
    end
    return work
end

return Pending
