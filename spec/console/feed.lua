-- A feed's sites, webhooks, subscriptions and events.
local fixture = require("spec.api.fixture")
local http = require("spec.support.http")
local wait = require("spec.support.wait")

local LOCAL = { allow_private = "127.0.0.1/32", retry = { initial_delay = "1h", max_delay = "1h" } }
local FRAIL = { allow_private = "127.0.0.1/32", retry = { attempts = 1, dead_after = 1 } }

return function(browser, it, assert)
    local function open(shop, token, page)
        return browser.open(shop.url .. "/#/" .. (page or "")):sign_in(token)
    end

    it("lists every site for the operator and for the site *, and shows a tenant only its own", function()
        local shop = fixture.start({
            tables = "CREATE TABLE posts (id int PRIMARY KEY, site text);",
            feed = { site = "*", tenant_column = "site", api_keys = {
                fixture.key("all", "admin", "*"), fixture.key("north", "admin", "north") } },
        })
        shop:client("operator", "north"):subscribe({ name = "ours" })
        shop:client("operator", "south"):subscribe({ name = "theirs" })
        shop:sql("INSERT INTO posts VALUES (1, 'north'), (2, 'south')")
        local tab = browser.open(shop.url)
        for _, token in ipairs({ "operator", "all" }) do
            tab:sign_in(token):click("Overview")
            assert.matches("ours.*site north.*theirs.*site south", tab:see("#flow"))
            tab:click("Sites")
            assert.matches("north.*south", tab:see("#sites"))
            tab:click("Sign out")
        end
        tab:sign_in("north")
        for page, shown in pairs({ Overview = "ours", Webhooks = "ours", ["Live tail"] = "posts 1" }) do
            tab:click(page)
            tab:see("nav [aria-current]", page)
            tab:see("main", shown)
            assert.same({ {}, {} }, { tab:texts("body", "south"), tab:texts("body", "theirs") })
        end
    end)

    it("shows a site its sink that cannot start", function()
        local shop = fixture.start({ sinks = { search = { from = "app:shop", script = "error('broken')" } } })
        local tab = open(shop, "admin")
        tab:see("#verdict .failing", "search (faulted)")
        tab:see("#flow .consumer", "faulted")
        tab:click("search", "#problems")
        tab:see("main .notice", "broken")
    end)

    it("is not green for a site with a flawed table or a faulted source, and tells the operator why", function()
        local shop = fixture.start({
            engine = "postgres",
            tables = "CREATE TABLE posts (id int, site text, PRIMARY KEY (id, site));"
                .. "CREATE TABLE flawed (id int PRIMARY KEY, site text);",
            feed = { site = "*", tenant_column = "site", api_keys = { fixture.key("north", "admin", "north") } },
        })
        local tab = open(shop, "north")
        tab:see("#problems", "a flaw in a table")
        shop.host:stop()
        shop:sql("SELECT pg_drop_replication_slot('spec')")
        shop:start()
        assert.not_matches("source reset", tab:see("#problems", "it has faulted"))
        tab:click("Sign out")
        tab:sign_in("operator"):see("#problems", "source reset")
    end)

    it("creates, edits and deletes a webhook and its subscription, and revives that when it is dead", function()
        local shop = fixture.start({ feed = FRAIL })
        local receiver = http.receiver(function(request) return request.path == "/new" and 200 or 404 end)
        local tab = open(shop, "admin", "sites")
        tab:click("New webhook")
        tab:fill("[name=name]", "erp")
        tab:fill("[name=url]", receiver.url .. "/old")
        tab:fill("[name=headers]", "nonsense")
        tab:click("Create")
        tab:see("dialog [role=alert]", "Name: value")
        tab:fill("[name=headers]", "X-Team: a: b")
        tab:click("Create")
        tab:see("#webhooks", "/old")
        tab:click("New subscription")
        tab:fill("[name=name]", "orders")
        tab:fill("[name=webhook]", "The webhook erp")
        tab:click("posts")
        tab:click("Create")
        tab:see("#subscriptions", "orders")
        shop:insert(1)
        assert.equal("a: b", receiver:wait_for(1)[1].headers["x-team"])

        tab:click("Edit erp")
        tab:fill("[name=url]", receiver.url .. "/new")
        tab:click("Save")
        tab:click("Rotate erp")
        tab:click("Rotate")
        tab:see("#webhooks", "the old one signs until")
        tab:click("Edit orders")
        tab:fill("[name=name]", "sales")
        tab:click("Save")
        tab:click("sales", "#subscriptions")
        assert.matches("posts.*/new", tab:see(".facts", "Posts to"))
        tab:click("Revive")
        assert.is_string(receiver:wait_for(2)[2].headers["x-lumibase-signature-next"])
        tab:see("#verdict .healthy")

        tab:click("Delete")
        tab:click("Delete")
        tab:see("#flow", "No consumers yet")
        tab:click("Webhooks")
        tab:click("Delete erp")
        tab:click("Delete")
        tab:see("#webhooks", "No webhooks yet")
    end)

    it("finds a failure after many successes, with its URL, answer and time, and keeps its filter", function()
        local shop = fixture.start({ feed = LOCAL })
        local receiver = http.receiver(function(_, number)
            return number == 1 and { status = 500, body = "no disk" } or 200
        end)
        local path = "subscriptions/" .. shop.api:hook(receiver, { batch_size = 1 }).id
        shop.api:subscribe()
        shop:insert(1, 60)
        wait.passes(function() assert.equal(1, shop.api:data(path).failedAttempts) end)
        shop.api:post(path .. "/dispatch")
        receiver:wait_for(61)

        local tab = browser.open(shop.url .. "/#/deliveries")
        for _, token in ipairs({ "operator", "admin" }) do
            tab:sign_in(token):see("#deliveries", "success")
            assert.equal(50, #tab:texts("#deliveries li", "success"))
            tab:click("Failures only")
            local failure = tab:see("#deliveries li", "failed")
            assert.matches("hooked.*HTTP 500.*POST " .. receiver.url .. "/hook.*no disk", failure)
            if token == "operator" then
                tab:click("Sign out")
            end
        end
        tab:evaluate("{ const tomorrow = Date.now() + 864e5; Date.now = () => tomorrow; 0 }")
        wait.passes(function() assert.matches("^%d+%-%d+%-%d+ %d+:%d+:%d+$", tab:see("#deliveries time")) end)

        tab:fill("#deliveries-of", "hooked")
        shop.api:delete(path)
        local chosen = "document.querySelector('select').selectedOptions[0].text"
        wait.passes(function() assert.equal("hooked (eu) (removed)", tab:evaluate(chosen)) end)
    end)

    it("tails the newest events, from the start and after a burst, and holds still", function()
        local shop = fixture.start()
        shop:insert(1, 300)
        shop.api:events(300)
        local tab = browser.open(shop.url .. "/#/tail")
        for round, token in ipairs({ "admin", "operator" }) do
            local last = round * 1000 + 300
            assert.matches(("post %d\""):format(last - 1000), tab:sign_in(token):see("#tail li"))
            shop:insert(last - 999, last)
            tab:see("#tail li:first-child", ("post %d\""):format(last))
            tab:see("#tail li:last-child", ("post %d\""):format(last - 199))
            tab:see(".title", "Skipped ahead")
            if token == "admin" then
                tab:click("Sign out")
            end
        end
        tab:click("Hold")
        shop:insert(5000)
        shop.api:subscribe()
        tab:see("#verdict", "1 consumer")
        assert.same({}, tab:texts("#tail li", "post 5000"))
        tab:click("Follow")
        tab:see("#tail li:first-child", "post 5000")
    end)
end
