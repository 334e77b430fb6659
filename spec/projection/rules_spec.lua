local fixture = require("spec.projection.fixture")
local postgres = require("spec.support.postgres")
local proxy = require("spec.support.proxy")
local wait = require("spec.support.wait")

local POINTS = "SELECT * FROM mat_points ORDER BY 1"
local SCRIPTED = "SELECT * FROM mat_scripted ORDER BY 1"

local function scripted(engine, parts, fields)
    return fixture.new(engine, { projections = { s = fixture.scripted(parts, fields) } })
end

local function await_error(rig, text, name)
    wait.passes(function()
        assert.matches(text, rig:entry(name).error, 1, true)
    end)
end

local function await_failures(rig, count)
    return wait.eventually(function()
        local entry = rig:entry()
        assert.equal(count, entry.failed)
        return entry.failures
    end)
end

describe("a projection's script has no transport code:", function()
    it("it cannot require cdc, or anything else that reaches outside", function()
        for _, module in ipairs({ "cdc", "http_client", "fs" }) do
            local rig = scripted("sqlite", { top = ("require(%q)"):format(module) }):start()
            await_error(rig, ("module '%s' is not allowed"):format(module))
        end
        await_error(scripted("sqlite", { top = 'assert(require("sql").get("app:db"))' }):start(), "db.get")
    end)

    it("it has no lifecycle hooks", function()
        await_error(scripted("sqlite", { more = "init = function() end" }):start(), "no lifecycle hooks")
    end)
end)

describe("a projection declares its identity and sources:", function()
    local function refused(text, projections, source)
        local rig = fixture.new("sqlite", { projections = projections, source = source })
        local run = rig.app:run({ "run" }, { env = { GROUP = "g" } })
        assert.equal(2, run.code)
        assert.matches(text, run.stderr, 1, true)
    end

    it("the manifest is refused otherwise", function()
        refused("${", { a = fixture.points({ group_id = "${env:GROUP}" }) })
        refused("${", { a = fixture.points({ tables = { ledger = "${env:GROUP}" } }) })
        refused("tables", { a = { key = "id", query = "SELECT $1" } })
        refused("no wildcards", { a = fixture.points({ tables = { ["main.*"] = "user_id" } }) })
        local one = fixture.points({ group_id = "one" })
        refused("already has the group_id one", { a = one, b = one })
        refused("not captured", { a = fixture.points({ tables = { other = "user_id" } }) })
        refused("own output", { a = fixture.points({ tables = { ["main.mat_a"] = "user_id" } }) })
        refused("must begin with mat_", { a = fixture.scripted({}, { output = "ledger" }) })
        refused("is masked", { a = fixture.points() }, { mask = { ledger = { "user_id" } } })
        refused("either `query`", { a = fixture.scripted({}, { query = "SELECT $1" }) })
    end)

    it("a table that its source's publication leaves out is refused", function()
        local rig = fixture.new("postgres", {})
        rig.db:sql("CREATE TABLE other (id int PRIMARY KEY); CREATE PUBLICATION some_tables FOR TABLE other")
        rig.source.tables, rig.source.publication = nil, "some_tables"
        await_error(rig:configure({ points = fixture.points() }):start(), "ledger is not captured")
    end)

    it("the checkpoint follows the group_id, not the entry's name", function()
        local fields = fixture.scripted({ recompute = "print(user)" }, { group_id = "kept" })
        local rig = fixture.new("sqlite", { projections = { before = fields } })
        rig.db:sql("INSERT INTO ledger VALUES (1, 1, 10)")
        rig:start_filled().host:stop():succeed()
        rig.db:sql("INSERT INTO ledger VALUES (2, 2, 5)")
        rig:configure({ after = fields }):start():await(SCRIPTED, "1|10\n2|5")
        assert.same({ "2" }, rig.host:wait_lines(1))
    end)
end)

