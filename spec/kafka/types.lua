-- A table, `types`, with a column for each common type and one for its array.
--
-- In `kinds`, each type is followed by its values. `lone` marks a type whose array Debezium leaves out or cannot
-- read, and `in_array` how many of the values it reads there.
local kinds = {
    { "int2", "1", "-32768" },
    { "int4", "2" },
    { "int8", "9007199254740993", "-9223372036854775808" },
    { "oid", "7" },
    { "float4", "0.1", "'NaN'", "3.4028235e38", "5" },
    { "float8", "0.1::float8 + 0.2", "'-Infinity'", "1e22", "5" },
    { "bool", "true", "false" },
    { "numeric", "1.50", "1e-10", "12345678901234567890.123456789012", "'NaN'", "'-Infinity'", in_array = 3 },
    { "numeric(10,2)", "5", "-0.01" },
    { "money", "-1234.56", lone = true },
    { "text", [['é "\ 😀']], "''", [[E'a\nb']], "'NULL'" },
    { "varchar(5)", "'a'" },
    { "char(4)", "'a'" },
    { "bytea", [['\x00ff']], "''" },
    { "json", [['{"a": 1,  "b": [9007199254740993]}']], "'null'", [['"text"']] },
    { "jsonb", [['{"a":1}']] },
    { "xml", "'<a/>'", lone = true },
    { "uuid", "'a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11'" },
    { "date", "'2024-02-29'", "'infinity'", "'-infinity'", "'0044-03-15 BC'", "'20000-01-01'", "'1500-01-01'" },
    { "time", "'10:00:00.5'", "'24:00'", "'00:00:00.000001'" },
    { "time(3)", "'10:00:00.5'" },
    { "timetz", "'10:00:00.5+05:30'", "'01:00+05'", "'24:00+00'" },
    { "timestamp", "'2024-02-03 10:00:00.5'", "'infinity'", "'-infinity'", "'0044-03-15 BC'", "'20000-01-01'",
        "'1960-01-01 00:00:00.25'" },
    { "timestamp(3)", "'2024-02-03 10:00:00.5'", "'infinity'", "'-infinity'", "'1969-12-31 23:59:59.999'" },
    { "timestamp(0)", "'2024-02-03 10:00:00'" },
    { "timestamptz", "'2024-02-03 10:00:00.5+02'", "'infinity'", "'-infinity'", "'0044-03-15 BC'", "'20000-01-01'",
        "'2024-02-03 10:00+00'" },
    { "timestamptz(3)", "'2024-02-03 10:00:00.5+02'" },
    { "timestamptz(0)", "'2024-02-03 10:00:00+02'" },
    { "interval", "'04:05:06.7'", "'1 year 2 mons 3 days'", "'-1 year 2 days -03:04:05.6'", "'0'", "'-1.5s'",
        lone = true },
    { "bit(1)", "'1'", "'0'", lone = true },
    { "bit(11)", "'10000000011'", "'00000000000'", "'00000000001'", lone = true },
    { "varbit", "'101'", "'0001'", "''", lone = true },
    { "inet", "'10.0.0.1/8'" },
    { "cidr", "'10.0.0.0/8'" },
    { "macaddr", "'08:00:2b:01:02:03'" },
    { "int4range", "'[1,5)'" },
    { "tstzrange", "'[2024-01-01,2024-02-01)'" },
    { "point", "'(1.5,2)'", lone = true },
    { "tsvector", "'a b'", lone = true },
    { "mood", "'so so'", lone = true },
    { "positive", "7", lone = true },
    { "stamp", "'2024-02-03 10:00:00.5'", lone = true },
    { "hstore", [['a=>1, "b \"N"=>NULL']] },
    { "citext", "'Ab'" },
    { "ltree", "'a.b'" },
}

local types = { rows = 6 }

local definitions, inserts = { "id serial PRIMARY KEY" }, {}
for _, kind in ipairs(kinds) do
    definitions[#definitions + 1] = ('"%s" %s'):format(kind[1], kind[1])
    definitions[#definitions + 1] = not kind.lone and ('"%s[]" %s[]'):format(kind[1], kind[1]) or nil
end
for row = 1, types.rows do
    local values = { "DEFAULT" }
    for _, kind in ipairs(kinds) do
        local value = kind[row + 1] or "NULL"
        values[#values + 1] = value
        if not kind.lone then
            local is_read = kind[row + 1] and row <= (kind.in_array or row)
            local otherwise = row == types.rows and "'{}'" or "NULL"
            values[#values + 1] = is_read and ("ARRAY[(%s)::%s, NULL]"):format(value, kind[1]) or otherwise
        end
    end
    inserts[row] = ("INSERT INTO types VALUES (%s);"):format(table.concat(values, ", "))
end

types.create = [[
    CREATE TYPE mood AS ENUM ('good', 'so so');
    CREATE DOMAIN whole AS int;
    CREATE DOMAIN positive AS whole;
    CREATE DOMAIN stamp AS timestamp(3);
    CREATE EXTENSION hstore;
    CREATE EXTENSION citext;
    CREATE EXTENSION ltree;
]] .. ("CREATE TABLE types (%s);"):format(table.concat(definitions, ", "))
types.insert = table.concat(inserts, "\n")

return types
