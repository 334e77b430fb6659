-- The half of the SQLite dialect that walks, sweeps, watches and alters tables. A row does not tell when it was
-- written, so temporary triggers do, which last no longer than their transaction.
---@type fun(name: string): any
local import = ...
local sql = require("sql")
local text = import("text") ---@type projection.Text

local sqlite = { list_values = "json_each($3)", id_type = "text" }

function sqlite.limit_lock_waits() end

---@param quoted string
---@return string
local function unquote(quoted)
    return (quoted:sub(2, -2):gsub('""', '"'))
end

function sqlite.columns(tx, quoted)
    return assert(tx:query("SELECT name, type, pk FROM pragma_table_info(?, 'main') ORDER BY cid", { unquote(quoted) }))
end

local ORDER = [[
    SELECT type = 'view' AS is_view, wr, (SELECT schema_version FROM pragma_schema_version) AS version,
           EXISTS (SELECT 1 FROM pragma_index_list(?1, 'main') WHERE origin = 'pk') AS has_index
    FROM pragma_table_list(?1) WHERE schema = 'main']]

-- A VACUUM, which counts as a change of the schema, may give new numbers to rows whose rowid is not their key.
function sqlite.row_order(tx, quoted)
    local facts, key, version = assert(tx:query(ORDER, { unquote(quoted) }))[1], {}, {}
    for _, column in ipairs(sqlite.columns(tx, quoted)) do
        if column.pk > 0 then
            key[column.pk], version[column.pk] = column.name, column.name .. " " .. column.type
        end
    end
    if facts.is_view == 1 or facts.wr == 1 or key[1] and facts.has_index == 0 then
        return { key = key, version = table.concat(version, ",") }
    end
    return { key = { "_rowid_" }, version = tostring(facts.version) }
end

--- SQL about the output's rows, by the names that the templates below have for it.
---@param tx sql.Transaction
---@param output string
---@return table<string, string>
local function describe_rows(tx, output)
    local names, parts = {}, { output = output }
    for i, column in ipairs(sqlite.columns(tx, output)) do
        names[i] = column.name
    end
    for _, row in ipairs({ "new", "old", "moontail_row" }) do
        parts[row] = "(" .. text.list(names, "quote(" .. row .. ".@)", " || ',' || ") .. ")"
    end
    parts.twins = ("(SELECT count(*) FROM %s moontail_row WHERE %s AND %s = %s)"):format(
        output,
        text.list(names, "moontail_row.@ IS new.@", " AND "),
        parts.moontail_row,
        parts.new
    )
    return parts
end

function sqlite.write_clock()
    return "marks"
end

local MARK = [[
    CREATE TEMP TRIGGER moontail_mark_{op} AFTER {op} ON main.{output} BEGIN
        INSERT INTO moontail_projection_work (id) VALUES ('{marks}' || {new}) ON CONFLICT DO NOTHING;
    END]]

function sqlite.mark_writes(tx, output, marks, action)
    local parts = describe_rows(tx, output)
    for _, op in ipairs({ "insert", "update" }) do
        parts.op, parts.marks = op, marks
        assert(tx:execute(text.fill(MARK, parts)))
    end
    action()
    assert(tx:execute("DROP TRIGGER temp.moontail_mark_insert; DROP TRIGGER temp.moontail_mark_update"))
end

function sqlite.row_facts(tx, output)
    return "true", describe_rows(tx, output).moontail_row
end

-- The output's own CREATE statements are run again, with the table made temporary. An unqualified name then means the
-- temporary table, so the indexes are created on that one.
function sqlite.shadow(tx, output, name)
    local digest = describe_rows(tx, output).moontail_row
    local definitions = [[SELECT sql FROM main.sqlite_schema WHERE tbl_name = ? AND type <> 'trigger' AND sql NOTNULL
                          ORDER BY type = 'index']]
    for _, row in ipairs(assert(tx:query(definitions, { unquote(output) }))) do
        assert(tx:execute((row.sql:gsub("^CREATE TABLE", "CREATE TEMP TABLE"))))
    end
    return ("SELECT %s AS digest FROM temp.%s moontail_row"):format(digest, sql.quote_ident(name))
end

-- REPLACE deletes a row without running a trigger. So the rows that equal the new one (`twins`) are counted before and
-- after each insert, and only the difference is recorded.
local WATCH = [[
    CREATE TEMP TABLE moontail_writes (digest, count);
    CREATE TEMP TABLE moontail_twins AS SELECT 0 AS count;
    CREATE TEMP TRIGGER moontail_inserting BEFORE INSERT ON main.{output} BEGIN
        UPDATE moontail_twins SET count = {twins};
    END;
    CREATE TEMP TRIGGER moontail_inserted AFTER INSERT ON main.{output} BEGIN
        INSERT INTO moontail_writes SELECT {new}, {twins} - count FROM moontail_twins;
    END;
    CREATE TEMP TRIGGER moontail_updated AFTER UPDATE ON main.{output} BEGIN
        INSERT INTO moontail_writes VALUES ({new}, 1), ({old}, -1);
    END;
    CREATE TEMP TRIGGER moontail_deleted AFTER DELETE ON main.{output} BEGIN
        INSERT INTO moontail_writes VALUES ({old}, -1);
    END]]

function sqlite.watch(tx, output)
    assert(tx:execute(text.fill(WATCH, describe_rows(tx, output))))
    return [[SELECT group_concat(net || ' ' || digest) AS digest
             FROM (SELECT digest, sum(count) AS net FROM moontail_writes GROUP BY digest HAVING net ORDER BY digest)]]
end

return sqlite
