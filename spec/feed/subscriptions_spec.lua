local fixture = require("spec.feed.fixture")
local json = require("spec.support.json")
local process = require("spec.support.process")
local wait = require("spec.support.wait")

local key, outcome, summary = fixture.key, fixture.outcome, fixture.summary

describe("a feed's subscription", function()
    it("is created, read, changed and deleted, and outlives the host", function()
        local shop = fixture.start()
        local api = shop.api
        shop:sql("INSERT INTO posts VALUES (1, 'a', 'b'); DELETE FROM posts;")
        api:events(2)
        local record = api:subscribe({ collections = { "posts" }, operations = { "create" } })
        assert.same({
            id = record.id,
            siteId = "eu",
            name = "reader",
            kind = "pull",
            collections = { "posts" },
            operations = { "create" },
            payloadMode = "snapshot",
            cursor = record.cursor,
            status = "active",
            webhookId = json.null,
            extensionName = json.null,
            consecutiveFailures = 0,
            failedAttempts = 0,
            lastError = json.null,
            lastDeliveredAt = json.null,
            createdAt = record.createdAt,
            updatedAt = record.updatedAt,
            lag = { events = 1, behindMs = record.lag.behindMs },
        }, record)
        local path, query = "subscriptions/" .. record.id, "events?subscription=" .. record.id
        assert.equal("a", api:data(query)[1].data.title)

        local changes = { name = "renamed", operations = {}, payload_mode = "reference", status = "paused" }
        assert.equal(200, api:patch(path, changes).status)
        shop:restart()
        record = api:data("subscriptions")[1]
        assert.same({ "renamed", {}, "reference", "paused", 2 },
            { record.name, record.operations, record.payloadMode, record.status, record.lag.events })
        assert.same({}, (api:data(query)))
        api:patch(path, { status = "active" })
        local page = api:data(query)
        assert.same({ "items.create posts 1, items.delete posts 1" }, { summary(page), page[1].data })

        assert.equal(200, api:delete(path).status)
        assert.equal("404 NOT_FOUND", outcome(api:get(path)))
        shop:restart()
        assert.same({ {}, { total = 0 } }, { api:data("subscriptions") })
    end)

    it("starts now when asked", function()
        local shop = fixture.start({ engine = "postgres" })
        shop:insert(1, 3)
        local id = shop.api:subscribe({ start = "now" }).id
        shop:insert(4)
        assert.equal("items.create posts 4", summary(shop.api:events(1, "subscription=" .. id)))
    end)

    it("acks forward only, durably, and replays to a cursor or a time", function()
        local shop = fixture.start()
        local api = shop.api
        local id = api:subscribe().id
        shop:insert(1, 3)
        local events = api:events(3)
        local function post(action, body)
            return outcome(api:post("subscriptions/" .. id .. "/" .. action, body))
        end
        local function unread()
            return #api:data("events?subscription=" .. id)
        end
        assert.equal("200", post("ack", { cursor = events[2].cursor }))
        shop:restart()
        assert.equal(1, unread())
        assert.equal("200", post("ack", { cursor = events[2].cursor }))
        assert.equal("409 ACK_REGRESSION", post("ack", { cursor = events[1].cursor }))
        assert.equal("400 VALIDATION_ERROR", post("ack", { cursor = "nonsense" }))
        assert.equal("400 VALIDATION_ERROR", post("ack", json.object()))

        assert.same({ "200", 2 }, { post("replay", { cursor = events[1].cursor }), unread() })
        assert.same({ "400 VALIDATION_ERROR", 2 },
            { post("replay", { occurred_after = "2999-01-01T00:00:00Z" }), unread() })
        assert.same({ "200", 3 }, { post("replay", { occurred_after = "2020-01-01T00:00:00Z" }), unread() })
        for _, body in ipairs({ json.object(), { occurred_after = "soon" },
            { cursor = events[1].cursor, occurred_after = "2020-01-01" } }) do
            assert.equal("400 VALIDATION_ERROR", post("replay", body))
        end
    end)

    it("is refused when malformed, in conflict or past the limit", function()
        local api = fixture.start({ feed = { payload_mode = "reference" } }).api
        local function create(fields)
            return api:send("POST", "subscriptions", process.merged({ name = "new", kind = "pull" }, fields))
        end
        for _, fields in ipairs({ { name = "" }, { name = 1 }, { name = "a\0b" }, { name = ("x"):rep(256) },
            { kind = "extension" }, { kind = "webhook" }, { webhook_id = "wh_1" }, { collections = "posts" },
            { operations = { "insert" } }, { payload_mode = "snapshot" }, { start = "later" }, { colections = {} } }) do
            assert.equal("400 VALIDATION_ERROR", outcome(create(fields):wait()), json.encode(fields))
        end
        assert.equal("400 VALIDATION_ERROR", outcome(api:post("subscriptions", { kind = "pull" })))
        assert.equal("400 VALIDATION_ERROR", outcome(api:post("subscriptions", { 1 })))
        assert.equal("400 RESERVED_NAME", outcome(create({ collections = { "moontail_outbox" } }):wait()))

        local twin, requests = { "POST", "subscriptions", { name = "twin", kind = "pull" } }, {}
        assert.same({ ["201"] = 1, ["409 NAME_CONFLICT"] = 2 }, api:at_once({ twin, twin, twin }))
        for i = 1, 52 do
            requests[i] = { "POST", "subscriptions", { name = "n" .. i, kind = "pull" } }
        end
        assert.same({ ["201"] = 49, ["403 LIMIT_EXCEEDED"] = 3 }, api:at_once(requests))
        local list = api:data("subscriptions")
        assert.equal("409 NAME_CONFLICT", outcome(api:patch("subscriptions/" .. list[1].id, { name = list[2].name })))
    end)

    it("survives being deleted while it is read, acked and changed", function()
        local shop = fixture.start()
        shop:insert(1)
        local cursor = shop.api:events(1)[1].cursor
        for _ = 1, 10 do
            local id = shop.api:subscribe().id
            local path = "subscriptions/" .. id
            local pending = {
                shop.api:start("subscriptions"),
                shop.api:send("PATCH", path, { status = "paused", collections = { "posts" } }),
                shop.api:send("POST", path .. "/ack", { cursor = cursor }),
                shop.api:send("POST", path .. "/replay", { occurred_after = "2020-01-01" }),
                shop.api:send("DELETE", path),
                shop.api:start("events?subscription=" .. id),
                shop.api:start(path .. "/deliveries"),
                shop.api:send("DELETE", path),
            }
            for _, request in ipairs(pending) do
                local response = request:wait()
                assert.is_true(response.status == 200 or response.status == 404, response.body)
            end
        end
        assert.same({}, (shop.api:data("subscriptions")))
    end)

    it("is managed, read and acked only within a key's capabilities", function()
        local shop = fixture.start({ feed = { api_keys = {
            key("admin", "admin"),
            key("reader", "cdc:subscribe:posts"),
            key("boss", "cdc:manage"),
            key("editor", { "cdc:manage", "cdc:subscribe:posts" }),
        } } })
        local reader, boss, editor = shop:client("reader", "eu"), shop:client("boss", "eu"), shop:client("editor", "eu")
        local narrow = editor:subscribe({ name = "narrow", collections = { "posts" } })
        local wide = shop.api:subscribe({ name = "wide" })
        local function ack(client, record)
            return client:post("subscriptions/" .. record.id .. "/ack", { cursor = record.cursor })
        end
        assert.equal("200", outcome(ack(reader, narrow)))
        assert.equal("200", outcome(boss:patch("subscriptions/" .. wide.id, { status = "paused" })))
        for index, response in ipairs({
            ack(reader, wide),
            ack(boss, narrow),
            reader:get("events?subscription=" .. wide.id),
            reader:get("subscriptions"),
            reader:delete("subscriptions/" .. narrow.id),
            reader:post("subscriptions/" .. narrow.id .. "/replay", { cursor = narrow.cursor }),
            reader:get("/api/v1/webhooks"),
            boss:post("subscriptions", { name = "x", kind = "pull", collections = { "posts" } }),
            editor:post("subscriptions", { name = "x", kind = "pull" }),
            editor:patch("subscriptions/" .. narrow.id, { collections = {} }),
            editor:patch("subscriptions/" .. wide.id, { payload_mode = "snapshot" }),
        }) do
            assert.equal("403 FORBIDDEN", outcome(response), index)
        end
    end)

    it("follows a reload that changes the feed's keys and lowers its mode", function()
        local shop = fixture.start()
        local id = shop.api:subscribe({ payload_mode = "snapshot" }).id
        local poll = shop.api:poll("events?wait=25")
        shop.feed.api_keys, shop.feed.payload_mode = { key("rotated", "admin") }, "reference"
        shop:save()
        shop.app:run({ "reload" }):succeed()
        assert.same({}, poll:wait().json.data)
        assert.equal("401 UNAUTHORIZED", outcome(shop.api:get("events")))
        shop:insert(1)
        assert.is_nil(shop:client("rotated", "eu"):events(1, "subscription=" .. id)[1].data)
    end)
end)

