-- The engine on Postgres. A list of targets is one statement, with the user's query joined laterally to it.
---@type fun(name: string): any, projection.Host
local import, host = ...
local json = require("json")
local sql = require("sql")
local text = import("text") ---@type projection.Text
local time = require("time")

local postgres = import("postgres_rows")

function postgres.find_table(tx, name)
    return assert(tx:query(
        [[SELECT format('%I.%I', nspname, relname) AS quoted, nspname || '.' || relname AS relation,
                 relkind = 'p' AS is_partitioned
          FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
          WHERE relkind IN ('r', 'p', 'v', 'f')
            AND (lower($1) = lower(nspname || '.' || relname)
                 OR lower($1) = lower(relname) AND (pg_table_is_visible(c.oid) OR relname !~* '^(mat|moontail)_'))
          ORDER BY $1 IN (relname, nspname || '.' || relname) DESC, pg_table_is_visible(c.oid) DESC LIMIT 1]],
        { name }
    ))[1]
end

--- Describes a table's columns, the files that hold its rows, and the labels of the enums within its columns' types. A
--- rewrite or a truncate gives a table or partition a new file. A partition that was detached, written to and attached
--- again keeps its file, so each is also described by the transaction that attached it.
local DESCRIPTION = [[
WITH RECURSIVE columns AS (
    SELECT * FROM pg_attribute WHERE attrelid = $1::text::regclass AND attnum > 0
), parts (id, attached_by) AS (
    SELECT $1::text::regclass::oid, NULL::text
    UNION SELECT inhrelid, pg_inherits.xmin::text FROM pg_inherits JOIN parts ON inhparent = id
    WHERE NOT inhdetachpending
), types (id) AS (
    SELECT atttypid FROM columns
    UNION SELECT inner_type FROM types JOIN pg_type ON oid = id, LATERAL (
        VALUES (typelem), (typbasetype) UNION SELECT atttypid FROM pg_attribute WHERE attrelid = typrelid
    ) inside (inner_type)
)
SELECT nullif(concat_ws(';',
    (SELECT string_agg(concat_ws(' ', attrelid, attname, atttypid, atttypmod), ',' ORDER BY attnum) FROM columns),
    (SELECT string_agg(concat_ws(' ', id, relfilenode, attached_by), ',' ORDER BY id, attached_by)
     FROM parts JOIN pg_class ON oid = id),
    (SELECT string_agg(oid || ' ' || enumlabel, ',' ORDER BY oid) FROM types JOIN pg_enum ON enumtypid = id)
), '') AS description]]

function postgres.describe_table(tx, name)
    local found = postgres.find_table(tx, name)
    return assert(tx:query(DESCRIPTION, { found and found.quoted }))[1].description
end

local ATTACHMENTS = [[
    WITH RECURSIVE parts (id, attached_by) AS (
        SELECT to_regclass(name)::oid, NULL::text FROM unnest($1::text[]) name
        UNION SELECT inhrelid, pg_inherits.xmin::text FROM pg_inherits JOIN parts ON inhparent = id
    )
    SELECT coalesce(string_agg(id || ':' || attached_by || ' ', '' ORDER BY id), '') AS attachments FROM parts]]

function postgres.attachments(tx, parents)
    return assert(tx:query(ATTACHMENTS, { parents }))[1].attachments
end

function postgres.lock_setup(tx)
    assert(tx:execute("SELECT pg_advisory_xact_lock(hashtext('moontail_projections'))"))
end

-- Takes a lock for each target. Each later statement takes its snapshot after that, so an older result cannot overwrite
-- a newer one. Values that the database may treat as equal, such as "Ann" and "ann" or 1.5 and "1.50", share a lock.
function postgres.lock_targets(tx, output, targets)
    local names = {}
    for i, target in ipairs(targets) do
        names[i] = target.key:lower():gsub('[" .0]', "")
    end
    assert(tx:execute("LOCK TABLE " .. output .. " IN ROW EXCLUSIVE MODE"))
    assert(tx:execute(
        [[SELECT pg_advisory_xact_lock(hashtext($1), hash)
          FROM (SELECT DISTINCT hashtext(name) AS hash FROM unnest($2::text[]) name ORDER BY 1) hashes]],
        { output, names }
    ))
end

