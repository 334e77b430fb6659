-- What the generator needs to know of SQLite, and the migrations that only it has.
local sqlite = {
    BEGIN = "BEGIN IMMEDIATE",
    INSERTS = { "INSERT OR IGNORE INTO %s (%s) VALUES %s", "REPLACE INTO %s (%s) VALUES %s" },
    COPY = "INSERT OR IGNORE INTO %s SELECT %s FROM %s WHERE %s",
    TRUNCATE = "DELETE FROM %s",
    VACUUM = "VACUUM",
    KEY_TYPES = { "INTEGER", "INT", "TEXT" },
    TYPES = { "INTEGER", "TEXT", "REAL", "BLOB", "NUMERIC", "varchar(20)", "" },
    kinds = {},
}

sqlite.SCHEMA = [[
    SELECT json_group_array(json_object('name', name, 'columns', json((
        SELECT json_group_array(json_object('name', name, 'type', type,
            'not_null', json(iif("notnull", 'true', 'false')), 'key', json(iif(pk, 'true', 'false'))))
        FROM pragma_table_info(t.name)))))
    FROM (SELECT name FROM sqlite_schema WHERE type = 'table' AND name GLOB 't[0-9]*' ORDER BY name) AS t]]

local function integer(rng) return tostring(rng:int(1, 40)) end
local function real(rng) return rng:int(1, 40) .. "." .. rng:int(1, 99) end
local function text(rng) return "'" .. rng:word(2) .. "'" end
local function blob(rng) return ("x'00%02x'"):format(rng:int(0, 255)) end

local VALUES = {
    INTEGER = { integer },
    INT = { integer },
    TEXT = { text },
    ["varchar(20)"] = { text, integer },
    REAL = { real },
    BLOB = { blob },
    NUMERIC = { integer, real },
    [""] = { integer, real, text, blob },
}

function sqlite.value(rng, type)
    return rng:pick(VALUES[type])(rng)
end

sqlite.constant = sqlite.value

function sqlite.some_rows(g, table)
    return ("unicode(substr(quote(%s), -2)) %% 3 = %d"):format(g.rng:pick(table.columns).name, g.rng:int(0, 2))
end

function sqlite.can_be_key(column)
    return column.type:find("INT") ~= nil or column.type == "TEXT"
end

function sqlite.table_options(g, columns)
    return g:any(columns, function(column) return column.key end) and g.rng:chance(0.25) and " WITHOUT ROWID" or ""
end

-- The value of a rebuilt table's column. One that may become the rowid takes only integers.
function sqlite.converted(g, column)
    local value = column.name
    if column.not_null or column.key then
        value = ("coalesce(%s, %s)"):format(value, sqlite.value(g.rng, column.type))
    end
    return column.key and column.type == "INTEGER" and ("CAST(%s AS INTEGER)"):format(value) or value
end

-- SQLite has no types to declare, no publications and no replica identity.
local function nothing() end
sqlite.begin, sqlite.publish, sqlite.rejoin, sqlite.make_routable = nothing, nothing, nothing, nothing

sqlite.kinds["unique index"] = function(g, table)
    local index, column = g:new_name("i"), g.rng:pick(table.columns).name
    g:write_sql("%s", (("DELETE FROM $T WHERE $C IN (SELECT $C FROM $T GROUP BY 1 HAVING count(*) > 1)")
        :gsub("%$(%u)", { T = table.name, C = column })))
    g:write_sql("CREATE UNIQUE INDEX %s ON %s (%s)", index, table.name, column)
    g:meanwhile()
    g:insert(table, 4)
    g:write_sql("DROP INDEX %s /* of %s */", index, table.name)
end

sqlite.kinds["create table as"] = function(g, table)
    local name = g:table_name()
    if not name then return false end
    local columns = g:join(table.columns, function(column) return ("+%s AS %s"):format(column.name, column.name) end)
    g:alter("CREATE TABLE %s AS SELECT %s FROM %s", name, columns, table.name)
end

return sqlite
