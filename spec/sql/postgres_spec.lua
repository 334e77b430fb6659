local harness = require("spec.sql.harness")
local postgres = require("spec.support.postgres")
local project = require("spec.support.project")
local samples = require("spec.sql.samples")
local wait = require("spec.support.wait")

local function project_on(db)
    return project.new({ { name = "db", kind = "db.sql.postgres", url = db.url } })
end

describe("sql on a Postgres server", function()
    it("writes back every value that it reads, whatever the database's formats", function()
        local app, db = harness.new("postgres")
        db:sql(samples.types .. samples.create .. samples.insert .. "CREATE TABLE copy (LIKE samples);")
        db:sql(("ALTER DATABASE %s SET bytea_output = 'escape'"):format(db.name))
        db:sql(("ALTER DATABASE %s SET DateStyle = 'SQL, DMY'"):format(db.name))
        harness.run(app, [[
            local names = { "]] .. table.concat(samples.columns, '", "') .. [[" }
            for _, row in ipairs(assert(db:query("SELECT * FROM samples"))) do
                local params, marks = {}, {}
                for i, name in ipairs(names) do
                    params[i], marks[i] = row[name], "$" .. i
                end
                assert(db:execute("INSERT INTO copy VALUES (" .. table.concat(marks, ",") .. ")", params))
            end
        ]])
        assert.equal(samples.count, db:value("SELECT count(*) FROM copy"))
        assert.equal(db:sql("SELECT * FROM samples ORDER BY id"), db:sql("SELECT * FROM copy ORDER BY id"))
    end)

    it("gives values in the forms that changes have", function()
        local run = harness.run(harness.new("postgres"), [[
            print(json.encode(assert(db:query([=[SELECT 1.50 AS n, '-1234.56'::money AS m, '\x00ff'::bytea AS b,
                '{"a": 1}'::jsonb AS j, '2024-02-03 12:00:00.5+02'::timestamptz AS t, 'NaN'::float8 AS f,
                '{{1},{NULL}}'::int[] AS a]=]))[1]))
            assert(db:execute("INSERT INTO t VALUES ($1, $2) RETURNING id", { 7.0, 1.5 }).last_insert_id == 7)
            assert(#db:query("SELECT FROM t WHERE id = ANY($1)", { { 6, 7 } }) == 1)
            assert(db:query("SELECT $1::jsonb AS j", { { 1, "a" } })[1].j == '[1, "a"]')
            fails("INVALID", db:query("SELECT $1::text", { "a\0b" }))
            fails("INVALID", db:query("SELECT $1::int", { { 1 } }))
            fails("INVALID", db:execute("COPY t TO STDOUT"))
            assert(count() == 1)
        ]])
        assert.equal(
            '{"n":"1.50","m":"-1234.56","b":"AP8=","j":{"a": 1},"t":"2024-02-03T10:00:00.5Z","f":"NaN",'
                .. '"a":[[1],[null]]}\n',
            run.stdout
        )
    end)

    it("speaks UTF-8 to a database in another encoding", function()
        local db = postgres.database("ENCODING 'LATIN1' LOCALE 'C'")
        harness.run(project_on(db), [[
            local row = assert(db:query("SELECT length($1 || 'é') AS é, $1::text AS v", { "ü" }))[1]
            assert(row["é"] == 2 and row.v == "ü")
            fails("INVALID", db:query("SELECT $1::text", { "€" }))
        ]])
    end)

    it("follows a change of schema under a cached statement", function()
        local app, db = harness.new("postgres")
        local script = app:start_exec(harness.prelude .. [[
            local function read() return assert(db:query("SELECT * FROM t"))[1] end
            assert(db:execute("INSERT INTO t VALUES (1, 'a')") and read().v == "a")
            print("cached")
            while not read().outside do time.sleep("10ms") end
            assert(db:execute("ALTER TABLE t ADD inside int DEFAULT 3"))
            assert(assert(db:begin()):query("SELECT * FROM t")[1].inside == 3)
            for i = 1, 300 do assert(db:query("SELECT " .. i)) end
            assert(db:query("SELECT count(*) AS n FROM pg_prepared_statements")[1].n < 200)
            assert(db:execute("DISCARD ALL") and db:query("SELECT 300"))
        ]]):wait_for("cached")
        db:sql("ALTER TABLE t ADD outside int DEFAULT 2")
        script:succeed()
    end)

    it("does not call a failed transaction committed", function()
        harness.run(harness.new("postgres"), [[
            local tx = assert(db:begin())
            assert(tx:execute("INSERT INTO t VALUES (1, 'a')") and not tx:query("SELECT 1 / 0"))
            assert(not tx:commit() and count() == 0)
        ]])
    end)

    it("refuses to wait for a lock or a connection that can never come", function()
        harness.run(harness.new("postgres", { pool = { max_open = 2, max_idle = 1 } }), [[
            local tx = assert(db:begin())
            assert(tx:execute("INSERT INTO t VALUES (1, 'a')") and count() == 0)
            assert(fails("CONFLICT", db:execute("INSERT INTO t VALUES (1, 'b')")):details().code == "DEADLOCK")
            local step = channel.new(2)
            coroutine.spawn(function()
                local other = assert(db:begin())
                step:send(true)
                step:send(count())
                other:rollback()
            end)
            step:receive()
            time.sleep("1ms")
            fails("CONFLICT", db:query("SELECT 1"))
            assert(tx:commit() and step:receive() == 1)
        ]])
    end)

    it("fails retryably while the server is down, and heals", function()
        local server = postgres.start()
        local db = server:database()
        db:sql("CREATE TABLE t (id int)")
        local script = project_on(db):start_exec(harness.prelude .. [[
            local tx = assert(db:begin())
            assert(tx:execute("INSERT INTO t VALUES (1)"))
            print("connected")
            while db:query("SELECT 1") do time.sleep("10ms") end
            assert(fails("UNAVAILABLE", db:query("SELECT 1")):retryable())
            print("down")
            while not db:query("SELECT 1") do time.sleep("10ms") end
            assert(fails("UNAVAILABLE", tx:execute("INSERT INTO t VALUES (2)")):retryable())
            assert(fails("UNAVAILABLE", tx:commit()):retryable() and count() == 0)
        ]]):wait_for("connected")
        server:stop("fast")
        script:wait_for("down")
        server:start()
        script:succeed()
    end)

    it("cancels a running statement when the host stops", function()
        local app, db = harness.new("postgres")
        local sleeping = "SELECT count(*) FROM pg_stat_activity WHERE wait_event = 'PgSleep'"
            .. " AND datname = current_database()"
        local script = app:start_exec(harness.prelude .. 'db:query("SELECT pg_sleep(600)")')
        wait.eventually(function()
            return db:value(sleeping) == 1
        end)
        script:stop()
        wait.eventually(function()
            return db:value(sleeping) == 0
        end)
    end)
end)
