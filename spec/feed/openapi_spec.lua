local fixture = require("spec.feed.fixture")
local host_fixture = require("spec.api.fixture")
local http = require("spec.support.http")
local process = require("spec.support.process")
local random = require("spec.support.random")
local vendor = require("spec.support.vendor")

local CONFIG = [[
[checks.negative_data_rejection]
expected-statuses = ["4xx"]
[parameters]
"query.wait" = 0
]]

-- Cursors and ids are opaque, so a request that fits the document may rightly be refused.
local function schemathesis(shop, parameters, ...)
    shop.app:write("schemathesis.toml", CONFIG .. parameters)
    local run = process.run(process.argv(vendor.python("schemathesis"), "run", shop.url .. "/openapi.yaml",
        "-H", "Authorization: Bearer admin", "-H", "X-Lumi-Site: eu", "--checks", "all",
        "--exclude-checks", "positive_data_acceptance", "--suppress-health-check", "all", "--no-color",
        "--generation-database", "none", "--seed", tostring(random.new().seed), ...),
        { cwd = shop.app.dir, timeout = 900, env = { NO_PROXY = "*", no_proxy = "*" } })
    assert(run.code == 0, run.stdout .. run.stderr)
    assert.matches("%d+ generated", run.stdout)
end

-- This feed has no events, and no backfill is asked for, which would send a truncate. So nothing is ever sent to the
-- webhook URLs that schemathesis invents.
local function fuzz_every_route(...)
    schemathesis(fixture.start(), "", "--exclude-operation-id", "backfillCdcSubscription", ...)
end

describe("the OpenAPI document", function()
    it("is the same from a server as from the command line", function()
        local shop = fixture.start()
        local served = http.get(shop.url .. "/openapi.json")
        assert.equal("readCdcEvents", served.json.paths["/api/v1/cdc/events"].get.operationId)
        assert.equal(served.body .. "\n", shop.app:run({ "generate", "openapi" }):succeed().stdout)
    end)

    it("holds for generated requests to every route #release", function()
        fuzz_every_route("--max-examples", "10")
    end)

    it("holds for long generated sessions #soak", function()
        fuzz_every_route("--max-examples", "100")
    end)

    it("describes a real host, with a sink that fails and one that cannot start #release", function()
        local operators = { { id = "ann", token = "admin" }, { id = "bo", token = "operator" } }
        local shop = host_fixture.start({
            server = { operators = operators },
            sinks = { log = "error('no')", broken = { script = "error('no')" } },
        })
        shop:insert(1)
        shop:await("ext:log", function(consumer) return consumer.failures > 0 end)
        for id, paths in pairs({ ["ext:log"] = "consumers|host$|session", ["app:src"] = "sources" }) do
            schemathesis(shop, ('"path.id" = "%s"\n'):format(id), "--include-path-regex", paths,
                "--exclude-method-regex", "POST|DELETE", "--mode", "positive", "--phases", "coverage")
        end
    end)

    it("describes real envelopes, records and deliveries #release", function()
        local receiver = http.receiver(function(_, number) return number == 1 and "close" or 200 end)
        local shop = fixture.start({
            engine = "postgres",
            feed = { allow_private = "127.0.0.1/32", retry = { initial_delay = "1ms" } },
        })
        local id = shop.api:hook(receiver).id
        shop:sql([[INSERT INTO posts VALUES (1); UPDATE posts SET title = 'a'; ALTER TABLE posts ADD n int;
            DELETE FROM posts; TRUNCATE posts]])
        shop.api:events(5)
        receiver:wait_for(2)
        schemathesis(shop, ('"path.id" = "%s"\n'):format(id), "--include-method", "GET", "--mode", "positive",
            "--phases", "coverage")
    end)
end)
