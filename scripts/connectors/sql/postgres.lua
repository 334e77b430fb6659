-- What is particular to a Postgres replica: reading its catalog, passing rows, and altering tables.
local json = require("json")
local names = require("connectors.sql.names")
local sql = require("sql")

local quote = sql.quote_ident

--- A table of the replica, as its catalog describes it.
---@class mirror.Shape
---@field columns mirror.ShapeColumn[]
---@field uniques mirror.Unique[] The primary key, and the unique indexes on whole, plain columns
---@field id? integer
---@field parents? integer[] The ids of the tables that it refers to
---@field has_foreign_keys? boolean In either direction
---@field is_referenced? boolean
---@field cascades? boolean Whether deleting one of its rows changes other rows
---@field triggers? {table: string, name: string}[] Quoted; those that fire for ordinary writes
---@field is_partitioned? boolean
---@field takes_copy? boolean Whether COPY does to it what INSERT does
---@field by_name? table<string, mirror.ShapeColumn>

---@class mirror.ShapeColumn
---@field name string
---@field type string
---@field base string The type without modifiers, which would cut a value short in a cast
---@field not_null boolean
---@field has_default boolean
---@field generated boolean
---@field always_identity? boolean
---@field is_array? boolean
---@field enum? {name: string, labels: table<string, true>} Its type, or that of its elements

---@class mirror.Unique
---@field name string
---@field columns string[]
---@field primary boolean
---@field deferrable? boolean

---@class mirror.Engine
local postgres = {
    name = "postgres", ---@type mirror.EngineName
    --- A session whose host has vanished must not keep its locks.
    settings = "SET LOCAL idle_in_transaction_session_timeout = '60s'", ---@type string?
    lock_limit = "SET LOCAL lock_timeout = '5s'", ---@type string?
    --- Lets one sink at a time make tables.
    take_turn = "SELECT pg_advisory_xact_lock(hashtext('moontail_mirror'))", ---@type string?
    insert_as_given = "OVERRIDING SYSTEM VALUE",
    --- What tells equal rows apart, and the same as the columns of a subquery.
    row_id = "tableoid, ctid",
    named_row_id = "tableoid, ctid",
    equals = "=",
}

local INSPECT = [[
SELECT wanted.name, json_strip_nulls(json_build_object(
    'id', c.oid::int8,
    'is_partitioned', c.relkind = 'p',
    'takes_copy', c.relkind IN ('r', 'p') AND NOT (c.relrowsecurity OR c.relhasrules),
    'columns', array(
        SELECT json_build_object(
            'name', attname, 'type', format_type(atttypid, atttypmod), 'base', format_type(atttypid, -1),
            'not_null', attnotnull, 'has_default', atthasdef OR attidentity <> '', 'generated', attgenerated <> '',
            'always_identity', attidentity = 'a', 'is_array', t.typcategory = 'A',
            'enum', (SELECT json_build_object('name', enumtypid::regtype, 'labels', json_object_agg(enumlabel, true))
                     FROM pg_enum WHERE enumtypid IN (t.oid, t.typelem, t.typbasetype) GROUP BY enumtypid))
        FROM pg_attribute JOIN pg_type t ON t.oid = atttypid
        WHERE attrelid = c.oid AND attnum > 0 AND NOT attisdropped ORDER BY attnum),
    'uniques', array(
        SELECT json_build_object(
            'name', (SELECT relname FROM pg_class WHERE oid = indexrelid),
            'primary', indisprimary, 'deferrable', NOT indimmediate,
            'columns', array(SELECT attname FROM pg_attribute
                             WHERE attrelid = c.oid AND attnum = ANY (indkey[0:indnkeyatts - 1])))
        FROM pg_index WHERE indrelid = c.oid AND indisunique AND indisvalid AND indexprs IS NULL AND indpred IS NULL),
    'triggers', array(
        SELECT json_build_object('table', tgrelid::regclass, 'name', quote_ident(tgname))
        FROM pg_trigger WHERE tgrelid = ANY (tree) AND NOT tgisinternal AND tgenabled = 'O'),
    'parents', parents, 'has_foreign_keys', keys > 0, 'is_referenced', is_referenced, 'cascades', cascades)) AS shape
FROM unnest($1::text[]) wanted (name)
JOIN pg_class c ON c.oid = to_regclass(wanted.name),
LATERAL (SELECT c.oid || array(SELECT relid::oid FROM pg_partition_tree(c.oid)) AS tree OFFSET 0) partitions,
LATERAL (SELECT count(*) AS keys, array_agg(confrelid::int8) FILTER (WHERE conrelid = ANY (tree)) AS parents,
                bool_or(confrelid = ANY (tree)) AS is_referenced,
                bool_or(confrelid = ANY (tree) AND confdeltype NOT IN ('a', 'r')) AS cascades
         FROM pg_trigger, LATERAL (SELECT * FROM pg_constraint WHERE oid = tgconstraint OFFSET 0) by_index
         WHERE tgrelid = ANY (tree) AND contype = 'f') foreign_keys]]

