-- Random SQL over tables of every shape that capture finds hard. Values come from small sets, so that
-- constraints collide often. Many statements fail, as they are meant to.
local workload = {}

-- Each has the writable columns k, a and b.
local SHAPES = {
    plain = "(k INTEGER PRIMARY KEY, a TEXT UNIQUE, b REAL)",
    keyless = "(k, a BLOB, b NUMERIC CHECK (b IS NOT 3))",
    two_uniques = "(k INT PRIMARY KEY, a UNIQUE ON CONFLICT REPLACE, b TEXT COLLATE NOCASE UNIQUE)",
    late_key = "(a REAL, b, k INT, PRIMARY KEY (k DESC)) WITHOUT ROWID",
    composite = "(b REAL, a TEXT COLLATE NOCASE, k INT UNIQUE, PRIMARY KEY (a, k)) WITHOUT ROWID",
    virtual = "(v AS (typeof(a) || printf('%.3f', b)), a, w REAL AS (k * 2), k INTEGER PRIMARY KEY, b REAL)",
    virtual_key = "(k INT PRIMARY KEY, v AS (a || printf('%.3f', b)) UNIQUE, a TEXT, b REAL) WITHOUT ROWID",
    stored = "(k INTEGER PRIMARY KEY AUTOINCREMENT, s AS (a || '!' || b) STORED UNIQUE, a, b)",
    strict = "(k INTEGER PRIMARY KEY, a ANY, b REAL) STRICT",
    defaults = "(k INTEGER PRIMARY KEY, a NOT NULL ON CONFLICT REPLACE DEFAULT 'x' UNIQUE, b DEFAULT 2)",
    indexed = "(k INTEGER PRIMARY KEY, a TEXT, b)",
    child = "(k INTEGER PRIMARY KEY, a, b INT REFERENCES plain ON DELETE CASCADE ON UPDATE SET NULL)",
    tree = "(k INTEGER PRIMARY KEY, a UNIQUE, b INT REFERENCES tree ON UPDATE CASCADE ON DELETE CASCADE)",
    orphans = "(k INTEGER PRIMARY KEY, a UNIQUE, b INT REFERENCES orphans ON UPDATE SET NULL ON DELETE SET NULL)",
    keyed_tree = "(a UNIQUE, k INT PRIMARY KEY, b INT REFERENCES keyed_tree ON UPDATE CASCADE ON DELETE CASCADE)"
        .. " WITHOUT ROWID",
    stamped = "(k INTEGER PRIMARY KEY, a UNIQUE, b, stamps INT DEFAULT 0)",
    shadowed = "(k INTEGER PRIMARY KEY, a UNIQUE, b)",
    touched = "(k INTEGER PRIMARY KEY, a UNIQUE, b, touches INT DEFAULT 0)",
    ["odd \"na'me"] = [[(k INTEGER PRIMARY KEY, a UNIQUE, b, "rowid" DEFAULT 7, "new" DEFAULT 'n', "x""y")]],
}

local EXTRAS = [[
    CREATE UNIQUE INDEX by_lower ON indexed (lower(a) /* ), */ DESC);
    CREATE UNIQUE INDEX by_part ON indexed (b) WHERE k > 4 -- only some
    ;
    CREATE TRIGGER touch AFTER UPDATE OF a ON touched BEGIN
        UPDATE touched SET touches = touches + 1 WHERE k = NEW.k;
        INSERT INTO keyless VALUES (NEW.k, OLD.a, NEW.b);
    END;
    CREATE TRIGGER demote BEFORE INSERT ON touched BEGIN UPDATE touched SET b = 0 WHERE b = NEW.b; END;
    CREATE TRIGGER shadow BEFORE INSERT ON shadowed WHEN NEW.k BETWEEN 0 AND 4 BEGIN
        INSERT INTO shadowed VALUES (NEW.k + 5, NEW.a, NEW.b);
    END;
    CREATE TRIGGER stamp BEFORE UPDATE OF k, a ON stamped BEGIN
        UPDATE stamped SET stamps = stamps + 1 WHERE k = OLD.k;
    END;
    CREATE TRIGGER hand_on BEFORE DELETE ON stamped BEGIN UPDATE stamped SET b = OLD.b WHERE OLD.k IN (k, b); END;
    CREATE VIRTUAL TABLE search USING fts5 (a);
    CREATE TRIGGER searchable AFTER INSERT ON stored WHEN NEW.k % 2 BEGIN INSERT INTO search VALUES (NEW.a); END;
]]

local VALUES = {
    "NULL", "0", "1", "2", "3", "4", "-1", "2.0", "0.1 + 0.2", "9007199254740993", "1e300",
    "'x'", "'X'", "'y'", "''", "'2'", "'é'", "x'00ff'", "x''",
}
local MODES = { "", "", " OR REPLACE", " OR REPLACE", " OR IGNORE", " OR FAIL", " OR ABORT" }

