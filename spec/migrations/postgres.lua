-- What the generator needs to know of Postgres, and the migrations that only it has.
local process = require("spec.support.process")

local postgres = {
    BEGIN = "BEGIN",
    INSERTS = { "INSERT INTO %s (%s) VALUES %s ON CONFLICT DO NOTHING" },
    COPY = "INSERT INTO %s SELECT %s FROM %s WHERE %s ON CONFLICT DO NOTHING",
    TRUNCATE = "TRUNCATE %s",
    VACUUM = "VACUUM FULL %s",
    KEY_TYPES = { "integer", "bigint", "character varying(20)", "date", "uuid", "score", "mood" },
    TYPES = {},
    kinds = {},
}
local kinds = postgres.kinds

-- A function's query is planned once for each connection.
postgres.SCHEMA = "SELECT generator_schema()"
local SCHEMA_FUNCTION = [[
    CREATE FUNCTION generator_schema() RETURNS json LANGUAGE plpgsql AS $$ BEGIN RETURN (
    SELECT json_strip_nulls(json_agg(json_build_object('name', relname,
        'columns', (SELECT json_agg(json_build_object('name', attname, 'type', format_type(atttypid, atttypmod),
                'not_null', attnotnull, 'key', attnum = ANY (conkey)) ORDER BY attnum)
            FROM pg_attribute WHERE attrelid = c.oid AND attnum > 0 AND NOT attisdropped),
        'key_name', conname,
        'is_full', relreplident = 'f',
        'is_listed', EXISTS (SELECT FROM pg_publication_rel WHERE prrelid = c.oid),
        'partitions', CASE relkind WHEN 'p' THEN (SELECT coalesce(json_agg(json_build_object('name', relname,
                'is_full', relreplident = 'f',
                'from', substring(pg_get_expr(relpartbound, oid) FROM '\d+')::int) ORDER BY relname), '[]')
            FROM pg_inherits JOIN pg_class ON oid = inhrelid WHERE inhparent = c.oid) END) ORDER BY relname))
    FROM pg_class c LEFT JOIN pg_constraint ON conrelid = c.oid AND contype = 'p'
    WHERE relname >= 't0' AND relname < 't:' AND relkind IN ('r', 'p') AND NOT relispartition); END $$]]

local function integer(rng) return tostring(rng:int(1, 40)) end
local function fraction(rng) return rng:int(1, 40) .. "." .. rng:int(1, 99) end
local function word(rng) return "'" .. rng:word(2):gsub("^[a-m]", string.upper) .. "'" end
local function time(rng) return ("'2024-03-%02d 23:30:00.%d'"):format(rng:int(1, 28), rng:int(0, 99)) end
local function label(rng) return ("(enum_range(NULL::mood))[%d]"):format(rng:int(1, 6)) end

local VALUES = {
    integer = integer,
    bigint = integer,
    score = integer,
    text = word,
    ["character varying(20)"] = word,
    ["numeric(7,2)"] = fraction,
    ["numeric(7,1)"] = fraction,
    numeric = fraction,
    real = fraction,
    ["double precision"] = fraction,
    boolean = function(rng) return tostring(rng:chance(0.5)) end,
    date = function(rng) return ("'2024-03-%02d'"):format(rng:int(1, 28)) end,
    ["timestamp without time zone"] = time,
    ["timestamp with time zone"] = time,
    uuid = function(rng) return ("md5('%d')::uuid"):format(rng:int(1, 40)) end,
    jsonb = function(rng) return ([['{"n": %d}']]):format(rng:int(1, 40)) end,
    bytea = function(rng) return ([['\x00%02x']]):format(rng:int(0, 255)) end,
    ["integer[]"] = function(rng) return ("ARRAY[%d, %d]"):format(rng:int(1, 9), rng:int(1, 9)) end,
    mood = label,
    feeling = label,
    ["mood[]"] = function(rng) return "ARRAY[" .. label(rng) .. "]" end,
}
for type in pairs(VALUES) do
    table.insert(postgres.TYPES, type)
end
table.sort(postgres.TYPES)

function postgres.constant(rng, type)
    return "(" .. VALUES[type](rng) .. ")"
