-- The engine on SQLite. A transaction holds the only write lock and a commit is visible at once, so there is nothing
-- to lock or to wait for.
---@type fun(name: string): any
local import = ...
local sql = require("sql")
local text = import("text") ---@type projection.Text

local function nothing() end

--- A missing output fails the batch, as taking its lock does on Postgres.
---@param tx sql.Transaction
---@param output string
local function require_table(tx, output)
    assert(tx:execute("SELECT 1 FROM " .. output .. " LIMIT 0"))
end

local sqlite = import("sqlite_rows")
sqlite.lock_targets, sqlite.lock_output = require_table, require_table
sqlite.lock_setup, sqlite.check_identity = nothing, nothing
sqlite.await_visible, sqlite.await_commits = nothing, nothing

function sqlite.find_table(tx, name)
    local found = assert(tx:query(
        [[SELECT name FROM main.sqlite_schema WHERE type IN ('table', 'view') AND name COLLATE NOCASE IN (?1, ?2)
          ORDER BY name = ?1 DESC LIMIT 1]],
        { name, name:match("%.(.*)") }
    ))[1]
    return found and { quoted = sql.quote_ident(found.name), relation = "main." .. found.name }
end

function sqlite.describe_table(tx, name)
    local found = sqlite.find_table(tx, name)
    local query = "SELECT group_concat(name || ' ' || type) AS columns FROM pragma_table_xinfo(?)"
    return found and assert(tx:query(query, { found.relation:match("%.(.*)") }))[1].columns
end

local VIEWS = "SELECT name, sql FROM main.sqlite_schema WHERE type = 'view' ORDER BY name"

