-- The statements that write rows, many to a statement.
local batch = require("cdc.batch")
local sql = require("sql")
local twin_keys = require("connectors.sql.twin_keys")
local values = require("connectors.sql.values")

local MOST_ROWS, MOST_PARAMS = 512, 32000
--- COPY costs Postgres half as much as INSERT, but takes round trips of its own.
local LEAST_ROWS_TO_COPY = 1000
--- Parameters are held several times over on their way, while COPY sends a value bit by bit.
local MOST_PARAM_BYTES = 16 << 20

--- Rows to write: a list, which may be a lazy one, or a query that gives them under the copy's names.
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

---@generic T
---@param columns T[]
---@param wanted fun(column: T): any
---@return T[]
function statements.filter(columns, wanted)
    local found = {}
    for _, column in ipairs(columns) do
        found[#found + 1] = wanted(column) and column or nil
    end
    return found
end

--- The rows and their fields as the sql module is to take them. Postgres gets a value of any type as text in a loose
--- column of that type, and a key that is stored as JSON gets its bounds.
---@param columns mirror.Column[]
---@param rows sql.Row[]
---@return sql.Row[]
---@return string[] fields
local function given(columns, rows)
    local fields, converted, bounded = {}, {}, {}
    for i, column in ipairs(columns) do
        local base = column.found.base
        fields[i] = column.field
        converted[#converted + 1] = column.is_loose and (base == "text" or base == "character varying") and i or nil
        bounded[#bounded + 1] = column.needs_bounds and i or nil
    end
    if not (converted[1] or bounded[1]) then
        return rows, fields
    end
    local lists, indexes = {}, {}
    for i = 1, #rows do
        local picked = sql.pick(rows[i], fields)
        for _, index in ipairs(bounded) do
            picked[index] = values.as_key(picked[index])
        end
        for _, index in ipairs(converted) do
            picked[index] = twin_keys.marked(columns[index], picked[index]) or values.as_text(picked[index])
        end
        lists[i] = picked
    end
    for i = 1, #fields do
        indexes[i] = i
    end
    return lists, indexes
end

---@param replica mirror.Replica
---@param rows sql.Row[]
---@return boolean
local function are_too_large(replica, rows)
    return replica.engine.name == "postgres" and batch.size(rows) > MOST_PARAM_BYTES
end

---@param replica mirror.Replica
---@param name string
---@param columns mirror.Column[]
---@param rows sql.Row[]
local function copy(replica, name, columns, rows)
    local tx, step = replica.tx, { copy = name, columns = {} }
    for i, column in ipairs(columns) do
        step.columns[i] = column.found.name or column.field
    end
    step.rows, step.fields = given(columns, rows)
    tx:queue_step(step)
    if are_too_large(replica, rows) then
        tx:without_timeout(function() tx:send() end)
    end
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

--- Queues a statement with a query of the rows between its two parts. Postgres takes any number of rows as arrays,
--- unless they hold arrays themselves. Otherwise a statement holds a power of two of them, so that few are prepared.
---@param replica mirror.Replica
---@param columns mirror.Column[]
---@param rows mirror.Rows
---@param before string
---@param after string
local function run(replica, columns, rows, before, after)
    local tx, engine = replica.tx, replica.engine
    if rows.query then
        tx:without_timeout(function() tx:execute(before .. rows.query .. after, {}) end)
        return
    elseif #rows == 0 then
        return
    end
    local arrays, typed, as_arrays = {}, {}, engine.name == "postgres"
    for i, column in ipairs(columns) do
        as_arrays = as_arrays and not column.found.is_array
        arrays[i] = ("unnest($%d::%s[]) AS %s"):format(i, column.found.base, column.quoted)
        typed[i] = column.quoted .. " " .. column.found.base
    end
    if are_too_large(replica, rows) then
        tx:queue(("CREATE TEMPORARY TABLE moontail_large (%s)"):format(table.concat(typed, ", ")))
        copy(replica, "moontail_large", columns, rows)
        tx:run(before .. "SELECT * FROM moontail_large" .. after .. "; DROP TABLE moontail_large")
        return
    end
    local all, fields = given(columns, rows)
    if as_arrays then
        local text = before .. "SELECT " .. table.concat(arrays, ", ") .. after
        tx:queue_step({ text, rows = all, fields = fields, arrays = true })
        return
    end
    local count, done, text = MOST_ROWS, 0, nil
    while done < #all do
        while count > 1 and (count > #all - done or count * #columns > MOST_PARAMS) do
            count, text = count // 2, nil
        end
        text = text or before .. values_query(engine, columns, count) .. after
        tx:queue_step({ text, rows = batch.select(all, done + 1, done + count), fields = fields })
        done = done + count
    end
end

--- Whether there is something to write. Asking for the first of a lazy list would build it.
---@param rows mirror.Rows
---@return boolean
function statements.any(rows)
    return rows.query ~= nil or #rows > 0
end

---@param replica mirror.Replica
---@param rows mirror.Rows
---@return boolean
local function are_worth_copying(replica, rows)
    return replica.engine.name == "postgres" and (#rows >= LEAST_ROWS_TO_COPY or are_too_large(replica, rows))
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

--- Inserts rows that are thought to be new.
---@param replica mirror.Replica
---@param layout mirror.Layout
---@param rows sql.Row[]
function statements.append(replica, layout, rows)
    if are_worth_copying(replica, rows) and replica:shape(layout.record).takes_copy then
        copy(replica, layout.name, statements.filter(layout.columns, is_written), rows)
    else
        statements.insert(replica, layout.name, layout.columns, rows)
    end
end

--- Adds rows, at once, to a table of the mirror's own, which has no generated columns.
---@param replica mirror.Replica
---@param name string
---@param columns mirror.Column[]
---@param rows mirror.Rows
function statements.note(replica, name, columns, rows)
    local all = list(columns, "@")
    if are_worth_copying(replica, rows) then
        copy(replica, name, columns, rows)
    else
        run(replica, columns, rows, ("INSERT INTO %s (%s) SELECT %s FROM ("):format(name, all, all), ") AS incoming")
    end
    if #rows > 0 then
        replica.tx:send()
    end
end

--- Sets some columns of the rows that exist.
---@param replica mirror.Replica
---@param layout mirror.Layout
---@param columns mirror.Column[] The key's too
---@param rows mirror.Rows
function statements.update(replica, layout, columns, rows)
    local assignments = list(statements.filter(columns, is_updated), "@ = incoming.@")
    if assignments ~= "" then
        run(replica, columns, rows, ("UPDATE %s AS stored SET %s FROM ("):format(layout.name, assignments),
            ") AS incoming WHERE " .. list(layout.key, "stored.@ = incoming.@", " AND "))
    end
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
    if not statements.any(rows) then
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
    if statements.any(rows) then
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
    local rows, fields = given(columns, { row })
    return table.concat(tests, " AND "), sql.pick(rows[1], fields)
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
        replica.tx:without_timeout(function()
            run(replica, layout.columns, rows, before, after)
            replica.tx:send()
        end)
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