end

-- Some texts are long enough to be stored out of line, so that an update leaves them out.
function postgres.value(rng, type)
    if type == "text" and rng:chance(0.3) then
        return ("long_text(%d)"):format(rng:int(1, 9))
    end
    return VALUES[type](rng)
end

local function typed(g, type)
    return ("CAST(%s AS %s)"):format(VALUES[type](g.rng), type)
end

function postgres.some_rows(g, table)
    return ("hashtext(%s::text) & 3 = %d"):format(table.name, g.rng:int(0, 3))
end

function postgres.can_be_key(column)
    for _, type in ipairs(postgres.KEY_TYPES) do
        if column.type == type then return true end
    end
    return false
end

function postgres.table_options() end

-- A value of any type that depends on the column's present one.
local function derived(g, name, type)
    return ("CASE hashtext(%s::text) & 3 WHEN 0 THEN %s WHEN 1 THEN %s ELSE %s END")
        :format(name, typed(g, type), typed(g, type), typed(g, type))
end

function postgres.converted(g, column)
    if column.type ~= column.was.type then
        return derived(g, column.name, column.type)
    end
    return (column.not_null or column.key) and ("coalesce(%s, %s)"):format(column.name, typed(g, column.type))
        or column.name
end

local function set_identity(g, root, is_full)
    for _, each in ipairs({ root, table.unpack(root.partitions or {}) }) do
        if each.is_full ~= is_full then
            g:alter("ALTER TABLE %s REPLICA IDENTITY %s", each.name, is_full and "FULL" or "DEFAULT")
        end
    end
end

-- Under `tables`, moontail keeps the publication, and brings back by itself a table that has left it.
function postgres.rejoin(g, table)
    if g.rig.setup == "publication" and not table.is_listed then
        g:alter("ALTER PUBLICATION listed ADD TABLE %s", table.name)
    end
end

function postgres.publish(g, name)
    local table = g:named(g:schema(), name)
    set_identity(g, table, not table.key_name or g.rng:chance(0.2))
    postgres.rejoin(g, table)
end

function postgres.make_routable(g, table)
    set_identity(g, table, true)
    if not postgres.can_be_key(g:named(table.columns, "c2")) then
        g:alter("ALTER TABLE %s ALTER c2 DROP DEFAULT, ALTER c2 TYPE integer USING %s", table.name,
            derived(g, "c2", "integer"))
    end
end

local BEGINNING = {
    "CREATE TYPE mood AS ENUM ('a', 'b', 'c', 'd', 'e', 'f')",
    "CREATE DOMAIN feeling AS mood",
    "CREATE DOMAIN score AS integer",
    "CREATE FUNCTION long_text(n int) RETURNS text RETURN (SELECT string_agg(md5(n || '.' || i), '') "
        .. "FROM generate_series(1, 100) AS i)",
    -- moontail changes its own publication too, so the application may find a table in it or not.
    "CREATE PROCEDURE republish(verb text, name regclass) LANGUAGE plpgsql AS $$ BEGIN "
        .. "EXECUTE format('ALTER PUBLICATION %I %s TABLE %s', (SELECT pubname FROM pg_publication), verb, name); "
        .. "EXCEPTION WHEN duplicate_object OR undefined_object OR unique_violation THEN END $$",
}

function postgres.begin(g)
    g.rig:ask(SCHEMA_FUNCTION)
    for _, statement in ipairs(BEGINNING) do
        g:alter("%s", statement)
    end
    g:create_random("t1")
    kinds["partitioned table"](g, nil, "t2")
    kinds["partitioned table"](g, nil, "t3")
end

-- Columns

local VOLATILE = { "serial", "uuid DEFAULT gen_random_uuid()", "double precision DEFAULT random()",
    "timestamptz DEFAULT clock_timestamp()", "timestamptz DEFAULT now()" }

kinds["add column with volatile default"] = function(g, table)
    local name = g:column_name(table)
    if not name then return false end
    g:alter("ALTER TABLE %s ADD %s %s", table.name, name, g.rng:pick(VOLATILE))
    if g.rng:chance(0.5) then
        g:alter("ALTER TABLE %s ALTER %s DROP DEFAULT", table.name, name)
    end
