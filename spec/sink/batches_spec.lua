local files = require("spec.support.files")
local fixture = require("spec.sink.fixture")
local json = require("spec.support.json")
local wait = require("spec.support.wait")

-- Keeps a transaction's ids until its end, and then prints them on one line.
local function transactional(body)
    return ([[
        local ids = {}
        return { transactional = true, handler = function(events)
            for _, event in ipairs(events) do
                %s
                ids[#ids + 1] = event.after.id
                if event.ends_transaction then print(table.concat(ids, " ")); ids = {} end
            end
        end }
    ]]):format(body or "")
end

describe("a transactional sink", function()
    it("learns where each transaction ends, among the changes that it gets", function()
        local rig = fixture.new({
            sql = "CREATE TABLE t (id int PRIMARY KEY, v text); CREATE TABLE u (id int PRIMARY KEY)",
            source = { tables = { "public.t", "public.u" } },
            sinks = { a = { script = transactional(), batch_size = 2, capabilities = { "cdc:subscribe:t" } } },
        }):start()
        rig:insert(1, 5).db:sql("BEGIN; INSERT INTO t VALUES (6); INSERT INTO u VALUES (1); COMMIT")
        assert.same({ "1 2 3 4 5", "6", "7 8" }, rig:insert(7, 8).host:wait_lines(3))
    end)

    for _, bad in ipairs({ 1, 7, 9 }) do
        it("gets a transaction again whole, and without change " .. bad .. " once that is skipped", function()
            local script = transactional(("assert(event.after.id ~= %d)"):format(bad))
            local rig = fixture.new({ sinks = { a = { script = script, batch_size = 4 } } }):start():insert(1, 9)
            local status = rig:await("a", { blocked_by = true })
            assert.same({ ('the insert of public.t {"id":%d}'):format(bad), 9 },
                { status.blocked_by.event, status.lag.events })
            rig:command("skip", "a"):succeed()
            local rest = ("1 2 3 4 5 6 7 8 9"):gsub(" ?" .. bad, ""):gsub("^ ", "")
            assert.same({ rest, "10" }, rig:insert(10, 10).host:wait_lines(2))
        end)
    end

    it("starts a transaction over after a stop in its middle", function()
        local script = transactional([[if event.after.id == 5 then require("logger"):info("halfway"); error("no") end]])
        local rig = fixture.new({ sinks = { a = { script = script, batch_size = 2 } } }):start():insert(1, 6)
        rig.host:wait_for("halfway"):stop():succeed()
        rig:configure({ a = { script = transactional(), batch_size = 2 } })
        assert.same({ "1 2 3 4 5 6" }, rig:start().host:wait_lines(1))
    end)
end)

describe("a sink's batches", function()
    it("stay small after a timeout", function()
        local rig = fixture.new({ sinks = { a = { timeout = "1s", script = [[return { handler = function(events)
            print(#events)
            require("time").sleep(#events * 0.01)
        end }]] } } }):start():insert(1, 600)
        assert.is_true(rig:await("a", { delivered = 600 }).batch_size < 100)
        local sent = 0
        for _, size in ipairs(rig.host:lines()) do
            sent = sent + math.min(tonumber(size), 100)
        end
        assert.is_true(sent < 1200, sent .. " calls")
        assert.matches("sends at most 125 events at a time for now: handler ran past", rig.host.stderr)
    end)

    it("may take longer than the timeout while the script says that it lives", function()
        local rig = fixture.new({ sinks = { a = { timeout = "1s", script = [[return { handler = function(_, ctx)
            for _ = 1, 15 do require("time").sleep("100ms"); ctx.heartbeat() end
        end }]] } } }):start():insert(1, 1)
        rig:await("a", { delivered = 1 })
        assert.equal("success", rig:json("deliveries", "a")[1].status)
    end)
end)

describe("checkpoints", function()
    for column, change in pairs({ sequence = "sequence + 32", state = "1", snapshot = "2" }) do
        it("fail their checksum when a bit of `" .. column .. "` flips, and the others go on #files", function()
            local rig = fixture.new({ sinks = { a = {}, b = { script = "return { handler = function() end }" } } })
            rig:start():command("pause", "a"):succeed()
            rig:insert(1, 60):await("b", { delivered = 60 })
            rig.host:stop():succeed()
            rig.app:sqlite(".moontail/state.db"):sql(("UPDATE subscriptions SET %s = %s WHERE id = 'ext:a'")
                :format(column, column == "state" and "state & ~" .. change or change))
            local status = rig:start():await("a", { state = "stale" })
            assert.matches("fails its checksum", status.error)
            rig:insert(61, 61):await("b", { delivered = 1, error = json.null })
            rig:command("replay", "a", "--after", status.error:match("%-%-after ([%w-]+)")):succeed()
            assert.same(fixture.lines("insert", 1, 61), rig:printed(61))
        end)
    end

    it("of 500 sinks cost a few megabytes for 200 commits #release", function()
        local sinks = {}
        for index = 1, 500 do
            sinks["s" .. index] = { script = "return { handler = function() end }" }
        end
        local rig = fixture.new({ sinks = sinks }):start()
        local function written()
            return tonumber(files.read("/proc/" .. rig.host.pid .. "/io"):match("wchar: (%d+)"))
        end
        local before, started = written(), wait.now()
        rig.db:sql([[CREATE PROCEDURE churn() LANGUAGE plpgsql AS $$ BEGIN FOR i IN 1..200 LOOP
            INSERT INTO t VALUES (i); COMMIT; PERFORM pg_sleep(0.01); END LOOP; END $$]])
        rig.db:sql("CALL churn()")
        rig:await("s500", { delivered = 200 })
        -- A slow machine sees more rounds of saves, of about 100 KB each.
        local megabytes = (written() - before) / 1e6
        assert.is_true(megabytes < 8 + 0.3 * (wait.now() - started), megabytes .. " MB")
    end)
end)