for _, engine in ipairs(fixture.engines) do
    describe("on " .. engine .. ",", function()
        it("deriving cannot write, even if it ignores the error, and may name no targets", function()
            local rig = scripted(engine, {
                derive = [[
                    local write = "INSERT INTO mat_scripted VALUES (99, 0) RETURNING 1"
                    if row.user_id % 10 == 1 then db:execute(write) end
                    if row.user_id % 10 == 2 then db:query("WITH w AS (SELECT 1) " .. write) end
                    if row.user_id % 10 == 3 then db:query("COMMIT") db:query(write) end
                    if row.user_id % 10 <= 4 then return {} end
                    assert(db:query("SELECT 1"))
                ]],
            })
            local rows = [[INSERT INTO ledger SELECT %d + column1, %d + column1, 1
                           FROM (VALUES (1), (2), (3), (4), (5)) v]]
            rig.db:sql(rows:format(0, 0))
            rig:start_filled().db:sql(rows:format(10, 10))
            rig:await(SCRIPTED, "5|1\n15|1")
            for _, failure in ipairs(await_failures(rig, 6)) do
                assert.matches("read-only", failure.error, 1, true)
            end
        end)

        it("recomputing gets only an identity, once for each target, inside a transaction", function()
            local rig = scripted(engine, {
                derive = "do return { row.user_id, 1, 1.0 } end",
                recompute = [[
                    print(json.encode({ user, ... }))
                    if user == 3 then
                        assert(db:execute("INSERT INTO mat_scripted VALUES (99, 0)"))
                        assert(db:execute("COMMIT"))
                    end
                ]],
            }, { retry = { initial_delay = "1h" } }):start_filled()
            rig.db:sql("INSERT INTO ledger VALUES (1, 1, 1), (2, 1, 1), (3, 2, 1), (4, 1, 1), (5, 3, 1)")
            rig:await(SCRIPTED, "1|3\n2|1")
            assert.same({ "[1]", "[2]", "[3]" }, rig.host:wait_lines(3))
        end)

        it("verify names the targets that drifted, changes nothing, and rebuild repairs them", function()
            local rig = fixture.new(engine, { projections = { points = fixture.points(), s = fixture.scripted({}) } })
            rig.db:sql("INSERT INTO ledger VALUES (1, 1, 1), (2, 2, 2), (3, 3, 3), (4, 4, 4)")
            rig:start_filled().host:stop():succeed()
            for name, output in pairs({ points = "mat_points", s = "mat_scripted" }) do
                local rows = "SELECT * FROM " .. output .. " ORDER BY 1"
                rig:command("verify", name):succeed()
                rig.db:sql("UPDATE " .. output .. " SET total = 0 WHERE user_id = 2")
                rig.db:sql("DELETE FROM " .. output .. " WHERE user_id = 4")
                local run = rig:command("verify", name)
                assert.equal(1, run.code)
                local named = {}
                for id in run.stderr:gmatch("target %D*(%d)%S* has drifted") do
                    named[#named + 1] = id
                end
                table.sort(named)
                assert.same({ "2", "4" }, named)
                assert.equal("1|1\n2|0\n3|3", rig.db:sql(rows))
                rig:command("rebuild", name):succeed()

                rig.db:sql("INSERT INTO " .. output .. " VALUES (9, 9)")
                assert.matches("has drifted", rig:command("verify", name).stderr)
                rig:command("rebuild", name):succeed()
                assert.equal("1|1\n2|2\n3|3\n4|4", rig.db:sql(rows))
            end
        end)

        it("readers see the old output until a rebuild is whole", function()
            local rig = scripted(engine, {
                top = "local runs = 0",
                recompute = [[
                    runs = runs + 1
                    if runs == 2 then print("halfway") require("time").sleep("1h") end
                ]],
            })
            rig.db:sql("INSERT INTO ledger VALUES (1, 1, 1)")
            rig:start_filled().app:start({ "projection", "rebuild", "s" })
            rig.host:wait_for("halfway")
            assert.equal("1|1", rig.db:sql(SCRIPTED))
        end)

        it("verify names a target whose result does not depend only on the rows", function()
            local rig = scripted(engine, {
                top = "local runs = 0",
                recompute = "if user == 2 then runs = runs + 1 sum.total = runs end",
            })
            rig.db:sql("INSERT INTO ledger VALUES (1, 1, 1), (2, 2, 2)")
            local run = rig:start_filled():command("verify")
            assert.equal(1, run.code)
            assert.matches("target 2 differs between two runs", run.stderr)
            assert.not_matches("target 1", run.stderr)
        end)

        it("a delete goes to derive_deleted, a move routes both rows, and no row is empty", function()
            local rig = scripted(engine, {
                derive = 'print("row " .. json.encode(row))',
                deleted = 'print("deleted " .. relation:match("%a+$") .. " " .. json.encode(row))',
            }):start_filled()
            rig.db:sql("INSERT INTO ledger VALUES (2, NULL, 1), (1, 1, 1)")
            rig:await(SCRIPTED, "1|1")
            rig.db:sql("UPDATE ledger SET user_id = 2 WHERE id = 1")
            rig:await(SCRIPTED, "2|1")
            rig.db:sql("DELETE FROM ledger")
            rig:await(SCRIPTED, "")
            assert.same(
                { 'row {"user_id":1}', 'row {"user_id":1}', 'row {"user_id":2}', 'deleted ledger {"user_id":2}' },
                rig.host:wait_lines(4)
            )
        end)

        it("a failure touches only its own target or row, outlives a restart, and heals", function()
            local guard = [[assert(#db:query("SELECT id FROM broken WHERE id = $1", { %s }) == 0, "broken")]]
            local rig = scripted(engine, { derive = guard:format("-row.user_id"), recompute = guard:format("user") })
            rig.db:sql("CREATE TABLE broken (id int); INSERT INTO broken VALUES (2), (-3)")
            rig:start_filled().db:sql("INSERT INTO ledger VALUES (1, 1, 1), (2, 2, 2), (3, 3, 3), (4, 4, 4)")
            rig:await(SCRIPTED, "1|1\n4|4")
            rig.host:wait_for("set aside", 2)
            for line in rig.host.stderr:gmatch("set aside[^\n]*") do
                assert.matches("s-group", line, 1, true)
                assert.matches("ledger", line)
            end
            rig.host = rig.host:restart()
            local items = {}
            for _, failure in ipairs(await_failures(rig, 2)) do
                items[failure.kind] = failure.item
            end
            assert.same({ target = "2", row = "{user_id=3}" }, items)
            assert.matches("target 2 of ledger fails: .*broken", rig.app:run({ "status" }).stdout)
            rig.db:sql("DELETE FROM broken")
            rig:await(SCRIPTED, "1|1\n2|2\n3|3\n4|4")
            await_failures(rig, 0)
        end)
    end)
end

describe("a tombstone is not a row:", function()
    it("a script needs derive_deleted, unless the entry ignores deletes", function()
        local parts = { more = "derive_deleted = false" }
        await_error(scripted("sqlite", parts):start(), "deletes: ignore")
        local rig = scripted("sqlite", parts, { deletes = "ignore" }):start_filled()
        rig.db:sql("INSERT INTO ledger VALUES (1, 1, 1)")
        rig:await(SCRIPTED, "1|1")
        rig.db:sql("DELETE FROM ledger; INSERT INTO ledger VALUES (2, 2, 2)")
        rig:await(SCRIPTED, "1|1\n2|2")
    end)

    it("a truncate rebuilds all", function()
        local rig = fixture.new("postgres", { projections = { points = fixture.points(), s = fixture.scripted({}) } })
        rig.db:sql("INSERT INTO ledger VALUES (1, 1, 1), (2, 2, 2)")
        rig:start_filled().db:sql("TRUNCATE ledger; INSERT INTO ledger VALUES (3, 3, 3)")
        rig:await(POINTS, "3|3")
        rig:await(SCRIPTED, "3|3")
    end)

    it("a replica identity without the routing column is refused, with the SQL that fixes it", function()
        local fix = "ALTER TABLE public.ledger REPLICA IDENTITY FULL"
        local rig = fixture.new("postgres", {
            narrow = true,
            source = { status_interval = "50ms" },
            projections = { points = fixture.points(), s = fixture.scripted({}) },
        })
        local check = rig.app:run({ "check" })
        assert.equal(1, check.code)
        assert.matches(fix, check.stdout .. check.stderr, 1, true)
        await_error(rig:start(), fix, "points")
        await_error(rig, fix, "s")
        rig.db:sql(fix .. "; INSERT INTO ledger VALUES (1, 1, 1), (2, 2, 2)")
        rig:await(POINTS, "1|1\n2|2")

        rig.db:sql("ALTER TABLE ledger REPLICA IDENTITY DEFAULT; UPDATE ledger SET user_id = 2")
        rig:await(POINTS, "2|3")
    end)
end)

describe("one bad target does not stop the rest:", function()
    it("in the query form, where many share a statement", function()
        local query = "SELECT 100 / sum(amount) AS total FROM ledger WHERE user_id = $1 GROUP BY user_id"
        local rig = fixture.new("postgres", { projections = { points = fixture.points({ query = query }) } })
        rig:start_filled().db:sql("INSERT INTO ledger SELECT i, i, i - 300 FROM generate_series(1, 600) i")
        rig:await("SELECT count(*) FROM mat_points", "599")
        assert.equal("{user_id=300}", await_failures(rig, 1)[1].item)
        rig.db:sql("UPDATE ledger SET amount = 1 WHERE id = 300")
        rig:await("SELECT total FROM mat_points WHERE user_id = 300", "100")
        await_failures(rig, 0)
    end)

    it("when it breaks a deferred constraint", function()
        local rig = fixture.new("postgres", {
            sql = fixture.ledger .. [[DROP TABLE mat_scripted;
                CREATE TABLE users (id int PRIMARY KEY); INSERT INTO users VALUES (1), (3);
                CREATE TABLE mat_scripted (user_id int REFERENCES users DEFERRABLE INITIALLY DEFERRED, total int);]],
            projections = { s = fixture.scripted({}) },
        }):start_filled()
        rig.db:sql("INSERT INTO ledger VALUES (1, 1, 1), (2, 2, 2), (3, 3, 3)")
        rig:await(SCRIPTED, "1|1\n3|3")
        assert.equal("2", await_failures(rig, 1)[1].item)
        rig.db:sql("INSERT INTO users VALUES (2)")
        rig:await(SCRIPTED, "1|1\n2|2\n3|3")
        await_failures(rig, 0)
    end)

    it("when its script never returns, or runs out of memory", function()
        local rig = scripted("sqlite", {
            derive = "while row.user_id == 2 do end",
            recompute = "while user == 3 do end local all = {} while user == 4 do all[#all + 1] = {} end",
        }, { busy_limit = "1s", memory_limit = 8 << 20, retry = { initial_delay = "1h" } }):start_filled()
        rig.db:sql("INSERT INTO ledger VALUES (1, 1, 1), (2, 2, 2), (3, 3, 3), (4, 4, 4), (5, 5, 5)")
        rig:await(SCRIPTED, "1|1\n5|5")
        await_failures(rig, 3)
    end)

    it("but a database that is down fails the batch, so nothing is skipped", function()
        local rig = fixture.new("postgres", {})
        local link = proxy.start(rig.db.port)
        rig.database.url = rig.db:url_with({ port = link.port })
        rig:configure({ points = fixture.points() }):start_filled()
        link:refuse()
        rig.db:sql("INSERT INTO ledger VALUES (1, 1, 1)")
        rig.host:wait_for("tries again", 2)
        link:resume()
        rig:await(POINTS, "1|1")
        assert.not_matches("set aside", rig.host.stderr)
    end)
end)

describe("routing that is misconfigured", function()
    it("leaves the wrong result on the real path, which verify reports beside the running host", function()
        local rig = fixture.new("postgres", {
            projections = { points = fixture.points(), wrong = fixture.points({ tables = { ledger = "id" } }) },
        })
        rig:start_filled().db:sql("INSERT INTO ledger VALUES (1, 1, 1)")
        rig:await("SELECT * FROM mat_wrong", "1|1")
        rig.db:sql("INSERT INTO ledger VALUES (2, 1, 5), (3, 3, 3)")
        rig:await(POINTS, "1|6\n3|3")
        rig:await("SELECT * FROM mat_wrong ORDER BY 1", "1|1\n3|3")
        rig:command("verify", "points"):succeed()
        assert.matches("target {user_id=1} has drifted", rig:command("verify", "wrong").stderr, 1, true)
    end)
end)

describe("a projection's races:", function()
    it("it waits for a commit that is sent before others can see it", function()
        local settings = { synchronous_standby_names = "absent", synchronous_commit = "local" }
        local db = postgres.start({ settings = settings }):database()
        db:sql(fixture.ledger .. "ALTER TABLE ledger REPLICA IDENTITY FULL")
        local rig = fixture.new("postgres", { db = db }):start_filled()
        local looks = "SELECT count(*) > 0 FROM pg_stat_activity WHERE query LIKE 'SELECT transactionid%'"

        db:session():send("SET synchronous_commit = on; INSERT INTO ledger VALUES (1, 1, 10);")
        rig:await(looks, "t")
        assert.equal("0", db:sql("SELECT count(*) FROM ledger"))
        db:sql("SELECT pg_cancel_backend(pid) FROM pg_stat_activity WHERE wait_event = 'SyncRep'")
        rig:await(POINTS, "1|10")
    end)

    it("a retry does not forget a row that failed again while it ran", function()
        local rig = scripted("postgres", {
            derive = [[assert(#db:query("SELECT FROM broken") == 0, "broken")]],
            recompute = "if sum.total == 1 then db:query('SELECT pg_advisory_xact_lock(7)') end",
        })
        rig.db:sql("CREATE TABLE broken AS SELECT 1")
        local gate = rig:start_filled().db:session()
        gate:sql("SELECT pg_advisory_lock(7);")
        rig.db:sql("INSERT INTO ledger VALUES (1, 1, 1)")
        await_failures(rig, 1)
        rig.db:sql("DELETE FROM broken")
        rig:await("SELECT count(*) FROM pg_locks WHERE locktype = 'advisory' AND NOT granted", "1")

        local attempts = rig.db:sql("SELECT attempts + 1 FROM moontail_projection_failures")
        rig.db:sql("INSERT INTO broken VALUES (1); INSERT INTO ledger VALUES (2, 1, 1)")
        rig:await("SELECT attempts FROM moontail_projection_failures", attempts)
        gate:close()
        rig:await(SCRIPTED, "1|1")
        rig.db:sql("DELETE FROM broken")
        rig:await(SCRIPTED, "1|2")
    end)

    -- The first worker has read the rows, and stalls. The second hears of a later change, and must wait for it.
    local stalls = {
        mat_points = function(lock)
            local total = "SELECT sum(amount) AS total FROM ledger WHERE user_id = $1 GROUP BY user_id"
            local query = ("SELECT total FROM (%s) t WHERE total > 1 OR %s::text = ''"):format(total, lock)
            return fixture.points({ query = query })
        end,
        mat_scripted = function(lock)
            return fixture.scripted({ recompute = ("if sum.total == 1 then db:query('SELECT %s') end"):format(lock) })
        end,
    }
    for output, projection in pairs(stalls) do
        it("an older result never overwrites a newer one in " .. output, function()
            local projections = { points = projection("pg_advisory_xact_lock(7 + 0 * length(random()::text))") }
            local first = fixture.new("postgres", { projections = projections }):start_filled()
            local db = first.db
            local source = { slot_name = "second" }
            local second = fixture.new("postgres", { db = db, source = source, projections = projections })
            local fill = db:sql("SELECT filled_for FROM moontail_projections")
            second:start():await(("SELECT filled_for <> '%s' FROM moontail_projections"):format(fill), "t")
            second.app:run({ "subscription", "pause", "projection:points-group" }):succeed()
            local waiting = "SELECT count(*) FROM pg_locks WHERE locktype = 'advisory' AND NOT granted"

            local gate = db:session()
            gate:sql("SELECT pg_advisory_lock(7);")
            db:sql("INSERT INTO ledger VALUES (1, 1, 1)")
            first:await(waiting, "1")
            first.host:signal("sigstop")
            db:sql("INSERT INTO ledger VALUES (2, 1, 1)")
            second.app:run({ "subscription", "resume", "projection:points-group" }):succeed()
            local ok, err = pcall(second.await, second, waiting, "2")
            first.host:signal("sigcont")
            assert(ok, err)
            first.app:run({ "subscription", "pause", "projection:points-group" }):succeed()
            gate:close()
            second:await("SELECT total FROM " .. output, "2")
        end)
    end
end)
