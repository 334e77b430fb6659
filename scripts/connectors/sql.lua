-- Mirrors tables into a Postgres or SQLite database, under the same names.
--
--   use: sql
--   config: {db: "app:replica"}
--   capabilities: ["cdc:subscribe:*", "db:app:replica"]
--
-- A batch is one transaction. Only the last change to each row is written, many rows to a statement, and writing a
-- row twice does no harm. The few changes for which it would are noted in the table moontail_mirror_log.
local json = require("json")
local sql = require("sql")

local quote = sql.quote_ident
local MOST_ROWS, MOST_PARAMS = 512, 32000
local LOG_SECONDS = 90 * 24 * 3600 -- the longest that a source keeps a change

---@class mirror.Table One version of a source table, and its copy
---@field name string Quoted
---@field columns string[]
---@field key string[]
---@field types table<string, string> Of the copy's columns, without modifiers, which would cut a value short in a cast
---@field by_columns boolean Whether each column of many rows can go as one array
---@field loose string[] Columns whose values may not be of that type
---@field statements table<string, string>

local db ---@type sql.Database
local is_postgres = false
local tables = {} ---@type table<table, mirror.Table> By the `columns` of their changes

--- Joins `template`, filled in for each column: `@` is its name, `$` its placeholder, and `%` a cast to its type.
---@param copy mirror.Table
---@param names string[]
---@param template string
---@param separator? string
---@param offset? integer How many placeholders come before
---@return string
local function list(copy, names, template, separator, offset)
    local parts = {}
    for i, name in ipairs(names) do
        local mark = is_postgres and "$" .. i + (offset or 0) or "?"
        local cast = is_postgres and copy.types[name] and "::" .. copy.types[name] or ""
        parts[i] = template:gsub("[@$%%]", { ["@"] = quote(name), ["$"] = mark, ["%"] = cast })
    end
    return table.concat(parts, separator or ", ")
end

-- Tables and types -----------------------------------------------------------------------------------------------

local SQLITE_TO_POSTGRES = {
    { "INT", "bigint" },
    { "BOOL", "bigint" },
    { "BLOB", "bytea" },
    { "REAL", "double precision" },
    { "FLOA", "double precision" },
    { "DOUB", "double precision" },
    { "NUMERIC", "numeric" },
    { "DECIMAL", "numeric" },
}

local POSTGRES_TO_SQLITE = {
    smallint = "INTEGER",
    integer = "INTEGER",
    bigint = "INTEGER",
    boolean = "INTEGER",
    real = "REAL",
    ["double precision"] = "REAL",
    bytea = "BLOB",
}

-- Changes of type that the copy follows, because they lose nothing.
local WIDER = {
    smallint = { integer = true, bigint = true, numeric = true },
    integer = { bigint = true, numeric = true },
    bigint = { numeric = true },
    real = { ["double precision"] = true },
    date = { ["timestamp without time zone"] = true, ["timestamp with time zone"] = true },
    ["character varying"] = { text = true },
}

--- The type for a copy of a column, and whether the column's values may be of another.
---@param column {type: string, masked: boolean?}
---@param from_sqlite boolean
---@return string type
---@return boolean is_loose
local function type_for(column, from_sqlite)
    local declared = column.type
    if column.masked then
        return "text", false
    elseif not is_postgres and from_sqlite then
        return (declared == "" or declared:upper() == "ANY") and "" or quote(declared), false
    elseif not is_postgres then
        return POSTGRES_TO_SQLITE[declared] or (declared:find(".", 1, true) and "" or "TEXT"), false
    elseif from_sqlite then
        for _, rule in ipairs(SQLITE_TO_POSTGRES) do
            if declared:upper():find(rule[1]) then
                return rule[2], true
            end
        end
        return "text", true
    elseif assert(db:query("SELECT to_regtype($1) AS type", { declared }))[1].type then
        return declared, false
    end
    return declared:find("%[%]$") and "text[]" or "text", true
