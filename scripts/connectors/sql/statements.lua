-- The statements that write rows, many to a statement.
local sql = require("sql")
local values = require("connectors.sql.values")

local MOST_ROWS, MOST_PARAMS = 512, 32000

--- Rows to write: a list, or a query that gives them under the copy's names.
---@alias mirror.Rows sql.Row[]|{query: string}

local statements = {}

--- Joins `template`, with each column's name in place of `@`.
---@param columns mirror.Column[]
---@param template string
---@param separator? string
---@return string
local function list(columns, template, separator)
    local parts = {}
    for i, column in ipairs(columns) do
        parts[i] = template:gsub("@", { ["@"] = column.quoted })
    end
    return table.concat(parts, separator or ", ")
end

---@param columns mirror.Column[]
---@param wanted fun(column: mirror.Column): any
---@return mirror.Column[]
function statements.filter(columns, wanted)
    local found = {}
    for _, column in ipairs(columns) do
        found[#found + 1] = wanted(column) and column or nil
    end
    return found
end

---@param columns mirror.Column[]
---@return string[] fields
---@return integer[] converted The places of the columns whose values have to be made text
local function fields_of(columns)
    local fields, converted = {}, {}
    for i, column in ipairs(columns) do
        local base = column.found.base
        fields[i] = column.field
        converted[#converted + 1] = column.is_loose and (base == "text" or base == "character varying") and i or nil
    end
    return fields, converted
end

--- Appends the parameters for rows, one row after another.
---@param columns mirror.Column[]
---@param rows sql.Row[]
---@param first integer
---@param last integer
---@return any[]
function statements.params(columns, rows, first, last)
    local params, fields, converted = {}, fields_of(columns)
    for i = first, last do
        local offset = #params
        sql.pick(rows[i], fields, params)
        for j = 1, #converted do
            params[offset + converted[j]] = values.as_text(params[offset + converted[j]])
        end
    end
    return params
end

--- The parameters for rows as one array for each column.
---@param columns mirror.Column[]
---@param rows sql.Row[]
---@return any[][]
local function arrays_of(columns, rows)
    local arrays, null, count = {}, sql.NULL, #rows
    for i, column in ipairs(columns) do
        if column.is_loose then
            arrays[i] = statements.params({ column }, rows, 1, count)
        else
            local array, field = table.move(rows, 1, count, 1, {}), column.field
            for j = 1, count do
                local value = array[j][field]
                array[j] = value == nil and null or value
            end
            arrays[i] = array
        end
    end
    return arrays
end

---@param engine mirror.Engine
---@param columns mirror.Column[]
---@param count integer
---@return string
local function values_query(engine, columns, count)
    local named, rows = {}, {}
    for i, column in ipairs(columns) do
        named[i] = ("column%d AS %s"):format(i, column.quoted)
    end
    for row = 1, count do
        local marks = {}
        for i, column in ipairs(row > 1 and engine.name == "sqlite" and {} or columns) do
            marks[i] = engine.placeholder(column, (row - 1) * #columns + i)
        end
        rows[row] = marks[1] and "(" .. table.concat(marks, ",") .. ")" or rows[1]
    end
    return ("SELECT %s FROM (VALUES %s) AS given"):format(table.concat(named, ", "), table.concat(rows, ","))
end

--- Runs a statement with a query of the rows between its two parts. Postgres takes any number of rows as arrays, unless
--- they hold arrays themselves. Otherwise a statement holds a power of two of them, so that few are prepared.
---@param replica mirror.Replica
---@param columns mirror.Column[]
---@param rows mirror.Rows
---@param before string
---@param after string
---@return integer rows_affected
local function run(replica, columns, rows, before, after)
    local tx, engine = replica.tx, replica.engine
    if rows.query then
        return tx:patiently(function() return tx:execute(before .. rows.query .. after, {}) end)
    elseif not rows[1] then
        return 0
    end
    local arrays, as_arrays = {}, engine.name == "postgres"
    for i, column in ipairs(columns) do
        as_arrays = as_arrays and not column.found.is_array
        arrays[i] = ("unnest($%d::%s[]) AS %s"):format(i, column.found.base, column.quoted)
    end
    if as_arrays then
        return tx:execute(before .. "SELECT " .. table.concat(arrays, ", ") .. after, arrays_of(columns, rows))
    end
    local count, done, affected = MOST_ROWS, 0, 0
    while done < #rows do
        while count > 1 and (count > #rows - done or count * #columns > MOST_PARAMS) do
            count = count // 2
        end
        local params = statements.params(columns, rows, done + 1, done + count)
        affected = affected + tx:execute(before .. values_query(engine, columns, count) .. after, params)
        done = done + count
    end
    return affected
end

---@param column mirror.Column
---@return boolean
local function is_written(column)
    return not column.found.generated
end

---@param column mirror.Column
---@return boolean
local function is_updated(column)
    return not column.found.generated and not column.is_key
end

---@param replica mirror.Replica
---@param name string
---@param columns mirror.Column[]
---@param rows mirror.Rows
---@param clause? string Follows `WHERE true`
function statements.insert(replica, name, columns, rows, clause)
    local written = list(statements.filter(columns, is_written), "@")
    local before = ("INSERT INTO %s (%s) %s SELECT %s FROM (")
        :format(name, written, replica.engine.insert_as_given, written)
    run(replica, columns, rows, before, ") AS incoming WHERE true " .. (clause or ""))
end

--- Adds rows to a table of the mirror's own, which has no generated columns.
---@param replica mirror.Replica
---@param name string
---@param columns mirror.Column[]
---@param rows mirror.Rows
function statements.note(replica, name, columns, rows)
    local all = list(columns, "@")
    run(replica, columns, rows, ("INSERT INTO %s (%s) SELECT %s FROM ("):format(name, all, all), ") AS incoming")
end

--- Sets some columns of the rows that exist, and says how many do.
---@param replica mirror.Replica
---@param layout mirror.Layout
---@param columns mirror.Column[] The key's too
---@param rows mirror.Rows
---@return integer
function statements.update(replica, layout, columns, rows)
    local assignments = list(statements.filter(columns, is_updated), "@ = incoming.@")
    if assignments == "" then
        return 0
    end
    return run(replica, columns, rows, ("UPDATE %s AS stored SET %s FROM ("):format(layout.name, assignments),
        ") AS incoming WHERE " .. list(layout.key, "stored.@ = incoming.@", " AND "))
end

---@param replica mirror.Replica
---@param layout mirror.Layout
---@param columns mirror.Column[]
---@param rows mirror.Rows
function statements.insert_missing(replica, layout, columns, rows)
    statements.insert(replica, layout.name, columns, rows, ("AND NOT EXISTS (SELECT 1 FROM %s AS stored WHERE %s)")
        :format(layout.name, list(layout.key, "stored.@ = incoming.@", " AND ")))
end

--- ON CONFLICT needs a unique index that is not deferrable.
---@param replica mirror.Replica
---@param layout mirror.Layout
---@param rows mirror.Rows
function statements.upsert(replica, layout, rows)
    if not (rows.query or rows[1]) then
        return
    elseif not layout.key_index or layout.key_index.deferrable then
        statements.update(replica, layout, layout.columns, rows)
        statements.insert_missing(replica, layout, layout.columns, rows)
        return
    end
    local assignments = list(statements.filter(layout.columns, is_updated), "@ = excluded.@")
    statements.insert(replica, layout.name, layout.columns, rows, ("ON CONFLICT (%s) DO %s")
        :format(list(layout.key, "@"), assignments == "" and "NOTHING" or "UPDATE SET " .. assignments))
end

---@param replica mirror.Replica
---@param layout mirror.Layout
---@param rows mirror.Rows
function statements.delete(replica, layout, rows)
    if rows.query or rows[1] then
        local key = list(layout.key, "@")
        local before = ("DELETE FROM %s WHERE (%s) IN (SELECT %s FROM ("):format(layout.name, key, key)
        run(replica, layout.key, rows, before, ") AS gone)")
    end
end

--- A condition for one row, and its parameters. A key is compared so that its index serves.
---@param replica mirror.Replica
---@param columns mirror.Column[]
---@param row sql.Row
---@return string
---@return any[]
function statements.condition(replica, columns, row)
    local engine, tests = replica.engine, {}
    for i, column in ipairs(columns) do
        local placeholder = engine.placeholder(column, i)
        tests[i] = column.is_key and row[column.field] ~= nil and column.quoted .. " = " .. placeholder
            or engine.is_same(column, placeholder)
    end
    return table.concat(tests, " AND "), statements.params(columns, { row }, 1, 1)
end

--- Pairs each row of a table with an equal one among others. Each is paired once, so duplicates count.
local MATCH_ROWS = [[
WITH others AS MATERIALIZED (SELECT $print AS print, count(*) AS copies FROM $others AS other GROUP BY 1)
DELETE FROM $table WHERE ($row_id) IN (
    SELECT $row_id FROM (
        SELECT $named_row_id, $print AS print, row_number() OVER (PARTITION BY $print) AS nth FROM $table WHERE $within
    ) AS numbered LEFT JOIN others USING (print) WHERE nth $comparison coalesce(copies, 0))]]

--- The statement that deletes the rows of a table that have a match among `others`, or those that have none.
---@param replica mirror.Replica
---@param name string
---@param quoted string[] The columns to compare
---@param others string A table, or a query in parentheses
---@param matched "delete"|"keep" What becomes of the rows that have a match
---@param within string A condition for the rows of the table that are concerned
---@return string
function statements.match_rows(replica, name, quoted, others, matched, within)
    local print = replica.engine.fingerprint(quoted)
    return (MATCH_ROWS:gsub("%$([%a_]+)", {
        table = name,
        others = others,
        print = print,
        row_id = replica.engine.row_id,
        named_row_id = replica.engine.named_row_id,
        within = matched == "delete" and ("%s AND %s IN (SELECT print FROM others)"):format(within, print) or within,
        comparison = matched == "delete" and "<=" or ">",
    }))
end

--- Deletes one row for each of these, by all that is known of it. Postgres finds those of a table without a key in one
--- pass over it.
---@param replica mirror.Replica
---@param layout mirror.Layout
---@param rows sql.Row[]
function statements.delete_like(replica, layout, rows)
    if rows[2] and not layout.key[1] and replica.engine.name == "postgres" then
        local quoted = {}
        for i, column in ipairs(layout.columns) do
            quoted[i] = column.quoted
        end
        local before, after = statements.match_rows(replica, layout.name, quoted, "(\0)", "delete", "true")
            :match("^(.*)\0(.*)$")
        replica.tx:patiently(function() run(replica, layout.columns, rows, before, after) end)
        return
    end
    local row_id = replica.engine.row_id
    for _, row in ipairs(rows) do
        local known = statements.filter(layout.columns, function(column)
            return row[column.field] ~= nil or not layout.key[1] or layout.record.from_sqlite
        end)
        local condition, params = statements.condition(replica, known, row)
        replica.tx:execute(("DELETE FROM %s WHERE (%s) IN (SELECT %s FROM %s WHERE %s LIMIT 1)")
            :format(layout.name, row_id, row_id, layout.name, condition), params)
    end
end

return statements
