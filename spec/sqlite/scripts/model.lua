-- A copy of the tables that is kept by changes alone. It raises at a change that does not fit.
local json = require("json")
local prelude = require("prelude")

local model = { applied = 0, unknown = {} }
local rows = {}
local keys = {}

-- JSON tells a BLOB from TEXT, and Lua an integer from a float.
local function name_row(name, row)
    return name .. "\n" .. prelude.show_row(row) .. json.encode(row)
end

local function name_key(change, row)
    local key = {}
    for _, column in ipairs(change.primary_key) do
        if row[column] == nil then
            return nil
        end
        key[column] = row[column]
    end
    return next(key) and change.table .. prelude.show_row(key)
end

local function read_tables()
    local found = {}
    for _, entry in ipairs(assert(prelude.db:query([[
        SELECT name FROM pragma_table_list WHERE schema = 'main' AND type = 'table'
        AND name NOT GLOB '*moontail_*' AND name NOT GLOB 'sqlite_*' AND name <> 'marks']]))) do
        local query = "SELECT * FROM " .. require("sql").quote_ident(entry.name)
        for _, row in ipairs(assert(prelude.db:query(query))) do
            local name = name_row(entry.name, row)
            found[name] = (found[name] or 0) + 1
        end
    end
    return found
end

function model.load()
    rows, keys, model.unknown = read_tables(), {}, {}
end

function model.apply(change)
    assert(change.op ~= "error", change.error)
    if change.op == "schema" and change.rows == "unknown" then
        model.unknown[change.table] = true
    end
    if model.unknown[change.table] then
        return
    end
    model.applied = model.applied + 1
    if change.before then
        local name = name_row(change.table, change.before)
        assert(rows[name], "no such row: " .. prelude.show(change))
        rows[name] = rows[name] > 1 and rows[name] - 1 or nil
        keys[name_key(change, change.before) or ""] = nil
    end
    if change.after then
        local name, key = name_row(change.table, change.after), name_key(change, change.after)
        rows[name] = (rows[name] or 0) + 1
        if key then
            assert(not keys[key], "key is taken: " .. prelude.show(change))
            keys[key] = true
        end
    end
end

-- Applies every change up to now, and compares the copy with the tables. A stream that has schema events may
-- say that a table's rows are unknown, and that table is then left out until the next load.
function model.verify(changes)
    prelude.until_mark(changes, model.apply)
    local actual = read_tables()
    for name, count in pairs(actual) do
        assert(rows[name] == count or model.unknown[name:match(".-%f[\n]")], "the changes lack " .. name)
    end
    for name in pairs(rows) do
        assert(actual[name] or model.unknown[name:match(".-%f[\n]")], "the changes invent " .. name)
    end
end

return model
