local fixture = require("spec.sink.fixture")
local json = require("spec.support.json")
local process = require("spec.support.process")
local project = require("spec.support.project")
local random = require("spec.support.random")
local wait = require("spec.support.wait")

local TWO_TABLES = "CREATE TABLE t (id int PRIMARY KEY, v text); CREATE TABLE u (id int PRIMARY KEY, v text);"
local BOTH = { tables = { "public.t", "public.u" } }

local WITH_HOOKS = [[
    local function hook(name)
        return function(tables)
            for _, t in ipairs(tables) do print(name, t.relation, t.primary_key[1], t.columns[2].type) end
        end
    end
    return {
        snapshot_begin = hook("begin"),
        snapshot_end = hook("end"),
        handler = function(events)
            for _, event in ipairs(events) do print(event.op, event.table, (event.after or {}).id) end
        end,
    }
]]

local function await_replica(rig, earlier, names)
    wait.passes(function()
        local replica = fixture.apply(rig.host:json(), fixture.apply(earlier))
        for _, name in ipairs(names) do
            assert.same(rig:rows(name), replica[name] or {})
        end
    end, "an equal replica")
end

describe("a sink's snapshot", function()
    for place, options in pairs({
        sink = { sinks = { a = { script = WITH_HOOKS, snapshot = true } }, source = BOTH },
        source = { sinks = { a = { script = WITH_HOOKS } }, source = process.merged(BOTH, { snapshot = true }) },
    }) do
        it("comes first and once, between its hooks, when the " .. place .. " asks for it", function()
            options.sql = TWO_TABLES .. "INSERT INTO t VALUES (1, 'a')"
            local rig = fixture.new(options):start()
            rig.host:wait_for("end\tpublic.u")
            assert.same({
                "begin\tpublic.t\tid\ttext", "begin\tpublic.u\tid\ttext", "snapshot\tt\t1",
                "end\tpublic.t\tid\ttext", "end\tpublic.u\tid\ttext", "insert\tt\t2",
            }, rig:insert(2, 2).host:wait_lines(6))
            assert.same({ "insert\tt\t3" }, rig:restart():insert(3, 3).host:wait_lines(1))
        end)
    end

    it("that a kill cut short goes on after the changes since", function()
        local rig = fixture.new({ sinks = { a = {
            snapshot = true,
            batch_size = 2,
            timeout = "5m",
            script = fixture.printer([[if event.after.id == 3 then require("time").sleep("1h") end]]),
        } } })
        local earlier = rig:insert(1, 4):start().host:wait_json(2)
        rig.host:kill()
        rig.db:sql("DELETE FROM t WHERE id = 1")
        rig:configure({ a = { snapshot = true } })
        rig:start():await_lag("a", 0)
        await_replica(rig, earlier, { "t" })
    end)

    it("backfills with a truncate for each table, its rows, and then live changes", function()
        local rig = fixture.new({ sql = TWO_TABLES .. "INSERT INTO t VALUES (1, 'a')", source = BOTH }):start()
        rig:command("snapshot", "a"):succeed()
        rig:printed(3)
        assert.same({ "truncate t", "truncate u", "snapshot t 1", "insert t 2" }, rig:insert(2, 2):printed(4))
        local events = rig.host:json()
        assert.are_not.equal(events[1].cursor, events[2].cursor)
        assert.equal("snapshot", rig:json("audit", "a")[1].action)
    end)

    it("of some tables neither loses nor reorders the changes of the others", function()
        local rig = fixture.new({ sql = TWO_TABLES .. "INSERT INTO t VALUES (0, 'old')", source = BOTH }):start()
        assert.matches("nope", rig:command("snapshot", "a", "--tables", "nope").stderr)
        rig.db:sql([[CREATE PROCEDURE churn() LANGUAGE plpgsql AS $$ BEGIN FOR i IN 1..600 LOOP
            INSERT INTO t VALUES (i, 'v'); INSERT INTO u VALUES (i, 'v'); COMMIT; PERFORM pg_sleep(0.001);
        END LOOP; END $$]])
        local writer = process.start({ rig.db.server:program("psql"), rig.db.url, "-c", "CALL churn()" })
        rig:printed(20)
        rig:command("snapshot", "a", "--tables", "t"):succeed()
        writer:succeed()
        await_replica(rig, {}, { "t", "u" })

        local others, truncates = {}, 0
        for _, event in ipairs(rig.host:json()) do
            if event.table == "u" then
                others[#others + 1] = event.op .. " t " .. event.after.id
            elseif event.op == "truncate" then
                truncates = truncates + 1
            end
        end
        assert.same(fixture.lines("insert", 1, 600), others)
        assert.equal(1, truncates)
    end)

    it("comes after the backlog of a sink that was dead, so no history is lost", function()
        local retry = { initial_delay = "1ms", attempts = 1, dead_after = 1 }
        local rig = fixture.new({ sinks = { a = { retry = retry, script = fixture.printer("error('broken')") } } })
        rig:start():insert(1, 2):await("a", { state = "dead" })
        rig.db:sql("DELETE FROM t WHERE id = 1")
        rig:configure({ a = {} })
        rig:restart():command("snapshot", "a"):succeed()
        assert.same({ "insert t 1", "insert t 2", "delete t 1", "truncate t", "snapshot t 2" }, rig:printed(5))
    end)

    it("holds nothing in the database while a row keeps failing, and is completed after a skip", function()
        local rig = fixture.new({ sinks = { a = {
            snapshot = true,
            script = [[return { handler = function(events)
                for _, event in ipairs(events) do assert(event.after.id ~= 2) end
                for _, event in ipairs(events) do if event.after.id % 5000 == 1 then print(event.after.id) end end
            end }]],
        } } })
        rig.db:sql("INSERT INTO t SELECT i, repeat('x', 1500) FROM generate_series(1, 10001) i")
        rig:start():await("a", { blocked_by = true, snapshot = "running" })
        rig.db:sql("SET lock_timeout = '30s'; BEGIN; LOCK t; COMMIT")
        rig:command("skip", "a"):succeed()
        assert.same({ "1", "5001", "10001" }, rig.host:wait_lines(3))
        assert.equal(json.null, rig:await_lag("a", 0).error)
    end)

    it("leaves a skipped row out when it begins again after a restart", function()
        local script = fixture.printer("assert(event.after.id == 1)")
        local rig = fixture.new({ sinks = { a = { snapshot = true, script = script } } })
        rig:insert(1, 3):start():await("a", { blocked_by = true })
        rig:command("skip", "a"):succeed()
        rig:configure({ a = { snapshot = true } })
        assert.same({ "snapshot t 1", "snapshot t 3" }, rig:restart():printed(2))
    end)

    it("takes the place of a backlog that the sink cannot get through, on request", function()
        local script = fixture.printer([[assert(event.op ~= "insert" or event.after.id ~= 2)]])
        local rig = fixture.new({ sinks = { a = { script = script } } }):start():insert(1, 2)
        rig:await("a", { blocked_by = true })
        assert.equal(2, rig:command("snapshot", "a", "--discard-backlog", "--tables", "t").code)
        rig:command("snapshot", "a", "--discard-backlog"):succeed()
        assert.same({ "insert t 1", "truncate t", "snapshot t 1", "snapshot t 2" }, rig:printed(4))
        assert.equal(json.null, rig:await_lag("a", 0).error)
    end)

    it("of one table follows a change to its columns, when the sink refreshes", function()
        local rig = fixture.new({ sql = TWO_TABLES, source = BOTH, sinks = { a = { refresh = true } } }):start()
        rig:insert(1, 1).db:sql("INSERT INTO u VALUES (1); ALTER TABLE u DROP v; INSERT INTO u VALUES (2)")
        rig.db:sql("ALTER TABLE t ADD n int DEFAULT 7")
        assert.same({ "insert t 1", "insert u 1", "insert u 2", "insert t 2", "snapshot t 1", "snapshot t 2" },
            rig:insert(2, 2):printed(6))
        await_replica(rig, {}, { "t" })
        rig:await_lag("a", 0)
        assert.same({ "insert t 3" }, rig:restart():insert(3, 3):printed(1))
    end)

    it("gives a sql mirror's old rows their added, renamed and converted columns, through a kill", function()
        local rig = fixture.new({
            entries = { { name = "copy", kind = "db.sql.sqlite", file = "copy.db" } },
            sinks = { a = {
                use = "sql",
                snapshot = true,
                config = { db = "app:copy" },
                capabilities = { "cdc:subscribe:*", "db:app:copy" },
            } },
        })
        rig:insert(1, 1):start():await_lag("a", 0)
        rig.host:stop():succeed()
        rig.db:sql([[ALTER TABLE t ALTER v TYPE varchar(9) USING upper(v), ADD n int DEFAULT 7;
            ALTER TABLE t RENAME v TO w; INSERT INTO t VALUES (2, 'x')]])
        rig:start().host:wait_for("gets the rows of public.t again")
        rig.host:kill()
        rig:start()
        wait.passes(function()
            assert.equal("1|V|7\n2|x|7", rig.app:sqlite("copy.db"):sql("SELECT id, w, n FROM t ORDER BY id"))
        end, "the old row's new columns")
    end)

    it("gives a mirror of SQLite the default of an added column", function()
        local app = project.new({
            { name = "db", kind = "db.sql.sqlite", file = "app.db" },
            { name = "copy", kind = "db.sql.sqlite", file = "copy.db" },
            { name = "changes", kind = "db.cdc.sqlite", db_resource = "app:db", snapshot = true },
            { name = "a", kind = "cdc.sink", from = "app:changes", use = "sql", config = { db = "app:copy" },
                capabilities = { "cdc:subscribe:*", "db:app:copy" } },
        })
        app:sqlite("app.db"):sql("CREATE TABLE t (id INTEGER PRIMARY KEY); INSERT INTO t VALUES (1)")
        local host = app:start_host()
        host:wait_for("is complete")
        host:stop():succeed()
        app:exec([[local db = require("sql").get("app:db")
            assert(db:execute("ALTER TABLE t ADD n DEFAULT 7; INSERT INTO t VALUES (2, 8)"))]])
        app:start_host():wait_for("is complete")
        assert.equal("1|7\n2|8", app:sqlite("copy.db"):sql("SELECT * FROM t"))
    end)

    it("backfills from a SQLite source that nothing is writing", function()
        local app = project.new({
            { name = "db", kind = "db.sql.sqlite", file = "app.db" },
            { name = "changes", kind = "db.cdc.sqlite", db_resource = "app:db", capture = "triggers" },
            { name = "a", kind = "cdc.sink", from = "app:changes", source = "a.lua", capabilities = "cdc:subscribe:t" },
        }, { ["a.lua"] = fixture.printer() })
        local db = app:sqlite("app.db")
        db:sql("CREATE TABLE t (id INTEGER PRIMARY KEY); INSERT INTO t VALUES (1)")
        local host = app:start_host()
        db:sql("INSERT INTO t VALUES (2)")
        app:run({ "subscription", "snapshot", "a" }):succeed()
        host:wait_for("is complete")
        db:sql("INSERT INTO t VALUES (3)")
        assert.same({ "insert t 2", "truncate t", "snapshot t 1", "snapshot t 2", "insert t 3" },
            fixture.brief(host:wait_json(5)))
    end)

    it("and a long backlog take little memory #release", function()
        local idle = { snapshot = true, script = "return { handler = function() end }" }
        local rig = fixture.new({ sinks = { a = idle } })
        local rows = "INSERT INTO t SELECT i, repeat('x', 1500) FROM generate_series(%d, %d) i"
        rig.db:sql(rows:format(1, 50000))
        rig:start():await("a", { delivered = 50000 })
        rig:command("pause", "a"):succeed()
        rig.db:sql(rows:format(50001, 100000))
        rig:await_lag("a", 50000)
        rig:command("resume", "a"):succeed()
        rig:await("a", { delivered = 100000 })
        assert.is_true(rig.host:peak_memory() < 64 << 20)
    end)

    it("leaves an equal replica through failing batches and random commands", function()
        local rng = random.new()
        local rig = fixture.new({ sql = TWO_TABLES, source = BOTH })
        local function configure()
            rig:configure({ a = {
                snapshot = true,
                refresh = true,
                batch_size = rng:int(5, 50),
                retry = { initial_delay = "2ms", max_delay = "5ms" },
                script = fixture.printer([[if math.random(100) == 1 then require("time").sleep("10ms") end
                    assert(math.random(300) > 1)]]),
            } })
        end
        local commands = { { "pause" }, { "resume" }, { "replay" }, { "snapshot" }, { "snapshot", "--tables", "u" } }
        configure()
        rig:insert(1, 300):start()
        for round = 1, 30 do
            rig.db:sql(([[DELETE FROM t WHERE id %% 97 = %d; UPDATE t SET v = 'r%d' WHERE id %% 7 = %d;
                INSERT INTO u VALUES (%d)]]):format(rng:int(0, 96), round, rng:int(0, 6), round))
            local command = commands[rng:int(1, #commands + 2)]
            if command then
                rig:command(command[1], "a", table.unpack(command, 2))
            elseif rng:int(1, 2) == 1 then
                configure()
                rig.app:run({ "reload" }):succeed()
            else
                rig.db:sql(("ALTER TABLE t ADD c%d int DEFAULT 1; INSERT INTO t VALUES (%d)"):format(round, -round))
            end
        end
        rig:command("resume", "a"):succeed()
        await_replica(rig, {}, { "t", "u" })
    end)

    it("leaves an equal replica through random writes, backfills and kills", function()
        local rng = random.new()
        local script = fixture.printer([[if event.op == "snapshot" and math.random(20) == 1 then
            require("time").sleep("5ms") end]])
        local rig = fixture.new({ sinks = { a = { snapshot = true, batch_size = 10, script = script } } })
        local earlier = {}
        rig:insert(1, 300):start()
        for round = 1, 10 do
            local id = rng:int(1, 300)
            rig.db:sql(("DELETE FROM t WHERE id %% 37 = %d; UPDATE t SET id = id + 1000 * %d WHERE id = %d; "
                .. "UPDATE t SET v = 'r%d' WHERE id %% 11 = %d"):format(id % 37, round, id + 1, round, id % 11))
            if round % 4 == 0 then
                rig:command("snapshot", "a"):succeed()
            end
            wait.sleep(rng:int(0, 120) / 1000)
            local events = rig.host:kill():json()
            table.move(events, 1, #events, #earlier + 1, earlier)
            rig:start()
        end
        rig:await_lag("a", 0)
        await_replica(rig, earlier, { "t" })
    end)
end)
