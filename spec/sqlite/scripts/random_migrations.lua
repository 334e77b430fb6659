-- Random migrations among random writes. A model follows the events by identity, as a mirror does, and reads a table
-- again only when an event tells it to. After each round it must equal the database. Arguments: seed, rounds.
local prelude = require("prelude")

local db = prelude.db
local TABLES, COLUMNS = { "a", "b", "c" }, { "v", "w", "x", "y" }

local function pick(list)
    return list[math.random(#list)]
end

-- A statement that does not fit the schema fails, and changes nothing.
local MIGRATIONS = {
    "CREATE TABLE $t (id INTEGER PRIMARY KEY, $c)",
    "CREATE TABLE $t (id INTEGER PRIMARY KEY, v, w, x); INSERT INTO $t VALUES (1, ?, ?, ?)",
    "ALTER TABLE $t ADD $c",
    "ALTER TABLE $t ADD $c",
    "ALTER TABLE $t ADD $c DEFAULT ?",
    "ALTER TABLE $t DROP $c",
    "ALTER TABLE $t DROP $c; ALTER TABLE $t ADD $c",
    "ALTER TABLE $t RENAME $c TO $d",
    "ALTER TABLE $t RENAME $c TO $d",
    "ALTER TABLE $t ADD $d; UPDATE $t SET $d = $c + 10; ALTER TABLE $t DROP $c; ALTER TABLE $t RENAME $d TO $c",
    "ALTER TABLE $t RENAME TO $u",
    "DROP TABLE $t",
    [[SELECT $t.$c FROM $t; CREATE TABLE copy (id INTEGER PRIMARY KEY, $c); INSERT INTO copy SELECT id, $c + 1 FROM $t;
        DROP TABLE $t; ALTER TABLE copy RENAME TO $t]],
}

local WRITES = {
    "REPLACE INTO $t (id, $c) VALUES (?, ?)",
    "INSERT OR IGNORE INTO $t (id, $c) VALUES (?, ?), (?, ?)",
    "UPDATE $t SET $c = ? WHERE id <= ?",
    "UPDATE OR REPLACE $t SET id = ? WHERE id = ?",
    "DELETE FROM $t WHERE id = ?",
}

local function fill(template)
    local names = { t = pick(TABLES), u = pick(TABLES), c = pick(COLUMNS), d = pick(COLUMNS) }
    return (template:gsub("%$(%l)", names):gsub("%?", function() return math.random(6) end))
end

local model, stale, log = {}, {}, {}

local function redefine(change)
    local previous = change.previous or { columns = {} }
    local rows, was = model[previous.table] or {}, {}
    model[previous.table or change.table] = nil
    if change.dropped then
        return
    end
    for _, column in ipairs(previous.columns) do
        was[column.id] = column.name
    end
    for id, row in pairs(rows) do
        rows[id] = {}
        for _, column in ipairs(change.columns) do
            rows[id][column.name] = row[was[column.id]]
        end
    end
    model[change.table] = rows
    stale[change.table] = change.rows ~= "same" or stale[previous.table]
end

local function apply(change)
    log[#log + 1] = "  " .. prelude.show(change)
    if change.op == "schema" then
        return redefine(change)
    end
    local rows = model[assert(change.table, change.error)]
    if change.before then
        rows[change.before.id] = nil
    end
    if change.after then
        rows[change.after.id] = change.after
    end
end

local function text_of(rows)
    local lines = {}
    for _, row in pairs(rows) do
        lines[#lines + 1] = prelude.show_row(row)
    end
    table.sort(lines)
    return table.concat(lines)
end

local compared = 0

local function compare(name)
    local actual = db:query("SELECT * FROM " .. name)
    if actual and stale[name] then
        model[name], stale[name] = {}, nil
        for _, row in ipairs(actual) do
            model[name][row.id] = row
        end
    elseif actual then
        local is, seems = text_of(actual), text_of(model[name])
        assert(is == seems, ("%s is %s, not %s, after\n%s"):format(name, is, seems, table.concat(log, "\n")))
        compared = compared + 1
    end
end

math.randomseed(tonumber(arg[1]))
prelude.run("PRAGMA synchronous = OFF")
local changes = prelude.open({ ops = prelude.ALL_OPS })
for _ = 1, tonumber(arg[2]) do
    -- To triggers, one transaction is like a time when the host is down.
    local tx = math.random(2) == 1 and assert(db:begin())
    log = {}
    for _ = 1, math.random(12) do
        local sql = fill(pick(math.random(3) == 1 and MIGRATIONS or WRITES))
        local _, err = (tx or db):execute(sql)
        assert(not tostring(err):find("moontail_"), err)
        log[#log + 1] = ("%s %s"):format(sql, err and "-- " .. tostring(err) or "")
    end
    assert(not tx or (math.random(5) == 1 and tx.rollback or tx.commit)(tx))
    -- The first mark may be ahead of the catalog for this round's migrations.
    prelude.until_mark(changes, apply)
    prelude.until_mark(changes, apply)
    for _, name in ipairs(TABLES) do
        compare(name)
    end
end
print(compared)