end

kinds["set default"] = function(g, table)
    local column = g.rng:pick(table.columns)
    g:alter("ALTER TABLE %s ALTER %s SET DEFAULT %s", table.name, column.name, postgres.constant(g.rng, column.type))
end

-- The types to which Postgres converts without USING. Every type converts to text too.
local CASTS = {
    integer = { "bigint", "numeric", "double precision", "score" },
    bigint = { "integer", "numeric" },
    score = { "integer", "bigint" },
    real = { "numeric", "double precision" },
    ["double precision"] = { "real", "numeric" },
    numeric = { "numeric(7,2)", "integer", "real" },
    ["numeric(7,2)"] = { "double precision", "numeric", "numeric(7,1)" },
    ["numeric(7,1)"] = { "numeric(7,2)" },
    date = { "timestamp without time zone", "timestamp with time zone" },
    ["timestamp without time zone"] = { "timestamp with time zone", "date" },
    ["timestamp with time zone"] = { "timestamp without time zone", "date" },
    mood = { "feeling" },
    feeling = { "mood" },
}

-- Conversions that keep distinct values distinct, so that they suit a key: the new type, and the USING.
local KEY_CONVERSIONS = {
    integer = { { "bigint", "%s" }, { "integer", "%s + 1" }, { "character varying(20)", "%s" }, { "score", "%s" } },
    bigint = { { "integer", "%s" }, { "bigint", "41 - %s" } },
    score = { { "bigint", "%s" } },
    date = { { "date", "%s + 1" }, { "character varying(20)", "%s" } },
    mood = { { "character varying(20)", "%s" } },
    ["character varying(20)"] = { { "character varying(20)", "reverse(%s)" }, { "uuid", "md5(%s)::uuid" } },
}

local CONVERSIONS = {
    integer = { { "integer", "%s %% 50 * 100" }, { "boolean", "%s > 20" } },
    text = { { "text", "lower(%s)" }, { "character varying(20)", "left(%s, 20)" } },
    ["character varying(20)"] = { { "text", "lower(%s)" } },
    boolean = { { "integer", "%s::int" } },
}

local function retype(g, table, column, type, using)
    local zone = type:find("^timestamp") and g.rng:chance(0.5)
    if zone then
        g:write_sql("SET timezone = 'Asia/Tokyo'")
    end
    g:alter("ALTER TABLE %s ALTER %s DROP DEFAULT, ALTER %s TYPE %s%s", table.name, column.name, column.name, type,
        using and " USING " .. using or "")
    if zone then
        g:write_sql("RESET timezone")
    end
    g:meanwhile(table.name)
end

local function plain_column(g, table)
    return g:any(table.columns, function(column) return not column.key end)
end

kinds["retype by cast"] = function(g, table)
    local column = plain_column(g, table)
    if not column then return false end
    retype(g, table, column, g.rng:chance(0.8) and g:any(CASTS[column.type] or {}) or "text")
end

kinds["retype with USING"] = function(g, table)
    local column = plain_column(g, table)
    if not column then return false end
    local conversion = g:any(CONVERSIONS[column.type] or {})
    local type = conversion and conversion[1] or g.rng:chance(0.4) and column.type or g.rng:pick(postgres.TYPES)
    retype(g, table, column, type, conversion and conversion[2]:format(column.name) or derived(g, column.name, type))
end

kinds["retype key"] = function(g, table)
    local column = g:any(table.columns, function(each) return each.key and KEY_CONVERSIONS[each.type] end)
    if not column or table.partitions then return false end
    local conversion = g.rng:pick(KEY_CONVERSIONS[column.type])
    retype(g, table, column, conversion[1], conversion[2] ~= "%s" and conversion[2]:format(column.name))
end

local function fill_nulls(g, table, column)
    if not column.not_null then
        g:write_sql("UPDATE %s SET %s = %s WHERE %s IS NULL", table.name, column.name, typed(g, column.type),
            column.name)
    end
end