local function quoted(name)
    return '"' .. name:gsub('"', '""') .. '"'
end

local NAMES = {}
for name in pairs(SHAPES) do
    NAMES[#NAMES + 1] = name
end
table.sort(NAMES)

-- With `triggers`, the full-text table is left out: clients that distrust the schema refuse its trigger.
function workload.schema(triggers)
    local statements = {}
    for i, name in ipairs(NAMES) do
        statements[i] = ("CREATE TABLE %s %s;"):format(quoted(name), SHAPES[name])
    end
    return table.concat(statements, "\n") .. (triggers and EXTRAS:gsub("CREATE VIRTUAL.*", "") or EXTRAS)
end

local function key(rng)
    return rng:int(-1, 9)
end

local function row(rng)
    return ("(%s, %s, %s)"):format(rng:chance(0.1) and "NULL" or key(rng), rng:pick(VALUES), rng:pick(VALUES))
end

local function filter(rng)
    return (" WHERE k %s %d"):format(rng:pick({ "=", "=", "=", "<", ">" }), key(rng))
end

local function change(rng)
    local name, roll = quoted(rng:pick(NAMES)), rng:int(1, 20)
    local mode = rng:chance(0.02) and " OR ROLLBACK" or rng:pick(MODES)
    local insert = ("INSERT%s INTO %s (k, a, b) "):format(mode, name)
    if roll <= 6 then
        return insert .. "VALUES " .. row(rng)
    elseif roll <= 9 then
        return insert .. ("VALUES %s, %s, %s"):format(row(rng), row(rng), row(rng))
    elseif roll <= 10 then
        return insert .. ("SELECT k, b, a FROM %s WHERE k < 9 LIMIT 4"):format(quoted(rng:pick(NAMES)))
    elseif roll <= 12 then
        return insert .. ("VALUES %s, %s ON CONFLICT DO UPDATE SET b = excluded.b"):format(row(rng), row(rng))
    elseif roll <= 16 then
        return ("UPDATE%s %s SET %s = %s"):format(mode, name, rng:pick({ "a", "b" }), rng:pick(VALUES)) .. filter(rng)
    elseif roll <= 18 then
        return ("UPDATE%s %s SET k = %s"):format(mode, name, rng:pick({ "k + 1", "k - 2", key(rng) })) .. filter(rng)
    end
    return "DELETE FROM " .. name .. (rng:chance(0.9) and filter(rng) or "")
end

local function statement(rng)
    if rng:chance(0.75) then
        return change(rng)
    end
    return rng:pick({ "SAVEPOINT ", "SAVEPOINT ", "ROLLBACK TO ", "RELEASE " }) .. rng:pick({ "p", "q" })
end

-- One transaction, or one statement by itself, as a list.
function workload.transaction(rng)
    if rng:chance(0.3) then
        return { change(rng) }
    end
    local statements = { rng:pick({ "BEGIN IMMEDIATE", "BEGIN", "SAVEPOINT p" }) }
    for _ = 1, rng:int(1, 12) do
        statements[#statements + 1] = statement(rng)
    end
    statements[#statements + 1] = rng:chance(0.85) and "COMMIT" or "ROLLBACK"
    return statements
end

-- A write to a table whose rows change each other, from so few values that most writes make them do so.
function workload.nested(rng)
    local sql = rng:pick({
        "INSERT$mode INTO $table (k, a, b) VALUES (?, ?, ?), (?, ?, ?)",
        "INSERT$mode INTO $table (k, a, b) VALUES (?, ?, NULL), (?, NULL, ?)",
        "INSERT INTO $table (k, a, b) VALUES (?, ?, ?) ON CONFLICT DO UPDATE SET b = excluded.b",
        "UPDATE$mode $table SET k = k + 1 WHERE k > ?",
        "UPDATE$mode $table SET k = ?, a = ? WHERE k = ?",
        "UPDATE$mode $table SET a = ?, b = k WHERE k < ?",
        "DELETE FROM $table WHERE k = ?",
    })
    local words = { mode = rng:pick(MODES), table = rng:pick({ "tree", "orphans", "keyed_tree", "stamped" }) }
    return (sql:gsub("%$(%l+)", words):gsub("%?", function() return rng:int(1, 5) end))
end

function workload.setting(rng)
    return ("PRAGMA %s = %d"):format(rng:pick({ "foreign_keys", "recursive_triggers" }), rng:int(0, 1))
end

function workload.migration(rng)
    if rng:chance(0.2) then
        return rng:pick({ "VACUUM", "ANALYZE" })
    end
    return ("ALTER TABLE %s ADD COLUMN %s %s"):format(quoted(rng:pick(NAMES)), rng:word(8),
        rng:pick({ "ANY DEFAULT 'old'", "REAL DEFAULT 5", "TEXT", "INT AS (k + 1)" }))
end

return workload
