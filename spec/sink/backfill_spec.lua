local fixture = require("spec.sink.fixture")
local http = require("spec.support.http")
local json = require("spec.support.json")
local proxy = require("spec.support.proxy")
local tcp = require("spec.support.tcp")
local wait = require("spec.support.wait")

local TWO_TABLES = "CREATE TABLE t (id int PRIMARY KEY, v text); CREATE TABLE u (id int PRIMARY KEY, v text);"
local BOTH = { tables = { "public.t", "public.u" } }

-- Prints each call. While the table `gate` has a row's id, that row's batch fails as an outage.
local function recorder(declarations)
    return ([[
        local db = assert(require("sql").get("app:gate"))
        local function hook(name)
            return function(tables)
                for _, t in ipairs(tables) do print(name .. " " .. t.table .. (t.where and " part" or "")) end
            end
        end
        return {
            snapshot_begin = hook("begin"), snapshot_end = hook("end"), snapshot_cancel = hook("cancel"),
            handler = function(events)
                local gate = assert(db:query("SELECT id FROM gate"))[1]
                for _, event in ipairs(events) do
                    if gate and event.op == "snapshot" and event.after.id == gate.id then
                        return nil, errors.new({ message = "held", details = { code = "OUTAGE" } })
                    end
                end
                for _, event in ipairs(events) do
                    local row = event.after or event.before
                    print(event.op .. " " .. event.table .. (row and " " .. row.id or ""))
                end
            end,
            %s
        }
    ]]):format(declarations or "")
end

local function sink(fields, declarations)
    fields.script = recorder(declarations)
    fields.capabilities = { "cdc:subscribe:" .. (fields.grant or "*"), "db:app:gate" }
    fields.grant = nil
    return fields
end

local function new_rig(options)
    options.entries = options.entries or {}
    table.insert(options.entries, { name = "gate", kind = "db.sql.sqlite", file = "gate.db" })
    local rig = fixture.new(options)
    rig.app:sqlite("gate.db"):sql("PRAGMA journal_mode = WAL; CREATE TABLE gate (id)")
    function rig.hold_at(id)
        rig.app:sqlite("gate.db"):sql("DELETE FROM gate;" .. (id and ("INSERT INTO gate VALUES (%d)"):format(id) or ""))
    end
    function rig.since(count)
        return { table.unpack(rig.host:lines(), count + 1) }
    end
    return rig
end

