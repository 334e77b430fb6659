local fixture = require("spec.feed.fixture")
local wait = require("spec.support.wait")

local outcome, summary = fixture.outcome, fixture.summary

local function await_connections(shop, count, seconds)
    wait.eventually(function()
        for _, entry in ipairs(shop.app:run({ "status", "--json" }):succeed():json()[1].entries) do
            if entry.id == "app:api" then
                return entry.connections == count, entry.connections
            end
        end
    end, count .. " connections", seconds)
end

-- A consumer that has acked the post 1, and waits for more.
local function waiting_consumer()
    local shop = fixture.start()
    local record = shop.api:subscribe()
    local path = "subscriptions/" .. record.id
    shop:insert(1)
    shop.api:post(path .. "/ack", { cursor = shop.api:events(1)[1].cursor })
    local poll = shop.api:start("events?wait=25&subscription=" .. record.id)
    await_connections(shop, 1)
    return shop, path, poll, record
end

describe("a waiting read", function()
    it("may ask for longer than it is held", function()
        local shop = fixture.start()
        local poll = shop.api:start("events?wait=60")
        shop:insert(1)
        assert.equal("items.create posts 1", summary(poll:wait().json.data))
    end)

    it("gives up its connection when the client leaves", function()
        local shop = fixture.start()
        local left, stays = shop.api:start("events?wait=25"), shop.api:start("events?wait=25")
        await_connections(shop, 2)
        left.connection:close()
        await_connections(shop, 1, 15)
        shop:insert(1)
        assert.equal("items.create posts 1", summary(stays:wait().json.data))
    end)

    it("starts again after a replay, so that its ack does not undo that", function()
        local shop, path, poll, record = waiting_consumer()
        assert.equal(200, shop.api:post(path .. "/replay", { cursor = record.cursor }).status)
        poll.timeout = 15
        assert.equal("items.create posts 1", summary(poll:wait().json.data))
    end)

    for name, changes in pairs({ pause = { status = "paused" }, filter = { operations = { "delete" } } }) do
        it("heeds a new " .. name, function()
            local shop, path, poll = waiting_consumer()
            assert.equal(200, shop.api:patch(path, changes).status)
            shop:insert(2)
            assert.same({}, poll:wait().json.data)
        end)
    end

    it("does not wait out its time under a filter that was widened", function()
        local shop = fixture.start()
        local id = shop.api:subscribe({ operations = { "delete" } }).id
        local poll = shop.api:poll("events?wait=25&subscription=" .. id)
        shop.api:patch("subscriptions/" .. id, { operations = {} })
        shop:insert(1)
        poll.timeout = 15
        assert.equal(200, poll:wait().status)
        assert.equal("items.create posts 1", summary(shop.api:events(1, "subscription=" .. id)))
    end)

    it("gets nothing once its subscription is deleted", function()
        local shop, path, poll = waiting_consumer()
        shop.api:delete(path)
        shop:insert(2)
        assert.equal("404 NOT_FOUND", outcome(poll:wait()))
    end)
end)
