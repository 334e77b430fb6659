local files = require("spec.support.files")
local fixture = require("spec.feed.fixture")
local http = require("spec.support.http")
local json = require("spec.support.json")
local process = require("spec.support.process")
local tcp = require("spec.support.tcp")
local vendor = require("spec.support.vendor")
local wait = require("spec.support.wait")

local key, outcome, summary = fixture.key, fixture.outcome, fixture.summary
local QUICK = { initial_delay = "10ms", max_delay = "20ms" }

local function start(feed, engine)
    return fixture.start({ engine = engine, feed = process.merged({ allow_private = { "127.0.0.1/32" } }, feed) })
end

local function await_deliveries(api, id, count)
    return wait.eventually(function()
        local deliveries = api:data("subscriptions/" .. id .. "/deliveries")
        return #deliveries >= count and deliveries
    end, "deliveries")
end

describe("a webhook", function()
    it("fails when the receiver says nothing for 30 seconds, and is sent again #soak", function()
        local shop = start({ retry = QUICK })
        local receiver = http.receiver(function(_, number) return number == 1 and "hang" or 200 end)
        local id = shop.api:hook(receiver).id
        shop:insert(1)
        local requests = receiver:wait_for(2, 90)
        local second, first = table.unpack(await_deliveries(shop.api, id, 2))
        assert.same({ "failed", "success", requests[1].body }, { first.status, second.status, requests[2].body })
        assert.near(30000, first.durationMs, 3000)
    end)

    it("is stored without ever showing its secret", function()
        local shop, url = start(), http.receiver().url
        local webhook = shop.api:webhook({ url = url, headers = { ["X-Team"] = "a" } })
        local path = "/api/v1/webhooks/" .. webhook.id
        local changed = shop.api:patch(path, { name = "renamed" })
        shop:restart()
        local listed = shop.api:get("/api/v1/webhooks")
        assert.same({ changed.json.data }, listed.json.data)
        webhook = listed.json.data[1]
        assert.same({ "renamed", url, { ["X-Team"] = "a" }, true },
            { webhook.name, webhook.url, webhook.headers, webhook.hasSecret })
        assert.not_matches(fixture.secret, changed.body .. listed.body .. shop.host.stderr, 1, true)

        for _, fields in ipairs({ { url = "file:///x" }, { url = "nonsense" }, { headers = { A = "a\r\nB: b" } },
            { headers = { ["A: b"] = "c" } }, { headers = { A = 1 } }, { headers = { host = "a" } },
            { headers = { ["X-LumiBase-Signature"] = "a" } }, { secret = 1 } }) do
            assert.equal("400 VALIDATION_ERROR", outcome(shop.api:patch(path, fields)), json.encode(fields))
        end
        local id = shop.api:subscribe({ kind = "webhook", webhook_id = webhook.id }).id
        assert.equal("409 WEBHOOK_IN_USE", outcome(shop.api:delete(path)))
        shop.api:delete("subscriptions/" .. id)
        assert.equal("200", outcome(shop.api:delete(path)))
        shop:restart()
        assert.equal("404 NOT_FOUND", outcome(shop.api:get(path)))
    end)

    it("keeps each of several changes that come at once, and stays deleted", function()
        local shop, url = start(), http.receiver().url
        for round = 1, 10 do
            local id = shop.api:webhook({ url = url }).id
            local path, name = "/api/v1/webhooks/" .. id, "round " .. round
            assert.same({ ["200"] = 3 }, shop.api:at_once({
                { "PATCH", path, { name = name } },
                { "PATCH", path, { url = url .. "/new" } },
                { "PATCH", path, { headers = { A = "b" } } },
            }))
            local webhook = shop.api:data(path)
            assert.same({ name, url .. "/new", { A = "b" } }, { webhook.name, webhook.url, webhook.headers })

            local subscription = { "POST", "subscriptions", { name = name, kind = "webhook", webhook_id = id } }
            local rename = { "PATCH", path, { name = "late" } }
            local outcomes = shop.api:at_once({ rename, subscription, { "DELETE", path }, subscription, rename })
            assert.equal(outcomes["201"] and "200" or "404 NOT_FOUND", outcome(shop.api:get(path)))
        end
    end)

    it("is refused past 50 a site, also when they come at once", function()
        local url, requests = http.receiver().url, {}
        for i = 1, 55 do
            requests[i] = { "POST", "/api/v1/webhooks", { name = "hook", url = url } }
        end
        assert.same({ ["201"] = 50, ["403 LIMIT_EXCEEDED"] = 5 }, start().api:at_once(requests))
    end)

    it("gets the envelopes that a reader gets, with its headers, and each attempt is recorded", function()
        local shop, receiver = start(), http.receiver(function(_, number) return number == 1 and 503 or 200 end)
        local webhook = shop.api:webhook({ url = receiver.url, headers = { Authorization = "Basic eA==" } })
        shop:insert(1, 2)
        local events = shop.api:events(2)
        local id = shop.api:subscribe({ kind = "webhook", webhook_id = webhook.id }).id
        local path = "subscriptions/" .. id
        await_deliveries(shop.api, id, 1)
        local record = shop.api:data(path)
        assert.same({ 2, 1, 0 }, { record.lag.events, record.failedAttempts, record.consecutiveFailures })
        assert.equal(202, shop.api:post(path .. "/dispatch").status)

        local request = receiver:wait_for(2, 20)[2]
        assert.same({ events = events, subscription = { id = id, name = "reader" } }, request.json)
        assert.same({ "application/json", "Basic eA==" },
            { request.headers["content-type"], request.headers.authorization })
        local second, first = table.unpack(await_deliveries(shop.api, id, 2))
        assert.same({ "failed", 503, 1 }, { first.status, first.httpStatus, first.attempt })
        assert.same({ "success", 200, 2, 2, events[1].id, events[2].id },
            { second.status, second.httpStatus, second.attempt, second.eventCount, second.eventIdFrom,
                second.eventIdTo })
        assert.same({ { first }, { total = 2 } }, { shop.api:data(path .. "/deliveries?limit=1&page=2") })
        wait.passes(function() assert.equal(events[2].cursor, shop.api:data(path).cursor) end)
        assert.equal("400 VALIDATION_ERROR", outcome(shop.api:post(path .. "/ack", { cursor = events[2].cursor })))
    end)

    for _, engine in ipairs(fixture.engines) do
        it("passes the manual's signature check through failures and a crash, from " .. engine, function()
            vendor.debian("python")
            local shop, port = start({ retry = QUICK }, engine), tcp.free_port()
            local manual = files.read(files.root .. "/docs/guides/webhooks.md")
            shop.app:write("verify.py", assert(manual:match("```python\n(import hashlib.-)```")))
            local receiver = process.start({ "python3", files.root .. "/spec/feed/receiver.py", tostring(port),
                fixture.secret }, { env = { PYTHONPATH = shop.app.dir } }):wait_for("listening")
            shop.api:hook({ url = "http://127.0.0.1:" .. port })
            shop:insert(1, 450)
            receiver:wait_lines(4)
            shop:restart()

            wait.passes(function()
                local newest = 0
                for _, request in ipairs(receiver:json()) do
                    assert.same({ true, false, "/hook" }, { request.valid, request.forgeable, request.path })
                    assert.is_true(#request.ids <= 100 and tonumber(request.ids[1]) <= newest + 1)
                    assert.equal(#request.ids - 1, tonumber(request.ids[#request.ids]) - tonumber(request.ids[1]))
                    newest = request.accepted and math.max(newest, tonumber(request.ids[#request.ids])) or newest
                end
                assert.equal(450, newest)
            end)
        end)
    end

    it("is signed afresh for each attempt", function()
        local shop = start({ retry = { initial_delay = "1100ms" } })
        local receiver = http.receiver(function() return 500 end)
        shop.api:hook(receiver)
        shop:insert(1)
        local first, second = table.unpack(receiver:wait_for(2))
        assert.equal(first.body, second.body)
        assert.not_equal(first.headers["x-lumibase-signature"], second.headers["x-lumibase-signature"])
    end)

    it("dies after its rounds, tells `notify`, and lives again by a replay", function()
        local failing = http.receiver(function() return 500 end)
        local pager = http.receiver(function(_, number) return number == 1 and 500 or 200 end)
        local shop = start({ retry = QUICK, notify = { url = pager.url, secret = "s" } })
        local record = shop.api:hook(failing)
        shop:insert(1)
        local dead = shop.api:await(record.id, "dead")
        assert.same({ 50, 10, record.cursor }, { #failing.requests, dead.consecutiveFailures, dead.cursor })
        local notice = pager:wait_for(2)[2]
        assert.same({ "subscription.dead", "eu", { id = record.id, name = "hooked", status = "dead" } },
            { notice.json.type, notice.json.siteId, notice.json.subscription })
        assert.matches("^t=%d+,v1=%x+$", notice.headers["x-lumibase-signature"])
        assert.matches('state="dead"} 1\n', shop.api:get("/metrics").body, 1, true)
        assert.equal(200, shop.api:get("/healthz").status)

        local path = "subscriptions/" .. record.id
        assert.equal("409 INVALID_TRANSITION", outcome(shop.api:patch(path, { status = "active" })))
        failing.handler, failing.requests = function() end, {}
        shop.api:post(path .. "/replay", { cursor = record.cursor })
        assert.equal("items.create posts 1", summary(failing:wait_for(1)[1].json.events))
    end)

    it("is never sent to without a secret", function()
        local shop, receiver = start(), http.receiver()
        local record = shop.api:hook(receiver)
        shop.api:patch("/api/v1/webhooks/" .. record.webhookId, { secret = json.null })
        assert.equal("400 WEBHOOK_SECRET_REQUIRED",
            outcome(shop.api:post("subscriptions", { name = "b", kind = "webhook", webhook_id = record.webhookId })))
        shop:insert(1)
        assert.matches("no secret", await_deliveries(shop.api, record.id, 1)[1].errorMessage)
        assert.equal(0, receiver.connections)
    end)

    it("does not reach a loopback listener outside allow_private, by address or by name", function()
        local shop, receiver = fixture.start(), http.receiver()
        shop:insert(1)
        for _, host in ipairs({ "127.0.0.1", "localhost" }) do
            local id = shop.api:hook({ url = ("http://%s:%d"):format(host, receiver.port) }, { name = host }).id
            assert.matches("allow_private", await_deliveries(shop.api, id, 1)[1].errorMessage)
        end
        assert.equal(0, receiver.connections)
    end)

    it("holds up neither another webhook nor its own deletion when it hangs", function()
        local shop, hanging, working = start(), http.receiver(function() return "hang" end), http.receiver()
        local id = shop.api:hook(hanging).id
        shop.api:hook(working, { name = "other" })
        shop:insert(1)
        hanging:wait_for(1)
        working:wait_for(1, 20)
        local deletion = shop.api:send("DELETE", "subscriptions/" .. id)
        deletion.timeout = 20
        assert.equal(200, deletion:wait().status)
    end)

    it("is pointed elsewhere only by a key that may read what it is sent", function()
        local shop = start({ api_keys = { key("admin", "admin"), key("boss", "cdc:manage") } })
        local receiver, boss = http.receiver(), shop:client("boss", "eu")
        local path = "/api/v1/webhooks/" .. shop.api:hook(receiver).webhookId
        assert.equal("403 FORBIDDEN", outcome(boss:patch(path, { url = receiver.url .. "/mine" })))
        assert.equal("200", outcome(boss:patch(path, { secret = "rotated" })))
    end)
end)