end

---@param name string Quoted
---@return table<string, {type: string, base: string}> columns By name, which for SQLite is in lower case
local function existing_columns(name)
    local query = is_postgres
            and [[SELECT attname AS name, format_type(atttypid, atttypmod) AS type, format_type(atttypid, -1) AS base
                  FROM pg_attribute WHERE attrelid = to_regclass($1) AND attnum > 0 AND NOT attisdropped]]
        or "SELECT lower(name) AS name, type, type AS base FROM pragma_table_info(?)"
    local columns, unquoted = {}, name:sub(2, -2):gsub('""', '"')
    for _, column in ipairs(assert(db:query(query, { is_postgres and name or unquoted }))) do
        columns[column.name] = column
    end
    return columns
end

--- SQLite has one schema, which stands for Postgres's usual one.
---@param source SinkTable|cdc.Change
---@return string
local function name_for(source)
    if source.schema == "main" or source.schema == "public" and not is_postgres then
        return quote(source.table)
    elseif not is_postgres then
        return quote(source.relation)
    elseif #assert(db:query("SELECT FROM pg_namespace WHERE nspname = $1", { source.schema })) == 0 then
        assert(db:execute("CREATE SCHEMA IF NOT EXISTS " .. quote(source.schema)))
    end
    return quote(source.schema) .. "." .. quote(source.table)
end

---@param runner sql.Runner
---@param copy mirror.Table
---@param name string
---@param wider string
local function widen(runner, copy, name, wider)
    assert(runner:execute(("ALTER TABLE %s ALTER %s TYPE %s"):format(copy.name, quote(name), wider)))
    for _, version in pairs(tables) do
        if version.name == copy.name then
            version.types[name], version.statements = wider, {}
        end
    end
end

--- The type that a Postgres column needs to hold all values of `wanted`, if that is another.
---@param found {type: string, base: string}
---@param wanted string
---@return string?
local function wider_type(found, wanted)
    local base = found.type ~= wanted and assert(db:query("SELECT format_type(to_regtype($1), -1)", { wanted }))[1]
    base = base and base.format_type
    if base == found.base and found.type ~= base or (WIDER[found.base] or {})[base] then
        return base
    end
    return nil
end

