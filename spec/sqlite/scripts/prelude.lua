-- Helpers for the scripts that the SQLite specs run inside moontail.
local prelude = { db = assert(require("sql").get("app:db")), ALL_OPS = { "insert", "update", "delete", "schema" } }

function prelude.run(sql, params)
    return assert(prelude.db:execute(sql, params))
end

function prelude.open(options, source)
    return assert(assert(require("cdc").stream(source or "app:changes", options)):channel())
end

local function show_value(value)
    if type(value) == "string" then
        return "'" .. value:gsub("[^ -~]", function(byte) return ("\\%02x"):format(byte:byte()) end) .. "'"
    elseif math.type(value) == "float" and value ~= math.floor(value) then
        return ("%.17g"):format(value)
    end
    return tostring(value)
end

-- "(id=1 name='a')", in order of name and without NULLs.
function prelude.show_row(row)
    local fields = {}
    for name, value in pairs(row) do
        fields[#fields + 1] = name .. "=" .. show_value(value)
    end
    table.sort(fields)
    return "(" .. table.concat(fields, " ") .. ")"
end

-- "schema t<old (id b<a +c -d) same": "<" follows an identity to its old name, and "!" marks a new one for the table.
local function show_schema(change)
    if change.dropped then
        return ("%s %s"):format(change.uncaptured and "uncaptured" or "dropped", change.table)
    end
    local previous, was, columns = change.previous or { columns = {} }, {}, {}
    for _, column in ipairs(previous.columns) do
        was[column.id] = column.name
    end
    for i, column in ipairs(change.columns) do
        local old = was[column.id]
        columns[i] = not old and "+" .. column.name or old ~= column.name and column.name .. "<" .. old or old
        was[column.id] = nil
    end
    for _, column in ipairs(previous.columns) do
        columns[#columns + 1] = was[column.id] and "-" .. column.name
    end
    local mark = previous.table and (previous.table ~= change.table and "<" .. previous.table
        or previous.table_id ~= change.table_id and "!")
    return ("schema %s%s (%s) %s"):format(change.table, mark or "", table.concat(columns, " "), change.rows)
end

-- "update t (id=1) (id=2)", or "error: ...".
function prelude.show(change)
    if change.op == "error" then
        return "error: " .. change.error
    elseif change.op == "schema" then
        return show_schema(change)
    end
    local words = { change.op, change.table }
    words[#words + 1] = change.before and prelude.show_row(change.before)
    words[#words + 1] = change.after and prelude.show_row(change.after)
    return table.concat(words, " ")
end

-- Writes a mark, and passes each change before it to `each`. Returns the mark's change, or an error.
function prelude.until_mark(changes, each)
    local id = prelude.run("INSERT INTO marks VALUES (NULL)").last_insert_id
    for change in changes.receive, changes do
        if change.table ~= "marks" then
            each(change)
        end
        if change.op == "error" or change.op == "insert" and change.table == "marks" and change.after.id == id then
            return change
        end
    end
end

-- Prints every change up to now.
function prelude.drain(changes)
    prelude.until_mark(changes, function(change) print(prelude.show(change)) end)
end

return prelude
