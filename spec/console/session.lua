-- Signing in, what each key sees, and how the page bears outages, odd text and the keyboard.
local files = require("spec.support.files")
local fixture = require("spec.api.fixture")
local http = require("spec.support.http")
local process = require("spec.support.process")
local project = require("spec.support.project")
local tcp = require("spec.support.tcp")

local MARKUP = "<img src=x onerror=alert(1)>"

return function(browser, it, assert)
    it("signs in with the token that init wrote, shows that it waits, and keeps the token out of URLs", function()
        local app, port = project.new({}), tcp.free_port()
        app:run({ "init", "-c", "new/moontail.yaml" }):succeed()
        app:write("new/moontail.yaml", (app:read("new/moontail.yaml"):gsub(":8080", ":" .. port)))
        local host = app:start({ "run", "-c", "new/moontail.yaml" }):wait_for("host ready")
        local url, token = ("http://127.0.0.1:%d/"):format(port), app:read("new/operator.token"):match("%x+")
        local policy = http.get(url).headers["content-security-policy"]
        assert.matches("default-src 'none'", policy, 1, true)
        assert.not_matches("unsafe", policy)

        local tab = browser.open(url):sign_in("wrong")
        tab:see("#sign-in-error", "Could not sign in")
        host:signal("sigstop")
        local shown, problem = pcall(function() tab:sign_in(" " .. token):see("#sign-in button", "Signing in") end)
        host:signal("sigcont")
        assert(shown, problem)
        tab:see("#verdict", "Healthy")
        tab:see("#flow .source", "app:changes")
        for _, loaded in ipairs(tab:evaluate("performance.getEntriesByType('resource').map(({ name }) => name)")) do
            assert.equal(url, loaded:sub(1, #url))
            assert.not_matches(token, loaded)
        end
        tab:click("Sign out")
        tab:see("#sign-in")
        assert.not_matches(token, tab:evaluate("JSON.stringify([sessionStorage, localStorage])"))
    end)

    it("shows the demo's traffic, and rebuilds its projection", function()
        local app, listen = project.new({}), "127.0.0.1:" .. tcp.free_port()
        local options = { env = { CONSOLE_LISTEN = listen, CONSOLE_TOKEN = "demo" } }
        process.output({ "cp", "-r", files.root .. "/scripts/examples/console/.", app.dir })
        app:run({ "exec", "setup.lua" }, options):succeed()
        app:start({ "run" }, options):wait_for("host ready")
        local tab = browser.open("http://" .. listen):sign_in("demo")
        tab:see("#verdict .healthy", "3 consumers")
        tab:see("#flow .flowing .consumer", "mirror")
        tab:evaluate("location.hash = document.querySelector('.consumer[href*=spending]').hash")
        tab:click("Rebuild")
        tab:click("Rebuild")
        tab:see("#outcome .healthy", "Rebuilt spending")
    end)

    it("shows names, rows and errors as text, with every digit, also in a narrow window", function()
        local shop = fixture.start({
            tables = ('CREATE TABLE posts (id int PRIMARY KEY, "%s" text);'):format(MARKUP),
            sinks = { log = ("error(%q)"):format(MARKUP) },
        })
        shop.api:subscribe({ name = MARKUP .. ("x"):rep(200) })
        shop:sql(("INSERT INTO posts VALUES (9223372036854775807, '%s')"):format(MARKUP .. ("y"):rep(500)))
        local tab = browser.open(shop.url):sign_in("operator")
        tab:resize(360, 700)
        local function check_page(selector, text)
            tab:see(selector, text)
            assert.same({ 0, true }, tab:evaluate("[document.images.length, document.body.scrollWidth <= innerWidth]"))
        end
        tab:see("#flow", MARKUP)
        check_page("#problems", MARKUP)
        tab:click("log", "#problems")
        check_page("#errors", MARKUP)
        tab:click("Live tail")
        check_page("#tail code", ('id: 9223372036854775807, %s: "%s'):format(MARKUP, MARKUP))
        assert.equal(browser.is_dark and "rgb(15, 17, 23)" or "rgb(245, 246, 249)",
            tab:evaluate("getComputedStyle(document.body).backgroundColor"))
    end)

    it("gives a read-only key no actions and no events, and a reader's key no verdict", function()
        local shop = fixture.start({
            sinks = { log = "error('refused')" },
            feed = { api_keys = { fixture.key("reader", "cdc:subscribe:posts") } },
        })
        shop:insert(1)
        local tab = browser.open(shop.url):sign_in("viewer")
        tab:see("#flow", "blocked")
        assert.same({ { "Overview", "Deliveries" }, {} }, { tab:texts("nav a"), tab:texts("main button") })
        tab:click("log", "#problems")
        tab:see("#errors", "a read-only key does not get it")
        assert.same({}, tab:texts("main button"))

        tab:click("Sign out")
        tab:sign_in("reader"):see("#verdict .unknown", "needs cdc:manage")
        tab:click("Live tail")
        tab:see("#tail", "post 1")
    end)

    it("is red while the host is away, forgets that when it is back, and signs out a key that is gone", function()
        local shop = fixture.start({ sinks = { log = "" } })
        local tab = browser.open(shop.url .. "/#/consumers/ext:log"):sign_in("operator")
        tab:see("#verdict", "Healthy")
        tab:click("Replay")
        tab:see("#preview", "skips no event")
        shop.host:kill()
        tab:click("Move the checkpoint")
        tab:see("dialog [role=alert]", "does not answer")
        assert.equal("Move the checkpoint", tab:evaluate("document.activeElement.innerText"))
        tab:press("Escape")
        tab:gone("dialog")
        assert.equal("Replay…", tab:evaluate("document.activeElement.innerText"))
        tab:click("Pause")
        tab:see("#outcome", "does not answer")
        tab:see("#verdict .failing", "Unreachable")
        tab:click("Replay")
        tab:see("#preview", "does not answer")
        shop:restart()
        tab:see("#verdict", "Healthy")
        tab:see("#preview", "skips no event")
        assert.same({}, tab:texts("body", "not answer"))

        shop.entries[3].operators = { { id = "bo", token = "another" } }
        shop:save()
        shop:restart()
        tab:see("#sign-in-error", "no longer accepted")
    end)

    it("folds many consumers behind those with problems, and has Deliveries two Tabs away", function()
        local shop = fixture.start()
        local id
        for number = 1, 30 do
            id = shop.api:subscribe({ name = "reader " .. number }).id
        end
        shop.api:patch("subscriptions/" .. id, { status = "paused" })
        local tab = browser.open(shop.url):sign_in("operator")
        assert.matches("^reader 30\n.*paused", tab:see("#flow .consumer"))
        tab:reload()
        tab:see("#flow")
        tab:press("Tab")
        tab:press("Tab")
        assert.equal("Deliveries", tab:evaluate("document.activeElement.innerText"))
        tab:click("Show 22 more, all healthy")
        assert.equal(30, #tab:texts("#flow .consumer"))
        tab:fill("#search", "reader 17")
        assert.equal(1, #tab:texts("#flow .consumer"))
    end)
end