--- Makes the copy of a table, or adds the columns that it lacks.
---@param source SinkTable|cdc.Change
---@return mirror.Table
local function prepare(source)
    local copy = { name = name_for(source), key = source.primary_key, columns = {}, types = {}, loose = {} }
    copy.statements, copy.by_columns, tables[source.columns] = {}, is_postgres, copy
    local existing, added = existing_columns(copy.name), {}
    for i, column in ipairs(source.columns) do
        local name, found = column.name, existing[is_postgres and column.name or column.name:lower()]
        local wanted, is_loose = type_for(column, source.schema == "main")
        copy.columns[i], copy.loose[#copy.loose + 1] = name, is_loose and name or nil
        local wider = found and is_postgres and (column.masked and "text" or wider_type(found, wanted))
        if not found then
            added[#added + 1] = quote(name) .. " " .. wanted
        elseif wider and wider ~= found.type then
            widen(db, copy, name, wider)
        end
    end
    if next(existing) then
        for _, definition in ipairs(added) do
            assert(db:execute("ALTER TABLE " .. copy.name .. " ADD COLUMN " .. definition))
        end
    else
        added[#added + 1] = #copy.key > 0 and "PRIMARY KEY (" .. list(copy, copy.key, "@") .. ")" or nil
        assert(db:execute(("CREATE TABLE IF NOT EXISTS %s (%s)"):format(copy.name, table.concat(added, ", "))))
    end
    for name, column in pairs(existing_columns(copy.name)) do
        copy.types[name] = column.base
    end
    for _, column in ipairs(is_postgres and source.columns or {}) do
        copy.by_columns = copy.by_columns and not (column.type .. copy.types[column.name]):find("[]", 1, true)
    end
    return copy
end

---@param byte string
---@return string
local function hex(byte)
    return ("%02x"):format(byte:byte())
end

--- Postgres is stricter than SQLite, or than a type that it lacks. A column of numbers widens for a value that does
--- not fit, and bytes that are no text go into a text column as bytea's hex form.
---@param tx sql.Transaction
---@param copy mirror.Table
---@param row sql.Row
local function fit(tx, copy, row)
    for i, value in ipairs(sql.pick(row, copy.loose)) do
        local name = copy.loose[i]
        local held = copy.types[name]
        local kind = math.type(value) or type(value)
        if kind == "float" and held == "bigint" then
            widen(tx, copy, name, "numeric")
        elseif kind == "string" or kind == "table" then
            if held == "bigint" or held == "numeric" or held == "double precision" then
                widen(tx, copy, name, "text")
            end
            local bytes = kind == "table" and value.bytes
                or kind == "string" and (value:find("\0", 1, true) or not utf8.len(value)) and value
            if copy.types[name] == "text" and (bytes or kind == "table") then
                row[name] = bytes and "\\x" .. bytes:gsub(".", hex) or json.encode(value)
            end
        end
    end
end

-- Rows -----------------------------------------------------------------------------------------------------------

---@param copy mirror.Table
---@param action "upsert"|"delete"
---@param count integer How many rows of parameters it takes; 0 for one array for each column
---@return string
local function statement_for(copy, action, count)
    local id = action .. count
    if copy.statements[id] then
        return copy.statements[id]
    end
    local names, key, rows = action == "upsert" and copy.columns or copy.key, list(copy, copy.key, "@"), {}
    for i = 1, count do
        rows[i] = "(" .. list(copy, names, action == "upsert" and "$" or "$%", ",", (i - 1) * #names) .. ")"
    end
    local values = count > 0 and "VALUES " .. table.concat(rows, ",") or "SELECT " .. list(copy, names, "unnest($%[])")
    local statement = ("DELETE FROM %s WHERE (%s) IN (SELECT * FROM (%s) gone)"):format(copy.name, key, values)
    if action == "upsert" then
        local update = (" ON CONFLICT (%s) DO UPDATE SET %s"):format(key, list(copy, names, "@ = excluded.@"))
        statement = ("INSERT INTO %s (%s) %s"):format(copy.name, list(copy, names, "@"), values)
        statement = #copy.key > 0 and statement .. update or statement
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
        local array = {}
        for j = 1, #rows do
            local value = rows[j][name]
            array[j] = value == nil and null or value
        end
        arrays[i] = array
    end
    return arrays
end

--- Where rows cannot go as arrays, a statement holds a power of two of them, so that few statements are prepared.
---@param tx sql.Transaction
---@param copy mirror.Table
---@param action "upsert"|"delete"
---@param rows sql.Row[]
local function write(tx, copy, action, rows)
    local names, count, done = action == "upsert" and copy.columns or copy.key, MOST_ROWS, 0
    if copy.by_columns and #rows > 0 then
        assert(tx:execute(statement_for(copy, action, 0), columns_of(rows, names)))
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
        assert(tx:execute(statement_for(copy, action, count), params))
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

--- The changes to one table that are yet to be written: for each key, its last row, and whether that is gone.
---@class mirror.Pending
---@field tx sql.Transaction
---@field copy mirror.Table
---@field places table<any, integer>
---@field rows sql.Row[]
---@field gone boolean[]
local Pending = {}
Pending.__index = Pending

---@param key any nil for a row that has none
---@param row sql.Row
---@param is_gone boolean
function Pending:put(key, row, is_gone)
    local place = self.places[key] or #self.rows + 1
    self.rows[place], self.gone[place] = row, is_gone
    if key ~= nil then
        self.places[key] = place
    end
end

function Pending:flush()
    local deletes, upserts = {}, {}
    for place, row in ipairs(self.rows) do
        local rows = self.gone[place] and deletes or upserts
        rows[#rows + 1] = row
    end
    self.places, self.rows, self.gone = {}, {}, {}
    write(self.tx, self.copy, "delete", deletes)
    write(self.tx, self.copy, "upsert", upserts)
end

--- Deletes one row by all that is known of it, for a change that does not have its key.
---@param row sql.Row
function Pending:delete_like(row)
    self:flush()
    local copy, names = self.copy, {}
    for _, name in ipairs(copy.columns) do
        names[#names + 1] = (row[name] ~= nil or #copy.key == 0) and name or nil
    end
    local id = is_postgres and "(tableoid, ctid)" or "_rowid_"
    local same = list(copy, names, is_postgres and "@::text IS NOT DISTINCT FROM $%::text" or "@ IS $", " AND ")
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
        assert(tx:execute(save:format(quote(name), is_postgres and "::text" or "", copy.name, where), params))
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
---@param tx sql.Transaction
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
        self.places, self.rows, self.gone = {}, {}, {}
        assert(tx:execute((is_postgres and "TRUNCATE " or "DELETE FROM ") .. copy.name))
        return
    end
    local missing = change.unchanged and still_missing(change)
    if copy.loose[1] then
        fit(tx, copy, before or {})
        fit(tx, copy, after or {})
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
        self:put(old_key, before, true)
    end
    if after then
        self:put(new_key, after, false)
    end
end

-- The sink -------------------------------------------------------------------------------------------------------

local next_pruning = 0

--- What was known of the copies is forgotten after a failure: they may have been dropped, or their changes undone.
---@param work fun()
local function attempt(work)
    if os.time() >= next_pruning then
        local create = [[CREATE TABLE IF NOT EXISTS moontail_mirror_log
                         (change text, name text, at bigint, value %s, PRIMARY KEY (change, name))]]
        if not next(existing_columns(quote("moontail_mirror_log"))) then
            assert(db:execute(create:format(is_postgres and "text" or "")))
        end
        assert(db:execute("DELETE FROM moontail_mirror_log WHERE at < $1", { os.time() - LOG_SECONDS }))
        next_pruning, tables = os.time() + 24 * 3600, {}
    end
    local scheduled = next_pruning
    next_pruning = 0
    work()
    next_pruning = scheduled
end

local sink = {}

---@param ctx SinkContext
function sink.init(ctx)
    db = assert(sql.get(assert(ctx.config.db, "config.db must name a db.sql entry")))
    is_postgres = assert(db:type()) == "postgres"
end

--- Rows without a key cannot be matched with an earlier attempt's, so their table starts afresh.
---@param sources SinkTable[]
function sink.snapshot_begin(sources)
    attempt(function()
        for _, source in ipairs(sources) do
            local copy = prepare(source)
            if #copy.key == 0 then
                assert(db:execute("DELETE FROM " .. copy.name))
                assert(db:execute("DELETE FROM moontail_mirror_log WHERE name = $1", { source.relation }))
            end
        end
    end)
end

---@param changes cdc.Change[]
function sink.handler(changes)
    attempt(function()
        for _, change in ipairs(changes) do
            assert(change.columns, "the sql connector needs changes: its `from` cannot be a feed")
            if not tables[change.columns] then
                prepare(change)
            end
        end
        local tx <close> = assert(db:begin())
        local by_table = {} ---@type table<string, mirror.Pending>
        for _, change in ipairs(changes) do
            local copy = tables[change.columns]
            local pending = by_table[copy.name]
            if not pending or pending.copy ~= copy then
                if pending then
                    pending:flush()
                end
                pending = setmetatable({ tx = tx, copy = copy, places = {}, rows = {}, gone = {} }, Pending)
                by_table[copy.name] = pending
            end
            pending:apply(change)
        end
        for _, pending in pairs(by_table) do
            pending:flush()
        end
        assert(tx:commit())
    end)
end

return sink