kinds["not null"] = function(g, table)
    local column = plain_column(g, table)
    if not column then return false end
    fill_nulls(g, table, column)
    g:alter("ALTER TABLE %s ALTER %s %s NOT NULL", table.name, column.name, column.not_null and "DROP" or "SET")
    g:meanwhile(table.name)
end

-- Types

local function any_label(g)
    return g.rig:ask("SELECT " .. label(g.rng))
end

kinds["enum rename value"] = function(g)
    g:write_sql("ALTER TYPE mood RENAME VALUE '%s' TO '%s'", any_label(g), g:new_name("v"))
end

kinds["enum swap values"] = function(g)
    local first, second = any_label(g), any_label(g)
    if first == second then return false end
    for _, names in ipairs({ { first, "aside" }, { second, first }, { "aside", second } }) do
        g:write_sql("ALTER TYPE mood RENAME VALUE '%s' TO '%s'", names[1], names[2])
        g:meanwhile(g.rng:pick(g:schema()))
    end
end

-- A new value cannot be used by the transaction that adds it.
kinds["enum add value"] = function(g)
    return not g.in_transaction
        and g:write_sql("ALTER TYPE mood ADD VALUE '%s' BEFORE '%s'", g:new_name("v"), any_label(g))
end

kinds["domain"] = function(g)
    local change = g.rng:pick({ "SET DEFAULT " .. integer(g.rng), "DROP DEFAULT", "RENAME TO points" })
    g:write_sql("ALTER DOMAIN score %s", change)
    if change:find("RENAME") then
        g:meanwhile()
        g:write_sql("ALTER DOMAIN points RENAME TO score")
    end
end

-- Keys

local function set_key(g, table, key)
    set_identity(g, table, true)
    if table.key_name then
        g:alter("ALTER TABLE %s DROP CONSTRAINT %s", table.name, table.key_name)
        g:meanwhile(table.name)
    end
    if not key[1] then return end
    for _, column in ipairs(key) do
        fill_nulls(g, table, column)
    end
    g:write_sql("DELETE FROM %s WHERE ctid NOT IN (SELECT min(ctid) FROM %s GROUP BY %s)", table.name, table.name,
        g:join(key))
    g:alter("ALTER TABLE %s ADD CONSTRAINT %s PRIMARY KEY (%s)", table.name, g:new_name("k"), g:join(key))
    set_identity(g, g:named(g:schema(), table.name), g.rng:chance(0.3))
    g:meanwhile(table.name)
end

local function candidate(g, table)
    return not table.partitions
        and g:any(table.columns, function(column) return postgres.can_be_key(column) and not column.key end)
end

kinds["key added"] = function(g)
    local table = g:any(g:schema(), function(each) return not each.key_name end)
    local column = table and candidate(g, table)
    if not column then return false end
    set_key(g, table, { column })
end

kinds["key dropped"] = function(g, table)
    return table.key_name ~= nil and not table.partitions and set_key(g, table, {})
end

kinds["key replaced"] = function(g, table)
    local column = table.key_name and candidate(g, table)
    if not column then return false end
    set_key(g, table, { column })
end

kinds["key widened"] = function(g, table)
    local column = table.key_name and candidate(g, table)
    if not column then return false end
    set_key(g, table, g:those(table.columns, function(each) return each.key or each == column end))
end

kinds["key on a new column"] = function(g, table)
    local name = g:column_name(table)
    if not name or table.partitions then return false end
    g:alter("ALTER TABLE %s %sADD %s bigserial CONSTRAINT %s PRIMARY KEY", table.name,
        table.key_name and "DROP CONSTRAINT " .. table.key_name .. ", " or "", name, g:new_name("k"))
    g:meanwhile(table.name)
end

kinds["replica identity"] = function(g, table)
    return table.key_name ~= nil and set_identity(g, table, not table.is_full)
end

-- Partitions

local function bounds(from)
    return ("FOR VALUES FROM (%d) TO (%d)"):format(from, from + 100)
end

-- A partition as a table by itself, for writes that stay within its bounds.
local function alone(table, partition)
    return process.merged(table, { name = partition.name, partitions = { partition } })
end

