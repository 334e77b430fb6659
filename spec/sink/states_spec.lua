local fixture = require("spec.sink.fixture")
local json = require("spec.support.json")
local process = require("spec.support.process")
local wait = require("spec.support.wait")

local function actions(rig)
    local list = {}
    for _, record in ipairs(rig:json("audit", "ext:a")) do
        table.insert(list, 1, record.action)
    end
    return list
end

local function await_pruning(rig, start)
    wait.eventually(function() return rig:entry("pg").earliest_cursor ~= start end, "events to be removed")
end

describe("a subscription", function()
    it("stays paused across a restart, and resumes at its checkpoint", function()
        local rig = fixture.new({}):start():insert(1, 1)
        rig:printed(1)
        rig:command("pause", "ext:a"):succeed()
        rig:restart():insert(2, 3)
        assert.equal("paused", rig:await_lag("a", 2).state)
        assert.equal("", rig.host.stdout)
        rig:command("resume", "app:a"):succeed()
        assert.same(fixture.lines("insert", 2, 3), rig:printed(2))
        assert.same({ "create", "pause", "resume" }, actions(rig))
        assert.matches("ext:a +sink +app:a +active", rig:command("list").stdout)
        assert.matches("no subscription is called b", rig:command("pause", "b").stderr)
    end)

    it("replays after a cursor, from a time and from an age", function()
        local rig = fixture.new({}):start():insert(1, 2):insert(3, 3)
        local events = rig.host:wait_json(3)
        rig:command("replay", "a", "--after", events[1].cursor):succeed()
        rig:printed(5)
        rig:command("replay", "a", "--since", events[3].commit_time):succeed()
        assert.same({ "insert t 2", "insert t 3", "insert t 3" }, { table.unpack(rig:printed(6), 4) })
        assert.equal(events[3].cursor, rig.host:json()[6].cursor)
        rig:command("replay", "a", "--since", "15m"):succeed()
        assert.same(fixture.lines("insert", 1, 3), { table.unpack(rig:printed(9), 7) })
        assert.equal(1, rig:command("replay", "a", "--after", "nonsense").code)
        assert.equal(2, rig:command("replay", "a", "--since", "soon").code)
    end)

    it("moves past the events that it filters out", function()
        local rig = fixture.new({
            sql = "CREATE TABLE t (id int PRIMARY KEY, v text); CREATE TABLE u (id int PRIMARY KEY)",
            source = { tables = { "public.t", "public.u" } },
            sinks = { a = { capabilities = { "cdc:subscribe:u" } }, b = {} },
        }):start():insert(1, 3)
        local last = rig.host:wait_json(3)[3]
        assert.equal(0, rig:await("a", { cursor = last.cursor }).delivered)
    end)

    it("forgets a failure that no event is left to repeat", function()
        local rig = fixture.new({
            sql = "CREATE TABLE t (id int PRIMARY KEY, v text); CREATE TABLE other (id int PRIMARY KEY)",
            source = { tables = { "public.t", "public.other" } },
            sinks = { a = { script = fixture.printer("error('broken')") } },
        }):start()
        rig:insert(1, 1):await("a", { blocked_by = true })
        rig:configure({ a = { capabilities = { "cdc:subscribe:other" } } })
        rig:restart():await("a", { error = json.null, failures = 0 })
    end)

    it("dies after its exhausted rounds, stays dead, and lives again by a replay", function()
        local retry = { initial_delay = "1ms", attempts = 2, dead_after = 3 }
        local rig = fixture.new({ sinks = { a = { retry = retry, script = fixture.printer("error('broken')") } } })
        rig:start():insert(1, 1).host:wait_for("subscription ext:a is dead")
        local attempts = {}
        for index, record in ipairs(rig:json("deliveries", "a")) do
            attempts[index] = record.attempt
        end
        assert.same({ 2, 1, 2, 1, 2, 1 }, attempts)

        rig:configure({ a = { retry = retry } })
        assert.matches("broken", rig:restart():await("a", { state = "dead" }).error)
        assert.matches("only a replay or a snapshot", rig:command("resume", "a").stderr)
        rig:command("replay", "a"):succeed()
        assert.same({ "insert t 1" }, rig:printed(1))
        assert.same({ "create", "dead", "replay" }, actions(rig))
    end)

    it("goes stale at a gap, and recovers by a snapshot or by a replay past it", function()
        local rig = fixture.new({ sinks = { a = {}, b = { script = "return { handler = function() end }" } } })
        rig:start():insert(1, 1):printed(1)
        rig.host:stop():succeed()
        rig:insert(2, 2).db:sql(("SELECT pg_drop_replication_slot('%s')"):format(rig.db.name))
        assert.matches("gap.*subscription snapshot ext:a", rig:start():await("a", { state = "stale" }).error)
        assert.matches("all", rig:command("snapshot", "a", "--tables", "t").stderr)
        rig.app:run({ "source", "reset", "app:pg", "--yes" }):succeed()
        rig:insert(3, 3).db:sql("DELETE FROM t WHERE id = 3")
        rig:command("snapshot", "a"):succeed()
        assert.same({ "insert t 3", "delete t 3", "truncate t", "snapshot t 1", "snapshot t 2" }, rig:printed(5))

        assert.equal(1, rig:command("replay", "b").code)
        local cursor = rig:await("b", { state = "stale" }).error:match("%-%-after ([%w-]+)")
        rig:command("replay", "b", "--after", cursor):succeed()
        rig:await("b", { state = "active", delivered = 2 })
    end)

    it("goes stale when retention removes what it has not consumed, and not when it is caught up", function()
        local rig = fixture.new({ source = { retention = "1s" }, sinks = { a = {}, b = {} } }):start()
        local start = rig:status("b").cursor
        rig:command("pause", "b"):succeed()
        rig:insert(1, 1):printed(1)
        await_pruning(rig, start)
        assert.matches("retention", rig:command("replay", "a", "--after", start).stderr)
        rig:command("resume", "b")
        assert.matches("retention has removed", rig:await("b", { state = "stale" }).error)
        assert.equal("active", rig:restart():status("a").state)
    end)

    it("goes stale when its journal is replaced", function()
        local rig = fixture.new({}):start():insert(1, 1)
        rig:printed(1)
        rig.host:stop():succeed()
        rig.source.name = "other"
        rig.source.slot_name = rig.db.name .. "_other"
        rig:configure({ a = { from = "app:other" } })
        assert.matches("not in the journal", rig:start():await("a", { state = "stale" }).error)
    end)

    for fate, keeps_copy in pairs({ deleted = false, ["restored from a backup"] = true }) do
        it("goes stale when the journal's file was " .. fate .. ", and recovers by a snapshot #files", function()
            local rig = fixture.new({}):start():insert(1, 1)
            local journals, backup = rig.app:path(".moontail/journals"), rig.app:path("backup")
            rig:printed(1)
            rig.host:stop():succeed()
            process.output({ "cp", "-a", journals, backup })
            rig:start():insert(2, 3):printed(2)
            rig.host:stop():succeed()
            process.output({ "rm", "-r", journals })
            if keeps_copy then
                process.output({ "mv", backup, journals })
            end
            rig.db:sql("DELETE FROM t WHERE id = 2")
            rig:insert(4, 9):start():await("a", { state = "stale" })
            assert.equal("", rig.host.stdout)
            if rig:entry("pg").state == "faulted" then
                rig.app:run({ "source", "reset", "app:pg", "--yes" }):succeed()
            end
            rig:restart():command("snapshot", "a"):succeed()
            rig.host:wait_for("is complete")
            assert.same(rig:rows("t"), fixture.apply(rig.host:json()).t)
        end)
    end

    it("is paused, and keeps its checkpoint, while its entry is disabled or removed", function()
        local rig = fixture.new({}):start():insert(1, 1)
        rig:printed(1)
        rig:configure({ a = { enabled = false } })
        rig.app:run({ "reload" }):succeed()
        assert.equal("paused", rig:insert(2, 2):await_lag("a", 1).state)
        assert.matches("enabled: false", rig:command("resume", "a").stderr)

        rig:configure({})
        local status = rig:restart():insert(3, 3):await_lag("a", 2)
        assert.same({ "paused", true }, { status.state, status.warnings[1]:find("not in the manifest") ~= nil })
        rig:configure({ a = {} })
        rig.app:run({ "reload" }):succeed()
        assert.same(fixture.lines("insert", 2, 3), rig:printed(2))

        assert.matches("in use", rig:command("delete", "a", "--yes").stderr)
        rig:configure({})
        rig.app:run({ "reload" }):succeed()
        rig:command("delete", "a", "--yes"):succeed()
        assert.same({}, rig:json("list"))
        assert.same({ "create", "delete" }, actions(rig))
    end)

    it("of a removed entry keeps a full journal from dropping its events #release", function()
        local idle = { script = "return { handler = function() end }" }
        local rows = "INSERT INTO t SELECT i, md5(i::text) || md5((-i)::text) FROM generate_series(%d, %d) i"
        local rig = fixture.new({ source = { max_journal_bytes = "1MiB" }, sinks = { a = idle } }):start()
        local start = rig:status("a").cursor
        rig.db:sql(rows:format(1, 8000))
        rig:await("a", { delivered = 8000 })
        rig:configure({ b = idle })
        rig:restart().db:sql(rows:format(8001, 60000))
        await_pruning(rig, start)
        rig:configure({ a = idle })
        assert.equal(json.null, rig:restart():await("a", { delivered = 52000 }).error)
    end)
end)
