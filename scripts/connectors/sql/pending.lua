-- Writes one table's changes: only the last for each row, and many rows to a statement.
local json = require("json")
local replica = require("connectors.sql.replica")
local sql = require("sql")

local list, quote = replica.list, sql.quote_ident
local MOST_ROWS, MOST_PARAMS = 512, 32000

---@param copy mirror.Table
---@param action "insert"|"upsert"|"delete"
---@param count integer How many rows of parameters it takes; 0 for one array for each column
---@return string
local function statement_for(copy, action, count)
    local id = action .. count
    if copy.statements[id] then
        return copy.statements[id]
    end
    local names, key, rows = action == "delete" and copy.key or copy.columns, list(copy, copy.key, "@"), {}
    for i = 1, count do
        rows[i] = "(" .. list(copy, names, action == "delete" and "$%" or "$", ",", (i - 1) * #names) .. ")"
    end
    local values = count > 0 and "VALUES " .. table.concat(rows, ",") or "SELECT " .. list(copy, names, "unnest($%[])")
    local statement = ("DELETE FROM %s WHERE (%s) IN (SELECT * FROM (%s) gone)"):format(copy.name, key, values)
    if action ~= "delete" then
        local update = (" ON CONFLICT (%s) DO UPDATE SET %s"):format(key, list(copy, names, "@ = excluded.@"))
        statement = ("INSERT INTO %s (%s) %s"):format(copy.name, list(copy, names, "@"), values)
        statement = action == "upsert" and #copy.key > 0 and statement .. update or statement
    end
    copy.statements[id] = statement
    return statement
end

---@param rows sql.Row[]
---@param names string[]
---@return any[][]
local function columns_of(rows, names)
    local arrays, null = {}, sql.NULL
    for i, name in ipairs(names) do
        local array = { table.unpack(rows) } ---@type any[] At its full size from the start
        for j = 1, #rows do
            local value = array[j][name]
            array[j] = value == nil and null or value
        end
        arrays[i] = array
    end
    return arrays
end

--- Where rows cannot go as arrays, a statement holds a power of two of them, so that few statements are prepared.
---@param tx mirror.Batch
---@param copy mirror.Table
---@param action "insert"|"upsert"|"delete"
---@param rows sql.Row[]
local function write(tx, copy, action, rows)
    local names, count, done = action == "delete" and copy.key or copy.columns, MOST_ROWS, 0
    if copy.by_columns and #rows > 0 then
        tx:defer(statement_for(copy, action, 0), columns_of(rows, names))
        return
    end
    while done < #rows do
        while count > 1 and (count > #rows - done or count * #names > MOST_PARAMS) do
            count = count // 2
        end
        local params = {}
        for i = done + 1, done + count do
            sql.pick(rows[i], names, params)
        end
        tx:defer(statement_for(copy, action, count), params)
        done = done + count
    end
end

--- A Lua value that is equal for equal keys, or nil if the row does not have the whole key.
---@param key string[]
---@param row sql.Row
---@return any
local function key_of(key, row)
    if #key == 1 and math.type(row[key[1]]) == "integer" then
        return row[key[1]]
    end
    local parts = {}
    for i, value in ipairs(sql.pick(row, key)) do
        if value == sql.NULL then
            return nil
        elseif type(value) == "table" then
            parts[i] = value.bytes and ("x%q"):format(value.bytes) or json.encode(value)
        else
            parts[i] = ("%q"):format(value)
        end
    end
    return parts[1] and table.concat(parts, ",")
end

--- The changes to one table that are yet to be written: for each key, its last row, and what to do with it.
---@class mirror.Pending
---@field tx mirror.Batch
---@field copy mirror.Table
---@field places table<any, integer>
---@field rows sql.Row[]
---@field actions ("insert"|"upsert"|"delete")[]
---@field trusts_inserts boolean Whether an inserted row is taken to be new to the copy
local Pending = {}
Pending.__index = Pending

---@param tx mirror.Batch
---@param copy mirror.Table
---@param trusts_inserts boolean
---@return mirror.Pending
function Pending.new(tx, copy, trusts_inserts)
    local pending = { tx = tx, copy = copy, places = {}, rows = {}, actions = {}, trusts_inserts = trusts_inserts }
    return setmetatable(pending, Pending)
end

---@param key any nil for a row that has none
---@param row sql.Row
---@param action "insert"|"upsert"|"delete"
function Pending:put(key, row, action)
    local earlier = self.places[key]
    local place = earlier or #self.rows + 1
    self.rows[place], self.actions[place] = row, earlier and action == "insert" and "upsert" or action
    if key ~= nil then
        self.places[key] = place
    end
end

function Pending:flush()
    local by_action, actions = { delete = {}, upsert = {}, insert = {} }, self.actions
    for place = 1, #actions do
        local rows = by_action[actions[place]]
        rows[#rows + 1] = self.rows[place]
    end
    self.places, self.rows, self.actions = {}, {}, {}
    write(self.tx, self.copy, "delete", by_action.delete)
    write(self.tx, self.copy, "upsert", by_action.upsert)
    write(self.tx, self.copy, "insert", by_action.insert)
end

--- Deletes one row by all that is known of it, for a change that does not have its key.
---@param row sql.Row
function Pending:delete_like(row)
    self:flush()
    local copy, names = self.copy, {}
    for _, name in ipairs(copy.columns) do
        names[#names + 1] = (row[name] ~= nil or #copy.key == 0) and name or nil
    end
    local id = copy.is_postgres and "(tableoid, ctid)" or "_rowid_"
    local equal = copy.is_postgres and "@::text IS NOT DISTINCT FROM $%::text" or "@ IS $"
    local same = list(copy, names, equal, " AND ")
    local delete = "DELETE FROM %s WHERE %s IN (SELECT %s FROM %s WHERE %s LIMIT 1)"
    assert(self.tx:execute(delete:format(copy.name, id, id:gsub("[()]", ""), copy.name, same), sql.pick(row, names)))
end

--- Sets columns of the row that has the key of `row`, and says whether there is one.
---@param assignments string
---@param params any[] Those of the assignments
---@param row sql.Row
---@return boolean
function Pending:update(assignments, params, row)
    local copy = self.copy
    local where = list(copy, copy.key, "@ = $", " AND ", #params)
    local update = ("UPDATE %s SET %s WHERE %s"):format(copy.name, assignments, where)
    return assert(self.tx:execute(update, sql.pick(row, copy.key, params))).rows_affected > 0
end

--- Changes the key of a row whose large values were not sent. They go through the log, because by the time that this
--- is delivered again, the old key may be gone, or be another row's.
---@param change cdc.Change
---@param missing string[]
function Pending:move(change, missing)
    local tx, copy = self.tx, self.copy
    local save = "INSERT INTO moontail_mirror_log SELECT $1, $2, $3, %s%s FROM %s WHERE %s ON CONFLICT DO NOTHING"
    local where = list(copy, copy.key, "@ = $", " AND ", 3)
    for _, name in ipairs(missing) do
        local params = sql.pick(change.before, copy.key, { change.cursor, name, os.time() })
        assert(tx:execute(save:format(quote(name), copy.is_postgres and "::text" or "", copy.name, where), params))
    end
    write(tx, copy, "delete", { change.after })
    self:update_sent(change, missing, change.before)
    local saved = "(SELECT value FROM moontail_mirror_log WHERE change = $1 AND name = $2)"
    for _, name in ipairs(missing) do
        self:update(quote(name) .. " = " .. saved .. list(copy, { name }, "%"), { change.cursor, name }, change.after)
    end
end

---@param change cdc.Change
---@param missing string[] Columns to leave as they are
---@param old sql.Row
function Pending:update_sent(change, missing, old)
    local copy, is_missing, sent = self.copy, {}, {}
    for _, name in ipairs(missing) do
        is_missing[name] = true
    end
    for _, name in ipairs(copy.columns) do
        sent[#sent + 1] = not is_missing[name] and name or nil
    end
    if not self:update(list(copy, sent, "@ = $"), sql.pick(change.after, sent), old) then
        write(self.tx, copy, "upsert", { change.after })
    end
end

--- Fills in the unchanged columns that the old row has, as it has a large key, and returns the others.
---@param change cdc.Change
---@return string[]
local function still_missing(change)
    local missing = {}
    for _, name in ipairs(change.unchanged) do
        change.after[name] = change.before and change.before[name]
        missing[#missing + 1] = change.after[name] == nil and name or nil
    end
    return missing
end

--- For a table without a key, where a change that is applied twice would show.
---@param tx mirror.Batch
---@param change cdc.Change
---@return boolean
local function is_first_delivery(tx, change)
    local note = "INSERT INTO moontail_mirror_log (change, name, at) VALUES ($1, $2, $3) ON CONFLICT DO NOTHING"
    local name = change.op == "snapshot" and change.relation or ""
    return assert(tx:execute(note, { change.cursor, name, os.time() })).rows_affected == 1
end

---@param change cdc.Change
function Pending:apply(change)
    local tx, copy, before, after = self.tx, self.copy, change.before, change.after
    if #copy.key == 0 and not is_first_delivery(tx, change) then
        return
    elseif change.op == "truncate" then
        self.places, self.rows, self.actions = {}, {}, {}
        assert(tx:execute((copy.is_postgres and "TRUNCATE " or "DELETE FROM ") .. copy.name))
        return
    end
    local missing = change.unchanged and still_missing(change)
    if copy.loose[1] then
        replica.fit(tx, copy, before or {})
        replica.fit(tx, copy, after or {})
    end
    local old_key, new_key = before and key_of(copy.key, before), after and key_of(copy.key, after)
    if missing and new_key then
        if self.places[new_key] or self.places[old_key] then
            self:flush()
        end
        if old_key and old_key ~= new_key then
            self:move(change, missing)
        else
            self:update_sent(change, missing, change.after)
        end
        return
    elseif before and old_key == nil then
        self:delete_like(before)
    elseif before and old_key ~= new_key then
        self:put(old_key, before, "delete")
    end
    if after then
        self:put(new_key, after, self.trusts_inserts and change.op == "insert" and "insert" or "upsert")
    end
end

return Pending