--- The shapes of those tables that exist, by their quoted names.
---@param tx mirror.Transaction
---@param targets mirror.Target[]
---@return table<string, mirror.Shape>
function postgres.inspect(tx, targets)
    local wanted, shapes = {}, {}
    for i, target in ipairs(targets) do
        wanted[i] = names.quoted(target)
    end
    for _, row in ipairs(tx:query(INSPECT, { wanted })) do
        shapes[row.name] = json.decode(row.shape)
    end
    return shapes
end

---@param tx mirror.Transaction
---@return string?
function postgres.default_schema(tx)
    return tx:query("SELECT coalesce(current_schema(), 'public') AS name")[1].name
end

--- Those of the types that the replica has.
---@param tx mirror.Transaction
---@param wanted string[]
---@return {name: string}[]
function postgres.find_types(tx, wanted)
    return tx:query("SELECT name FROM unnest($1::text[]) name WHERE to_regtype(name) IS NOT NULL", { wanted })
end

--- CREATE SCHEMA IF NOT EXISTS needs a privilege even when the schema exists.
---@param tx mirror.Transaction
---@param schema string
function postgres.make_schema(tx, schema)
    if not tx:query("SELECT 1 AS found FROM pg_namespace WHERE nspname = $1", { schema })[1] then
        tx:queue("CREATE SCHEMA IF NOT EXISTS " .. quote(schema))
    end
end

local ORIGINAL = [[
SELECT nspname || '.' || relname AS name FROM unnest($1::int8[], $2::text[], $3::text[]) source(id, schema, name)
JOIN pg_class c ON c.oid = id::oid AND relname = source.name
JOIN pg_namespace n ON n.oid = relnamespace AND nspname = source.schema
WHERE EXISTS (SELECT FROM pg_replication_slots WHERE database = current_database() AND plugin = 'pgoutput')
LIMIT 1]]

--- The name of one of these source tables that is itself in this database. A clone has the same OIDs, but no slot.
---@param tx mirror.Transaction
---@param sources mirror.Definition[]
---@return string?
function postgres.find_original(tx, sources)
    local ids, schemas, tables = {}, {}, {}
    for i, source in ipairs(sources) do
        ids[i], schemas[i], tables[i] = source.table_id or 0, source.schema, source.table
    end
    local found = tx:query(ORIGINAL, { ids, schemas, tables })[1]
    return found and found.name
end

---@param text string
---@return string
function postgres.literal(text)
    return "E'" .. text:gsub("[\\']", "%0%0") .. "'"
end

--- The placeholder for the nth parameter, which is a value of that column.
---@param column mirror.Column
---@param n integer
---@return string
function postgres.placeholder(column, n)
    return ("$%d::%s"):format(n, column.found.base)
end

--- A condition that holds if the column has that value, also for types that have no equality.
---@param column mirror.Column
---@param placeholder string
---@return string
function postgres.is_same(column, placeholder)
    return ("%s::text IS NOT DISTINCT FROM %s::text"):format(column.quoted, placeholder)