function sqlite.inspect_query(tx, query)
    local used = {}
    for _, view in ipairs(assert(tx:query(VIEWS))) do
        used[#used + 1] = text.mentions(query, view.name) and view.name or nil
    end
    return used, false
end

function sqlite.describe_used(tx, used)
    local views, found, is_found = assert(tx:query(VIEWS)), { table.concat(used, " ") }, {}
    for _, statement in ipairs(found) do -- The list grows as views are found within views.
        for _, view in ipairs(views) do
            if not is_found[view.name] and text.mentions(statement, view.name) then
                found[#found + 1], is_found[view.name] = view.sql, true
            end
        end
    end
    table.remove(found, 1)
    table.sort(found)
    return table.concat(found)
end

--- The names of the query's columns, but for those of the key.
---@param tx sql.Transaction
---@param query string
---@param key string[]
---@return string[]
local function result_columns(tx, query, key)
    assert(tx:execute("CREATE TEMP VIEW moontail_probe AS " .. text.embed(query, #key, "NULL", true)))
    local columns = assert(tx:query(
        [[SELECT name FROM pragma_table_info('moontail_probe', 'temp')
          WHERE name COLLATE NOCASE NOT IN (SELECT value FROM json_each(?)) ORDER BY cid]],
        { key }
    ))
    assert(tx:execute("DROP VIEW temp.moontail_probe"))
    local names = {}
    for i, column in ipairs(columns) do
        names[i] = column.name
    end
    return names
end

local UPSERT = [[
    INSERT INTO {output} ({all}) SELECT {values}{results} FROM ({query}) WHERE true{possible}
    ON CONFLICT ({key}) DO UPDATE SET {update}]]

-- No pragma tells a column's collation, but a UNION compares by that of its first part.
local EQUATES = [[SELECT count(*) = 1 AS yes FROM (SELECT {column} FROM {table} WHERE 0 UNION VALUES ('a'), (?))]]

--- The COLLATE clause of a routing column, so that values which the source calls equal are one row of the output.
---@param tx sql.Transaction
---@param settings projection.Settings
---@param ordinal integer In the key
---@return string
local function key_collation(tx, settings, ordinal)
    local collations = {}
    for name, route in pairs(settings.tables) do
        local found = not route.via and sqlite.find_table(tx, name)
        for collation, other in pairs(found and { NOCASE = "A", RTRIM = "a " } or {}) do
            local parts = { column = sql.quote_ident(route.column[ordinal]), table = assert(found).quoted }
            if assert(tx:query(text.fill(EQUATES, parts), { other }))[1].yes == 1 then
                collations[#collations + 1] = " COLLATE " .. collation
            end
        end
    end
    table.sort(collations)
    return collations[1] or ""
end

local AFFINITY = [[
    SELECT CASE WHEN type LIKE '%INT%' THEN 'numeric'
        WHEN type LIKE '%CHAR%' OR type LIKE '%CLOB%' OR type LIKE '%TEXT%' THEN 'text'
        WHEN type LIKE '%BLOB%' OR upper(type) IN ('', 'ANY') THEN 'none' ELSE 'numeric' END AS name
    FROM pragma_table_xinfo(?, 'main') WHERE name = ? COLLATE NOCASE]]

local CAN_HOLD = {
    numeric = " AND NOT (typeof(?#) = 'text' AND CAST(?# AS NUMERIC) = ?#)",
    text = " AND typeof(?#) NOT IN ('integer', 'real')",
}

--- A condition for the keys that the routing columns can hold. After a migration from INTEGER to TEXT, the query still
--- finds rows for the old key 16, which would stay in the output beside '16'.
---@param tx sql.Transaction
---@param settings projection.Settings
---@param ordinal integer In the key
---@return string
local function possible_keys(tx, settings, ordinal)
    local shared
    for name, route in pairs(settings.tables) do
        local found = not route.via and sqlite.find_table(tx, name)
        local params = found and { found.relation:match("%.(.*)"), route.column[ordinal] }
        local affinity = params and assert(tx:query(AFFINITY, params))[1]
        if not affinity or (shared or affinity.name) ~= affinity.name then
            return ""
        end
        shared = affinity.name
    end
    return ((CAN_HOLD[shared] or ""):gsub("#", ordinal))
end

-- The columns have no type, so that they keep each value as the query gave it.
function sqlite.compile_query(tx, settings)
    local query, key, definitions, possible = assert(settings.query), settings.key, {}, ""
    for ordinal, name in ipairs(key) do
        definitions[ordinal] = sql.quote_ident(name) .. key_collation(tx, settings, ordinal)
        possible = possible .. possible_keys(tx, settings, ordinal)
    end
    local names, columns = result_columns(tx, query, key), {}
    for ordinal = 1, #key + #names do
        columns[ordinal] = { name = key[ordinal] or names[ordinal - #key], type = "" }
    end
    local parts = {
        key = text.list(key),
        possible = possible,
        values = text.list(key, "?#"),
        results = text.list(names, ", @", ""),
        query = text.embed(query, #key, "?#", true),
        update = text.list(#names > 0 and names or key, "@ = excluded.@"),
    }
    parts.all = parts.key .. parts.results
    return table.concat(definitions, ", ") .. parts.results, function(within, output, targets)
        parts.output = output
        local upsert = text.fill(UPSERT, parts)
        local delete = "DELETE FROM " .. output .. " WHERE " .. text.list(key, "@ = ?#", " AND ")
        for _, target in ipairs(targets) do
            local params = sql.pick(target, key)
            local count = assert(within:execute(upsert, params)).rows_affected
            if count > 1 then
                return false
            elseif count == 0 then
                assert(within:execute(delete, params))
            end
        end
        return true
    end, columns
end

function sqlite.compile_via(tx, settings, name)
    local key, via, columns = settings.key, settings.tables[name].via, settings.tables[name].column
    if not via then
        return nil
    end
    local statement = ("WITH moontail_via(%s) AS (%s) SELECT DISTINCT * FROM moontail_via"):format(
        text.list(key),
        text.embed(via, #columns, "?#", true)
    )
    assert(tx:prepare(statement))
    return function(db, rows)
        local targets = {}
        for _, row in ipairs(rows) do
            local found = assert(db:query(statement, sql.pick(row, columns)))
            table.move(found, 1, #found, #targets + 1, targets)
        end
        return targets
    end
end

return sqlite
