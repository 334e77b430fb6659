-- Helpers for the scripts that the SQLite specs run inside moontail.
local prelude = { db = assert(require("sql").get("app:db")) }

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

-- "update t (id=1) (id=2)", or "error: ...".
function prelude.show(change)
    if change.op == "error" then
        return "error: " .. change.error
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
