local files = require("spec.support.files")
local fixture = require("spec.postgres.fixture")
local json = require("spec.support.json")
local postgres = require("spec.support.postgres")
local process = require("spec.support.process")
local random = require("spec.support.random")

local NULL = json.null

-- { type, SQL, its JSON, [its Lua value, where that differs] }
local SAMPLES = {
    { "int2", "-32768", -32768 },
    { "int8", "9007199254740993", 9007199254740993 },
    { "int8", "-9223372036854775808", math.mininteger },
    { "oid", "4294967295", 4294967295 },
    { "float8", "0.1::float8 + 0.2", 0.1 + 0.2 },
    { "float8", "-123456.789", -123456.789 },
    { "float8", "5e-324", 5e-324 },
    { "float8", "'NaN'", "NaN", "nan" },
    { "float8", "'-Infinity'", "-Infinity", "-inf" },
    { "float4", "1.5", 1.5 },
    { "numeric", "'NaN'", "NaN" },
    { "numeric", "'Infinity'", "Infinity" },
    { "numeric", "12345678901234567890.123456789012", "12345678901234567890.123456789012" },
    { "money", "-1234.56", "-1234.56" },
    { "money", "0.05", "0.05" },
    { "bool", "false", false },
    { "text", [[E'é\t\\N\n\r\b\f\x0b"']], 'é\t\\N\n\r\b\f\v"' },
    { "text", [['\N']], "\\N" },
    { "text", "''", "" },
    { "bytea", [['\x00ff5c']], "AP9c", "\0\255\\" },
    { "jsonb", [['{"n": 9007199254740993}']], { n = 9007199254740993 }, '{"n": 9007199254740993}' },
    { "json", [[E'[1,\n2]']], { 1, 2 }, "[1,\n2]" },
    { "timestamptz", "'2024-02-03 12:00:00.5+02'", "2024-02-03T10:00:00.5Z" },
    { "timestamptz", "'infinity'", "infinity" },
    { "timestamptz", "'0044-03-15 00:00+00 BC'", "0044-03-15 00:00:00+00 BC" },
    { "timestamp", "'20000-01-01'", "20000-01-01T00:00:00" },
    { "timestamp", "'0044-03-15 BC'", "0044-03-15 00:00:00 BC" },
    { "date", "'2024-02-29'", "2024-02-29" },
    { "interval", "'1 year 2 days 03:04:05.6'", "P1Y2DT3H4M5.6S" },
    { "regclass", "'t'", "public.t" },
    { "int2vector", "'1 2'", "1 2" },
    { "tstzrange", "'[2024-02-03 10:00+00,)'", '["2024-02-03 10:00:00+00",)' },
    { "text[]", "'{{p,q},{r,NULL}}'", { { "p", "q" }, { "r", NULL } } },
    { "text[]", "'{}'", {} },
    { "text[]", [[ARRAY['NULL', NULL, '', 'a,b', 'x"y\', '{']::text[] ]], { "NULL", NULL, "", "a,b", 'x"y\\', "{" } },
    { "int4[]", "'[0:1][-1:-1]={{1},{2}}'", { { 1 }, { 2 } } },
    { "box[]", "'{(1,1),(0,0);(2,2),(1,1)}'", { "(1,1),(0,0)", "(2,2),(1,1)" } },
    { "bytea[]", [[ARRAY['\x00ff'::bytea] ]], { "AP8=" }, { "\0\255" } },
    { "money[]", "'{1000.50,-2}'", { "1000.50", "-2.00" } },
    { "jsonb[]", [[ARRAY['{"a": 1}'::jsonb] ]], { { a = 1 } }, { '{"a": 1}' } },
}

-- Prints a change's JSON, then its row with Lua's own view of each value.
local READER = [[
    local json = require("json")
    local function plain(value)
        if type(value) == "table" and value ~= json.null then
            local copy = {}
            for key, item in pairs(value) do copy[key] = plain(item) end
            return next(copy) and copy or "empty"
        elseif type(value) == "string" then
            return ("%q"):format(value):gsub("[\128-\255]", string.byte) .. ""
        end
        return value ~= value and '"nan"' or value == -math.huge and '"-inf"' or value
    end
]]

local function plain(value)
    return load(READER:gsub('require%("json"%)', "...") .. "return plain")(json)(value)
end

-- The row that `insert` writes, as { json, lua }, after checking that it is the same live, in a
-- snapshot and replayed by another host.
local function through_every_path(pg, insert)
    local script = READER .. [[
        local changes = require("cdc").stream("app:pg", load("return " .. arg[1])()):channel()
        require("logger"):info("attached")
        local change = changes:receive()
        if change.after.id == 0 then
            print(json.encode(change.cursor))
            change = changes:receive()
        end
        print(json.encode({ json = change.after, lua = plain(change.after), columns = change.columns }))]]
    local live = pg.app:start_exec(script, { args = { "{}" } }):wait_for("attached")
    pg.db:sql("INSERT INTO t (id) VALUES (0);" .. insert)
    local cursor, row = table.unpack(live:succeed():json())
    pg.db:sql("DELETE FROM t WHERE id = 0")
    assert.same({ row }, pg.app:exec(script, { args = { "{ snapshot = true }" } }):json())
    assert.same({ row }, pg.app:exec(script, { args = { ("{ after = %q }"):format(cursor) } }):json())
    return row
end

local function check_samples(db)
    local columns, values = { "id int PRIMARY KEY", "nothing text" }, { 1, "NULL" }
    local expected = { json = { id = 1, nothing = NULL }, lua = { id = 1 } }
    for index, sample in ipairs(SAMPLES) do
        table.insert(columns, ("c%d %s"):format(index, sample[1]))
        table.insert(values, sample[2])
        expected.json["c" .. index], expected.lua["c" .. index] = sample[3], plain(sample[4] or sample[3])
    end
    db:sql(("CREATE TABLE t (%s)"):format(table.concat(columns, ", ")))
    local row = through_every_path(fixture.new(db), ("INSERT INTO t VALUES (%s)"):format(table.concat(values, ", ")))
    assert.same(expected, { json = row.json, lua = row.lua })
end

describe("a Postgres value", function()
    it("is exact, and the same in a snapshot, live and replayed, in Lua and JSON", function()
        check_samples(postgres.database())
    end)

    it("is the same whatever the database sets", function()
        local db = postgres.database()
        for _, setting in ipairs({
            "bytea_output = 'escape'", "DateStyle = 'SQL, DMY'", "IntervalStyle = 'sql_standard'",
            "TimeZone = 'Asia/Kathmandu'", "extra_float_digits = -5", "quote_all_identifiers = on",
            "client_encoding = 'SJIS'", "search_path = 'public', 'pg_catalog'",
            "default_transaction_isolation = 'serializable'", "idle_in_transaction_session_timeout = '1ms'",
        }) do
            db:sql(("ALTER DATABASE %s SET %s"):format(db.name, setting))
        end
        check_samples(db)
    end)

    it("of every built-in type is the same alone and in its array", function()
        local db = postgres.database()
        -- Each type gets the first of these texts that it accepts.
        db:sql([[
            CREATE TABLE t (id int PRIMARY KEY);
            CREATE TABLE chosen (name text, literal text);
            DO $$ DECLARE kind record; candidate text; BEGIN
                FOR kind IN SELECT oid::regtype AS name, typname FROM pg_type
                    WHERE oid < 10000 AND typarray <> 0 AND typtype IN ('b', 'r', 'm') AND typname <> 'gtsvector'
                LOOP
                    FOREACH candidate IN ARRAY ARRAY['1', '2024-02-03 10:00', '10.0.0.1', '(1,2)', '((0,0),(1,1))',
                        '<(0,0),1>', 'empty', '{}', '08:00:2b:01:02:03', '0/1', '1:1:', 'postgres=r/postgres',
                        'a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11', NULL]
                    LOOP BEGIN
                        EXECUTE format('SELECT %L::%s', candidate, kind.name);
                        EXECUTE format('ALTER TABLE t ADD %I %s, ADD %I %2$s[]',
                            kind.typname, kind.name, kind.typname || '[]');
                        INSERT INTO chosen VALUES (kind.name, candidate);
                        EXIT;
                    EXCEPTION WHEN OTHERS THEN END; END LOOP;
                END LOOP;
            END $$]])
        assert.equal("", db:sql("SELECT name FROM chosen WHERE literal IS NULL"))
        local values = db:sql([[SELECT string_agg(format('%L::%s, ARRAY[%1$L::%2$s, NULL]', literal, name), ',')
            FROM chosen]])
        values = values:gsub("ARRAY%['1'::(%w+vector), NULL%]", function(name)
            return name ~= "tsvector" and ("'{1,NULL}'::%s[]"):format(name) or nil
        end)
        local row = through_every_path(fixture.new(db), ("INSERT INTO t VALUES (1, %s)"):format(values))
        assert.is_true(#row.columns > 140)
        for index = 2, #row.columns, 2 do
            local name = row.columns[index].name
            assert.same({ row.json[name], NULL }, row.json[name .. "[]"], name)
        end
    end)

    it("of a type that was created while streaming has its base type's form", function()
        local db = postgres.database()
        db:sql("CREATE TABLE t (id int PRIMARY KEY)")
        local pg = fixture.new(db):start()
        db:sql([[BEGIN;
            CREATE TYPE mood AS ENUM ('good', 'so so');
            CREATE DOMAIN whole AS int; CREATE DOMAIN positive AS whole; CREATE DOMAIN pair AS positive[];
            ALTER TABLE t ADD m mood, ADD ms mood[], ADD p positive, ADD pairs pair[];
            INSERT INTO t VALUES (1, 'good', '{"so so"}', 7, '{"{1,2}","{3}"}');
            COMMIT]])
        local change = pg:journal(1)[1]
        assert.same({ id = 1, m = "good", ms = { "so so" }, p = 7, pairs = { { 1, 2 }, { 3 } } }, change.after)
        assert.same({ "ms", "mood[]" }, { change.columns[3].name, change.columns[3].type })
    end)

    it("of a type that has since been dropped still has its form", function()
        local db = postgres.database()
        db:sql("CREATE TABLE t (id int PRIMARY KEY)")
        local pg = fixture.new(db):start()
        pg:stop()
        db:sql([[
            CREATE TYPE mood AS ENUM ('good'); CREATE DOMAIN blob AS bytea;
            ALTER TABLE t ADD m mood, ADD ms mood[], ADD b blob;
            INSERT INTO t VALUES (1, 'good', '{good}', '\x00');
            DROP TYPE mood CASCADE; DROP DOMAIN blob CASCADE]])
        assert.same({ id = 1, m = "good", ms = { "good" }, b = "AA==" }, pg:start():journal(1)[1].after)
    end)

    it("of money has its point in place in any currency", function()
        local locales = files.temporary_folder()
        process.output({ "chmod", "755", locales })
        for _, name in ipairs({ "ja_JP", "ar_KW" }) do
            process.output({ "localedef", "-i", name, "-f", "UTF-8", ("%s/%s.UTF-8"):format(locales, name) })
        end
        process.output({ "cp", "-r", "/usr/lib/locale/C.utf8", locales })
        local server = postgres.start({ env = { LOCPATH = locales } })
        for name, amount in pairs({ ja_JP = "-1234", ar_KW = "-1234.560" }) do
            local db = server:database()
            db:sql(("ALTER DATABASE %s SET lc_monetary = '%s.UTF-8'"):format(db.name, name))
            db:sql("CREATE TABLE t (id int PRIMARY KEY, m money)")
            local pg = fixture.new(db, { slot_name = name:lower() })
            assert.equal(amount, through_every_path(pg, ("INSERT INTO t VALUES (1, %s)"):format(amount)).json.m)
        end
    end)

    for _, case in ipairs({
        { "LATIN1", "é", [[E'\xe9']], "é" },
        { "EUC_JP", "表", "'表'", "表" },
        { "WIN1252", "€", [[E'\x80\x81']], "€\129" },
        { "SQL_ASCII", "é", [[E'\xff']], "\255" },
    }) do
        local encoding, name, literal, text = table.unpack(case)
        it(("is UTF-8, as far as it can be, from a database in %s"):format(encoding), function()
            local db = postgres.database(("ENCODING '%s' LOCALE 'C'"):format(encoding))
            db:sql(('CREATE TABLE t (id int PRIMARY KEY, "%s" text, list text[])'):format(name))
            local insert = ("INSERT INTO t SELECT 1, v, ARRAY[v] FROM convert_from(%s::bytea, '%s') v"):format(
                literal:gsub("^E'(.*)'$", function(hex) return "'\\x" .. hex:gsub("\\x", "") .. "'" end), encoding)
            local row = through_every_path(fixture.new(db), insert)
            assert.same({ id = 1, [name] = plain(text), list = { plain(text) } }, row.lua)
            assert.truthy(utf8.len(row.json[name]))
        end)
    end

    it("of 50 MB is delivered whole, as is a row of 1,500 columns", function()
        local db = postgres.database()
        db:sql([[SELECT format('CREATE TABLE t (id int PRIMARY KEY, big text, %s)',
            string_agg(format('c%s int2 DEFAULT %1$s', i), ',')) FROM generate_series(1, 1498) i \gexec]])
        local app = fixture.new(db).app
        local script = [[
            local changes = require("cdc").stream("app:pg", { snapshot = arg[1] ~= nil }):channel()
            require("logger"):info("attached")
            local change = changes:receive()
            print(#change.columns, change.after.c1498, change.after.big == ("0123456789"):rep(5000000))]]
        local live = app:start_exec(script):wait_for("attached")
        db:sql("INSERT INTO t VALUES (1, repeat('0123456789', 5000000))")
        assert.equal("1500\t1498\ttrue\n", live:succeed().stdout)
        assert.equal("1500\t1498\ttrue\n", app:exec(script, { args = { "snapshot" } }).stdout)
    end)
end)

-- { type, random values of it, its edge cases }
local BINARY = {
    { "bool", "random() < 0.5", "" },
    { "int2", "random() * 65534 - 32767", "-32768,32767" },
    { "int4", "random() * 4e9 - 2e9", "-2147483648,2147483647" },
    { "int8", "(random() - 0.5) * 10 ^ (i % 20)", "-9223372036854775808,9223372036854775807" },
    { "oid", "(random() * 4e9)::int8", "0,4294967295" },
    { "float8", "(random() - 0.5) * 10 ^ (i % 600 - 300)", "NaN,-NaN,Infinity,-Infinity,-0,5e-324,0.1,1e15" },
    { "numeric", "round(((random() - 0.5) * 10 ^ (i % 41 - 20))::numeric, i % 23 - 3)",
        "NaN,Infinity,-Infinity,0,0.000,-0.00001,10000,1e40,1e-40,9999.9999,100000000.00000001" },
    { "numeric(12, 2)", "random() * 10 ^ (i % 10)", "0" },
    { "date", "date '2000-01-01' + ((random() - 0.5) * 10 ^ (i % 7))::int",
        "infinity,-infinity,4714-11-24 BC,5874897-12-31,0001-01-01,0001-12-31 BC,0001-02-29 BC,1900-03-01,2000-02-29" },
    { "timestamp", "timestamp '2000-01-01' + (random() - 0.5) * 10 ^ (i % 12) * interval '1 s'",
        "infinity,-infinity,4714-11-24 BC,294276-12-31 23:59:59.999999,"
            .. "1999-12-31 23:59:59.9,0999-01-01 00:00:00.00001" },
    { "timestamptz", "timestamptz '1970-01-01' + (random() - 0.5) * 10 ^ (i % 12) * interval '1 s'",
        "infinity,-infinity,0044-03-15 10:00:00.5+00 BC,20000-01-01 00:00+05:45" },
    { "uuid", "md5(random()::text)", "00000000-0000-0000-0000-000000000000" },
    { "bytea", "substr(sha256(i::text::bytea), 1, i % 32)", "" },
    { "text", "repeat('é\\\"{', i % 4)", "NULL, " },
    { "varchar(5)", "i", "" },
    { "char(5)", "i", "" },
    { "name", "i", "" },
    { "json", "format('{\"é\":  %s}', random())", "null" },
    { "jsonb", "format('[%s, \"é\"]', random())", "null" },
    { "mood", "CASE WHEN i % 2 = 0 THEN 'good' ELSE 'so é' END", "" },
    { "whole", "i", "" },
    { "pair", "CASE WHEN i % 2 = 0 THEN '{}' ELSE '[0:1][2:3]={{1,NULL},{3,4}}' END", "" },
}

describe("a Postgres value in a backlog", function()
    local server
    lazy_setup(function() server = postgres.start({ settings = { log_statement = "all" } }) end)

    -- Runs `sql` while one source streams and another is stopped. The second then reads it in windows, and must
    -- give the same text. Returns the `binary` option of each attempt at windows.
    local function compare_with_stream(db, sql, count)
        local windows = fixture.new(db, { slot_name = db.name }):start()
        windows:stop()
        local stream = fixture.new(db, { slot_name = db.name .. "_live" }):start()
        db:sql(sql)
        local function rows(pg)
            pg:catch_up()
            local tail, found = pg:tail({ "--since", "2000-01-01" }), {}
            for index, line in ipairs(tail:wait_lines(count)) do
                found[index] = assert(line:match('"after":(.*),"source":'))
            end
            return found
        end
        local expected = rows(stream)
        db:sql("SELECT pg_switch_wal(); CHECKPOINT; SELECT pg_switch_wal(); CHECKPOINT")
        for index, row in ipairs(rows(windows:start())) do
            assert.equal(expected[index], row)
        end
        local options = {}
        local request = "statement: [^\n]-peek_binary_changes%('" .. db.name .. "'[^\n]-'binary', '(%a+)'"
        for option in server.process.stderr:gmatch(request) do
            options[#options + 1] = option
        end
        return table.concat(options, " ")
    end

    for _, encoding in ipairs({ "UTF8", "LATIN1" }) do
        it("is the same in its binary form as in its text, from a database in " .. encoding, function()
            local db = server:database(("ENCODING '%s' LOCALE 'C'"):format(encoding))
            local columns, values = {}, {}
            for index, kind in ipairs(BINARY) do
                local name, any, edges = table.unpack(kind)
                local value = ("coalesce((string_to_array('%s', ','))[i]::%s, (%s)::%s)"):format(edges, name, any, name)
                columns[index] = ("c%d %s, a%d %s[]"):format(index, name, index, name)
                values[index] = ("%s, ARRAY[%s, NULL]::%s[]"):format(value, value, name)
            end
            db:sql(([[CREATE TYPE mood AS ENUM ('good', 'so é'); CREATE DOMAIN whole AS int;
                CREATE DOMAIN pair AS whole[];
                CREATE TABLE t (id int PRIMARY KEY, %s)]]):format(table.concat(columns, ", ")))
            local insert = ("SELECT setseed(%f); INSERT INTO t SELECT i, %s FROM generate_series(1, 1500) i"):format(
                random.new():float(), table.concat(values, ", "))
            assert.equal("on", compare_with_stream(db, insert, 1500))
        end)
    end

    it("is read as text if its table has a type whose binary form differs", function()
        local db = server:database()
        db:sql("CREATE TABLE t (id int PRIMARY KEY, ratio real)")
        assert.equal("off", compare_with_stream(db, "INSERT INTO t VALUES (1, 0.1)", 1))
    end)

    it("is read again as text if its column had such a type, and is gone", function()
        local db = server:database()
        db:sql("CREATE TABLE t (id int PRIMARY KEY); CREATE TYPE place AS (x int, y int)")
        local pg = fixture.new(db, { slot_name = "gone" }):start()
        pg:stop()
        db:sql([[BEGIN; INSERT INTO t VALUES (1); ALTER TABLE t ADD p place; INSERT INTO t VALUES (2, '(3,4)'); COMMIT;
            DROP TYPE place CASCADE; SELECT pg_switch_wal(); CHECKPOINT; SELECT pg_switch_wal(); CHECKPOINT]])
        local changes = pg:start():journal(2)
        assert.same({ 2, { id = 1 }, { id = 2, p = "(3,4)" } }, { #changes, changes[1].after, changes[2].after })
        assert.matches("'gone'[^\n]-'binary', 'on'.*'gone'[^\n]-'binary', 'off'", server.process.stderr)
    end)
end)