end

--- An expression that is equal for rows that are equal in those columns.
---@param quoted string[]
---@return string
function postgres.fingerprint(quoted)
    return ("ROW(%s)::text"):format(table.concat(quoted, ", "))
end

--- The statement that readies one of the mirror's own tables for a join on those columns.
---@param target mirror.Target
---@param _ string[]
---@return string
function postgres.prepare_join(target, _)
    return "ANALYZE " .. names.quoted(target)
end

---@param tx mirror.Transaction
---@param from mirror.Target
---@param to mirror.Target
function postgres.rename_table(tx, from, to)
    local between = { schema = from.schema, name = names.temporary() }
    tx:queue(("ALTER TABLE %s RENAME TO %s"):format(names.quoted(from), quote(between.name)))
    if to.schema ~= from.schema then
        tx:queue(("ALTER TABLE %s SET SCHEMA %s"):format(names.quoted(between), quote(to.schema)))
        between.schema = to.schema
    end
    tx:run(("ALTER TABLE %s RENAME TO %s"):format(names.quoted(between), quote(to.name)))
end

---@param tx mirror.Transaction
---@param target mirror.Target
---@param column string
function postgres.allow_null(tx, target, column)
    tx:run(("ALTER TABLE %s ALTER %s DROP IDENTITY IF EXISTS, ALTER %s DROP NOT NULL")
        :format(names.quoted(target), quote(column), quote(column)))
end

--- Converts a column's values, and says whether they allowed that.
---@param tx mirror.Transaction
---@param target mirror.Target
---@param column string
---@param wanted string
---@return boolean
function postgres.retype(tx, target, column, wanted)
    local name = quote(column)
    local alter = ("ALTER TABLE %s ALTER %s "):format(names.quoted(target), name)
    local retype = ("%sTYPE %s USING %s"):format(alter, wanted, name)
    local plain = ("%sDROP IDENTITY IF EXISTS; %sDROP DEFAULT; "):format(alter, alter)
    return tx:try(retype .. "::" .. wanted)
        or tx:try(plain .. retype .. "::" .. wanted)
        or (tx:try(plain .. retype .. "::text::" .. wanted))
end

--- Changes the type of a column whose values cannot be converted.
---@param tx mirror.Transaction
---@param target mirror.Target
---@param column string
---@param wanted string
function postgres.clear_column(tx, target, column, wanted)
    local alter = ("ALTER TABLE %s ALTER %s "):format(names.quoted(target), quote(column))
    postgres.allow_null(tx, target, column)
    tx:run(("%sDROP DEFAULT; %sTYPE %s USING NULL"):format(alter, alter, wanted))
end

--- Drops a column, unless something that would be lost depends on it.
---@param tx mirror.Transaction
---@param target mirror.Target
---@param column string
---@return boolean
function postgres.drop_column(tx, target, column)
    return (tx:try(("ALTER TABLE %s DROP COLUMN %s"):format(names.quoted(target), quote(column))))
end

--- The foreign keys that refer to it go too, as they must have in the source.
---@param tx mirror.Transaction
---@param target mirror.Target
---@param primary mirror.Unique
function postgres.drop_primary_key(tx, target, primary)
    tx:run(("ALTER TABLE %s DROP CONSTRAINT %s CASCADE"):format(names.quoted(target), quote(primary.name)))
end

---@param tx mirror.Transaction
---@param target mirror.Target
---@param quoted string[]
---@return boolean added
function postgres.add_primary_key(tx, target, quoted)
    return (tx:try(("ALTER TABLE %s ADD PRIMARY KEY (%s)"):format(names.quoted(target), table.concat(quoted, ", "))))
end

--- A constraint or an index, with the statements that remove it and bring it back.
---@class mirror.Constraint
---@field drop string
---@field restore string

local TREE = "WITH tree AS (SELECT $1::regclass AS relid UNION SELECT relid FROM pg_partition_tree($1::regclass)) "

