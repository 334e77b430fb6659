-- The changes to a table with a key that are yet to be written: for each key, only its last row.
local batch = require("cdc.batch")
local sql = require("sql")
local statements = require("connectors.sql.statements")
local values = require("connectors.sql.values")

local get = batch.get

--- A batch, with what is asked of each of its changes. Rows are built only where their values are needed.
---@class mirror.Changes
---@field ops string[]
---@field unchanged table<integer, string[]>
---@field before sql.Row[]
---@field after sql.Row[]

--- What is to be written to one table. No two of its rows have the same key.
---@class mirror.Work
---@field layout mirror.Layout
---@field delete mirror.Rows By key
---@field delete_like sql.Row[] By all that is known of them
---@field insert sql.Row[] Rows that the source had no earlier version of, or that have no key
---@field distinct? fun(): sql.Row[] Set if `insert` was not checked for equal keys; gives the last row for each
---@field upsert mirror.Rows
---@field partial table<sql.Row, string[]> Rows that lack large values, with the fields that they lack
---@field stage sql.Row[] A backfill's rows for a table without a key, which wait for its end
---@field afterwards? string A statement to follow

---@class mirror.Pending
---@field replica mirror.Replica
---@field layout mirror.Layout
---@field indexes table<any, integer>
---@field changes mirror.Changes
---@field numbers integer[] For each place, the change that has its row
---@field unkeyed? integer[] The changes so far, while all are new rows, whose keys nothing has needed yet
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
    local self = { replica = replica, layout = layout, indexes = {}, numbers = {}, actions = {}, missing = {} }
    self.delete_like, self.fetched_bytes, self.unkeyed = {}, 0, replica.ctx.journal and {}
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

--- As `values.key`, but it builds the row only for a key whose values alone do not tell it from others.
---@param rows sql.Row[]
---@param i integer
---@return any key
---@return boolean has_row
function Pending:key_at(rows, i)
    local layout = self.layout
    local fields = layout.key_fields
    local key, has_row = get(rows, i, fields[1])
    if key == nil or not fields[2] and math.type(key) == "integer" then
        return key, has_row
    elseif layout.has_spellings or layout.record.from_sqlite then
        return values.key(fields, rows[i]), true
    end
    for n = 2, #fields do
        local value = get(rows, i, fields[n])
        if value == nil then
            return nil, true
        end
        key = tostring(key) .. "\0" .. tostring(value)
    end
    return key, true
end

--- A row that was inserted and then updated is still new to the copy.
---@param key any nil for a row that has none
---@param i integer
---@param action "insert"|"upsert"|"delete"|"partial"
function Pending:put(key, i, action)
    local actions, index = self.actions, self.indexes[key]
    if not index then
        index = #actions + 1
        if key ~= nil then
            self.indexes[key] = index
        end
    elseif action == "insert" then
        action = "upsert"
    elseif action == "upsert" and actions[index] == "insert" then
        action = "insert"
    end
    self.numbers[index], actions[index] = i, action
end

function Pending:find_keys()
    for _, i in ipairs(self.unkeyed or {}) do
        self:put(self:key_at(self.changes.after, i), i, "insert")
    end
    self.unkeyed = nil
end

--- Finds the large values that an update did not send: in its old row, which has a large key, then in the row that
--- waits here, and, if the row moves to another key, in the copy. Returns the fields that stay as they are.
---@param i integer
---@return string[]
function Pending:complete(i)
    local changes = self.changes
    local before, after, unchanged = changes.before[i], changes.after[i], changes.unchanged[i]
    local missing = fill(after, unchanged, before or {})
    local key, old_key = self:key_at(changes.after, i), self:key_at(before and changes.before or changes.after, i)
    local earlier = self.indexes[old_key]
    if earlier and self.actions[earlier] ~= "delete" then
        missing = fill(after, missing, changes.after[self.numbers[earlier]])
    end
    if missing[1] and old_key ~= nil and old_key ~= key then
        missing = Pending.fetch(self.replica, self.layout, after, missing, before)
        for _, value in ipairs(sql.pick(after, unchanged)) do
            self.fetched_bytes = self.fetched_bytes + (value == sql.NULL and 0 or #(value.bytes or value))
        end
    end
    return missing
end

--- Takes a change, unless what waits here has to be written first. All come from one batch.
---@param changes mirror.Changes
---@param i integer
---@return boolean taken
function Pending:apply(changes, i)
    local op, unkeyed, old_key, has_before = changes.ops[i], self.unkeyed, nil, false
    self.changes = changes
    if unkeyed and (op == "insert" or op == "snapshot") then
        unkeyed[#unkeyed + 1] = i
        return true
    elseif unkeyed then
        self:find_keys()
    end
    if op == "update" or op == "delete" then
        old_key, has_before = self:key_at(changes.before, i)
    end
    if has_before and old_key == nil and self.actions[1] or self.fetched_bytes > MOST_FETCHED_BYTES then
        return false
    end
    local missing = changes.unchanged[i] and self:complete(i)
    local new_key, has_after = self:key_at(changes.after, i)
    if has_before and old_key == nil then
        table.insert(self.delete_like, changes.before[i])
    elseif has_before and old_key ~= new_key then
        self:put(old_key, i, "delete")
    end
    if missing and missing[1] then
        self.missing[changes.after[i]] = missing
        self:put(new_key, i, "partial")
    elseif has_after then
        self:put(new_key, i, op == "update" and "upsert" or "insert")
    end
    return true
end

---@return mirror.Work
function Pending:take()
    local work, actions, numbers = Pending.no_work(self.layout), self.actions, self.numbers
    if self.unkeyed and self.unkeyed[1] then
        work.insert = batch.select(self.changes.after, self.unkeyed)
        function work.distinct()
            self:find_keys()
            return batch.select(self.changes.after, numbers)
        end
        return work
    end
    local chosen = { insert = {}, upsert = {}, delete = {}, partial = {} }
    for index = 1, #actions do
        local list = chosen[actions[index]]
        list[#list + 1] = numbers[index]
    end
    work.delete_like = self.delete_like
    for _, action in ipairs(actions[1] and { "insert", "upsert", "delete" } or {}) do
        work[action] = batch.select(self.changes[action == "delete" and "before" or "after"], chosen[action])
    end
    for _, i in ipairs(chosen.partial) do
        local row = self.changes.after[i]
        work.partial[row] = self.missing[row]
    end
    return work
end

return Pending
