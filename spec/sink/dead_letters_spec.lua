local fixture = require("spec.sink.fixture")
local json = require("spec.support.json")
local process = require("spec.support.process")
local random = require("spec.support.random")
local wait = require("spec.support.wait")

local PICKY = fixture.printer([[assert(not event.after or event.after.v ~= "bad", "no bad rows")]])

local function start(fields, options)
    local sink = process.merged({ script = PICKY, dead_letter = true }, fields)
    return fixture.new(process.merged({ sinks = { a = sink } }, options)):start()
end

local function fix(rig, fields)
    rig.host:stop():succeed()
    rig:configure({ a = process.merged({ dead_letter = true }, fields) })
    return rig:start()
end

local function settled(rig)
    rig:await("a", { dead_letters = 0 })
    return rig:await_lag("a", 0)
end

describe("dead letters", function()
    it("hold a row's later changes and no others, across a kill, until one redrive", function()
        local rig = start()
        rig.db:sql([[INSERT INTO t SELECT i, CASE WHEN i % 5 = 0 THEN 'bad' ELSE 'v' END FROM generate_series(1, 100) i;
            UPDATE t SET id = 500, v = 'moved' WHERE id = 5; DELETE FROM t WHERE id IN (500, 99)]])
        assert.equal("delete t 99", rig:printed(81)[81])
        local status = rig:await("a", { dead_letters = 20, error = json.null })
        assert.matches("20 dead letters", status.warnings[1])
        assert.equal(2, status.lag.events)
        local first = rig:json("dead-letters", "a")[1]
        assert.same({ 'the insert of public.t {"id":5}', 3, { id = 5, v = "bad" } },
            { first.description, first.attempts, first.event.after })
        assert.matches("no bad rows", rig:command("dead-letters", "a"):succeed().stdout)

        rig:command("pause", "a"):succeed()
        rig.host:kill()
        rig:configure({ a = { dead_letter = true } })
        rig:start():command("resume", "a"):succeed()
        assert.matches("redriving 20 dead letters", rig:command("redrive", "a"):succeed().stderr)
        assert.same({ "insert t 100", "update t 500", "delete t 500" }, { table.unpack(rig:printed(22), 20) })
        assert.same({ first.event.cursor, 2 }, { rig.host:json()[1].cursor, first.waiting })
        settled(rig)
        assert.same({}, rig:restart():json("dead-letters", "a"))
    end)

    it("stay when a redrive fails, and go to the audit log when discarded", function()
        local rig = start()
        rig.db:sql("INSERT INTO t VALUES (1, 'bad'), (2, 'bad'), (3, 'v'); UPDATE t SET v = 'better' WHERE id = 2")
        rig:await("a", { dead_letters = 2 })
        rig:command("redrive", "a"):succeed()
        local letters = wait.eventually(function()
            local listed = rig:json("dead-letters", "a")
            return #listed == 2 and listed[2].attempts > 3 and listed
        end)
        assert.same({ 0, 1 }, { letters[1].waiting, letters[2].waiting })
        assert.matches("has no dead letter 99", rig:command("discard", "a", "--numbers", "1,99").stderr)
        rig:command("discard", "a", "--numbers", tostring(letters[2].number)):succeed()
        assert.same({ "insert t 3", "update t 2" }, rig:printed(2))
        assert.same({ id = 2, v = "bad" }, rig:json("audit", "a")[1].event.after)
        assert.equal(1, rig:status("a").dead_letters)
    end)

    for name, failure in pairs({
        ["a refused connection"] = [[assert(require("http_client").get("http://127.0.0.1:$port/"))]],
        ["a plain error"] = [[assert(require("http_client").get("http://127.0.0.1:$port/"), "down")]],
    }) do
        it("need no command after an outage that shows as " .. name, function()
            local port = require("spec.support.tcp").free_port()
            local rig = start({
                script = fixture.printer((failure:gsub("%$port", port))),
                capabilities = { "cdc:subscribe:*", "http:fetch:127.0.0.1" },
            })
            rig:insert(1, 10).db:sql("UPDATE t SET v = 'later'")
            wait.eventually(function() return #rig:json("deliveries", "a") >= 40 end)
            if name ~= "a plain error" then
                rig:await("a", { dead_letters = 0, error = true })
            end
            fix(rig):printed(20)
            assert.same(rig:rows("t"), fixture.apply(rig.host:json()).t)
            assert.equal(json.null, settled(rig).error)
        end)
    end

    it("block the subscription past 1,000", function()
        local rig = start({ retry = { attempts = 1, initial_delay = "20ms", max_delay = "100ms" } })
        rig.db:sql([[INSERT INTO t SELECT i, CASE WHEN i % 100 = 50 THEN 'v' ELSE 'bad' END
            FROM generate_series(1, 1015) i]])
        local status = rig:await("a", { dead_letters = 1000, blocked_by = true })
        assert.matches("no room for more", status.warnings[2])
        rig:command("discard", "a"):succeed()
        assert.equal("insert t 2000", rig:insert(2000, 2000):printed(11)[11])
        rig:await("a", { dead_letters = 5 })
    end)

    it("stop reading once 10,000 changes wait behind them, and lose none", function()
        local rig = start()
        rig.db:sql("INSERT INTO t VALUES (1, 'bad')")
        rig:await("a", { dead_letters = 1 })
        rig.db:sql("DO $$ BEGIN FOR i IN 1..11000 LOOP UPDATE t SET v = i; COMMIT; END LOOP; END $$")
        wait.passes(function() assert.matches("no room for more", rig:status("a").warnings[1]) end)
        rig:command("discard", "a"):succeed()
        for index, event in ipairs(rig.host:wait_json(11000)) do
            assert.equal(tostring(index), event.after.v)
        end
    end)

    it("do not outlive a truncate of their table", function()
        local rig = start()
        rig.db:sql("INSERT INTO t VALUES (1, 'bad'); TRUNCATE t; INSERT INTO t VALUES (1, 'v')")
        assert.same({ "truncate t", "insert t 1" }, rig:printed(2))
        settled(rig)
        wait.passes(function() assert.equal("its table was truncated", rig:json("audit", "a")[1].detail) end)
    end)

    it("let a backfill end, also of a table without a key", function()
        local rig = start({ snapshot = true }, {
            sql = [[CREATE TABLE t (id int PRIMARY KEY, v text); CREATE TABLE u (id int, v text);
                ALTER TABLE u REPLICA IDENTITY FULL; INSERT INTO t VALUES (1, 'bad'), (2, 'v');
                INSERT INTO u VALUES (1, 'bad'), (1, 'bad'), (2, 'v')]],
            source = { tables = { "public.t", "public.u" } },
        })
        rig:await("a", { dead_letters = 3, snapshot = json.null })
        fix(rig, { snapshot = true }):command("redrive", "a"):succeed()
        local printed = rig:printed(3)
        table.sort(printed)
        assert.same({ "snapshot t 1", "snapshot u 1", "snapshot u 1" }, printed)
    end)

    for name, fields in pairs({ lanes = { concurrency = 4 }, transactions = { transactional = true } }) do
        it("keep each row in order with " .. name .. ", through random failures and kills", function()
            local script = [[
                local json, lines = require("json"), {}
                return { transactional = %s, handler = function(events, ctx)
                    for _, event in ipairs(events) do
                        assert(not event.after or not ctx.config.picky or event.after.v:sub(-1) ~= "7", "no sevens")
                        assert(math.random(200) > 1, "now and then")
                    end
                    for _, event in ipairs(events) do
                        lines[#lines + 1] = json.encode(event)
                        if event.ends_transaction or ctx.concurrency > 1 then
                            print(table.concat(lines, "\n"))
                            lines = {}
                        end
                    end
                end }
            ]]
            local function sink(picky)
                return { script = script:format(fields.transactional or false), concurrency = fields.concurrency,
                    batch_size = 5, config = { picky = picky } }
            end
            local rig, draw, tables = start(sink(true)), random.new(), {}
            for round = 1, 3 do
                local statements = {}
                for step = 1, 150 do
                    statements[step] = draw:pick({
                        "INSERT INTO t VALUES ($id, '$v') ON CONFLICT (id) DO UPDATE SET v = '$v'",
                        "UPDATE t SET id = $other WHERE id = $id AND NOT EXISTS (SELECT FROM t WHERE id = $other)",
                        "INSERT INTO t VALUES ($other, '$v') ON CONFLICT (id) DO UPDATE SET v = '$v'; COMMIT; BEGIN",
                        "DELETE FROM t WHERE id = $id",
                    }):gsub("%$(%a+)", { id = draw:int(1, 60), other = draw:int(1, 60), v = round * 1000 + step })
                end
                rig.db:sql("BEGIN;" .. table.concat(statements, ";") .. "; COMMIT")
                rig:insert(100 + round, 100 + round).host:wait_for('"id":' .. 100 + round)
                rig:command("redrive", "a")
                fixture.apply(rig.host:kill():json(), tables)
                rig:configure({ a = process.merged(sink(round < 3), { dead_letter = true }) })
                rig:start()
            end
            wait.eventually(function()
                rig:command("redrive", "a")
                local status = rig:status("a")
                return status.lag.events == 0 and status.dead_letters == 0
            end)
            assert.same(rig:rows("t"), fixture.apply(rig.host:stop():json(), tables).t)
        end)
    end
end)
