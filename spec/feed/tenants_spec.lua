local fixture = require("spec.feed.fixture")
local http = require("spec.support.http")
local process = require("spec.support.process")
local random = require("spec.support.random")
local wait = require("spec.support.wait")

local key, outcome, summary = fixture.key, fixture.outcome, fixture.summary
local POSTS = "CREATE TABLE posts (id int PRIMARY KEY, site text, title text);"
local FULL = 'ALTER TABLE "public"."posts" REPLICA IDENTITY FULL;'
-- Names that a sloppy comparison would confuse. The last has a feed of its own.
local SITES = { "eu", "EU", "eu2", "us" }

local function tag(site)
    return "<" .. site .. ">"
end

-- Random statements, and what each site must see of them.
local function workload(rng, count)
    local statements, rows, expected = {}, {}, {}
    local function expect(site, operation, id)
        expected[site] = expected[site] or {}
        table.insert(expected[site], ("items.%s posts %d"):format(operation, id))
    end
    for step = 1, count do
        local id, new_id = rng:int(1, 25), rng:int(1, 25)
        local site = rng:chance(0.1) and "nobody" or rng:pick(SITES)
        local old = rows[id]
        local statement
        site = old and rng:chance(0.6) and old or site
        new_id = old and not rows[new_id] and rng:chance(0.3) and new_id or id
        local values = ("(%d, nullif('%s', 'nobody'), '%s %d')"):format(new_id, site, tag(site), step)
        if not old then
            statement, rows[id] = "INSERT INTO posts VALUES " .. values, site
            expect(site, "create", id)
        elseif rng:chance(0.25) then
            statement, rows[id] = "DELETE FROM posts WHERE id = " .. id, nil
            expect(old, "delete", id)
        else
            statement = ("UPDATE posts SET (id, site, title) = %s WHERE id = %d"):format(values, id)
            rows[id] = nil
            rows[new_id] = site
            if site == old and new_id == id then
                expect(site, "update", id)
            else
                expect(old, "delete", id)
                expect(site, "create", new_id)
            end
        end
        statements[step] = statement .. ";"
    end
    return statements, expected
end

local function enrol(shop, site)
    local tenant = { site = site, api = shop:client("token-" .. site, site), receiver = http.receiver() }
    tenant.hooked = tenant.api:hook(tenant.receiver, { name = "hook " .. tag(site) })
    tenant.pull = tenant.api:subscribe({ name = "pull " .. tag(site) })
    return tenant
end

-- One request by `tenant` for what `other` owns, which must be refused.
local function trespass(rng, shop, tenant, other)
    local api, cursor = tenant.api, other.pull.cursor
    local path = "subscriptions/" .. rng:pick({ other.pull, other.hooked }).id
    local webhook = "/api/v1/webhooks/" .. other.hooked.webhookId
    local request = rng:pick({
        { "GET", path },
        { "GET", path .. "/deliveries" },
        { "GET", "events?subscription=" .. other.pull.id },
        { "PATCH", path, { status = "paused" } },
        { "DELETE", path },
        { "POST", path .. "/ack", { cursor = cursor } },
        { "POST", path .. "/replay", { cursor = cursor } },
        { "POST", path .. "/dispatch" },
        { "GET", webhook },
        { "PATCH", webhook, { url = tenant.receiver.url } },
        { "DELETE", webhook },
        { "POST", "subscriptions", { name = "x", kind = "webhook", webhook_id = other.hooked.webhookId } },
    })
    local refusal = "404 NOT_FOUND"
    if rng:chance(0.3) then
        api, refusal = shop:client("token-" .. tenant.site, rng:pick({ other.site, "*" })), "403 FORBIDDEN"
    end
    local response = api:send(table.unpack(request)):wait()
    assert.equal(refusal, outcome(response), request[1] .. " " .. request[2])
    return response.body
end

local function assert_nothing_foreign(text, tenant, tenants)
    for found in text:gmatch("<%w+>") do
        assert.equal(tag(tenant.site), found)
    end
    for _, other in ipairs(tenants) do
        for _, secret in ipairs(other ~= tenant and { other.pull.id, other.hooked.id, other.hooked.webhookId } or {}) do
            assert.is_nil(text:find(secret, 1, true))
        end
    end
end

