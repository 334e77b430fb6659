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

    it("names a value that it cannot send, and adds no row", function()
        local app = harness.new("postgres")
        harness.run(app, [[
            local tx <close> = assert(db:begin())
            assert(tx:savepoint("here"))
            local err = fails("INVALID", tx:copy("t", { { id = 1 }, { id = 2, v = "\0" } }, { "id", "v" }))
            assert(err:message():find("^row 2, column v: .* zero byte"), err)
            assert(tx:rollback_to("here") and tx:commit() and count() == 0)
        ]]):succeed()
    end)
end)
