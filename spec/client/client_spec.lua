-- The npm package, installed from its tarball, with the examples of its guide.
local files = require("spec.support.files")
local fixture = require("spec.feed.fixture")
local http = require("spec.support.http")
local manual = require("spec.docs.manual")
local process = require("spec.support.process")
local tcp = require("spec.support.tcp")
local vendor = require("spec.support.vendor")
local wait = require("spec.support.wait")

local GUIDE = "docs/guides/javascript.md"
local PRELUDE = [[
    import * as moontail from "@moontail/client";
    Object.assign(globalThis, moontail);
    const client = createClient({ url: process.env.FEED_URL, token: process.env.FEED_TOKEN, site: "eu" });
    const { data: subscription } = await client.request(createCdcSubscription({ name: "spec", kind: "pull" }));
]]

describe("the JavaScript client #conda #release", function()
    local folder, path

    lazy_setup(function()
        folder, path = files.temporary_folder(), vendor.install("conda", "nodejs") .. ":" .. os.getenv("PATH")
        local options = { cwd = folder, env = { PATH = path }, timeout = 900 }
        local tarball = process.run({ files.root .. "/dev", "package", "client" }, options):succeed():lines()[1]
        files.write(folder .. "/package.json", '{"type": "module"}')
        process.output(process.argv("npm", "install", "--no-audit", "--no-fund", files.root .. "/" .. tarball,
            "typescript@5.9.3"), options)
    end)

    local function start(shop, script, env)
        files.write(folder .. "/main.js", script)
        env = process.merged({ PATH = path, FEED_URL = shop.url, FEED_TOKEN = "admin" }, env)
        return process.start({ "node", "main.js" }, { cwd = folder, env = env })
    end

    it("has types that catch mistakes", function()
        files.write(folder .. "/typed.ts", files.read(files.root .. "/spec/client/typed.ts"))
        assert.equal("", process.run({ "node_modules/.bin/tsc", "--noEmit", "--strict", "--module", "nodenext",
            "--target", "es2022", "typed.ts" }, { cwd = folder, env = { PATH = path } }).stdout)
    end)

    it("consumes existing rows and changes, through a restart of the host and of itself", function()
        local shop, script = fixture.start(), manual.example(GUIDE, "js"):gsub("shop_eu", "eu")
        shop:insert(1)
        local consumer = start(shop, script)
        wait.eventually(function() return consumer:lines()[#consumer:lines()] == "items.create posts 1" end)
        shop:restart()
        shop:insert(2)
        consumer:wait_for("items.create posts 2")
        wait.eventually(function() return shop.api:data("subscriptions")[1].lag.events == 0 end)
        consumer:kill()
        shop:sql("DELETE FROM posts WHERE id = 1")
        assert.same({ "items.delete posts 1" }, start(shop, script):wait_lines(1))
    end)

    it("gives an event again after an exception, and not after an abort", function()
        local shop = fixture.start()
        shop:sql("INSERT INTO posts (id) VALUES (1), (2), (3), (4)")
        assert.same({ "1", "2", "2", "3", "4" }, start(shop, PRELUDE .. [[
            async function until(id, end) {
                const stop = new AbortController();
                for await (const event of consume(client, subscription.id, { signal: stop.signal })) {
                    console.log(event.itemId);
                    if (event.itemId === id) end(stop);
                }
            }
            await until("2", () => { throw new Error("mine"); })
                .catch((error) => error.message === "mine" || process.exit(1));
            await until("3", (stop) => stop.abort());
            await until("4", (stop) => stop.abort());
        ]]):succeed():lines())
    end)

    it("makes the other requests, keeps large integers exact, and names a refusal", function()
        local shop = fixture.start()
        shop:sql("INSERT INTO posts (id) VALUES (9007199254740993), (2)")
        local requests = manual.example(GUIDE, "js", 2)
        assert.same({ "9007199254740993n", "404 NOT_FOUND" }, start(shop, PRELUDE .. requests .. [[
            console.log(row.id);
            try {
                for await (const event of consume(client, "no/such?one")) console.log(event);
            } catch (error) {
                console.log(`${error.status} ${error.code}`);
            }
        ]]):succeed():lines())
    end)

    it("verifies a webhook with the new secret during a rotation, and refuses a forgery", function()
        local shop, port = fixture.start({ feed = { allow_private = "127.0.0.1/32" } }), tcp.free_port()
        local url = "http://127.0.0.1:" .. port
        local secret = "the-next-one"
        local receiver = start(shop, manual.example(GUIDE, "js", 3), { PORT = tostring(port), WEBHOOK_SECRET = secret })
        local forged = { ["X-LumiBase-Signature"] = ("t=%d,v1=%s"):format(os.time(), ("0"):rep(64)) }
        wait.passes(function() assert.equal(401, http.request("POST", url, { json = {}, headers = forged }).status) end)
        local webhook = shop.api:hook({ url = url }).webhookId
        assert.equal(200, shop.api:post("/api/v1/webhooks/" .. webhook .. "/rotate", { secret = secret }).status)
        shop:insert(7)
        assert.same({ "items.create 7" }, receiver:wait_lines(1))
    end)
end)
