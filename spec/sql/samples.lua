-- A Postgres table, `samples`, with awkward values of many types, each in a row and a column of its own.
local values = {
    { "int8", "9007199254740993", "-9223372036854775808" },
    { "float8", "'NaN'", "'-Infinity'", "0.1::float8 + 0.2", "'-0'", "5e-324", "1e22" },
    { "float4", "0.1", "'Infinity'", "3.4028235e38" },
    { "numeric", "'NaN'", "12345678901234567890.123456789012", "1.50" },
    { "numeric(10,2)", "5" },
    { "money", "-1234.56" },
    { "bool", "true", "false" },
    { "text", "''", [['é "\'' {}']], "'NULL'", "'007'" },
    { "char(4)", "'a'" },
    { "bytea", [['\x00ff5c']], "''", [['\x5c783030']] },
    { "json", [['{"a": 1,  "a": 2}']], "'null'", [['"text"']], "'1.0'" },
    { "jsonb", [['{"n": 9007199254740993}']], "'[]'" },
    { "timestamptz", "'2024-02-03 10:00:00.5+02'", "'infinity'", "'0044-03-15 BC'", "'20000-01-01'" },
    { "timestamp", "'2024-02-03 10:00:00'", "'-infinity'" },
    { "date", "'2024-02-29'", "'0044-03-15 BC'" },
    { "timetz", "'10:00+05:30'" },
    { "interval", "'-1 year 2 days -03:04:05.6'", "'0'" },
    { "uuid", "'a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11'" },
    { "bit(3)", "'010'" },
    { "int4range", "'[1,5)'" },
    { "point", "'(1.5,2)'" },
    { "text[]", "'{{p,q},{r,NULL}}'", "'{}'", [[ARRAY['NULL', NULL, '', 'a,b', 'x"y\']::text[] ]] },
    { "bytea[]", [[ARRAY['\x00ff'::bytea, NULL] ]] },
    { "float8[]", "'{NaN,1.5,-Infinity}'" },
    { "jsonb[]", [[ARRAY['{"a": [1]}'::jsonb, '"s"'] ]] },
    { "money[]", "'{1.50,-2}'" },
    { "box[]", "'{(1,1),(0,0);(2,2),(1,1)}'" },
    { "timestamptz[]", "ARRAY['2024-02-03 10:00+00'::timestamptz]" },
    { "mood", "'so so'" },
    { "mood[]", [['{"so so",good}']] },
    { "positive", "7" },
    { "blob", [['\x00']] },
    { "pair", [[ROW(1, 'a "b"')::pair]] },
}

local samples = {
    types = [[
        CREATE TYPE mood AS ENUM ('good', 'so so');
        CREATE DOMAIN whole AS int;
        CREATE DOMAIN positive AS whole CHECK (VALUE > 0);
        CREATE DOMAIN blob AS bytea;
        CREATE TYPE pair AS (a int, b text);
    ]],
    columns = { "id" },
}

local definitions, inserts = { "id serial PRIMARY KEY" }, {}
for i, column in ipairs(values) do
    samples.columns[i + 1] = "c" .. i
    definitions[i + 1] = ("c%d %s"):format(i, column[1])
    for j = 2, #column do
        inserts[#inserts + 1] = ("INSERT INTO samples (c%d) VALUES (%s);"):format(i, column[j])
    end
end
samples.create = "CREATE TABLE samples (" .. table.concat(definitions, ", ") .. ");"
samples.insert = table.concat(inserts, "\n")
samples.count = #inserts

return samples