local function list(...)
    local all = {}
    for _, part in ipairs({ ... }) do
        part = type(part) == "table" and part or { part }
        table.move(part, 1, #part, #all + 1, all)
    end
    return all
end

local function needs(rig, name)
    local tables = {}
    for index, need in ipairs(rig:status(name).needs_backfill) do
        assert.is_true(#need.reason > 0)
        tables[index] = need.table
    end
    return tables
end

local function await_needs(rig, name, tables)
    wait.passes(function() assert.same(tables, needs(rig, name)) end, "needs_backfill")
end

describe("a backfill", function()
    local interruptions = {
        stop = function(rig) rig:restart() end,
        kill = function(rig) rig.host:kill() rig:start() end,
        reload = function(rig)
            rig:configure({ a = sink({ snapshot = true, batch_size = 10, timeout = "6s" }) })
            rig.app:run({ "reload" }):succeed()
        end,
        ["lost connection"] = function(_, link) link:cut() end,
    }
    for name, interrupt in pairs(interruptions) do
        it("resumes after a " .. name .. ", and copies no finished table again", function()
            local rig = new_rig({ sql = TWO_TABLES .. "INSERT INTO u VALUES (1)", source = BOTH, sinks = {} })
            local link = proxy.start(rig.db.server.port)
            rig.source.url = rig.db.url:gsub(":" .. rig.db.server.port, ":" .. link.port)
            rig:configure({ a = sink({ snapshot = true, batch_size = 10 }) })
            rig.hold_at(85)
            rig:insert(1, 100):start()
            wait.eventually(function() return rig:status("a").backfill.rows >= 80 end, "80 rows")
            rig:await("a", { failures = true, error = true })
            rig:command("pause", "a"):succeed()
            rig:command("resume", "a"):succeed()
            local before, host = rig.host:lines(), rig.host
            interrupt(rig, link)
            rig.hold_at(nil)
            rig:await_lag("a", 0)
            rig.host:wait_for("end\32u")
            local all = rig.host == host and rig.host:lines() or list(before, rig.host:lines())
            local expected = list("begin t", "begin u", "snapshot u 1", "end t", "end u",
                fixture.lines("snapshot", 1, 100))
            table.sort(all)
            table.sort(expected)
            assert.same(expected, all)
        end)
    end

    it("lets live changes through between its rows, and shows its progress", function()
        local script = fixture.printer([[if event.op == "snapshot" then require("time").sleep("1ms") end]])
        local rig = fixture.new({ sinks = { a = { snapshot = true, batch_size = 5, script = script } } })
        rig:insert(1, 100000).db:sql("ANALYZE t")
        rig:start().host:wait_json(5)
        rig:insert(0, 0).host:wait_for('"op":"insert"')
        local status = rig:await("a", { snapshot = "running" })
        assert.same({ "public.t", "running" }, { status.backfill.tables[1].table, status.backfill.tables[1].state })
        assert.is_true(status.backfill.rows > 0 and status.backfill.rows < 100000)
        wait.passes(function()
            assert.matches("ext:a: backfill: %d+ rows of about 100000 %(%d+%%%), %d+ rows/s, about .* left",
                rig.app:run({ "status" }).stdout)
        end)
    end)

    it("sends a script that sweeps no truncate, and does not tell it of a part", function()
        local rig = new_rig({ sinks = { a = sink({}, "sweeps = true"), } }):insert(1, 3):start()
        rig:command("snapshot", "a", "--wait"):succeed()
        assert.same(list("begin t", fixture.lines("snapshot", 1, 3), "end t"), rig.host:wait_lines(5))
        rig:command("snapshot", "a", "--where", "id > 2", "--wait"):succeed()
        rig:insert(4, 4).host:wait_lines(7)
        assert.same({ "snapshot t 3", "insert t 4" }, rig.since(5))
    end)

    it("of the rows that meet a condition has no truncate, and a bad condition is refused", function()
        local rig = new_rig({
            sql = "CREATE TABLE t (id int PRIMARY KEY, v text);"
                .. "CREATE TABLE u (id int); ALTER TABLE u REPLICA IDENTITY FULL",
            source = BOTH,
            sinks = { a = sink({}) },
        }):insert(1, 5):start()
        assert.matches("nope", rig:command("snapshot", "a", "--tables", "t", "--where", "nope = 1").stderr)
        assert.equal(1, rig:command("snapshot", "a", "--tables", "t", "--where", "true; DELETE FROM t").code)
        assert.matches("public.u has no key", rig:command("snapshot", "a", "--where", "id = 1").stderr)
        assert.equal(2, rig:command("snapshot", "a", "--where", " ").code)
        assert.equal(json.null, rig:status("a").snapshot)
        rig:command("snapshot", "a", "--tables", "t", "--where", "id % 2 = 0 -- even", "--wait"):succeed()
        assert.same({ "begin t part", "snapshot t 2", "snapshot t 4", "end t part" }, rig.host:wait_lines(4))
    end)

    it("of a table without a key truncates right before its rows, and doubles none", function()
        local rig = new_rig({
            sql = "CREATE TABLE t (id int, v text); ALTER TABLE t REPLICA IDENTITY FULL",
            sinks = { a = sink({ snapshot = true, batch_size = 10 }) },
        })
        rig.hold_at(25)
        rig:insert(1, 30):start():await("a", { error = true })
        local before = rig:insert(31, 31).host:lines()
        rig:restart().hold_at(nil)
        rig.host:wait_for("insert t 31")
        assert.same(list("begin t", fixture.lines("snapshot", 1, 30), "end t", "insert t 31"),
            list(before, rig.host:lines()))
        rig:command("snapshot", "a", "--wait"):succeed()
        rig.host:wait_for("end t", 2)
        assert.same(list("begin t", "truncate t", fixture.lines("snapshot", 1, 31), "end t"), rig.since(12))
    end)

    it("can be canceled, and a table that is left wrong is listed until that is accepted", function()
        local port = tcp.free_port()
        local rig = new_rig({
            entries = {
                { name = "web", kind = "http.server", listen = "127.0.0.1:" .. port },
                { name = "feed", kind = "cdc.feed", from = "app:pg", server = "app:web", site = "shop" },
            },
            sinks = { a = sink({ batch_size = 10 }), b = sink({ batch_size = 10 }, "sweeps = true") },
        }):insert(1, 30):start()
        local url = "http://127.0.0.1:" .. port
        assert.matches("no backfill to cancel", rig:command("snapshot", "a", "--cancel").stderr)
        rig.hold_at(25)
        for _, name in ipairs({ "a", "b" }) do
            rig:command("snapshot", name):succeed()
            rig:await(name, { error = true })
            rig:command("snapshot", name, "--cancel"):succeed()
            rig:await(name, { snapshot = json.null, error = json.null })
        end
        rig.host:wait_for("cancel t", 2)
        assert.is_nil(rig.host.stdout:find("end t"))
        rig:restart()
        assert.same({ { "public.t" }, {} }, { needs(rig, "a"), needs(rig, "b") })
        assert.equal(503, http.get(url .. "/healthz").status)
        assert.matches('moontail_subscription_needs_backfill{subscription="ext:a"[^}]*} 1',
            http.get(url .. "/metrics").body)
        assert.matches("public.t needs a backfill: its backfill was canceled", rig.app:run({ "status" }).stdout)

        assert.matches("needs no backfill", rig:command("accept", "b").stderr)
        rig:command("accept", "a", "--tables", "t"):succeed()
        assert.same({}, needs(rig:restart(), "a"))
        assert.equal(200, http.get(url .. "/healthz").status)
        assert.equal("accept", rig:json("audit", "a")[1].action)
    end)

    it("draws a bar on a terminal until it has ended", function()
        local rig = new_rig({ sinks = { a = sink({ batch_size = 10 }) } }):insert(1, 100)
        rig.db:sql("ANALYZE t")
        rig.hold_at(55)
        local command = rig:start().app:start_on_terminal("subscription snapshot a"):wait_for("[##########----------]")
        rig.hold_at(nil)
        command:succeed()
        assert.equal(json.null, rig:status("a").snapshot)
    end)

    for how, widen in pairs({
        granted = function(rig) rig:configure({ a = sink({ snapshot = true }) }) end,
        ["added to the source"] = function(rig)
            rig.source.tables = BOTH.tables
            rig:configure({ a = sink({ snapshot = true }) })
        end,
    }) do
        it("brings a table that is " .. how .. " later, and no other", function()
            local rig = new_rig({
                sql = TWO_TABLES .. "INSERT INTO u VALUES (7)",
                source = how == "granted" and BOTH or nil,
                sinks = { a = sink({ snapshot = true, grant = how == "granted" and "t" or nil }) },
            }):insert(1, 1):start()
            rig.host:wait_for("is complete")
            widen(rig)
            rig.app:run({ "reload" }):succeed()
            rig.host:wait_for("end u")
            assert.same({ "begin u", "snapshot u 7", "end u" }, rig.since(3))
            assert.same({}, needs(rig, "a"))
        end)
    end

    it("answers a recreated table only for that table and its readers", function()
        local rig = new_rig({ sql = TWO_TABLES, source = BOTH, sinks = {
            mirror = sink({ snapshot = true }, "sweeps = true"),
            history = { script = "return { handler = function() end }" },
            other = { script = "return { handler = function() end }", capabilities = { "cdc:subscribe:u" } },
        } }):start()
        rig.host:wait_for("end u")
        rig.db:sql("BEGIN; DROP TABLE t; CREATE TABLE t (id int PRIMARY KEY, v text); INSERT INTO t VALUES (5); COMMIT")
        rig.host:wait_for("end t", 2)
        assert.same({ "begin t", "snapshot t 5", "end t" }, rig.since(4))
        await_needs(rig:restart(), "history", { "public.t" })
        assert.same({ {}, {}, "active" }, { needs(rig, "mirror"), needs(rig, "other"), rig:status("history").state })
        rig:command("snapshot", "history", "--tables", "t", "--wait"):succeed()
        assert.same({}, needs(rig, "history"))
    end)

    it("brings a renamed table under its new name, to a script that takes no schema changes", function()
        local rig = new_rig({ source = { tables = { "public.*" } }, sinks = { a = sink({ refresh = true }) } })
        rig:insert(1, 1):start().db:sql("ALTER TABLE t RENAME TO u")
        assert.same({ "begin u", "snapshot u 1", "end u" }, rig.host:wait_lines(3))
        assert.same({}, needs(rig, "a"))
        -- Its copy still has the rows of the old name, and it cannot sweep them.
        rig.db:sql("CREATE TABLE t (id int PRIMARY KEY, v text)")
        await_needs(rig, "a", { "public.t" })
    end)

    it("follows a run of migrations once, and one that leaves the rows alone not at all", function()
        local rig = new_rig({ sinks = { a = sink({ refresh = true }), b = { snapshot = true, script = [[
            return { handler = function() end, schema_changed = function(change)
                require("logger"):info(change.rows .. " " .. #change.previous.columns .. " to " .. #change.columns)
            end }]] } } }):insert(1, 1):start()
        rig.db:sql("ALTER TABLE t ADD n int")
        rig.host:wait_for("same 2 to 3")
        assert.same({ json.null, {} }, { rig:await_lag("a", 0).snapshot, needs(rig, "b") })
        rig:command("pause", "a"):succeed()
        for index = 1, 10 do
            rig.db:sql(("ALTER TABLE t ADD c%d int DEFAULT 1; UPDATE t SET n = %d"):format(index, index))
        end
        rig.host:wait_for("to 13")
        rig:command("resume", "a"):succeed()
        rig.host:wait_for("end t")
        rig:await_lag("a", 0)
        assert.same({ "begin t", "snapshot t 1", "end t" }, rig.since(10))
        assert.same({ {}, { "public.t" } }, { needs(rig, "a"), needs(rig, "b") })
    end)

    it("stands in for a gap unaided, when the sink sweeps", function()
        local rig = new_rig({ sinks = { a = sink({ snapshot = true }, "sweeps = true") } }):start()
        rig.host:wait_for("is complete")
        rig.host:stop():succeed()
        rig:insert(1, 1).db:sql(("SELECT pg_drop_replication_slot('%s')"):format(rig.db.name))
        rig:start():await("a", { state = "active", snapshot = "due" })
        rig.app:run({ "source", "reset", "app:pg", "--yes" }):succeed()
        assert.same({ "begin t", "snapshot t 1", "end t" }, rig.host:wait_lines(3))
    end)

    it("brings back the rows that a shift of a deferrable key would lose, and no sooner", function()
        local rig = fixture.new({
            sql = "CREATE TABLE t (id int PRIMARY KEY DEFERRABLE, v text); ALTER TABLE t REPLICA IDENTITY FULL",
            sinks = { a = { refresh = true }, b = { snapshot = true, script = "return { handler = function() end }" } },
        }):start()
        rig:insert(1, 100).db:sql("UPDATE t SET id = -id; UPDATE t SET id = -id")
        rig:printed(300)
        assert.same({ json.null, {} }, { rig:await_lag("b", 0).snapshot, needs(rig, "b") })
        rig.db:sql("UPDATE t SET id = id + 1, v = id")
        rig:printed(500)
        assert.same(rig:rows("t"), fixture.apply(rig.host:json()).t)
        await_needs(rig, "b", { "public.t" })
    end)

    for what, statements in pairs({
        ["is deleted"] = "INSERT INTO t VALUES (1, 'new'); DELETE FROM t WHERE v = 'new'",
        ["moves on"] = "UPDATE t SET id = 1, v = 'new' WHERE id = 2; UPDATE t SET id = 3 WHERE v = 'new'",
    }) do
        it("brings back a row whose deferrable key another took, when that one " .. what, function()
            local rig = fixture.new({
                sql = "CREATE TABLE t (id int PRIMARY KEY INITIALLY DEFERRED, v text);"
                    .. "ALTER TABLE t REPLICA IDENTITY FULL",
                sinks = { a = { refresh = true } },
            }):start()
            rig:insert(1, 2).db:sql("BEGIN;" .. statements .. "; COMMIT")
            rig:printed(6)
            assert.same(rig:rows("t"), fixture.apply(rig.host:json()).t)
        end)
    end

    it("comes when the script asks for it", function()
        local rig = fixture.new({ sinks = { a = { script = [[return { sweeps = true, snapshot_end = function() end,
            handler = function(events, ctx)
                print(events[1].op, ctx.id, ctx.source, ctx.last_cursor and ctx.last_cursor:sub(1, 8) == ctx.journal)
                if events[1].op == "insert" then ctx.backfill("it was emptied", "t") end
            end }]] } } }):start():insert(1, 1)
        assert.same({ "insert\text:a\tapp:pg\tnil", "snapshot\text:a\tapp:pg\ttrue" }, rig.host:wait_lines(2))
    end)
end)

describe("a backfill that is disturbed", function()
    it("lists a table that was truncated before a restart and a cancel", function()
        local rig = fixture.new({ sql = TWO_TABLES, source = BOTH, sinks = { a = {
            batch_size = 1,
            script = fixture.printer([[assert(event.table == "t", "refused")]]),
        } } }):insert(1, 1):start()
        rig:command("snapshot", "a"):succeed()
        rig:await("a", { blocked_by = true })
        assert.same({ "truncate t" }, rig:printed(1))
        rig:command("pause", "a"):succeed()
        rig:restart():command("snapshot", "a", "--cancel"):succeed()
        assert.same({ "public.t", "public.u" }, needs(rig, "a"))
    end)

    it("lists a table whose migration it was to make up for, when it is canceled", function()
        local rig = fixture.new({ sinks = { a = { script = [[return {
            sweeps = true, snapshot_end = function() end, handler = function() end,
            schema_changed = function() error("refused") end,
        }]] } } }):insert(1, 1):start()
        rig:command("pause", "a"):succeed()
        rig.db:sql("ALTER TABLE t ADD n int DEFAULT 1")
        rig:insert(2, 2):await_lag("a", 2)
        rig:command("snapshot", "a", "--tables", "t"):succeed()
        rig:await("a", { blocked_by = true })
        rig:command("snapshot", "a", "--cancel"):succeed()
        assert.same({ "public.t" }, needs(rig, "a"))
    end)

    it("can be canceled while snapshot_end fails, and live changes go on", function()
        local rig = new_rig({ sinks = {
            a = sink({ snapshot = true }, "sweeps = true, snapshot_end = function() error('refused') end"),
        } }):insert(1, 1):start()
        rig:await("a", { error = true })
        rig:insert(2, 2):command("snapshot", "a", "--cancel"):succeed()
        assert.same({ "begin t", "snapshot t 1", "cancel t", "insert t 2" }, rig.host:wait_lines(4))
        assert.same({ "public.t" }, needs(rig, "a"))
    end)

    it("ends before the next change of a table without a key, also after a restart", function()
        local rig = new_rig({
            sql = "CREATE TABLE t (id int, v text); ALTER TABLE t REPLICA IDENTITY FULL",
            sinks = { a = sink({ snapshot = true }, "sweeps = true, snapshot_end = function() error('no') end") },
        }):insert(1, 1):start()
        rig:await("a", { error = true })
        rig:insert(2, 2):await("a", { snapshot = "running" })
        wait.eventually(function() return rig:status("a").lag.events == 1 end, "the insert")
        rig:command("pause", "a"):succeed()
        rig:configure({ a = sink({ snapshot = true }, "sweeps = true") })
        rig:restart():command("resume", "a"):succeed()
        assert.same({ "end t", "insert t 2" }, rig.host:wait_lines(2))
    end)

    it("starts over for a script that has come to sweep in its middle", function()
        local rig = new_rig({ sinks = { a = sink({ snapshot = true, batch_size = 10 }) } })
        rig.hold_at(25)
        rig:insert(1, 30):start():await("a", { error = true })
        rig.host:stop():succeed()
        rig:configure({ a = sink({ snapshot = true }, "sweeps = true") })
        rig.hold_at(nil)
        rig:start().host:wait_for("end t")
        assert.same(list("begin t", fixture.lines("snapshot", 1, 30), "end t"), rig.host:lines())
    end)

    it("is not lost to a table that gives its name to another", function()
        local function follower()
            return sink({ snapshot = true, batch_size = 10 }, "sweeps = true, schema_changed = function() end")
        end
        local rig = new_rig({ source = { tables = { "public.*" } }, sinks = { a = follower() } })
        rig.hold_at(25)
        rig:insert(1, 30):start():await("a", { error = true })
        rig:command("pause", "a"):succeed()
        rig.db:sql("ALTER TABLE t RENAME TO old; CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t VALUES (1)")
        wait.eventually(function() return rig:status("a").lag.events >= 2 end, "the migration")
        rig.hold_at(nil)
        rig:command("snapshot", "a", "--tables", "t", "--wait"):succeed()
        rig.host:wait_for("snapshot old 30")
    end)

    it("follows a grant that was away for a time, also without `snapshot`", function()
        local rig = new_rig({ sql = TWO_TABLES, source = BOTH, sinks = { a = sink({}, "sweeps = true") } }):start()
        rig:insert(1, 1).host:wait_lines(1)
        rig:configure({ a = sink({ grant = "u" }, "sweeps = true") })
        rig.app:run({ "reload" }):succeed()
        rig.db:sql("DELETE FROM t; INSERT INTO u VALUES (1)")
        rig.host:wait_for("insert u 1")
        rig:configure({ a = sink({}, "sweeps = true") })
        rig.app:run({ "reload" }):succeed()
        await_needs(rig, "a", { "public.t" })
    end)

    -- Each change that the script gets makes it write another, so it never catches up. No batch ends
    -- with a transaction, since they hold 4 changes and the first has 2.
    it("begins and ends although the sink never catches up", function()
        local rig = fixture.new({ sql = TWO_TABLES .. "INSERT INTO u VALUES (1); CREATE SEQUENCE s", source = BOTH })
        rig.others = { { name = "db", kind = "db.sql.postgres", url = rig.db.url } }
        rig:configure({ a = { batch_size = 4, capabilities = { "cdc:subscribe:*", "db:app:db" }, script = [[
            local db = assert(require("sql").get("app:db"))
            return { snapshot_end = function() print("ended") end, handler = function(events)
                if events[1].table ~= "t" then return end
                assert(db:execute("INSERT INTO t SELECT nextval('s') FROM generate_series(1, 4)"))
                require("time").sleep("10ms")
            end }]] } })
        rig:start():command("pause", "a"):succeed()
        rig:insert(-2, -1)
        rig.db:sql(("BEGIN; INSERT INTO t SELECT nextval('s') FROM generate_series(1, 4); COMMIT;"):rep(40))
        wait.eventually(function() return rig:status("a").lag.events == 162 end, "the backlog")
        rig:command("snapshot", "a", "--tables", "u"):succeed()
        rig.host:wait_for("ended")
    end)
end)
