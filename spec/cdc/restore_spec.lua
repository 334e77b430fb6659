-- A restored journal gives new events the sequences of those that it has lost.
local fixture = require("spec.feed.fixture")
local has = require("spec.support.has")
local process = require("spec.support.process")
local wait = require("spec.support.wait")

local function insert(shop, first, last)
    for id = first, last do
        shop:sql(("INSERT INTO posts (id) VALUES (%d)"):format(id))
    end
end

local function run(shop, ...)
    return shop.app:run({ ... })
end

local function source(shop)
    return shop.app:entry("app:src")
end

local function reset(shop)
    run(shop, "source", "reset", "app:src", "--yes"):succeed()
end

-- Inserts three rows, and gives their changes.
local function capture(shop, first)
    local tail = shop.app:start({ "tail", "app:src" }):wait_for("listening")
    insert(shop, first, first + 2)
    local changes = tail:wait_json(3)
    tail:stop()
    return changes
end

local function copy(shop, script)
    process.output({ "sh", "-ec", script }, { cwd = shop.app.dir })
end

local function assert_lost(shop, lost, found)
    local subscription = shop.api:subscribe().id
    for _, old in ipairs(lost) do
        for _, new in ipairs(found) do
            assert.not_equal(old.cursor, new.cursor)
            assert.not_equal(old.transaction, new.transaction)
        end
        assert.equal("410 GAP", fixture.outcome(shop.api:get("events?cursor=" .. old.cursor)))
    end
    local cursor = lost[1].cursor
    for _, action in ipairs({ "/ack", "/replay" }) do
        local response = shop.api:post("subscriptions/" .. subscription .. action, { cursor = cursor })
        assert.equal("410 GAP", fixture.outcome(response))
    end
    has(run(shop, "subscription", "replay", subscription, "--after", cursor).stderr, "history that was lost")
    has(run(shop, "tail", "app:src", "--after", cursor).stderr, "history that was lost")

    local resume = shop.api:get("events?cursor=" .. cursor).json.errors[1].earliestCursor
    local events = shop.api:data("events?cursor=" .. resume)
    assert.equal("evt_" .. found[3].cursor, events[#events].id)
    shop.host:stop():succeed()
    local script = 'print(select(2, require("cdc").stream("app:src", { after = arg[1] })):details().code)'
    assert.equal("GAP\n", shop.app:exec(script, { args = { cursor } }).stdout)
end

describe("a cursor of a journal that was deleted", function()
    it("is refused as a gap, with a cursor from which to go on", function()
        local shop = fixture.start({ engine = "postgres" })
        local lost = capture(shop, 1)
        shop.host:stop():succeed()
        copy(shop, "rm -r .moontail")
        shop:start()
        assert_lost(shop, lost, capture(shop, 4))
    end)
end)

describe("a cursor from a history that a restore has lost", function()
    for _, engine in ipairs(fixture.engines) do
        for _, was_reset in ipairs({ true, false }) do
            it(("is refused on %s, %s a reset"):format(engine, was_reset and "with" or "without"), function()
                local shop = fixture.start({ engine = engine })
                capture(shop, 1)
                shop.host:stop():succeed()
                copy(shop, "cp -a .moontail backup")
                shop:start()
                if was_reset then
                    reset(shop)
                end
                local lost = capture(shop, 11)
                shop.host:stop():succeed()
                shop:start().host:stop():succeed() -- by now the database has forgotten those changes

                copy(shop, "rm -r .moontail; mv backup .moontail")
                shop:start()
                wait.eventually(function() return source(shop).error_code == "GAP" end)
                reset(shop)
                wait.eventually(function() return shop.api:get("subscriptions").status == 200 end)
                assert_lost(shop, lost, capture(shop, 21))
            end)
        end
    end

    for _, running in ipairs({ false, true }) do
        it("is refused after a " .. (running and "live" or "cold") .. " copy of the database too", function()
            local shop = fixture.start()
            local kept = capture(shop, 1)
            if running then
                shop.host:signal("sigstop")
            else
                shop.host:stop():succeed()
            end
            copy(shop, "mkdir backup; cp -a .moontail app.db* backup")
            if running then
                shop.host:signal("sigcont")
            else
                shop:start()
            end
            local lost = capture(shop, 11)
            shop.host:stop():succeed()

            copy(shop, "rm -r .moontail app.db*; cp -a backup/. .")
            shop:start()
            assert.equal("410 GAP", fixture.outcome(shop.api:get("events?cursor=" .. lost[3].cursor)))
            local found = capture(shop, 21)
            assert.equal("evt_" .. found[1].cursor, shop.api:data("events?cursor=" .. kept[3].cursor)[1].id)
            assert_lost(shop, lost, found)
        end)
    end
end)

describe("the cursors of several runs", function()
    it("stay the same, and sort in the order of the journal", function()
        local shop, cursors = fixture.start(), {}
        for round = 1, 4 do
            for _, change in ipairs(capture(shop, round * 10)) do
                cursors[#cursors + 1] = change.cursor
            end
            shop:restart()
        end
        for i, event in ipairs(shop.api:events(12)) do
            assert.equal("evt_" .. cursors[i], event.id)
            assert.is_true(i == 1 or cursors[i - 1] < cursors[i])
        end
    end)
end)
