local fixture = require("spec.feed.fixture")
local http = require("spec.support.http")
local json = require("spec.support.json")
local process = require("spec.support.process")
local wait = require("spec.support.wait")

local function start(fields, respond)
    local receiver = http.receiver(respond)
    local shop = fixture.start({ feed = process.merged({
        allow_private = "127.0.0.1/32",
        retry = { initial_delay = "10ms", max_delay = "50ms", dead_after = 0 },
    }, fields) })
    return shop, receiver, shop.api:hook(receiver).id
end

local function insert(shop, count)
    shop:sql(("WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < %d) "
        .. "INSERT INTO posts (id) SELECT i FROM n"):format(count))
end

local function has_item(request, id)
    for _, event in ipairs(request.json.events) do
        if event.itemId == id then
            return true
        end
    end
    return false
end

describe("a webhook", function()
    it("has as many requests out as `concurrency` says", function()
        local shop, receiver = start({ concurrency = 4 }, function() return "hang" end)
        insert(shop, 8)
        for _, request in ipairs(receiver:wait_for(4)) do
            assert.equal(2, #request.json.events)
        end
    end)

    for _, status in ipairs({ 422, 500 }) do
        it("sets aside the event that it answers with " .. status .. ", and takes it after a redrive", function()
            local is_fixed = false
            local shop, receiver, id = start({ dead_letter = true }, function(request)
                return not is_fixed and has_item(request, "3") and status or 200
            end)
            insert(shop, 6)
            wait.eventually(function() return shop.app:subscription(id).dead_letters == 1 end)
            local letter = json.decode(shop.app:run({ "subscription", "dead-letters", id, "--json" }).stdout)[1]
            assert.same({ "3", "the webhook answered " .. status }, { letter.event.itemId, letter.error })
            is_fixed = true
            shop.host:stop():succeed() -- Status shows a letter before it is stored, so after a kill it may be retried.
            shop:start()
            local sent = #receiver.requests
            shop.app:run({ "subscription", "redrive", id }):succeed()
            assert.same({ letter.event }, receiver:wait_for(sent + 1)[sent + 1].json.events)
        end)
    end

    it("makes no dead letters while it answers everything with 500", function()
        local is_down = true
        local shop, receiver, id = start({ dead_letter = true }, function() return is_down and 500 or 200 end)
        insert(shop, 5)
        receiver:wait_for(30)
        local status = shop.app:subscription(id)
        assert.same({ 0, "the webhook answered 500" }, { status.dead_letters, status.error })
        is_down = false
        wait.eventually(function() return shop.app:subscription(id).delivered == 5 end)
    end)
end)
