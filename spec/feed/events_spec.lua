local files = require("spec.support.files")
local fixture = require("spec.feed.fixture")
local process = require("spec.support.process")
local vendor = require("spec.support.vendor")
local wait = require("spec.support.wait")

local key, outcome, summary = fixture.key, fixture.outcome, fixture.summary
local TWO_TABLES = "CREATE TABLE posts (id int PRIMARY KEY, title text); CREATE TABLE tags (id int PRIMARY KEY);"

describe("reading events", function()
    it("pages in order, and says exactly whether there is more", function()
        local shop = fixture.start()
        shop:insert(1, 600)
        local all = shop.api:events(600, "limit=500")
        for i, event in ipairs(all) do
            assert.equal(tostring(i), event.itemId)
        end
        local page, meta = shop.api:data("events")
        assert.same({ 100, { nextCursor = all[100].cursor, hasMore = true } }, { #page, meta })
        page, meta = shop.api:data("events?limit=500&cursor=" .. meta.nextCursor)
        assert.same({ 500, { nextCursor = all[600].cursor, hasMore = false } }, { #page, meta })
        assert.same({ {}, meta }, { shop.api:data("events?cursor=" .. meta.nextCursor) })
    end)

    it("filters, and moves the cursor past what it leaves out", function()
        local shop = fixture.start({ tables = TWO_TABLES })
        shop:sql("INSERT INTO tags VALUES (1); DELETE FROM tags;")
        shop:insert(1, 10000)
        local last = shop.api:events(10002, "limit=500")[10002]
        local page, meta = shop.api:data("events?collections=tags,other&operations=delete,update")
        assert.equal("items.delete tags 1", summary(page))
        assert.same({ nextCursor = last.cursor, hasMore = false }, meta)
        assert.same({ {}, meta }, { shop.api:data("events?operations=update") })
    end)

    it("ends a page of large rows early", function()
        local shop = fixture.start()
        shop:sql("INSERT INTO posts VALUES (1, hex(zeroblob(2200000)), ''), (2, 'small', '');")
        shop.api:events(2)
        local page, meta = shop.api:data("events")
        assert.same({ 1, 4400000, true }, { #page, #page[1].data.title, meta.hasMore })
    end)

    it("holds an empty read until a wanted event arrives, its time is up, or the host stops", function()
        local shop = fixture.start({ tables = TWO_TABLES })
        local for_tags = shop.api:start("events?wait=25&collections=tags")
        local for_nothing = shop.api:start("events?wait=25&collections=none")
        local started = wait.now()
        assert.same({}, (shop.api:data("events?wait=1")))
        assert.is_true(wait.now() - started > 0.9)
        shop:insert(1)
        shop.api:events(1)
        assert.is_false(for_tags:done())
        shop:sql("INSERT INTO tags VALUES (5);")
        local page = for_tags:wait().json
        assert.equal("items.create tags 5", summary(page.data))
        shop.host:stop():succeed()
        assert.same({ data = {}, meta = page.meta }, for_nothing:wait().json)
    end)

    it("answers 1,000 waiting clients with one commit", function()
        local shop, polls = fixture.start(), {}
        for i = 1, 1000 do
            polls[i] = shop.api:start("events?wait=25")
        end
        shop:insert(1)
        for _, poll in ipairs(polls) do
            assert.equal("items.create posts 1", summary(poll:wait().json.data))
        end
    end)

    it("refuses bad parameters by name", function()
        local shop = fixture.start()
        for _, query in ipairs({ "limit=0", "limit=501", "limit=x", "limit=", "limit=1&limit=2", "wait=1s", "wait=-1",
            "operations=insert", "collections=a,,b", "collection=posts", "cursor=nonsense", "cursor=" }) do
            local response = shop.api:get("events?" .. query)
            assert.equal("400 VALIDATION_ERROR", outcome(response), query)
            assert.matches(query:match("^%a+"), response.json.errors[1].message)
        end
        assert.equal("400 RESERVED_NAME", outcome(shop.api:get("events?collections=mat_totals")))
        assert.equal("404 NOT_FOUND", outcome(shop.api:get("events?subscription=none")))
        assert.equal("404 NOT_FOUND", outcome(shop.api:get("items")))
        assert.equal("GET", shop.api:delete("events").headers.allow)
        local foreign = fixture.start().api:get("events").json.meta.nextCursor
        assert.equal("410 GAP", outcome(shop.api:get("events?cursor=" .. foreign)))
    end)

    it("needs a token, its site and the capability", function()
        local keys = { key("posts", "cdc:subscribe:posts"), key("all", "cdc:subscribe"), key("boss", "cdc:manage") }
        local shop = fixture.start({ tables = TWO_TABLES, feed = { api_keys = keys } })
        local function read(token, site, query)
            return outcome(shop:client(token, site):get("events?" .. (query or "")))
        end
        assert.equal("401 UNAUTHORIZED", read(nil, "eu"))
        assert.equal("401 UNAUTHORIZED", read("al", "eu"))
        assert.equal("401 UNAUTHORIZED", read("all x", "eu"))
        assert.equal("400 TENANT_REQUIRED", read("all", nil))
        assert.equal("403 FORBIDDEN", read("all", "us"))
        assert.equal("403 FORBIDDEN", read("all", "*"))
        assert.equal("403 FORBIDDEN", read("boss", "eu"))
        assert.equal("403 FORBIDDEN", read("posts", "eu", "collections=posts,tags"))
        shop:sql("INSERT INTO tags VALUES (1); INSERT INTO posts VALUES (2, 'a');")
        assert.equal(2, #shop:client("all", "eu"):events(2))
        assert.equal("items.create posts 2", summary(shop:client("posts", "eu"):events(1)))
    end)

    it("answers 410 past retention, with a cursor that skips nothing retained", function()
        local shop = fixture.start({ source = { retention = "1s" } })
        local behind = shop.api:subscribe({ name = "behind" })
        local start = shop.api:get("events").json.meta.nextCursor
        local poll = shop.api:poll("events?wait=25")
        shop:insert(1)
        local cursor = poll:wait().json.data[1].cursor
        local current = shop.api:subscribe({ name = "current", start = "now" })
        local refusal = wait.eventually(function()
            local response = shop.api:get("events?cursor=" .. start)
            return outcome(response) == "410 CURSOR_EXPIRED" and response.json.errors[1]
        end)
        assert.equal(cursor, refusal.earliestCursor)
        assert.equal("410 CURSOR_EXPIRED", outcome(shop.api:get("events?subscription=" .. behind.id)))
        shop.api:await(behind.id, "stale")
        assert.equal("active", shop.api:data("subscriptions/" .. current.id).status)

        local path = "subscriptions/" .. behind.id
        assert.equal("409 INVALID_TRANSITION", outcome(shop.api:patch(path, { status = "active" })))
        assert.equal("400 REPLAY_OUT_OF_RETENTION", outcome(shop.api:post(path .. "/replay", { cursor = start })))
        assert.equal("400 REPLAY_OUT_OF_RETENTION",
            outcome(shop.api:post(path .. "/replay", { occurred_after = "2020-01-01T00:00:00Z" })))
        assert.equal("active", shop.api:post(path .. "/replay", { cursor = cursor }).json.data.status)
        poll = shop.api:poll("events?wait=25&cursor=" .. refusal.earliestCursor)
        shop:insert(2)
        assert.equal("items.create posts 2", summary(poll:wait().json.data))
    end)

    it("keeps an idle subscription active when only events that it filters out expire", function()
        local shop = fixture.start({ source = { retention = "3s" } })
        local record = shop.api:subscribe({ collections = { "other" } })
        shop:insert(1)
        wait.eventually(function() return shop.api:get("events?cursor=" .. record.cursor).status == 410 end)
        assert.same({}, (shop.api:data("events?subscription=" .. record.id)))
        assert.equal("active", shop.api:data("subscriptions/" .. record.id).status)
    end)

    it("stops at a gap, and goes on from the cursor in the error", function()
        local shop = fixture.start({ engine = "postgres" })
        local id = shop.api:subscribe().id
        shop:insert(1)
        shop.api:events(1)
        shop.host:stop()
        shop:sql("SELECT pg_drop_replication_slot('spec')")
        shop:insert(2)
        shop:start()
        assert.equal(503, shop.api:get("/healthz").status)
        assert.matches("source reset", shop.api:data("status").sources[1].error)
        shop.app:run({ "source", "reset", "app:src", "--yes" }):succeed()
        wait.eventually(function() return shop.api:get("/healthz").status == 200 end)
        shop:insert(3)

        local page, meta = shop.api:data("events?subscription=" .. id)
        assert.same({ "items.create posts 1", true }, { summary(page), meta.hasMore })
        shop.api:post("subscriptions/" .. id .. "/ack", { cursor = meta.nextCursor })
        local refusal = shop.api:get("events?subscription=" .. id)
        assert.equal("410 GAP", outcome(refusal))
        assert.equal("410 GAP", outcome(shop.api:get("events?collections=none")))
        shop.api:await(id, "stale")
        page = shop.api:data("events?wait=25&cursor=" .. refusal.json.errors[1].earliestCursor)
        assert.equal("items.create posts 3", summary(page))
    end)

    for _, engine in ipairs(fixture.engines) do
        it("lets a Python consumer page, wait, ack and resume across restarts, from " .. engine, function()
            vendor.debian("python")
            local shop = fixture.start({ engine = engine })
            local id = shop.api:subscribe().id
            shop:insert(1, 400)
            local consumer = process.start({ "python3", files.root .. "/spec/feed/consumer.py", shop.url, "admin",
                "eu", id })
            consumer:wait_lines(120)
            shop.host:kill()
            shop:insert(401, 500)
            shop:restart()
            consumer:wait_for('"itemId": "500"')
            shop.host:stop():succeed()
            shop:restart()
            shop:insert(501)
            wait.event(function() return consumer.stdout:find('"itemId": "501"[^\n]*\n') end, "the last event")

            local seen, count, events = {}, 0, consumer:json()
            for _, event in ipairs(events) do
                if not seen[event.id] then
                    seen[event.id], count = true, count + 1
                    assert.equal(tostring(count), event.itemId)
                end
            end
            assert.equal(501, count)
            assert.is_true(#events <= 501 + 2 * 50, "more than an unacked page was repeated")
            wait.passes(function() assert.equal(0, shop.api:data("subscriptions/" .. id).lag.events) end)
        end)
    end
end)
