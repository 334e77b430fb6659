local fixture = require("spec.feed.fixture")
local http = require("spec.support.http")
local process = require("spec.support.process")
local tcp = require("spec.support.tcp")
local vendor = require("spec.support.vendor")
local wait = require("spec.support.wait")

local HEALTH = "GET /healthz HTTP/1.1\r\nHost: x\r\n\r\n"
local POST = "POST /api/v1/cdc/subscriptions HTTP/1.1\r\nHost: x\r\nConnection: close\r\n"
    .. "Authorization: Bearer admin\r\nX-Lumi-Site: eu\r\n"

local function send(shop, text)
    local connection = tcp.connect(shop.port)
    connection:send(text)
    return connection
end

local function status_of(connection)
    return connection:wait_closed():match("^HTTP/1.[01] (%d+)") or "closed"
end

local function with_body(body)
    return POST .. "Content-Length: " .. #body .. "\r\n\r\n" .. body
end

local function make_certificate(app, name)
    process.output({ "openssl", "req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes",
        "-subj", "/CN=" .. name, "-addext", "subjectAltName=IP:127.0.0.1", "-keyout", "key.pem", "-out", "cert.pem" },
        { cwd = app.dir })
end

describe("the HTTP server", function()
    it("refuses malformed and oversized bodies and paths", function()
        local shop = fixture.start()
        local chunk = "1000\r\n" .. ("x"):rep(4096) .. "\r\n"
        for expected, requests in pairs({
            ["400"] = {
                with_body("{"),
                with_body(""),
                with_body(("["):rep(60000)),
                with_body('{"name":"a","name":"b","kind":"pull"}'),
                "GET /healthz%00x HTTP/1.1\r\nHost: x\r\n\r\n",
            },
            ["404"] = { "GET /console/../schema.lua HTTP/1.0\r\n\r\n", "GET /console/.. HTTP/1.0\r\n\r\n" },
            ["413"] = {
                POST .. "Content-Length: 1000000000000\r\n\r\n",
                POST .. "Transfer-Encoding: chunked\r\n\r\n" .. chunk:rep(17) .. "0\r\n\r\n",
            },
        }) do
            for _, request in ipairs(requests) do
                assert.equal(expected, status_of(send(shop, request)), request:sub(-60))
            end
        end
        assert.same({}, (shop.api:data("subscriptions")))
    end)

    it("refuses or hangs up on what is not HTTP, or has too large a head", function()
        local shop, connections = fixture.start({ server = { limits = { request_timeout = "2s" } } }), {}
        for _, request in ipairs({
            "nonsense\r\n\r\n",
            "GET \r\n\r\n",
            "\0\1\2\255 \0\r\n\r\n",
            "GET /healthz HTTP/1.1\r\nno colon\r\n\r\n",
            "GET /" .. ("x"):rep(40000) .. " HTTP/1.1\r\n\r\n",
            "GET /healthz HTTP/1.1\r\nX-Big: " .. ("x"):rep(40000) .. "\r\n\r\n",
            "GET /healthz HTTP/1.1\r\n" .. ("A: b\r\n"):rep(5000) .. "\r\n",
            "GET /healthz?" .. ("a&"):rep(5000) .. " HTTP/1.1\r\n\r\n",
            POST .. "Content-Length: -1\r\n\r\n",
            POST .. "Transfer-Encoding: chunked\r\n\r\nzz\r\n",
        }) do
            connections[request] = send(shop, request)
        end
        for request, connection in pairs(connections) do
            local status = status_of(connection)
            assert.is_true(status == "closed" or status:find("^4") ~= nil, status .. " for " .. request:sub(1, 60))
        end
        assert.same({}, (shop.api:data("subscriptions")))
    end)

    it("keeps a connection for many requests, and a long poll past the timeouts", function()
        local shop = fixture.start({ server = { limits = { request_timeout = "1s", idle_timeout = "1s" } } })
        local connection = send(shop, HEALTH .. "HEAD /healthz HTTP/1.1\r\nHost: x\r\n\r\n"
            .. "GET /api/v1/cdc/events?wait=2 HTTP/1.1\r\nHost: x\r\nAuthorization: Bearer admin\r\n"
            .. "X-Lumi-Site: eu\r\n\r\n" .. HEALTH)
        assert.equal(4, select(2, connection:wait_closed():gsub("HTTP/1.1 200", "")))
    end)

    it("cuts off slow clients however they trickle, and serves others meanwhile", function()
        local shop = fixture.start({ server = { limits = { request_timeout = "1s" } } })
        local silent, slow = send(shop, ""), {}
        for i, start in ipairs({ "GET /", "GET /healthz HTTP/1.1\r\nX: ", POST .. "Content-Length: 9000\r\n\r\n" }) do
            slow[i] = send(shop, start)
        end
        assert.equal(200, shop.api:get("events").status)
        wait.eventually(function()
            for _, connection in ipairs(slow) do
                connection:send("x")
            end
            return silent.closed and slow[1].closed and slow[2].closed and slow[3].closed or false
        end, "the slow connections to be closed", 30)
    end)

    it("makes room for a new client at the cost of those that say nothing", function()
        local shop = fixture.start({ server = { limits = { connections = 8, request_timeout = "1h" } } })
        local poll = shop.api:poll("events?wait=25")
        local first = send(shop, "GET /")
        for _ = 1, 100 do
            send(shop, "GET /")
        end
        assert.equal(200, shop.api:get("events").status)
        first:wait_closed()
        shop:insert(1)
        assert.equal(1, #poll:wait().json.data)
    end)

    it("goes on when a client leaves during its long poll", function()
        local shop = fixture.start()
        local poll = shop.api:poll("events?wait=25")
        poll.connection.socket:close_reset()
        shop:insert(1)
        assert.equal(1, #shop.api:events(1))
    end)

    it("serves TLS, and takes up a new certificate on a reload", function()
        local shop = fixture.new({ server = { tls = { cert = "cert.pem", key = "key.pem" } } })
        local function fetch()
            return process.output({ "curl", "-sS", "--noproxy", "*", "--cacert", shop.app:path("cert.pem"),
                "-H", "Authorization: Bearer admin", "-H", "X-Lumi-Site: eu",
                ("https://127.0.0.1:%d/api/v1/cdc/events?wait=25&limit=500"):format(shop.port) })
        end
        make_certificate(shop.app, "first")
        shop:start():insert(1, 500)
        wait.passes(function() assert.matches('"itemId":"500"', fetch()) end)
        assert.equal("closed", status_of(send(shop, HEALTH)))
        make_certificate(shop.app, "second")
        shop.app:run({ "reload" }):succeed()
        assert.matches('"itemId":"500"', fetch())
    end)

    it("names a port that is taken, and a certificate that is none", function()
        local taken = http.receiver().port
        fixture.start({ server = { listen = "127.0.0.1:" .. taken } }).host:wait_for("Address already in use")
        local shop = fixture.start({
            server = { tls = { cert = "a.pem", key = "a.pem" }, lifecycle = { restart = { initial_delay = "20ms" } } },
            files = { ["a.pem"] = "nonsense" },
        })
        shop.host:wait_for("must be a matching pair of PEM files", 2)
    end)
end)

describe("monitoring", function()
    local function with_sink(script, preamble)
        return fixture.start({
            feed = { api_keys = { fixture.key("admin", "admin"), fixture.key("reader", "cdc:subscribe") } },
            entries = { { name = "sink", kind = "cdc.sink", from = "app:src", source = "sink.lua",
                capabilities = { "cdc:subscribe:*" } } },
            files = { ["sink.lua"] = (preamble or "") .. " return { handler = function() " .. script .. " end }" },
        })
    end

    it("is not ready while a sink of the manifest fails, and says no more", function()
        local shop = with_sink("error('private detail')")
        assert.same({ status = "ok" }, http.get(shop.url .. "/healthz").json)
        shop:insert(1)
        wait.passes(function()
            local response = http.get(shop.url .. "/healthz")
            assert.same({ 503, { status = "unavailable" } }, { response.status, response.json })
        end)
    end)

    it("is not ready while a sink cannot start", function()
        assert.equal(503, http.get(with_sink("", "error('broken')").url .. "/healthz").status)
    end)

    it("gives metrics that promtool accepts, and guards them behind a proxy", function()
        vendor.debian("prometheus")
        local shop = with_sink("")
        local id = shop.api:subscribe().id
        shop:insert(1, 3)
        local text = wait.eventually(function()
            local body = http.get(shop.url .. "/metrics").body
            return body:find('moontail_subscription_delivered_total{subscription="ext:sink"[^}]*} 3\n') and body
        end)
        assert.matches('moontail_source_events_total{source="app:src"} 3\n', text, 1, true)
        assert.matches('moontail_subscription_lag_events{subscription="' .. id .. '"[^}]*} 3\n', text)
        process.output({ "promtool", "check", "metrics" }, { input = text })
        for token, status in pairs({ wrong = 401, reader = 403, admin = 200 }) do
            local headers = { Authorization = "Bearer " .. token, ["X-Forwarded-For"] = "127.0.0.1" }
            assert.equal(status, http.get(shop.url .. "/metrics", { headers = headers }).status)
        end
        assert.equal("the token is not valid", shop:client("wrong", "eu"):get("events").json.errors[1].message)
    end)

    it("counts a site's events since a cursor", function()
        local shop = fixture.start()
        shop:insert(1, 3)
        local events = shop.api:events(3)
        local status = shop.api:data("status?since=" .. events[1].cursor)
        local source = status.sources[1]
        assert.same({ "eu", "key_admin", { "admin" }, { "posts" } },
            { status.siteId, status.keyId, status.capabilities, status.collections })
        assert.same({ "app:src", "running", 2, events[3].cursor, events[3].occurredAt },
            { source.id, source.state, source.events, source.latestCursor, source.lastEventAt })
    end)
end)
