local harness = require("spec.sql.harness")
local samples = require("spec.sql.samples")

for _, engine in ipairs(harness.engines) do
    describe("writing in bulk on " .. engine, function()
        local app, outside
        before_each(function()
            app, outside = harness.new(engine)
        end)

        it("copies rows, whatever their text holds", function()
            harness.run(app, [[
                local rows = { { n = 1, v = "a\tb\nc\r\\N\n\\.\n" }, { n = 2 }, { n = 3, v = ("é"):rep(100000) } }
                local tx <close> = assert(db:begin())
                assert(assert(tx:copy("t", rows, { "n", "v" }, { "id", "v" })).rows_affected == 3)
                assert(assert(tx:copy("t", {}, { "id" })).rows_affected == 0)
                for i, row in ipairs(assert(tx:query("SELECT * FROM t ORDER BY id"))) do
                    assert(row.id == rows[i].n and row.v == rows[i].v)
                end
                assert(tx:commit())
            ]]):succeed()
            assert.equal(3, outside:value("SELECT count(*) FROM t"))
        end)

        it("runs a pipeline in order, and names the step that fails", function()
            harness.run(app, [[
                local insert = "INSERT INTO t VALUES ($1, $2)"
                local tx <close> = assert(db:begin())
                for round = 1, 2 do -- the second finds its statements prepared
                    assert(assert(tx:pipeline({
                        "DELETE FROM t",
                        { insert, { 1, "a" } },
                        { insert, rows = { { id = 2, v = "b" } }, fields = { "id", "v" } },
                        "SAVEPOINT here",
                        { copy = "t", rows = { { id = 3 } }, fields = { "id" } },
                        "UPDATE t SET v = 'c' WHERE id = 3; SAVEPOINT here",
                    })).rows_affected == (round == 1 and 4 or 7))
                end
                for _, wrong in ipairs({
                    { insert, { 1, "again" } },
                    { insert, { 9, print } },
                    { insert, { 9, "x", "y" } },
                    "INSERT INTO t VALUES (1)",
                    { copy = "t", rows = { { id = 9 }, { id = 1 } }, fields = { "id" } },
                    { copy = "t", rows = { 9 }, fields = { "id" } },
                    { copy = "t", rows = { { no = 9 } }, fields = { "no" } },
                    7,
                }) do
                    local _, err = tx:pipeline({ "SAVEPOINT here", { insert, { 4 } }, wrong, { insert, { 5 } } })
                    assert(err and err:details().step == "3", tostring(err))
                    assert(tx:pipeline({ "ROLLBACK TO SAVEPOINT here", "RELEASE SAVEPOINT here" }))
                end
                local err = fails("INVALID", tx:pipeline({ "COMMIT", { insert, { 6 } } }))
                assert(err:details().step == "2")
            ]]):succeed()
            assert.equal("1|a\n2|b\n3|c", outside:sql("SELECT * FROM t ORDER BY id"))
        end)
    end)
end

