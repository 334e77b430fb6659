local browser = require("spec.console.browser")
local fixture = require("spec.feed.fixture")
local http = require("spec.support.http")

local MARKUP = "<img src=x onerror=alert(1)>"
local HOOKS = { allow_private = { "127.0.0.1/32" }, retry = { initial_delay = "5m" } }

local function open(shop, token)
    return browser.open(shop.url):sign_in("eu", token or "admin")
end

describe("the console #release", function()
    it("signs in and out, with the token in no URL and nothing loaded from elsewhere", function()
        local shop = fixture.start({ feed = { site = "zürich", api_keys = { fixture.key("s3cret", "admin") } } })
        local policy = http.get(shop.url .. "/").headers["content-security-policy"]
        assert.matches("default-src 'none'", policy, 1, true)
        assert.not_matches("unsafe", policy)

        local tab = browser.open(shop.url):sign_in("zürich", "wrong")
        tab:see("#sign-in-error", "Could not sign in")
        tab:sign_in("zürich", " s3cret ")
        tab:see("#sources", "running")
        tab:see("#no-subscriptions", "No subscriptions yet")
        tab:see("#no-events", "Waiting for the next change")
        tab:run("await page.reload()")
        tab:see("#identity", "zürich")
        tab:click("Sign out")
        tab:see("#sign-in")
        local stored = tab:run("return page.evaluate(() => JSON.stringify([sessionStorage, localStorage]))")
        assert.not_matches("s3cret", stored)
        for _, url in ipairs(tab:run("return urls")) do
            assert.equal(shop.url .. "/", url:sub(1, #shop.url + 1))
            assert.not_matches("s3cret", url)
        end
    end)

    it("shows names and values as text, with every digit, in a narrow window and in the dark", function()
        local shop = fixture.start({ tables = ('CREATE TABLE posts (id int PRIMARY KEY, "%s" text);'):format(MARKUP) })
        shop.api:subscribe({ name = MARKUP .. ("x"):rep(200) })
        local tab = open(shop)
        shop:sql(("INSERT INTO posts VALUES (9223372036854775807, '%s')"):format(MARKUP .. ("y"):rep(500)))
        tab:see("#tail code", ('id: 9223372036854775807, %s: "%s'):format(MARKUP, MARKUP))
        tab:see("#subscriptions", MARKUP)
        tab:run('await page.click("#tail summary")')
        tab:see("#tail pre", '"id": 9223372036854775807')
        assert.equal(0, tab:run('return page.locator("img").count()'))

        local background = "return page.evaluate(() => getComputedStyle(document.body).backgroundColor)"
        local light = tab:run(background)
        tab:run('await page.emulateMedia({ colorScheme: "dark" })')
        assert.not_equal(light, tab:run(background))
        tab:run("await page.setViewportSize({ width: 340, height: 700 })")
        assert.equal(340, tab:run("return page.evaluate(() => document.documentElement.scrollWidth)"))
    end)

    it("shows a failing delivery, and pauses, resumes, dispatches and replays", function()
        local shop = fixture.start({ feed = HOOKS })
        local receiver = http.receiver(function() return 503 end)
        local id = shop.api:hook(receiver).id
        shop:insert(1, 3)
        local tab = open(shop)
        tab:see("#subscriptions", "retrying")
        tab:see("#subscriptions", "3 events")
        tab:see("#lag .figure", "3")
        assert.matches("503", tab:see("#deliveries li", "failed"))

        receiver.handler = function() return 200 end
        tab:click("Dispatch")
        tab:see("#deliveries li", "success")
        tab:see("#lag", "all caught up")
        tab:run([=[await page.locator("#lag path[d*=L]").waitFor({ state: "attached" })]=])
        tab:run('await page.check("#failures-only")')
        assert.equal(1, tab:count("#deliveries li"))

        tab:click("Pause")
        shop.api:await(id, "paused")
        tab:click("Resume")
        shop.api:await(id, "active")

        tab:click("Replay")
        tab:click("Cancel")
        tab:click("Replay")
        tab:run('await page.selectOption("#replay-from", "cursor"); await page.fill("#replay-cursor", "nonsense")')
        tab:click("Move the checkpoint")
        tab:see("#replay-error", "cursor")
        assert.equal(2, #receiver.requests)
        tab:run('await page.selectOption("#replay-from", "oldest")')
        tab:click("Move the checkpoint")
        assert.equal(3, #receiver:wait_for(3)[3].json.events)
        tab:see("#outcome", "Replaying hooked")

        tab:click("Replay")
        tab:run('await page.selectOption("#replay-from", "time")')
        tab:click("Move the checkpoint")
        assert.equal(3, #receiver:wait_for(4)[4].json.events)
    end)

    it("revives a dead subscription at its checkpoint, and operates a sink", function()
        local shop = fixture.start({
            feed = { allow_private = HOOKS.allow_private, retry = { attempts = 1, dead_after = 1 } },
            entries = { { name = "search", kind = "cdc.sink", from = "app:shop", source = "search.lua",
                capabilities = { "cdc:subscribe:posts" } } },
            files = { ["search.lua"] = "return { handler = function() end }" },
        })
        local receiver = http.receiver(function(_, number) return number == 2 and 500 or 200 end)
        shop.api:hook(receiver)
        shop:insert(1)
        receiver:wait_for(1)
        shop:insert(2)
        local tab = open(shop)
        tab:see("#subscriptions .badge", "dead")
        tab:click("Replay", "tr:has-text('hooked')")
        tab:click("Move the checkpoint")
        assert.equal("items.create posts 2", fixture.summary(receiver:wait_for(3)[3].json.events))
        tab:click("Pause", "tr:has-text('extension')")
        shop.api:await("ext:search", "paused")
    end)

    it("shows the operator every site, and filters and holds the tail", function()
        local shop = fixture.start({
            tables = "CREATE TABLE posts (id int PRIMARY KEY, site text);"
                .. "CREATE TABLE tags (id int PRIMARY KEY, site text);",
            feed = { site = "*", tenant_column = "site", api_keys = { fixture.key("admin", "admin", "*") } },
        })
        shop:sql("INSERT INTO posts VALUES (1, 'north'); INSERT INTO tags VALUES (2, 'south')")
        local tab = browser.open(shop.url):sign_in("*", "admin")
        assert.matches("south", tab:see("#tail li", "tags 2"))
        tab:run('await page.selectOption("#tail-collection", "posts")')
        tab:see("#tail li", "north")
        tab:click("Hold")
        shop:sql("INSERT INTO posts VALUES (3, 'north')")
        tab:run('for (const _ of [1, 2]) await page.waitForResponse(/status/)')
        assert.equal(1, tab:count("#tail li"))
        tab:click("Follow")
        tab:see("#tail li", "posts 3")
    end)

    it("shows each key what it may see", function()
        local keys = { fixture.key("reader", "cdc:subscribe:posts"), fixture.key("manager", "cdc:manage") }
        local shop = fixture.start({ feed = { api_keys = keys } })
        shop:insert(1)
        local tab = open(shop, "reader")
        tab:see("#tail", "post 1")
        tab:see("#no-subscriptions", "needs cdc:manage")
        assert.equal(0, tab:count("#deliveries-card"))
        tab:click("Sign out")
        tab:see("#sign-in")
        tab:sign_in("eu", "manager")
        tab:see("#no-events", "needs cdc:subscribe")
        tab:see("#no-subscriptions", "No subscriptions yet")
        assert.equal(0, tab:count("#tail li"))
    end)

    it("carries on after a restart of the host, and signs out when its key is gone", function()
        local shop = fixture.start()
        shop:insert(1)
        local tab = open(shop)
        tab:see("#tail", "post 1")
        shop.host:kill()
        tab:see("#outage", "does not answer")
        shop:insert(2)
        shop:restart()
        tab:see("#tail", "post 2")
        tab:see("#connection", "live")
        assert.same({ 2, 0 }, { tab:count("#tail li"), tab:count("#outage") })

        shop.feed.api_keys = { fixture.key("another", "admin") }
        shop:save()
        shop:restart()
        tab:see("#sign-in-error", "no longer accepted")
    end)

    it("shows the operator, and no other key, why the source faulted", function()
        local keys = { fixture.key("admin", "admin"), fixture.key("reader", "cdc:subscribe") }
        local shop = fixture.start({ engine = "postgres", feed = { api_keys = keys } })
        shop.host:stop()
        shop:sql("SELECT pg_drop_replication_slot('spec')")
        local tab = open(shop:start())
        tab:see("#sources", "source reset")
        tab:click("Sign out")
        tab:see("#sign-in")
        tab:sign_in("eu", "reader")
        assert.not_matches("source reset", tab:see("#sources", "Run moontail status"))
    end)

    it("plots a burst, and skips ahead of what the tail cannot show", function()
        local shop = fixture.start()
        local tab = open(shop)
        tab:see("#no-events", "Waiting")
        shop:insert(1, 5000)
        tab:see("#tail", "skipped ahead")
        tab:see("#throughput .axis", "00 events/s")
        shop:insert(5001)
        tab:see("#tail", "post 5001")
        assert.equal(200, tab:count("#tail li"))
    end)
end)
