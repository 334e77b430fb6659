-- The replica's tables: their names and types, making them, and keeping them wide enough.
local json = require("json")
local sql = require("sql")

local quote = sql.quote_ident

---@class mirror.Table One version of a source table, and its copy
---@field name string Quoted
---@field is_postgres boolean
---@field columns string[]
---@field key string[]
---@field types table<string, string> Of the copy's columns, without modifiers, which would cut a value short in a cast
---@field by_columns boolean Whether each column of many rows can go as one array
---@field loose string[] Columns whose values may not be of that type
---@field statements table<string, string>

local db ---@type sql.Database
local is_postgres = false
local tables = {} ---@type table<table, mirror.Table> By the `columns` of their changes

local replica = {}

--- Forgets what was known of the tables.
---@param database sql.Database
function replica.use(database)
    db, is_postgres, tables = database, assert(database:type()) == "postgres", setmetatable({}, { __mode = "k" })
end

--- Joins `template`, filled in for each column: `@` is its name, `$` its placeholder, and `%` a cast to its type.
---@param copy mirror.Table
---@param names string[]
---@param template string
---@param separator? string
---@param offset? integer How many placeholders come before
---@return string
function replica.list(copy, names, template, separator, offset)
    local parts = {}
    for i, name in ipairs(names) do
        local mark = is_postgres and "$" .. i + (offset or 0) or "?"
        local cast = is_postgres and copy.types[name] and "::" .. copy.types[name] or ""
        parts[i] = template:gsub("[@$%%]", { ["@"] = quote(name), ["$"] = mark, ["%"] = cast })
    end
    return table.concat(parts, separator or ", ")
end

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

--- Postgres can have a schema called `main` too, but only it has LSNs.
---@param source SinkTable|cdc.Change
---@return boolean
local function is_from_sqlite(source)
    return source.schema == "main" and not (source.has_lsn or source.commit_lsn)
end

--- SQLite has one schema, which stands for Postgres's usual one.
---@param source SinkTable|cdc.Change
---@return string
local function name_for(source)
    if is_from_sqlite(source) or source.schema == "public" and not is_postgres then
        return quote(source.table)
    elseif not is_postgres then
        return quote(source.relation)
    elseif #assert(db:query("SELECT FROM pg_namespace WHERE nspname = $1", { source.schema })) == 0 then
        assert(db:execute("CREATE SCHEMA IF NOT EXISTS " .. quote(source.schema)))
    end
    return quote(source.schema) .. "." .. quote(source.table)
end

---@param runner sql.Runner|mirror.Batch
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

--- The columns by which changes name a row.
---@param source SinkTable|cdc.Change
---@return string[]
local function key_for(source)
    local identity = {}
    for _, column in ipairs(source.columns) do
        identity[#identity + 1] = column.identity and column.name or nil
    end
    return identity[1] and identity or source.primary_key
end

--- The copy of a table. At first sight of a version, this makes it, or adds the columns that it lacks.
---@param source SinkTable|cdc.Change
---@return mirror.Table
function replica.table_for(source)
    if tables[source.columns] then
        return tables[source.columns]
    end
    local copy = { name = name_for(source), key = key_for(source), columns = {}, types = {}, loose = {} }
    copy.statements, copy.is_postgres, copy.by_columns = {}, is_postgres, is_postgres
    tables[source.columns] = copy
    local existing, added = existing_columns(copy.name), {}
    for i, column in ipairs(source.columns) do
        local name, found = column.name, existing[is_postgres and column.name or column.name:lower()]
        local wanted, is_loose = type_for(column, is_from_sqlite(source))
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
        added[#added + 1] = #copy.key > 0 and "PRIMARY KEY (" .. replica.list(copy, copy.key, "@") .. ")" or nil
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
---@param tx mirror.Batch
---@param copy mirror.Table
---@param row sql.Row
function replica.fit(tx, copy, row)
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

--- Makes the log if it is missing, and removes what no source can deliver again.
function replica.tend_log()
    local create = [[CREATE TABLE IF NOT EXISTS moontail_mirror_log
                     (change text, name text, at bigint, value %s, PRIMARY KEY (change, name))]]
    if not next(existing_columns(quote("moontail_mirror_log"))) then
        assert(db:execute(create:format(is_postgres and "text" or "")))
    end
    local longest_retention = 90 * 24 * 3600
    assert(db:execute("DELETE FROM moontail_mirror_log WHERE at < $1", { os.time() - longest_retention }))
end

return replica