describe("COPY on Postgres", function()
    it("writes back every value that a query gives", function()
        local app, outside = harness.new("postgres")
        outside:sql(samples.types .. samples.create .. samples.insert .. "CREATE TABLE again (LIKE samples)")
        harness.run(app, [[
            local fields = {}
            for i, row in ipairs(assert(db:query(
                "SELECT attname FROM pg_attribute WHERE attrelid = 'samples'::regclass AND attnum > 0"))) do
                fields[i] = row.attname
            end
            local rows = assert(db:query("SELECT * FROM samples"))
            local tx <close> = assert(db:begin())
            assert(tx:copy("again", rows, fields))
            assert(tx:commit())
        ]]):succeed()
        local query = "SELECT each::text FROM %s each ORDER BY 1"
        assert.equal(outside:sql(query:format("samples")), outside:sql(query:format("again")))
    end)

    -- Each value goes alone, since one that has no binary form sends other rows as text too.
    it("stores or refuses each value in the binary format as it does in text", function()
        local app, outside = harness.new("postgres")
        outside:sql("CREATE TYPE mood AS ENUM ('sad'); CREATE DOMAIN positive AS numeric(6, 2) CHECK (VALUE > 0)")
        harness.run(app, [[
            local integers = { 0, -1, 32767, -32769, 1 << 31, -1 << 31, math.mininteger, "7", 1.5, true }
            local numerics = { "0", "-0.00", "1.005", "-12345.678900", "0.00001", "10000", "007", "1.", ".5", "-",
                "", "1e3", "NaN", "1 ", "1.2.3", ("9"):rep(70) .. "." .. ("0"):rep(33) .. "1", 5 }
            local texts = { "", "sad", "é\t\\N\n", "abcd", "abc  ", "\0", "\xff", '{"a": 1.50}', 1, false }
            local moments = { "infinity", "2024-02-03T10:00:00+02:00", "2024-02-03T10:00:00.Z", "2024-02-03T" }
            for _, day in ipairs({ "0001-01-01", "0000-01-01", "1900-02-29", "1999-12-31", "2000-02-29", "2023-02-29",
                "2024-03-01", "2024-04-31", "2024-13-01", "2024-00-10", "9999-12-31", "0044-03-15 BC" }) do
                for _, time in ipairs({ "", "T00:00:00", "T23:59:59.999999Z", "T01:02:03.5", "T01:02:03Z",
                    "T24:00:00Z", "T01:60:00", "T01:02:03.1234567Z" }) do
                    moments[#moments + 1] = day .. time
                end
            end
            local uuid = "00112233-4455-6677-8899-aabbccddeeff"
            local cases = {
                int2 = integers, int4 = integers, int8 = integers, boolean = integers, oid = integers,
                float8 = { 0.1, -0.0, 1 / 0, 0 / 0, 5e-324, 3, "1.5" }, real = { 0.1 },
                numeric = numerics, positive = numerics, money = { "1.50" },
                text = texts, ["varchar(3)"] = texts, ["char(3)"] = texts, json = texts, jsonb = texts, mood = texts,
                bytea = texts, date = moments, timestamp = moments, ["timestamptz(2)"] = moments, timestamptz = moments,
                uuid = { uuid, uuid:upper(), (uuid:gsub("-", "+")), (uuid:gsub("f", "g")) },
                aclitem = {}, ["int[]"] = { { 1 }, "{2}" },
            }
            local tx <close> = assert(db:begin())
            assert(tx:execute("SET LOCAL timezone = 'Asia/Tokyo'"))
            local function stored(value, binary)
                assert(tx:savepoint("here"))
                local row = tx:pipeline({ { copy = "one", rows = { { v = value } }, fields = { "v" },
                    binary = binary } })
                    and assert(tx:query("SELECT one::text FROM one"))[1]
                assert(tx:rollback_to("here") and tx:release("here"))
                return row and row.one or "refused"
            end
            for type, values in pairs(cases) do
                assert(tx:execute(("DROP TABLE IF EXISTS one; CREATE TABLE one (v %s)"):format(type)))
                assert(stored(nil, true) == "()", type)
                for _, value in ipairs(values) do
                    local text, binary = stored(value, false), stored(value, true)
                    assert(text == binary, ("%s as %s: %s in text, %s in binary"):format(value, type, text, binary))
                end
            end
        ]]):succeed()
    end)

    it("goes on in text from a row that has no binary form", function()
        local app, outside = harness.new("postgres")
        outside:sql("CREATE TABLE one (n int, v numeric, query text DEFAULT current_query())")
        harness.run(app, [[
            local rows = {}
            for n = 1, 9000 do
                rows[n] = { n = n, v = n == 7001 and "NaN" or n .. ".50" }
            end
            local step = { copy = "one", rows = rows, fields = { "n", "v" }, binary = true }
            local tx <close> = assert(db:begin())
            assert(assert(tx:pipeline({ step })).rows_affected == 9000 and tx:savepoint("here"))
            rows[8000].v = "\0"
            local err = fails("INVALID", tx:pipeline({ "SAVEPOINT there", step }))
            assert(err:message():find("row 8000, column v") and err:details().step == "2", err)
            assert(tx:rollback_to("here") and tx:commit())
        ]]):succeed()
        assert.equal("9000|7000|8999", outside:sql([[SELECT count(DISTINCT n),
            count(*) FILTER (WHERE query LIKE '%binary%'), count(*) FILTER (WHERE v = n + 0.5) FROM one]]))
    end)

    it("uses the binary format only for the types that the columns have now", function()
        local app, outside = harness.new("postgres")
        outside:sql([[CREATE TABLE one (v int8, query text DEFAULT current_query());
            CREATE FUNCTION retype() RETURNS void LANGUAGE plpgsql
                AS 'BEGIN ALTER TABLE one ALTER v TYPE float8; END']])
        harness.run(app, [[
            for v = 1, 2 do
                local tx <close> = assert(db:begin())
                local step = { copy = "one", rows = { { v = v } }, fields = { "v" }, binary = true }
                assert(assert(tx:pipeline({ step })).rows_affected == 1)
                assert(tx:query("SELECT retype()")) -- the module cannot see a change that a function makes
                assert(tx:commit())
            end
        ]]):succeed()
        assert.equal("1|t\n2|f", outside:sql("SELECT v, query LIKE '%binary%' FROM one ORDER BY v"))
    end)

    it("names a value that it cannot send, and adds no row", function()
        local app = harness.new("postgres")
        harness.run(app, [[
            local tx <close> = assert(db:begin())
            assert(tx:savepoint("here"))
            local err = fails("INVALID", tx:copy("t", { { id = 1 }, { id = 2, v = "\0" } }, { "id", "v" }))
            assert(err:message():find("^row 2, column v: .* zero byte"), err)
            assert(tx:rollback_to("here"))
            fails("INVALID", tx:copy("t", { { id = 1, v = "\xff" } }, { "id", "v" }))
            assert(tx:rollback_to("here") and tx:commit() and count() == 0)
        ]]):succeed()
    end)
end)
