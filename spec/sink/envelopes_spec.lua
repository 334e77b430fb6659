local fixture = require("spec.sink.fixture")
local http = require("spec.support.http")
local json = require("spec.support.json")
local tcp = require("spec.support.tcp")

local function on_feed(sink, notify)
    sink.from = "app:shop"
    return fixture.new({ sinks = { a = sink }, entries = {
        { name = "api", kind = "http.server", listen = "127.0.0.1:" .. tcp.free_port() },
        { name = "shop", kind = "cdc.feed", from = "app:pg", server = "app:api", site = "eu",
            collections = { posts = "public.t" }, allow_private = { "127.0.0.1/32" }, notify = notify },
    } })
end

local function brief(envelopes)
    local lines = {}
    for index, envelope in ipairs(envelopes) do
        lines[index] = envelope.type .. " " .. envelope.itemId
    end
    return lines
end

local KEY_CHANGE = "INSERT INTO t VALUES (1); UPDATE t SET id = 2; INSERT INTO t VALUES (3)"
local REFUSES_TWO = fixture.printer([[assert(event.itemId ~= "2", "not two")]])

describe("a sink on a feed", function()
    it("checkpoints between the envelopes of one change, and skips only one of them", function()
        local rig = on_feed({ script = REFUSES_TWO, retry = { initial_delay = "1h" } }):start()
        rig.db:sql(KEY_CHANGE)
        rig:await("a", { blocked_by = true })
        assert.same({ "items.create 1", "items.delete 1" }, brief(rig.host:wait_json(2)))
        rig:restart():await("a", { blocked_by = true })
        rig:command("skip", "a"):succeed()
        assert.same({ "items.create 3" }, brief(rig.host:wait_json(1)))
        assert.same({ "items.create 2" }, brief({ rig:json("audit", "a")[1].event }))
    end)

    it("waits 30 s by default", function()
        on_feed({ script = REFUSES_TWO, retry = json.null }):start():insert(2, 2).host:wait_for("tries again in 30 s")
    end)

    it("dies after ten rounds of five, tells the feed's webhook, and is backfilled by collection", function()
        local receiver = http.receiver(function() end)
        local rig = on_feed({ script = REFUSES_TWO, retry = { initial_delay = "1ms", max_delay = "1ms" } },
            { url = receiver.url, secret = "a-secret-of-some-length" }):start():insert(1, 2)
        assert.matches("ext:a", receiver:wait_for(1)[1].body)
        assert.equal(50, rig:await("a", { state = "dead" }).failures)

        rig:configure({ a = { from = "app:shop" } })
        rig:restart():command("snapshot", "a", "--tables", "posts"):succeed()
        assert.same({ "items.create 2", "collections.update posts", "items.create 1", "items.create 2" },
            brief(rig.host:wait_json(4)))
    end)

    it("gets its rows again after a migration, under refresh", function()
        local rig = on_feed({ refresh = true }):insert(1, 1):start()
        rig.db:sql("ALTER TABLE t ADD n int DEFAULT 1")
        assert.same({ "fields.create n", "items.create 1" }, brief(rig.host:wait_json(2)))
    end)

    it("gets envelopes from moontail test", function()
        local rig = on_feed({}):start()
        local tail = rig.app:start({ "tail", "app:pg", "--after", rig:status("a").cursor })
        rig.db:sql(KEY_CHANGE)
        tail:wait_lines(3)
        rig.app:write("events.jsonl", tail:stop().stdout)
        assert.same(rig.host:wait_json(4), rig.app:run({ "test", "a", "--events", "events.jsonl" }):succeed():json())
    end)
end)
