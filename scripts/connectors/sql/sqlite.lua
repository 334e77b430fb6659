-- What is particular to an SQLite replica. postgres.lua describes each function.
local names = require("connectors.sql.names")
local sql = require("sql")

local quote = sql.quote_ident

local sqlite = {
    name = "sqlite",
    insert_as_given = "",
    row_id = "_rowid_",
    named_row_id = '_rowid_ AS "_rowid_"',
    equals = "IS",
}

local COLUMNS = [[
SELECT wanted.value AS owner, c.name, c.type, c."notnull", c.dflt_value, c.pk, c.hidden
FROM json_each(?) wanted, pragma_table_xinfo(wanted.value) c ORDER BY wanted.key, c.cid]]

local UNIQUES = [[
SELECT wanted.value AS owner, i.name, c.name AS "column"
FROM json_each(?) wanted, pragma_index_list(wanted.value) i, pragma_index_info(i.name) c
WHERE i."unique" AND NOT i.partial AND i.origin <> 'pk' ORDER BY wanted.key, i.seq, c.seqno]]

---@param tx mirror.Transaction
---@param targets mirror.Target[]
---@return table<string, mirror.Shape>
function sqlite.inspect(tx, targets)
    local wanted, shapes = {}, {}
    for i, target in ipairs(targets) do
        wanted[i] = target.name
    end
    for _, row in ipairs(tx:query(COLUMNS, { wanted })) do
        local shape = shapes[quote(row.owner)] or { columns = {}, uniques = {} }
        shapes[quote(row.owner)] = shape
        table.insert(shape.columns, {
            name = row.name,
            type = row.type,
            base = row.type,
            not_null = row.notnull == 1,
            default = row.dflt_value,
            has_default = row.dflt_value ~= nil,
            generated = row.hidden > 1,
        })
        if row.pk > 0 then
            shape.uniques[1] = shape.uniques[1] or { name = "", columns = {}, primary = true }
            shape.uniques[1].columns[row.pk] = row.name
        end
    end
    for _, row in ipairs(tx:query(UNIQUES, { wanted })) do
        local uniques = shapes[quote(row.owner)].uniques
        if not uniques[1] or uniques[#uniques].name ~= row.name then
            table.insert(uniques, { name = row.name, columns = {}, primary = false })
        end
        table.insert(uniques[#uniques].columns, row.column or "")
    end
    return shapes
end

---@return nil
function sqlite.default_schema()
    return nil
end

---@return {}
function sqlite.find_types()
    return {}
end

---@param text string
---@return string
function sqlite.literal(text)
    return "'" .. text:gsub("'", "''") .. "'"
end

---@return string
function sqlite.placeholder()
    return "?"
end

---@param column mirror.Column
---@param placeholder string
---@return string
function sqlite.is_same(column, placeholder)
    return ("%s IS %s COLLATE BINARY"):format(column.quoted, placeholder)
end

--- quote() ends at a NUL, and hex() rounds a float, so it takes both.
---@param quoted string[]
---@return string
function sqlite.fingerprint(quoted)
    local parts = {}
    for i, name in ipairs(quoted) do
        parts[i] = ("quote(%s) || hex(%s)"):format(name, name)
    end
    return table.concat(parts, " || ',' || ")
end

---@param target mirror.Target
---@param quoted string[]
---@return string
function sqlite.prepare_join(target, quoted)
    return ("CREATE INDEX IF NOT EXISTS %s ON %s (%s)")
        :format(quote(target.name .. "_key"), quote(target.name), table.concat(quoted, ", "))
end

--- SQLite refuses a new name that differs from the old one only in case.
---@param tx mirror.Transaction
---@param from mirror.Target
---@param to mirror.Target
function sqlite.rename_table(tx, from, to)
    local rename, between = "ALTER TABLE %s RENAME TO %s", quote(names.temporary())
    tx:queue(rename:format(quote(from.name), between))
    tx:run(rename:format(between, quote(to.name)))
end

local REBUILD = [[
CREATE TABLE $between AS SELECT $columns FROM $table;
DROP TABLE $table;
CREATE TABLE $table ($definitions);
INSERT INTO $table SELECT * FROM $between;
DROP TABLE $between;
]]

local ATTACHED = [[
SELECT sql FROM sqlite_schema WHERE tbl_name = ? COLLATE NOCASE AND type IN ('index', 'trigger') AND sql IS NOT NULL]]

--- SQLite cannot alter a column or a key, so the table is made again, with its rows, indexes and triggers.
---@param tx mirror.Transaction
---@param target mirror.Target
---@param change {column: string?, type: string?, allows_null: true?, key: string[]?} `key` is quoted
---@return string statements
local function rebuild(tx, target, change)
    local shape = sqlite.inspect(tx, { target })[quote(target.name)]
    local columns, definitions, key = {}, {}, change.key
    for _, column in ipairs(shape.columns) do
        local altered = column.name:lower() == (change.column or ""):lower() and change or {}
        local default = column --[[@as {default: string?}]].default
        if not column.generated then
            table.insert(columns, quote(column.name))
            table.insert(definitions, table.concat({
                quote(column.name),
                altered.type or column.type ~= "" and quote(column.type) or "",
                column.not_null and not altered.allows_null and "NOT NULL" or "",
                default and "DEFAULT (" .. default .. ")" or "",
            }, " "))
        end
    end
    if not key and shape.uniques[1] and shape.uniques[1].primary then
        key = {}
        for i, name in ipairs(shape.uniques[1].columns) do
            key[i] = quote(name)
        end
    end
    definitions[#definitions + 1] = key and key[1] and "PRIMARY KEY (" .. table.concat(key, ", ") .. ")" or nil
    local statements = REBUILD:gsub("%$(%a+)", {
        table = quote(target.name),
        between = quote(names.temporary()),
        columns = table.concat(columns, ", "),
        definitions = table.concat(definitions, ", "),
    })
    for _, attached in ipairs(tx:query(ATTACHED, { target.name })) do
        statements = statements .. attached.sql .. "\n;"
    end
    return statements
end

---@param tx mirror.Transaction
---@param target mirror.Target
---@param column string
function sqlite.allow_null(tx, target, column)
    tx:run(rebuild(tx, target, { column = column, allows_null = true }))
end

---@param tx mirror.Transaction
---@param target mirror.Target
---@param column string
---@param wanted string
---@return boolean
function sqlite.retype(tx, target, column, wanted)
    return (tx:try(rebuild(tx, target, { column = column, type = wanted })))
end

--- Only a key can refuse the values, and that has been dropped, so they stay.
---@param tx mirror.Transaction
---@param target mirror.Target
---@param column string
---@param wanted string
function sqlite.clear_column(tx, target, column, wanted)
    tx:run(rebuild(tx, target, { column = column, type = wanted }))
end

local INDEXES_ON = [[
SELECT DISTINCT i.name FROM pragma_index_list(?) i, pragma_index_info(i.name) c WHERE i.origin = 'c' AND c.name = ?]]

---@param tx mirror.Transaction
---@param target mirror.Target
---@param column string
---@return boolean
function sqlite.drop_column(tx, target, column)
    local statements = {}
    for i, index in ipairs(tx:query(INDEXES_ON, { target.name, column })) do
        statements[i] = "DROP INDEX " .. quote(index.name)
    end
    table.insert(statements, ("ALTER TABLE %s DROP COLUMN %s"):format(quote(target.name), quote(column)))
    return (tx:try(table.concat(statements, ";")))
end

---@param tx mirror.Transaction
---@param target mirror.Target
function sqlite.drop_primary_key(tx, target)
    tx:run(rebuild(tx, target, { key = {} }))
end

---@param tx mirror.Transaction
---@param target mirror.Target
---@param quoted string[]
---@return boolean
function sqlite.add_primary_key(tx, target, quoted)
    return (tx:try(rebuild(tx, target, { key = quoted })))
end

--- A connection to SQLite enforces none unless it asks to.
---@return mirror.Constraint[]
function sqlite.foreign_keys()
    return {}
end

--- Any index suits any type.
---@return mirror.Constraint[]
function sqlite.dependents()
    return {}
end

local UNIQUE_INDEXES = [[
SELECT i.name, s.sql FROM pragma_index_list(?) i LEFT JOIN sqlite_schema s ON s.name = i.name
WHERE i."unique" AND i.origin <> 'pk' AND i.name NOT IN (SELECT value FROM json_each(?))]]

--- A UNIQUE in the table's own definition can go only with a rebuild, and comes back as an index.
---@param tx mirror.Transaction
---@param target mirror.Target
---@param except string[]
---@return mirror.Constraint[]
function sqlite.unique_constraints(tx, target, except)
    local constraints = {}
    for _, index in ipairs(tx:query(UNIQUE_INDEXES, { target.name, except })) do
        if index.sql then
            table.insert(constraints, { drop = "DROP INDEX " .. quote(index.name), restore = index.sql })
        else
            local columns = {}
            for j, column in ipairs(tx:query("SELECT name FROM pragma_index_info(?)", { index.name })) do
                columns[j] = quote(column.name)
            end
            local name = index.name:gsub("^sqlite_auto", "unique_")
            local create = ("CREATE UNIQUE INDEX %s ON %s (%s)")
                :format(quote(name), quote(target.name), table.concat(columns, ", "))
            table.insert(constraints, 1, { drop = rebuild(tx, target, {}), restore = create })
        end
    end
    return constraints
end

local NOT_NULL_CODE = "1299"
local UNIQUE_CODES = { ["1555"] = true, ["2067"] = true }
local VALUE_CODES = { SQLITE_CONSTRAINT = true, SQLITE_MISMATCH = true, SQLITE_TOOBIG = true }

---@param err Error
---@return "unique"|"null"|"value"|nil
---@return string? column
function sqlite.refusal(err)
    local details = err:details()
    if tostring(details.extended_code) == NOT_NULL_CODE then
        return "null", err:message():match("%.([^.]*)$")
    end
    return UNIQUE_CODES[tostring(details.extended_code)] and "unique" or VALUE_CODES[details.code] and "value" or nil
end

return sqlite --[[@as mirror.Engine]]
