-- Under ThreadSanitizer, this also shows that no other thread reads a filter that is being replaced.
local fixture = require("spec.feed.fixture")
local http = require("spec.support.http")
local wait = require("spec.support.wait")

describe("a webhook's filter", function()
    it("can be replaced while its backfills begin, and the last one holds", function()
        local tables = { "CREATE TABLE posts (id int PRIMARY KEY, title text, body text);" }
        for i = 1, 60 do
            tables[i + 1] = ("CREATE TABLE t%d (id int PRIMARY KEY);"):format(i)
        end
        local feed = { allow_private = "127.0.0.1/32" }
        local shop = fixture.start({ engine = "postgres", tables = table.concat(tables), feed = feed })
        local receiver = http.receiver()
        local id = shop.api:hook(receiver).id
        local function refilter(collections)
            local response = shop.api:patch("subscriptions/" .. id, { collections = collections })
            assert.equal("200", fixture.outcome(response))
        end
        for round = 0, 29 do
            shop.app:run({ "subscription", "snapshot", id }):succeed()
            wait.sleep(0.002 * round)
            refilter({})
        end

        refilter({ "posts" })
        shop:sql("INSERT INTO t3 VALUES (2)")
        shop:insert(1)
        local events = wait.eventually(function()
            local received = fixture.received(receiver)
            return received[#received].itemId == "1" and received
        end, "the post")
        for _, event in ipairs(events) do
            assert.not_equal("2", event.itemId)
        end
    end)
end)