local function new_partition(g, table)
    local from = g.rng:int(0, 4) * 100
    local is_taken = g:any(table.partitions, function(partition) return partition.from == from end)
    return not is_taken and { name = g:new_name("t"), from = from, is_full = false }
end

local function create_partition(g, table)
    local partition = new_partition(g, table)
    if not partition then return false end
    g:alter("CREATE TABLE %s PARTITION OF %s %s", partition.name, table.name, bounds(partition.from))
    set_identity(g, partition, table.is_full)
    g:insert(alone(table, partition), 3)
end

kinds["partitioned table"] = function(g, _, name)
    name = name or #g:those(g:schema(), function(table) return table.partitions end) < 4 and g:table_name()
    if not name then return false end
    g:create(name, { { name = "c1", type = "integer", key = true }, { name = "c2", type = "integer" },
        { name = "c3", type = g.rng:pick(postgres.TYPES) } }, " PARTITION BY RANGE (c1)")
    for _ = 1, 3 do
        create_partition(g, g:named(g:schema(), name))
    end
    postgres.publish(g, name)
end

local function on_partitioned(migrate)
    return function(g)
        local table = g:any(g:schema(), function(each) return each.partitions end)
        return table ~= nil and migrate(g, table)
    end
end

local function on_partition(migrate)
    return on_partitioned(function(g, table)
        return table.partitions[1] ~= nil and migrate(g, table, g.rng:pick(table.partitions))
    end)
end

kinds["partition created"] = on_partitioned(create_partition)

-- Its columns are in another order than its parent's.
kinds["partition attached"] = on_partitioned(function(g, parent)
    local partition, columns = new_partition(g, parent), {}
    if not partition then return false end
    for _, column in ipairs(parent.columns) do
        table.insert(columns, 1, column)
    end
    g:create(partition.name, columns)
    set_identity(g, partition, parent.is_full)
    g:insert(alone(parent, partition), 3)
    g:meanwhile()
    g:alter("ALTER TABLE %s ATTACH PARTITION %s %s", parent.name, partition.name, bounds(partition.from))
    g:meanwhile(parent.name)
end)

-- It lives on as a table, without the defaults that would tie it to its parent's sequences.
kinds["partition detached"] = on_partition(function(g, table, partition)
    if #g:schema() > g.most_tables then return false end
    g:alter("ALTER TABLE %s DETACH PARTITION %s", table.name, partition.name)
    g:alter("ALTER TABLE %s %s", partition.name,
        g:join(table.columns, function(column) return "ALTER " .. column.name .. " DROP DEFAULT" end))
    postgres.publish(g, partition.name)
end)

kinds["partition detached concurrently"] = on_partition(function(g, table, partition)
    if g.in_transaction then return false end
    g:alter("ALTER TABLE %s DETACH PARTITION %s CONCURRENTLY", table.name, partition.name)
    g:meanwhile()
    g:alter("DROP TABLE %s", partition.name)
end)

kinds["partition detached and attached"] = on_partition(function(g, table, partition)
    g:alter("ALTER TABLE %s DETACH PARTITION %s", table.name, partition.name)
    g:write(alone(table, partition))
    g:meanwhile()
    g:alter("ALTER TABLE %s ATTACH PARTITION %s %s", table.name, partition.name, bounds(partition.from))
end)

kinds["partition dropped"] = on_partition(function(g, table, partition)
    g:alter("DROP TABLE %s /* of %s */", partition.name, table.name)
    g:meanwhile(table.name)
end)

kinds["partition truncated"] = on_partition(function(g, table, partition)
    for _, each in ipairs(g.rng:chance(0.2) and table.partitions or { partition }) do
        g:write_sql("TRUNCATE %s /* of %s */", each.name, table.name)
    end
    g:meanwhile(table)
end)

-- Publications

kinds["publication left"] = function(g, table)
    g:alter("CALL republish('DROP', '%s')", table.name)
    g:write(table)
end

kinds["publication left and rejoined"] = function(g, table)
    g:alter("CALL republish('DROP', '%s')", table.name)
    g:write(table)
    g:meanwhile()
    g:alter("CALL republish('ADD', '%s')", table.name)
end

return postgres
