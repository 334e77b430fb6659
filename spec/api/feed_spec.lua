-- What the console needs of a feed's routes.
local feed = require("spec.feed.fixture")
local fixture = require("spec.api.fixture")
local http = require("spec.support.http")
local json = require("spec.support.json")
local process = require("spec.support.process")
local wait = require("spec.support.wait")

local outcome = fixture.outcome
local LOCAL = { allow_private = "127.0.0.1/32", retry = { initial_delay = "1h", max_delay = "1h" } }

local function field_of(records, name)
    local values = {}
    for i, record in ipairs(records) do
        values[i] = record[name]
    end
    return values
end

local function start_tenants()
    return fixture.start({
        tables = "CREATE TABLE posts (id int PRIMARY KEY, site text);",
        feed = process.merged(LOCAL, { site = "*", tenant_column = "site", api_keys = {
            fixture.key("eu", "admin", "eu"),
            fixture.key("us", "admin", "us"),
        } }),
    })
end

local function signs(header, secret, body)
    local time, signature = header:match("^t=(%d+),v1=(%x+)$")
    local digest = process.output({ "openssl", "dgst", "-sha256", "-hmac", secret }, { input = time .. "." .. body })
    return digest:match("(%x+)\n$") == signature
end

describe("a feed", function()
    it("lists a sink that cannot start", function()
        local shop = fixture.start({ sinks = { search = { from = "app:shop", script = "error('broken')" } } })
        local record = shop.api:data("subscriptions")[1]
        assert.same({ "ext:search", "extension", "faulted" }, { record.id, record.kind, record.status })
        assert.matches("broken", record.lastError)
    end)

    it("shows every site to an operator, and a tenant only its own", function()
        local shop = start_tenants()
        local eu, all = shop:client("eu", "eu"), shop:client("operator", "*")
        eu:subscribe()
        local theirs = shop:client("operator", "asia"):subscribe().id
        assert.same({ "eu", "asia" }, field_of(all:data("subscriptions"), "siteId"))
        assert.same({ "eu" }, field_of(eu:data("subscriptions"), "siteId"))
        assert.same({ "*", "asia", "eu", "us" }, field_of(all:data("/api/v1/session").sites, "id"))
        assert.same({ "eu" }, field_of(eu:data("/api/v1/session").sites, "id"))
        assert.same({ "eu", "asia" }, field_of(shop:host_status().consumers, "siteId"))
        for _, path in ipairs({ "history", "replay", "deliveries", "dead-letters" }) do
            assert.equal("200", outcome(all:get("subscriptions/" .. theirs .. "/" .. path)))
            assert.equal("404 NOT_FOUND", outcome(eu:get("subscriptions/" .. theirs .. "/" .. path)))
        end
        wait.passes(function() assert.equal(2, #all:data("rates")) end)
        assert.same(field_of(eu:data("subscriptions"), "id"), field_of(eu:data("rates"), "id"))
        local webhook = eu:webhook({ url = http.receiver().url })
        assert.equal("404 NOT_FOUND",
            outcome(all:post("subscriptions", { name = "leak", kind = "webhook", webhook_id = webhook.id })))
    end)

    it("gives a site its newest events, however many of other sites follow them", function()
        local shop = start_tenants()
        local eu = shop:client("eu", "eu")
        shop:sql([[WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 9000)
            INSERT INTO posts SELECT i, iif(i <= 1000, 'eu', 'us') FROM n]])
        wait.passes(function() assert.equal(9000, shop:host_status().sources[1].events) end)
        local events, meta = eu:data("events?newest=true&limit=200")
        assert.same({ 200, "801", "1000", true }, { #events, events[1].itemId, events[200].itemId, meta.skipped })
        events, meta = eu:data("events?newest=true&cursor=" .. events[198].cursor)
        assert.same({ { "999", "1000" }, false }, { field_of(events, "itemId"), meta.skipped })

        shop.operator:post(fixture.HOST .. "/sources/app:src/reset")
        local poll = eu:poll("events?newest=true&wait=25&cursor=" .. meta.nextCursor)
        shop:sql("INSERT INTO posts VALUES (0, 'eu')")
        assert.same({ "0" }, field_of(poll:wait().json.data, "itemId"))
    end)

    it("makes the verdict fail for a pull subscription that meets a gap with no reader", function()
        local shop = fixture.start()
        shop.api:subscribe()
        shop.operator:post(fixture.HOST .. "/sources/app:src/reset")
        assert.equal("STALE", shop:host_status().verdict.problems[1].code)
    end)
end)

describe("a webhook", function()
    it("has its failures found among many successes, with the URL and the answer", function()
        local receiver = http.receiver(function(_, number)
            return number == 1 and { status = 500, body = "out of \xff disk" .. ("!"):rep(5000) } or 200
        end)
        local shop = fixture.start({ feed = LOCAL })
        local path = "subscriptions/" .. shop.api:hook(receiver, { batch_size = 1 }).id
        shop:insert(1, 1500)
        wait.passes(function() assert.equal(1, shop.api:data(path).failedAttempts) end)
        assert.equal("succeeded", shop.api:post(path .. "/dispatch?wait=20").json.data.outcome)
        receiver:wait_for(1501)
        wait.passes(function() assert.equal("1501", shop.api:data(path .. "/deliveries")[1].id) end)
        assert.equal(1, #shop.app:run({ "subscription", "deliveries", path:match("/(.*)"), "--failed", "--json" })
            :succeed():json()[1])
        local failures, meta = shop.api:data(path .. "/deliveries?status=failed")
        assert.same({ 1, 500, receiver.url .. "/hook" }, { meta.total, failures[1].httpStatus, failures[1].url })
        assert.matches("^out of .* disk!+$", failures[1].responseBody)
        assert.is_true(#failures[1].responseBody < 1100)
        local seen = shop.viewer:data(fixture.CONSUMERS .. path:match("/(.*)") .. "/deliveries?status=failed")[1]
        assert.same({ 500 }, { seen.httpStatus, seen.url, seen.responseBody })
        assert.equal("idle", shop.api:post(path .. "/dispatch?wait=20").json.data.outcome)
    end)

    it("is signed with both secrets while a rotation overlaps, across a restart", function()
        local receiver = http.receiver()
        local shop = fixture.start({ feed = LOCAL })
        local rotate = "/api/v1/webhooks/" .. shop.api:hook(receiver).webhookId .. "/rotate"
        local rotated = shop.api:post(rotate, { secret = "new" })
        assert.is_string(rotated.json.data.overlapEndsAt)
        assert.is_nil(rotated.body:find(feed.secret, 1, true))
        shop:restart()
        shop:insert(1)
        local request = receiver:wait_for(1)[1]
        assert.is_true(signs(request.headers["x-lumibase-signature"], feed.secret, request.body))
        assert.is_true(signs(request.headers["x-lumibase-signature-next"], "new", request.body))

        local path = rotate:gsub("/rotate", "")
        shop.api:post(rotate, { secret = "newer", overlap_seconds = 1 })
        wait.passes(function() assert.is_nil(shop.api:data(path).overlapEndsAt) end)
        shop:insert(2)
        request = receiver:wait_for(2)[2]
        assert.is_true(signs(request.headers["x-lumibase-signature"], "newer", request.body))
        assert.is_nil(request.headers["x-lumibase-signature-next"])
    end)

    it("takes delivery settings, and has its dead letters redriven and discarded", function()
        local refused = { ["2"] = true, ["4"] = true }
        local receiver = http.receiver(function(request)
            for _, event in ipairs(request.json.events) do
                if refused[event.itemId] then
                    return 422
                end
            end
        end)
        local shop = fixture.start({ feed = {
            allow_private = "127.0.0.1/32",
            retry = { initial_delay = "1ms", max_delay = "1ms" },
            api_keys = { fixture.key("admin", "admin"), fixture.key("manager", "cdc:manage") },
        } })
        local record = shop.api:hook(receiver, { concurrency = 4, batch_wait = "20ms", dead_letter = true })
        local path = "subscriptions/" .. record.id
        assert.same({ 4, 20, true }, { record.concurrency, record.batchWaitMs, record.deadLetter })
        assert.is_nil(shop.api:patch(path, { concurrency = json.null }).json.data.concurrency)
        assert.equal("400 VALIDATION_ERROR", outcome(shop.api:patch(path, { batch_wait = "soon" })))
        assert.equal("400 VALIDATION_ERROR",
            outcome(shop.api:post("subscriptions", { name = "p", kind = "pull", concurrency = 2 })))

        shop:insert(1, 5)
        wait.passes(function() assert.equal(2, shop.api:data(path).deadLetters) end)
        assert.equal("DEAD_LETTERS", shop:await(record.id, function(c) return #c.problems == 1 end).problems[1].code)
        assert.equal("403 FORBIDDEN", outcome(shop:client("manager", "eu"):get(path .. "/dead-letters")))
        assert.equal("403 FORBIDDEN", outcome(shop.viewer:get(fixture.CONSUMERS .. record.id .. "/dead-letters")))
        local letters = shop.operator:data(fixture.CONSUMERS .. record.id .. "/dead-letters")
        assert.same({ "2", "4" }, { letters[1].event.itemId, letters[2].event.itemId })
        assert.equal("400 VALIDATION_ERROR", outcome(shop.api:post(path .. "/discard", { numbers = {} })))
        assert.equal(1, shop.api:post(path .. "/discard", { numbers = { letters[2].number } }).json.data.deadLetters)
        refused = {}
        assert.equal("200", outcome(shop.operator:post(fixture.CONSUMERS .. record.id .. "/redrive")))
        wait.passes(function() assert.equal("healthy", shop:host_status().verdict.health) end)
        assert.equal("2", receiver.requests[#receiver.requests].json.events[1].itemId)
    end)
end)