describe("sites that share a table", function()
    for _, engine in ipairs(fixture.engines) do
        it("each get exactly their own, whatever they ask for, from " .. engine, function()
            local shared = { tenant_column = "site", allow_private = "127.0.0.1/32", payload_mode = "snapshot" }
            local keys = { key("operator", "admin", "*") }
            for i = 1, 3 do
                keys[i + 1] = key("token-" .. SITES[i], "admin", SITES[i])
            end
            local shop = fixture.start({
                engine = engine,
                tables = POSTS .. (engine == "postgres" and FULL or ""),
                feed = process.merged(shared, { site = "*", api_keys = keys }),
                entries = { process.merged(shared, { name = "own", kind = "cdc.feed", from = "app:src",
                    server = "app:api", site = "us", api_keys = { key("token-us", "admin") } }) },
            })
            local rng, tenants = random.new(), {}
            for i, site in ipairs(SITES) do
                tenants[i] = enrol(shop, site)
            end
            local statements, expected = workload(rng, 300)
            for first = 1, #statements, 50 do
                shop:sql(table.concat(statements, "\n", first, first + 49))
                for _ = 1, 25 do
                    local tenant, other = rng:pick(tenants), rng:pick(tenants)
                    local text = tenant ~= other and trespass(rng, shop, tenant, other) or tenant.api:get(rng:pick({
                        "subscriptions", "status", "/api/v1/webhooks", "events?limit=500", "/metrics",
                        "subscriptions/" .. tenant.hooked.id .. "/deliveries",
                    })).body:gsub("sub_%x+", "")
                    assert_nothing_foreign(text, tenant, tenants)
                end
            end

            local total = 0
            for _, tenant in ipairs(tenants) do
                local want = expected[tenant.site]
                local events = tenant.api:events(#want, "limit=" .. rng:int(1, 40))
                assert.equal(table.concat(want, ", "), summary(events))
                for _, event in ipairs(events) do
                    assert.equal(tenant.site, event.siteId)
                    assert_nothing_foreign(event.data and event.data.title or "", tenant, tenants)
                end
                wait.passes(function() assert.same(events, fixture.received(tenant.receiver)) end)
                assert.equal(#want, tenant.api:data("subscriptions/" .. tenant.pull.id).lag.events)
                assert.equal(#want, tenant.api:data("status").sources[1].events)
                assert.equal(2, #tenant.api:data("subscriptions"))
                assert.same(events, shop:client("operator", tenant.site):events(#want))
                total = total + #want
            end
            assert.equal(total, #shop:client("operator", "*"):events(total))
        end)
    end

    it("need no reload for a new tenant, which may be a number", function()
        local shop = fixture.start({
            tables = "CREATE TABLE posts (id int PRIMARY KEY, site int); CREATE TABLE settings (id int PRIMARY KEY);",
            feed = { site = "*", tenant_column = "site", api_keys = { key("operator", "admin", "*") } },
        })
        shop:sql("INSERT INTO settings VALUES (1); INSERT INTO posts VALUES (1, 4), (2, 42);")
        assert.equal("items.create posts 2", summary(shop:client("operator", "42"):events(1)))
        shop.host:wait_for("settings is not served")
    end)

    it("are refused, with the fix, while the replica identity lacks the tenant", function()
        local shop = fixture.new({
            engine = "postgres",
            tables = POSTS,
            source = { status_interval = "100ms" },
            feed = { tenant_column = "site", api_keys = { key("admin", "admin"), key("reader", "cdc:subscribe") } },
        })
        table.insert(shop.entries, 1, table.remove(shop.entries)) -- the feed, before its source
        shop:save()
        local check = shop.app:run({ "check" })
        assert.equal(1, check.code)
        assert.matches(FULL, check.stdout, 1, true)
        shop:start().host:wait_for("REPLICA IDENTITY FULL")
        assert.matches(FULL, shop.api:get("events").json.errors[1].message, 1, true)
        local response = shop:client("reader", "eu"):get("events")
        assert.same({ "503 UNAVAILABLE", 503 }, { outcome(response), shop.api:get("/healthz").status })
        assert.not_matches("posts", response.body)
        shop:sql(FULL)
        wait.passes(function() assert.equal(200, shop.api:get("events").status) end)
    end)

    it("wait while the feed is faulted, and then learn of changes that were captured without a tenant", function()
        local shop = fixture.start({
            engine = "postgres",
            tables = POSTS .. FULL .. "INSERT INTO posts VALUES (1, 'us'), (2, 'us');",
            source = { status_interval = "100ms" },
            feed = { site = "*", tenant_column = "site", allow_private = "127.0.0.1/32",
                api_keys = { key("admin", "admin", "eu"), key("us", "admin", "us") } },
        })
        local receiver = http.receiver()
        shop.api:hook(receiver)
        local poll = shop.api:start("events?wait=25")
        shop:sql("ALTER TABLE posts REPLICA IDENTITY DEFAULT")
        wait.eventually(function() return shop.api:get("events").status == 503 end, "the feed to fault")
        shop:sql([[BEGIN;
            SELECT pg_logical_emit_message(true, 'moontail', '{"actor":{"type":"user","id":"7"}}');
            DELETE FROM posts WHERE id = 1; UPDATE posts SET site = 'eu'; COMMIT]])
        local refusal = poll:wait()
        assert.equal("503 UNAVAILABLE", outcome(refusal))
        assert.not_matches("posts", refusal.body)
        wait.eventually(function()
            return tonumber(shop.api:get("/metrics").body:match("\nmoontail_source_events_total%S* (%d+)")) >= 2
        end, "the changes to be captured")
        assert.equal(0, #receiver.requests)

        shop:sql(FULL)
        wait.passes(function() assert.equal(200, shop.api:get("events").status) end)
        local notices = "collections.update posts posts, collections.update posts posts"
        local events = shop.api:events(3, "limit=1")
        assert.equal(notices .. ", items.update posts 2", summary(events))
        assert.same({ { incomplete = true }, { type = "system" } }, { events[1].data, events[1].actor })
        assert.equal(notices, summary(shop:client("us", "us"):events(2, "operations=delete")))
        wait.passes(function() assert.same(events, fixture.received(receiver)) end)
    end)

    for _, engine in ipairs(fixture.engines) do
        it("learn when a table leaves the feed with its tenant column, and when it is back, from " .. engine, function()
            local shop = fixture.start({
                engine = engine,
                tables = POSTS .. (engine == "postgres" and FULL or ""),
                source = engine == "sqlite" and { capture = "hook" } or nil,
                feed = { tenant_column = "site", allow_private = "127.0.0.1/32" },
            })
            local receiver = http.receiver()
            shop.api:hook(receiver)
            local function write_offline(text)
                shop.host:stop():succeed()
                shop.app:exec("assert(require('sql').get('app:db'):execute(arg[1]))", { args = { text } })
                shop:start()
            end
            write_offline([[INSERT INTO posts VALUES (1, 'eu', 'a'); ALTER TABLE posts RENAME site TO shop;
                INSERT INTO posts VALUES (2, 'us', 'b')]])
            local left = "items.create posts 1, collections.update posts posts, collections.delete posts posts"
            assert.equal(left, summary(shop.api:events(3, "limit=1")))
            assert.same({}, shop.api:data("status").collections)

            write_offline("ALTER TABLE posts RENAME shop TO site; INSERT INTO posts VALUES (3, 'eu', 'c')")
            local events = shop.api:events(6)
            assert.equal(left .. ", collections.create posts posts, collections.update posts posts, "
                .. "items.create posts 3", summary(events))
            local notices = shop.api:events(2, "operations=update&collections=posts")
            assert.same({ { incomplete = true }, { incomplete = true } }, { notices[1].data, notices[2].data })
            wait.passes(function() assert.same(events, fixture.received(receiver)) end)
        end)
    end

    it("learn of a row that was written while its table had no tenant column, and never see it", function()
        local shop = fixture.start({
            engine = "postgres",
            tables = POSTS .. FULL,
            feed = { tenant_column = "site", collections = { posts = "public.posts" } },
        })
        shop:sql([[BEGIN; INSERT INTO posts VALUES (1, 'eu'); ALTER TABLE posts RENAME site TO shop;
            INSERT INTO posts VALUES (2, 'us'); ALTER TABLE posts RENAME shop TO site; COMMIT]])
        local events = shop.api:events(2, "operations=create")
        assert.equal("items.create posts 1, fields.create posts shop, collections.update posts posts",
            summary({ table.unpack(events, 1, 3) }))
        assert.same({ incomplete = true }, events[3].data)
        assert.not_matches("items.create posts 2", summary(events))
    end)
end)
