local fixture = require("spec.feed.fixture")
local http = require("spec.support.http")
local project = require("spec.support.project")
local tcp = require("spec.support.tcp")
local wait = require("spec.support.wait")

local MIB = 1 << 20
local HEADERS = " HTTP/1.1\r\nHost: x\r\nAuthorization: Bearer admin\r\nX-Lumi-Site: eu\r\n"

local function add_posts(shop, count, bytes)
    shop:sql(("INSERT INTO posts SELECT value, 't', printf('%%.*c', %d, 'x') FROM generate_series(1, %d)")
        :format(bytes, count))
end

-- Clients that ask for `path`, and never read the answer.
local function stall(shop, count, path)
    local clients = {}
    for i = 1, count do
        clients[i] = tcp.connect(shop.port)
        clients[i].socket:read_stop()
        clients[i]:send("GET " .. path .. HEADERS .. "\r\n")
    end
    shop.api:get("/healthz")
    return clients
end

local function await_unread(shop, holds)
    wait.eventually(function()
        local bytes = shop.app:entry("app:api").unread_bytes
        return holds(bytes), bytes
    end, "the unread bytes")
end

-- A sanitizer's own memory would hide the host's.
local function assert_memory_below(shop, bytes)
    local peak = shop.host:peak_memory()
    assert(not project.release or peak < bytes, ("the host took %d MiB"):format(peak // MIB))
end

describe("clients that do not read their answers", function()
    it("take bounded memory, while another gets every event", function()
        local shop = fixture.start()
        add_posts(shop, 50, 100000)
        shop.api:events(50)
        stall(shop, 150, "/api/v1/cdc/events")
        local events = shop.api:events(50)
        for i = 1, 50 do
            assert.same({ tostring(i), 100000 }, { events[i].itemId, #events[i].data.body })
        end
        assert.equal(50, #events)
        assert_memory_below(shop, 150 * MIB)
    end)

    it("are dropped when one commit wakes their long polls with an event too large to cut short", function()
        local shop = fixture.start({ server = { limits = { memory = "8MiB" } } })
        stall(shop, 60, "/api/v1/cdc/events?wait=25")
        add_posts(shop, 1, 6 * MIB)
        await_unread(shop, function(bytes) return bytes >= 8 * MIB end)
        assert.equal(6 * MIB, #shop.api:events(1)[1].data.body)
        assert.equal("200", fixture.outcome(shop.api:get("subscriptions")))
        assert_memory_below(shop, 150 * MIB)
    end)

    it("do not keep the host from stopping, nor those that wait behind them from an answer", function()
        local shop = fixture.start({ server = { limits = { memory = "1MiB" } } })
        add_posts(shop, 1, 6 * MIB)
        stall(shop, 20, "/api/v1/cdc/events?wait=25")
        await_unread(shop, function(bytes) return bytes > MIB end)
        local list = shop.api:poll("/api/v1/webhooks")
        shop.host:stop():succeed()
        local outcome = fixture.outcome(list:wait())
        assert(outcome == "503 UNAVAILABLE" or outcome == "200", outcome)
    end)

    it("give way to a new connection at the limit of connections", function()
        local shop = fixture.start({ server = { limits = { connections = 1, idle_timeout = "1h" } } })
        add_posts(shop, 1, 8 * MIB)
        local client = tcp.connect(shop.port)
        client:send("GET /api/v1/cdc/events?wait=25" .. HEADERS .. "\r\n")
        client.on_data = function() client.socket:read_stop() end
        client:wait_for("200 OK")
        wait.eventually(function() return http.get(shop.url .. "/healthz").status == 200 end, "a free connection")
    end)
end)

describe("clients that read promptly", function()
    it("are all served when together they need many times the budget", function()
        local shop, polls = fixture.start({ server = { limits = { memory = "1MiB" } } }), {}
        for i = 1, 40 do
            polls[i] = shop.api:start("events?wait=25")
        end
        add_posts(shop, 1, 300000)
        for _, poll in ipairs(polls) do
            assert.equal(300000, #poll:wait().json.data[1].data.body)
        end
        await_unread(shop, function(bytes) return bytes == 0 end)
    end)
end)

describe("request bodies that never end", function()
    it("are given up, oldest first, while a whole request is served", function()
        local shop, clients = fixture.start({ server = { limits = { memory = "1MiB" } } }), {}
        for i = 1, 40 do
            clients[i] = tcp.connect(shop.port)
            clients[i]:send("POST /api/v1/cdc/subscriptions" .. HEADERS .. "Content-Length: 60002\r\n\r\n"
                .. (" "):rep(60000))
            shop.api:get("/healthz")
        end
        shop.api:subscribe()
        clients[1]:send("{}")
        assert.matches("^HTTP/1.1 503", clients[1]:wait_for("too many request bodies"))
        clients[40]:send("{}")
        clients[40]:wait_for("name is required")
    end)
end)