describe("a sink whose `from` is a feed", function()
    it("gets the envelopes of its collections, and is operated as an extension", function()
        local shop = fixture.new({
            tables = "CREATE TABLE t_posts (id int PRIMARY KEY); CREATE TABLE tags (id int PRIMARY KEY);"
                .. "INSERT INTO t_posts VALUES (1);",
            feed = { collections = { posts = "t_posts", tags = "tags" } },
            entries = { { name = "search", kind = "cdc.sink", from = "app:shop", source = "search.lua",
                capabilities = { "cdc:subscribe:posts" }, snapshot = true } },
            files = { ["search.lua"] = [[return { handler = function(events)
                for _, event in ipairs(events) do print(require("json").encode(event)) end
            end }]] },
        }):start()
        assert.equal("items.create posts 1", summary(shop.host:wait_json(1)))
        shop:sql("INSERT INTO tags VALUES (1); UPDATE t_posts SET id = 2;")
        local served = shop.api:events(2, "collections=posts")
        assert.same(served, { table.unpack(shop.host:wait_json(3), 2) })

        local record = shop.api:data("subscriptions")[1]
        assert.same({ "ext:search", "extension", "search", { "posts" } },
            { record.id, record.kind, record.extensionName, record.collections })
        local path = "subscriptions/ext%3Asearch"
        assert.equal("400 VALIDATION_ERROR", outcome(shop.api:delete(path)))
        assert.equal("400 VALIDATION_ERROR", outcome(shop.api:patch(path, { collections = {} })))
        assert.equal("paused", shop.api:patch(path, { status = "paused" }).json.data.status)
        assert.equal("active", shop.api:post(path .. "/replay", { cursor = served[1].cursor }).json.data.status)
        assert.same(served[2], shop.host:wait_json(4)[4])
        wait.passes(function() assert.equal("success", shop.api:data(path .. "/deliveries")[1].status) end)
    end)
end)
