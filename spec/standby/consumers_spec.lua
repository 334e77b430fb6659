local feed = require("spec.feed.fixture")
local fixture = require("spec.standby.fixture")
local http = require("spec.support.http")
local process = require("spec.support.process")
local wait = require("spec.support.wait")

local crash = fixture.faults["kill -9, with its directory deleted"]

local function feed_entries()
    return { { name = "shop", kind = "cdc.feed", from = "app:changes", server = "app:server", site = "eu",
        allow_private = "127.0.0.1/32", api_keys = { feed.key("admin", "admin") } } }
end

local function api(node)
    return feed.client(node.url, "admin", "eu")
end

local function ids(events)
    local list = {}
    for i, event in ipairs(events) do
        list[i] = event.id
    end
    return list
end

local function await_checkpoint(pair, id, sequence)
    local query = ("SELECT sequence FROM moontail_state_subscriptions WHERE id = '%s'"):format(id)
    wait.eventually(function() return pair.store:value(query) == sequence end, "the checkpoint of " .. id)
end

describe("a new leader", function()
    it("gives the feed's events the same ids, and goes on with its webhooks and pull subscriptions", function()
        local pair = fixture.new({ entries = feed_entries })
        local leader, standby = pair:start()
        local receiver = http.receiver()
        local hook, pull = api(leader):hook(receiver), api(leader):subscribe()
        pair:write(1)
        local events = api(leader):events(4)
        local path = "subscriptions/" .. pull.id
        assert.equal(200, api(leader):post(path .. "/ack", { cursor = events[3].cursor }).status)
        local acknowledged = api(leader):data(path).cursor
        await_checkpoint(pair, hook.id, 4)
        local refusal = api(standby):get("events")
        assert.same({ 503, "1" }, { refusal.status, refusal.headers["retry-after"] })

        receiver.handler = function() return "hang" end
        local delivered = #receiver.requests
        pair:write(1)
        local unanswered = receiver:wait_for(delivered + 1)[delivered + 1]
        crash(leader)
        receiver.requests, receiver.handler = {}, function() end
        standby:await("leader")

        local again = receiver:wait_for(1)[1]
        assert.equal(unanswered.json.events[1].id, again.json.events[1].id)
        local time, signature = again.headers["x-lumibase-signature"]:match("^t=(%d+),v1=(%x+)$")
        standby.app:write("signed", time .. "." .. again.body)
        assert.matches(signature, process.output({ "openssl", "dgst", "-sha256", "-hmac", feed.secret,
            standby.app:path("signed") }))
        assert.same(ids(events), { table.unpack(ids(api(standby):events(6)), 1, 4) })
        assert.equal(acknowledged, api(standby):data(path).cursor)
    end)

    it("keeps dead letters and the changes that wait behind them, and redrives them in order", function()
        local pair = fixture.new({ entries = function(node)
            node.app:write("picky.lua", [[return { handler = function(events, ctx)
                for _, event in ipairs(events) do assert(event.table ~= "t" or not ctx.config.refuses, "no") end
                for _, event in ipairs(events) do if event.table == "t" then print(event.after.n) end end
            end }]])
            return { { name = "picky", kind = "cdc.sink", from = "app:changes", source = "picky.lua",
                config = { refuses = node.name == "node1" }, capabilities = { "cdc:subscribe:*" }, dead_letter = true,
                retry = { initial_delay = "10ms" } } }
        end })
        local leader, standby = pair:start()
        wait.eventually(function() return leader.app:subscription("ext:picky").dead_letters == 1 end)
        -- A letter is tried again by itself until a later success shows that there is no outage.
        pair.source:sql("UPDATE t SET n = 70 WHERE id = 1; INSERT INTO log DEFAULT VALUES")
        await_checkpoint(pair, "ext:picky", 4)
        pair.source:sql("INSERT INTO log DEFAULT VALUES")
        local function letters(node)
            local list = node.app:run({ "subscription", "dead-letters", "picky", "--json" }):succeed():json()[1]
            for _, letter in ipairs(list) do
                letter.event.generation = nil -- which names the source's run
            end
            return list
        end
        await_checkpoint(pair, "ext:picky", 5)
        local before = letters(leader)
        assert.same({ 1, 1 }, { #before, before[1].waiting })
        crash(leader)
        assert.same(before, letters(standby:await("leader")))
        standby.app:run({ "subscription", "redrive", "picky" }):succeed()
        assert.same({ "1", "70" }, standby.host:wait_lines(2))
        wait.eventually(function() return standby.app:subscription("ext:picky").dead_letters == 0 end)
    end)

    it("resumes a backfill at its bookmark", function()
        local pair = fixture.new({
            sql = "CREATE TABLE big (id int PRIMARY KEY, v int); INSERT INTO big SELECT generate_series(1, 1200), 0",
            source = { tables = { "public.t", "public.log", "public.big" }, backfill_rate = 400 },
        })
        local leader, standby = pair:prepare(), pair:prepare()
        leader:start():await("leader")
        standby:start()
        wait.eventually(function() return pair.replica:value("SELECT count(*) FROM big") >= 400 end)
        crash(leader)
        assert.is_true(pair.replica:value("SELECT count(*) FROM big") < 1200)
        local first_version = "SELECT xmin::text FROM big WHERE id = 1"
        local version = pair.replica:sql(first_version)
        pair.source:sql("UPDATE big SET v = 1 WHERE id IN (2, 1199); DELETE FROM big WHERE id IN (3, 1200)")
        pair:await_delivery(standby)
        pair:verify()
        assert.equal(version, pair.replica:sql(first_version))
    end)
end)