local CONSTRAINTS = [[
SELECT format('ALTER TABLE %s DROP CONSTRAINT %I', conrelid::regclass, conname) AS drop,
       format('ALTER TABLE %s ADD CONSTRAINT %I %s', conrelid::regclass, conname, pg_get_constraintdef(oid)) AS restore
FROM pg_constraint WHERE conparentid = 0 AND ]]

local INDEXES = [[
UNION ALL
SELECT format('DROP INDEX %s', indexrelid::regclass), replace(pg_get_indexdef(indexrelid), ' ON ONLY ', ' ON ')
FROM pg_index JOIN pg_class c ON c.oid = indexrelid WHERE NOT relispartition AND ]]

local FOREIGN_KEYS = TREE .. CONSTRAINTS
    .. "contype = 'f' AND (conrelid IN (TABLE tree) OR confrelid IN (TABLE tree))"

local UNIQUES = TREE .. CONSTRAINTS .. "contype IN ('u', 'x', 'p') AND conrelid IN (TABLE tree) AND conname <> ALL ($2)"
    .. INDEXES .. [[indrelid IN (TABLE tree) AND indisunique AND relname <> ALL ($2)
    AND NOT EXISTS (SELECT FROM pg_constraint WHERE conindid = indexrelid AND contype <> 'f')]]

local DEPENDENTS = [[
WITH dependent AS (
    SELECT objid FROM pg_depend JOIN pg_attribute ON attrelid = refobjid AND attnum = refobjsubid
    WHERE refclassid = 'pg_class'::regclass AND attrelid = $1::regclass AND attname = $2)
]] .. CONSTRAINTS .. "contype IN ('c', 'u', 'x') AND oid IN (TABLE dependent)"
    .. INDEXES .. "indexrelid IN (TABLE dependent)"

--- The constraints and indexes, other than keys, that may not suit another type of a column.
---@param tx mirror.Transaction
---@param target mirror.Target
---@param column string
---@return mirror.Constraint[]
function postgres.dependents(tx, target, column)
    return tx:query(DEPENDENTS, { names.quoted(target), column })
end

--- The foreign keys from and to a table.
---@param tx mirror.Transaction
---@param target mirror.Target
---@return mirror.Constraint[]
function postgres.foreign_keys(tx, target)
    return tx:query(FOREIGN_KEYS, { names.quoted(target) })
end

--- The foreign keys with those quoted names that are NOT VALID, with definitions that check them.
---@param tx mirror.Transaction
---@param quoted string[]
---@return mirror.Constraint[]
function postgres.unchecked_foreign_keys(tx, quoted)
    local query = CONSTRAINTS .. "contype = 'f' AND NOT convalidated AND quote_ident(conname) = ANY ($1)"
    local found = tx:query(query, { quoted })
    for _, constraint in ipairs(found) do
        constraint.restore = constraint.restore:gsub(" NOT VALID$", "")
    end
    return found
end

--- What keeps a table's rows from sharing values, but for the indexes of those names.
---@param tx mirror.Transaction
---@param target mirror.Target
---@param except string[]
---@return mirror.Constraint[]
function postgres.unique_constraints(tx, target, except)
    return tx:query(UNIQUES, { names.quoted(target), except })
end

local REFUSALS = {
    ["23001"] = "foreign key",
    ["23502"] = "null",
    ["23503"] = "foreign key",
    ["23505"] = "unique",
    ["23P01"] = "unique",
}

--- What a failed write says about its rows: nil if it says nothing.
---@param err Error
---@return "unique"|"foreign key"|"null"|"partition"|"value"|nil
---@return string? column
function postgres.refusal(err)
    local details = err:details()
    local state = details.sqlstate
    if not state then
        return (err:message():find("^parameter ") or err:message():find("^row %d")) and "value" or nil
    elseif state == "23514" and not details.constraint then
        return "partition"
    end
    local is_of_value = state:find("^2[23]") or state == "54000" or state == "P0001"
    return REFUSALS[state] or is_of_value and "value" or nil, details.column
end

return postgres
