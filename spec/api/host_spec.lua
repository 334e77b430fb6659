local fixture = require("spec.api.fixture")
local http = require("spec.support.http")
local json = require("spec.support.json")
local tcp = require("spec.support.tcp")
local wait = require("spec.support.wait")

local HOST, CONSUMERS, outcome = fixture.HOST, fixture.CONSUMERS, fixture.outcome
local REFUSES_TWO = [[for _, change in ipairs(batch) do
    assert(not change.after or change.after.id ~= 2, "no twos") end]]

local function codes(verdict)
    local all = {}
    for i, problem in ipairs(verdict.problems) do
        all[i] = problem.id .. " " .. problem.code
    end
    return verdict.health .. ": " .. table.concat(all, ", ")
end

local function await_verdict(shop, expected)
    wait.passes(function() assert.equal(expected, codes(shop:host_status().verdict)) end)
end

local function delivered(count)
    return function(consumer) return consumer.delivered == count and consumer.lag.events == 0 end
end

describe("a host with sinks and no feed", function()
    it("shows its sources and consumers, and how they connect", function()
        local shop = fixture.start({ no_feed = true, sinks = { log = "" } })
        shop:insert(1, 3)
        shop:await("ext:log", delivered(3))
        await_verdict(shop, "healthy: ")
        local host = shop:host_status()
        local source, sink = host.sources[1], host.consumers[1]
        assert.same({ "app:src", "running", 3, "healthy" }, { source.id, source.state, source.events, source.health })
        assert.same({ "app:src", "app:log", "sink", "active" }, { sink.from, sink.owner, sink.kind, sink.state })
        assert.same({ 1, 0, 1, 2 }, { #host.sources, #host.feeds, #host.consumers, #host.others })
        assert.matches("<html", http.get(shop.url .. "/").body)
    end)

    it("lists the newest attempts of all consumers together", function()
        local shop = fixture.start({ no_feed = true, sinks = { good = "", picky = REFUSES_TWO } })
        shop:insert(2)
        shop:await("ext:good", delivered(1))
        await_verdict(shop, "failing: ext:picky BLOCKED")
        local outcomes = {}
        for _, attempt in ipairs(shop.viewer:data(HOST .. "/deliveries")) do
            outcomes[attempt.consumerId] = attempt.status
        end
        assert.same({ ["ext:good"] = "success", ["ext:picky"] = "failed" }, outcomes)
        local failed = shop.viewer:data(HOST .. "/deliveries?status=failed&limit=1")
        assert.same({ 1, "ext:picky" }, { #failed, failed[1].consumerId })
    end)

    it("refuses in words that name no file of its own", function()
        local shop = fixture.start({ no_feed = true, sinks = { log = "" } })
        assert.equal("there is no such consumer", shop.viewer:get(CONSUMERS .. "nobody").json.errors[1].message)
        assert.not_matches("%.lua", shop.viewer:get(CONSUMERS .. "ext:log/replay?cursor=nonsense").body)
    end)

    it("gives /metrics through a proxy to its operators alone", function()
        local shop = fixture.start({ no_feed = true })
        for token, status in pairs({ wrong = 401, viewer = 200, operator = 200 }) do
            local headers = { Authorization = "Bearer " .. token, ["X-Forwarded-For"] = "127.0.0.1" }
            assert.equal(status, http.get(shop.url .. "/metrics", { headers = headers }).status)
        end
    end)

    it("stays live and ready while a row blocks a sink, which an operator can skip", function()
        local shop = fixture.start({ no_feed = true, sinks = { log = REFUSES_TWO } })
        shop:insert(1, 3)
        await_verdict(shop, "failing: ext:log BLOCKED")
        for path, status in pairs({ livez = 200, readyz = 200, healthz = 503 }) do
            assert.equal(status, http.get(shop.url .. "/" .. path).status, path)
        end
        assert.matches("no twos", shop:consumer("ext:log").error)
        local tried = shop.operator:post(CONSUMERS .. "ext:log/dispatch?wait=20").json.data
        assert.same({ "failed", true }, { tried.outcome, tried.error:find("no twos") ~= nil })

        assert.equal("200", outcome(shop.operator:post(CONSUMERS .. "ext:log/skip")))
        await_verdict(shop, "healthy: ")
        local record = shop.operator:data(CONSUMERS .. "ext:log/audit")[1]
        assert.same({ "skip", "operator:ann", 2 }, { record.action, record.actor, record.event.after.id })
        assert.is_nil(shop.viewer:data(CONSUMERS .. "ext:log/audit")[1].event)
    end)

    it("tells a read-only key that a sink fails, and nothing of the row", function()
        local shop = fixture.start({ no_feed = true, sinks = { log = "error('refused ' .. batch[1].after.title)" } })
        shop:insert(987654321)
        await_verdict(shop, "failing: ext:log BLOCKED")
        local function assert_hidden(path)
            wait.passes(function() assert.matches("987654321", shop.operator:get(path).body) end)
            local answer = shop.viewer:get(path)
            assert.equal(200, answer.status)
            assert.not_matches("987654321", answer.body)
        end
        for _, path in ipairs({ HOST, HOST .. "/deliveries", CONSUMERS .. "ext:log" }) do
            assert_hidden(path)
        end
        assert.equal("200", outcome(shop.operator:post(CONSUMERS .. "ext:log/skip")))
        assert_hidden(CONSUMERS .. "ext:log/audit")
    end)

    it("is never healthy while a sink cannot start, is paused, or has lost its entry", function()
        local shop = fixture.start({ no_feed = true, sinks = { log = { script = "error('broken')" } } })
        await_verdict(shop, "failing: app:log FAULTED")
        assert.same({ "faulted", "app:src" }, { shop:consumer("app:log").state, shop:consumer("app:log").from })
        assert.same({}, (shop.viewer:data(CONSUMERS .. "app:log/deliveries")))

        shop.app:write("log.lua", "return { handler = function() end }")
        assert.matches("1 replaced", shop.operator:post(HOST .. "/reload").json.data.output)
        await_verdict(shop, "healthy: ")
        assert.equal("paused", shop.operator:post(CONSUMERS .. "ext:log/pause").json.data.state)
        await_verdict(shop, "degraded: ext:log PAUSED")

        table.remove(shop.entries)
        shop:save()
        shop.operator:post(HOST .. "/reload")
        await_verdict(shop, "degraded: ext:log ORPHANED")
        assert.same({ "delete" }, shop:consumer("ext:log").actions)
        assert.equal("200", outcome(shop.operator:delete(CONSUMERS .. "ext:log")))
        await_verdict(shop, "healthy: ")
    end)

    it("counts what a replay would resend or skip, and then does that", function()
        local shop = fixture.start({ no_feed = true, sinks = { log = "" } })
        local replay = CONSUMERS .. "ext:log/replay"
        shop:insert(1, 10)
        shop:await("ext:log", delivered(10))
        shop.operator:post(CONSUMERS .. "ext:log/pause")
        shop:insert(11, 15)
        shop:await("ext:log", function(consumer) return consumer.lag.events == 5 end)
        local changes = shop.operator:data(HOST .. "/sources/app:src/changes")
        for query, expected in pairs({
            [""] = { 10, 0 },
            ["?cursor=" .. changes[3].cursor] = { 7, 0 },
            ["?cursor=" .. changes[10].cursor] = { 0, 0 },
            ["?cursor=" .. changes[12].cursor] = { 0, 2 },
            ["?occurred_after=2020-01-01T00:00:00Z"] = { 10, 0 },
        }) do
            local preview = shop.viewer:data(replay .. query)
            assert.same(expected, { preview.resends, preview.skips }, query)
            assert.same({ true, json.null }, { preview.exact, preview.cursorAfterGap })
        end
        assert.equal("400 VALIDATION_ERROR", outcome(shop.viewer:get(replay .. "?cursor=nonsense")))
        assert.equal("active", shop.operator:post(replay, { cursor = changes[3].cursor }).json.data.state)
        shop:await("ext:log", delivered(22))
    end)

    it("offers the way out of a gap", function()
        local shop = fixture.start({ no_feed = true, sinks = { log = "" } })
        local replay = CONSUMERS .. "ext:log/replay"
        shop:insert(1)
        shop:await("ext:log", delivered(1))
        assert.matches("was reset", shop.operator:post(HOST .. "/sources/app:src/reset").json.data.output)
        shop:insert(2)
        await_verdict(shop, "failing: ext:log STALE")
        local cursor = shop.viewer:data(replay).cursorAfterGap
        assert.equal(json.null, shop.viewer:data(replay .. "?cursor=" .. cursor).cursorAfterGap)
        shop.operator:post(replay, { cursor = cursor })
        shop:await("ext:log", delivered(2))
        assert.equal("202", outcome(shop.operator:post(CONSUMERS .. "ext:log/backfill", { tables = { "posts" } })))
        shop:await("ext:log", function(consumer) return consumer.delivered >= 4 and consumer.backfill == json.null end)
        await_verdict(shop, "healthy: ")
    end)

    it("gives the newest changes, and a consumer's schema changes", function()
        local shop = fixture.start({ no_feed = true, engine = "postgres", sinks = { log = "" } })
        shop:sql("INSERT INTO posts VALUES (0); ALTER TABLE posts ADD n int")
        shop:insert(1, 1000)
        shop:await("ext:log", delivered(1001))
        local changes, meta = shop.operator:data(HOST .. "/sources/app:src/changes?limit=200")
        assert.same({ 200, 801, 1000, true }, { #changes, changes[1].after.id, changes[200].after.id, meta.skipped })
        changes, meta = shop.operator:data(HOST .. "/sources/app:src/changes?cursor=" .. meta.nextCursor)
        assert.same({ 0, false }, { #changes, meta.skipped })
        local schema = shop.viewer:data(CONSUMERS .. "ext:log/schema-changes")
        assert.same({ "schema", "posts" }, { schema[#schema].op, schema[#schema].table })
    end)

    it("keeps the history of rate and lag", function()
        local shop = fixture.start({ no_feed = true, sinks = { log = "" } })
        shop.operator:post(CONSUMERS .. "ext:log/pause")
        shop:insert(1, 50)
        wait.passes(function()
            local history = shop.viewer:data(CONSUMERS .. "ext:log/history")
            assert.same({ 50, 2000 }, { history.lag[#history.lag], history.stepMs })
            assert.is_true(math.max(table.unpack(shop.viewer:data(HOST .. "/sources/app:src/history").rate)) > 0)
        end)
        assert.equal(288000, shop.viewer:data(CONSUMERS .. "ext:log/history?range=24h").stepMs)
    end)

    it("verifies a mirror", function()
        local shop = fixture.start({
            no_feed = true,
            entries = {
                { name = "copy", kind = "db.sql.sqlite", file = "copy.db" },
                { name = "mirror", kind = "cdc.sink", from = "app:src", use = "sql", config = { db = "app:copy" },
                    capabilities = { "cdc:subscribe:*", "db:app:copy" } },
            },
        })
        local verify = CONSUMERS .. "ext:mirror/verify"
        shop:insert(1, 3)
        local copy = shop.app:sqlite("copy.db")
        wait.passes(function() assert.equal(3, copy:value("SELECT count(*) FROM posts")) end)
        assert.is_true(shop.operator:post(verify).json.data.passed)
        copy:sql("UPDATE posts SET title = 'other' WHERE id = 2")
        assert.is_false(shop.operator:post(verify).json.data.passed)
    end)
end)

describe("a key", function()
    it("reaches only the routes of its kind", function()
        local shop = fixture.start({ sinks = { log = "" } })
        local clients = { shop:client("operator", "eu"), shop:client("viewer", "eu"), shop.api, shop:client("x", "eu") }
        for request, expected in pairs({
            ["get /api/v1/session"] = { 200, 200, 200, 401 },
            ["get " .. HOST] = { 200, 200, 403, 401 },
            ["get " .. CONSUMERS .. "ext:log/deliveries"] = { 200, 200, 403, 401 },
            ["get " .. CONSUMERS .. "nobody"] = { 404, 404, 403, 401 },
            ["get " .. HOST .. "/sources/app:src/changes"] = { 200, 403, 403, 401 },
            ["get " .. HOST .. "/sources/app:db/history"] = { 404, 404, 403, 401 },
            ["post " .. CONSUMERS .. "ext:log/resume"] = { 200, 403, 403, 401 },
            ["post " .. HOST .. "/reload"] = { 200, 403, 403, 401 },
            ["get /api/v1/cdc/events"] = { 200, 403, 200, 401 },
            ["get /api/v1/webhooks"] = { 200, 403, 200, 401 },
        }) do
            local method, path = request:match("(%S+) (.*)")
            local statuses = {}
            for i, client in ipairs(clients) do
                statuses[i] = client[method](client, path).status
            end
            assert.same(expected, statuses, request)
        end
    end)

    it("gets an answer or a closed connection, however its requests meet reloads of the server", function()
        local shop = fixture.start({ sinks = { log = "" } })
        local request = "GET " .. HOST .. " HTTP/1.1\r\nHost: x\r\nAuthorization: Bearer viewer\r\n\r\n"
        for round = 1, 5 do
            local connections = {}
            for i = 1, 20 do
                connections[i] = tcp.connect(shop.port)
                connections[i]:send(request:rep(200))
            end
            shop.entries[3].limits = { connections = 100 + round }
            shop:save()
            shop.app:run({ "reload" }):succeed()
            for _, connection in ipairs(connections) do
                connection:wait_closed()
            end
        end
        await_verdict(shop, "healthy: ")
    end)

    it("is told that the server restarts when its own reload replaces that", function()
        local shop = fixture.start()
        shop.entries[3].limits = { connections = 100 }
        shop:save()
        assert.equal("503 UNAVAILABLE", outcome(shop.operator:post(HOST .. "/reload")))
        shop.host:wait_for("reloaded")
        await_verdict(shop, "healthy: ")
    end)
end)