function postgres.lock_output(tx, output)
    assert(tx:execute("SET LOCAL jit = off; LOCK TABLE " .. output .. " IN EXCLUSIVE MODE"))
end

-- A transaction holds the lock on its own id until other sessions can see its commit, so waiting for that lock to go is
-- waiting for visibility. An id from another cluster, or one too old to compare, has no lock and causes no wait.
local RUNNING = [[SELECT transactionid::text::int8 AS xid FROM pg_locks LEFT JOIN pg_stat_activity USING (pid)
                  WHERE locktype = 'transactionid' AND mode = 'ExclusiveLock']]

---@param db sql.Database
---@param xids integer[]
---@param condition string
local function await_ends(db, xids, condition)
    local pause = 0.001
    while #xids > 0 do
        local running = assert(db:query(RUNNING .. condition .. " AND transactionid::text::int8 = ANY($1)", { xids }))
        xids = {}
        for i, row in ipairs(running) do
            xids[i] = row.xid
        end
        if #xids > 0 then
            time.sleep(pause)
            pause = math.min(2 * pause, 0.1)
        end
    end
end

function postgres.await_visible(db, xids)
    if xids == "" then
        return
    end
    local snapshot = assert(db:query("SELECT pg_current_snapshot()::text AS snapshot"))[1].snapshot
    local xmax, list = snapshot:match(":(%d+):(.*)")
    local first_unseen, running, unseen = tonumber(xmax), {}, {}
    for xid in list:gmatch("%d+") do
        running[tonumber(xid) & 0xffffffff] = true
    end
    for at = 1, #xids, 4 do
        local xid = string.unpack("I4", xids, at)
        if running[xid] or (xid - first_unseen) & 0x80000000 == 0 then
            unseen[#unseen + 1] = xid
        end
    end
    await_ends(db, unseen, "")
end

-- Waits for every transaction that may be committing. Only one whose session is known to be idle is certainly not.
function postgres.await_commits(db)
    local may_commit = [[ AND pid IS NOT NULL AND datname = current_database()
                          AND coalesce(state, '') NOT LIKE 'idle%' ]]
    local xids = {}
    for i, row in ipairs(assert(db:query(RUNNING .. may_commit))) do
        xids[i] = row.xid
    end
    await_ends(db, xids, may_commit)
end

---@param db sql.Database|sql.Transaction
---@param file string A query for problems
---@param params any[]
local function refuse_problems(db, file, params)
    local found = assert(db:query(host.embedded("consumers/projection/" .. file), params))[1]
    if found then
        error(errors.new({ kind = errors.INVALID, message = found.problem }))
    end
end

function postgres.check_identity(db, name, column)
    refuse_problems(db, "narrow_identity.sql", { name, column })
end

function postgres.check_children(tx, tables)
    refuse_problems(tx, "unlisted_children.sql", { json.encode(tables) })
end

--- The types that Postgres infers for a query's placeholders.
---@param tx sql.Transaction
---@param query string
---@param names string[] One for each placeholder
---@return string[]
local function placeholder_types(tx, query, names)
    local probe = text.fill("WITH moontail_query AS ({query}) SELECT ARRAY[{types}] AS types", {
        query = text.embed(query, #names, "$#", false),
        types = text.list(names, "format_type(pg_typeof($#), -1)"),
    })
    return assert(tx:query(probe, {}))[1].types
end

--- A FROM item with a row for each set of values that `columns_of` gives, and the query as it follows that item.
---@param types string[]
---@param query string
---@param names string[]
---@return string values
---@return string lateral
local function set_wise(types, query, names)
    local arrays = {}
    for i, name in ipairs(types) do
        arrays[i] = ("$%d::%s[]"):format(i, name)
    end
    local values = ("unnest(%s) moontail_key(%s)"):format(table.concat(arrays, ", "), text.list(names, "moontail_#"))
    return values, text.embed(query, #names, "(moontail_key.moontail_#)", false)
end

---@param rows table[]
---@param names string[]
---@return any[][] arrays One for each name
local function columns_of(rows, names)
    local arrays = {}
    for i, name in ipairs(names) do
        arrays[i] = {}
        for j, row in ipairs(rows) do
            arrays[i][j] = row[name]
        end
    end
    return arrays
end

---@param tx sql.Transaction
---@param name string A type of the query's
---@return string stored The type of the output's column
---@return boolean? is_enum
local function stored_type(tx, name)
    local found = assert(tx:query(host.embedded("consumers/projection/stored_type.sql"), { name }))[1]
    return found and found.type or name, found and found.is_enum
end

--- The definitions of the output's columns, and the names of those outside its key.
---@param tx sql.Transaction
---@param query string
---@param key string[]
---@param types string[]
---@return string[] definitions
---@return string[] names
---@return projection.Column[] columns
local function describe_output(tx, query, key, types)
    local create = "CREATE TEMP TABLE moontail_probe AS SELECT * FROM (%s) moontail_query WITH NO DATA"
    assert(tx:execute(create:format(text.embed(query, #key, "$#", false)), {}))
    local columns = assert(tx:query(
        [[SELECT attname AS name, format_type(atttypid, atttypmod) AS type FROM pg_attribute
          WHERE attrelid = 'pg_temp.moontail_probe'::text::regclass AND attnum > 0 AND attname <> ALL($1)
          ORDER BY attnum]],
        { key }
    ))
    assert(tx:execute("DROP TABLE pg_temp.moontail_probe"))
    local definitions, names, all = {}, {}, table.move(columns, 1, #columns, #key + 1, {})
    for i, name in ipairs(key) do
        all[i] = { name = name, type = types[i] }
        definitions[i] = sql.quote_ident(name) .. " " .. types[i]
    end
    for i, column in ipairs(columns) do
        column.type = stored_type(tx, column.type)
        definitions[#key + i], names[i] = sql.quote_ident(column.name) .. " " .. column.type, column.name
    end
    return definitions, names, all
end

-- A row that would not change is left alone, so that it costs no write and is no change to capture.
local UPSERT = [[
    WITH moontail_keys AS (SELECT DISTINCT * FROM {values}),
    moontail_fresh({all}) AS (SELECT {stored}{results}
                              FROM (SELECT {typed} FROM moontail_keys WHERE {exists} OFFSET 0) moontail_key,
                                   LATERAL ({query}) result),
    moontail_missing({key}) AS (TABLE moontail_keys EXCEPT SELECT {key} FROM moontail_fresh),
    moontail_gone AS (DELETE FROM {output}
                      WHERE EXISTS (TABLE moontail_missing) AND ({key}) IN (TABLE moontail_missing)),
    moontail_kept AS (INSERT INTO {output} AS stored ({all}) SELECT DISTINCT ON ({key}) * FROM moontail_fresh
                      ON CONFLICT ({key}) DO {update})
    SELECT FROM moontail_fresh GROUP BY {key} HAVING count(*) > 1 LIMIT 1]]

function postgres.compile_query(tx, settings)
    local query, key = assert(settings.query), settings.key
    local types = placeholder_types(tx, query, key)
    local stored_types, typed, stored, exists = {}, {}, {}, { "true" }
    for i, name in ipairs(types) do
        local is_enum
        stored_types[i], is_enum = stored_type(tx, name)
        typed[i] = ("moontail_%d::%s"):format(i, name)
        stored[i] = ("moontail_key.moontail_%d::%s"):format(i, stored_types[i])
        -- After an enum's label is renamed, the output still has a row under the old one. That label cannot be cast, so
        -- the query is not run for it, and its row is deleted.
        exists[#exists + 1] = is_enum and ("moontail_%d = ANY(enum_range(NULL::%s)::text[])"):format(i, name) or nil
    end
    local definitions, names, columns = describe_output(tx, query, key, stored_types)
    local parts = { key = text.list(key), results = text.list(names, ", result.@", ""), update = "NOTHING" }
    parts.typed, parts.stored = table.concat(typed, ", "), table.concat(stored, ", ")
    parts.exists = table.concat(exists, " AND ")
    parts.all = parts.key .. text.list(names, ", @", "")
    parts.values, parts.query = set_wise(stored_types, query, key)
    if #names > 0 then
        parts.update = ("UPDATE SET %s WHERE ROW(%s)::text <> ROW(%s)::text"):format(
            text.list(names, "@ = excluded.@"),
            text.list(names, "stored.@"),
            text.list(names, "excluded.@")
        )
    end
    return table.concat(definitions, ", "), function(within, output, targets)
        parts.output = output
        return #assert(within:query(text.fill(UPSERT, parts), columns_of(targets, key))) == 0
    end, columns
end

-- The query is inspected as a view. pg_depend lists what a view uses, apart from built-in objects, and the view's
-- definition shows a use of a whole row as `t.*`.
local INSPECT = [[
    SELECT pg_get_viewdef(ev_class) LIKE '%.*%' AS whole_rows,
           ARRAY(SELECT DISTINCT refclassid || ' ' || refobjid FROM pg_depend
                 LEFT JOIN pg_class used ON refclassid = 'pg_class'::regclass AND used.oid = refobjid
                 WHERE classid = 'pg_rewrite'::regclass AND objid = rule.oid AND refobjid <> ev_class
                   AND (refclassid = 'pg_proc'::regclass OR relkind NOT IN ('r', 'p'))) AS used
    FROM pg_rewrite rule WHERE ev_class = 'pg_temp.moontail_probe'::text::regclass]]

function postgres.inspect_query(tx, query, names)
    local nulls = {}
    for i, name in ipairs(placeholder_types(tx, query, names)) do
        nulls[i] = ("NULL::%s AS moontail_%d"):format(name, i)
    end
    local create = "CREATE TEMP VIEW moontail_probe AS SELECT FROM (SELECT %s) moontail_key, LATERAL (%s) result"
    assert(tx:execute(create:format(table.concat(nulls, ", "), select(2, set_wise({}, query, names)))))
    local found = assert(tx:query(INSPECT))[1]
    assert(tx:execute("DROP VIEW pg_temp.moontail_probe"))
    return found.used, found.whole_rows
end

-- The stored forms are read, because printing a view's definition would wait for the locks of its tables.
local DEFINITIONS = [[
    WITH RECURSIVE used (class, id) AS (
        SELECT split_part(object, ' ', 1)::oid, split_part(object, ' ', 2)::oid FROM unnest($1::text[]) object
        UNION SELECT refclassid, refobjid FROM used
        LEFT JOIN pg_rewrite rule ON class = 'pg_class'::regclass AND ev_class = id
        JOIN pg_depend ON classid = coalesce(rule.tableoid, class) AND objid = coalesce(rule.oid, id)
    )
    SELECT coalesce(string_agg(digest, ' ' ORDER BY digest), '') AS definitions FROM (
        SELECT md5(ev_action::text) FROM used JOIN pg_rewrite ON class = 'pg_class'::regclass AND ev_class = id
        UNION ALL SELECT md5(concat(prosrc, prosqlbody)) FROM used JOIN pg_proc ON class = tableoid AND oid = id
    ) found (digest)]]

function postgres.describe_used(tx, used)
    return assert(tx:query(DEFINITIONS, { used }))[1].definitions
end

--- The types of a table's columns; none for a table or column that is missing.
---@param tx sql.Transaction
---@param name string
---@param columns string[]
---@return string[]
local function column_types(tx, name, columns)
    local found = postgres.find_table(tx, name)
    return assert(tx:query(
        [[SELECT ARRAY(SELECT format_type(atttypid, -1) FROM pg_attribute
                       WHERE attrelid = $1::text::regclass AND attname = ANY($2::text[])
                       ORDER BY array_position($2::text[], attname::text)) AS types]],
        { found and found.quoted, columns }
    ))[1].types
end

-- Keys are cast to the types that the query takes, so that each target has one name and one lock. For example, two
-- different timestamps can be the same date.
function postgres.compile_via(tx, settings, name)
    local key, via, columns = settings.key, settings.tables[name].via, settings.tables[name].column
    local types, results = placeholder_types(tx, assert(settings.query), key), {}
    if not via and table.concat(types, ",") == table.concat(column_types(tx, name, columns), ",") then
        return nil
    end
    for i, column in ipairs(key) do
        results[i] = ("result.%s::%s AS %s"):format(sql.quote_ident(column), types[i], sql.quote_ident(column))
    end
    local taken = via and placeholder_types(tx, via, columns) or types
    local values, query = set_wise(taken, via or ("SELECT " .. text.list(columns, "$#")), columns)
    local statement = ("SELECT DISTINCT %s FROM %s, LATERAL (%s) result(%s)"):format(
        table.concat(results, ", "),
        values,
        query,
        text.list(key)
    )
    return function(db, rows)
        return assert(db:query(statement, columns_of(rows, columns)))
    end
end

return postgres
