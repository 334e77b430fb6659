local fixture = require("spec.feed.fixture")
local http = require("spec.support.http")
local json = require("spec.support.json")
local project = require("spec.support.project")

local TOKEN = { MOONTAIL_TOKEN = "s3cret" }

local function request(id, method, params)
    return json.encode({ jsonrpc = "2.0", id = id, method = method, params = params }) .. "\n"
end

local function call(id, name, arguments)
    return request(id, "tools/call", { name = name, arguments = arguments })
end

local function empty_page()
    return { status = 200, body = '{"data":[]}' }
end

-- The command, in front of a stand-in for the API.
local function start(input, handler)
    local api = http.receiver(handler or empty_page)
    local args = { "mcp", "--url", api.url .. "/", "--site", "eu" }
    return project.new():start(args, { input = input, env = TOKEN }), api
end

describe("moontail mcp", function()
    it("agrees on a protocol version", function()
        local input, agreed = "", {}
        for i, asked in ipairs({ "2025-11-25", "2025-06-18", "2025-03-26", "2024-11-05", "2999-01-01", "1" }) do
            input = input .. request(i, "initialize", { protocolVersion = asked })
        end
        for i, answer in ipairs(start(input):succeed():json()) do
            agreed[i] = answer.result.protocolVersion
        end
        assert.same({ "2025-11-25", "2025-06-18", "2025-03-26", "2024-11-05", "2025-11-25", "2025-11-25" }, agreed)
    end)

    it("answers a batch in one line, without its notifications and cancelled calls", function()
        local function batch(...)
            return "[" .. table.concat({ ... }, ","):gsub("\n", "") .. "]\n"
        end
        local cancel, list = request(nil, "notifications/cancelled", { requestId = 4 }), "cdc_list_subscriptions"
        local lines = start(batch(cancel) .. batch(call(1, list), request(2, "ping"), "7", call(4, list), cancel))
            :succeed():json()
        assert.same({ 1, 3 }, { #lines, #lines[1] })
        local pong, refusal, listed = table.unpack(lines[1])
        assert.same({ 2, -32600, 1, false }, { pong.id, refusal.error.code, listed.id, listed.result.isError })
    end)

    it("holds at most 64 MiB of answers for its batches", function()
        local calls, page = {}, '{"data":"' .. ("x"):rep(4 << 20) .. '"}'
        for id = 1, 18 do
            calls[id] = call(id, "cdc_list_subscriptions"):sub(1, -2)
        end
        local run = start("[" .. table.concat(calls, ",") .. "]\n", function() return { body = page } end):succeed()
        assert.is_true(#run.stdout < 64 << 20)
        assert.equal(3, select(2, run.stdout:gsub("send such calls alone", "")))
    end)

    it("refuses each malformed line, and goes on", function()
        local cases = {
            { "{oops\n", -32700 },
            { "\0\255\n", -32700 },
            { ("["):rep(100000) .. "\n", -32700 },
            { ("x"):rep(3 << 20) .. "\n", -32600 },
            { "[]\n", -32600 },
            { "[" .. ("7,"):rep(64) .. "7]\n", -32600 },
            { "7\n", -32600 },
            { request(json.null, "ping"), -32600 },
            { '{"id":1,"method":"ping"}\n', -32600, 1 },
            { request(2, 7), -32600, 2 },
            { request(3, "ping", { 1 }), -32600, 3 },
            { request("four", "resources/list"), -32601, "four" },
            { request(5, "tools/call"), -32602, 5 },
            { call(6, "cdc_events_read", "all"), -32602, 6 },
        }
        local input = ""
        for _, case in ipairs(cases) do
            input = input .. case[1]
        end
        local answers = start(input .. request(7, "ping")):succeed():json()
        for i, case in ipairs(cases) do
            assert.same({ i, case[2], case[3] or json.null }, { i, answers[i].error.code, answers[i].id })
        end
        assert.same({ jsonrpc = "2.0", id = 7, result = {} }, answers[#cases + 1])
    end)

    it("takes a byte-order mark, CRLF, blank lines and an unfinished last line, and answers only requests", function()
        local server, api = start("\u{FEFF}" .. request(math.maxinteger, "ping"):gsub("\n", "\r\n\r\n")
            .. request(nil, "notifications/initialized") .. call(nil, "cdc_list_subscriptions")
            .. '{"jsonrpc":"2.0","id":1,"result":{}}\n' .. request("last", "ping"):sub(1, -2))
        local answers = server:succeed():json()
        assert.same({ 2, math.maxinteger, "last" }, { #answers, answers[1].id, answers[2].id })
        assert.same({}, api.requests)
    end)

    it("does not hold an endless line in memory #release", function()
        local server = start(true)
        server:write(("x"):rep(64 << 20) .. "\n" .. request(1, "ping"))
        assert.equal(1, server:wait_json(2)[2].id)
        assert.is_true(server:peak_memory() < 32 << 20)
    end)

    it("keeps arguments as text in the URL", function()
        local server, api = start(true)
        server:write(call(1, "cdc_replay_subscription", { id = "a?b#c %2F", cursor = "x" }))
        local sent = api:wait_for(1)[1]
        assert.equal("/api/v1/cdc/subscriptions/a%3Fb%23c%20%252F/replay", sent.path)
        assert.same({ cursor = "x" }, sent.json)
        assert.same({ "Bearer s3cret", "eu" }, { sent.headers.authorization, sent.headers["x-lumi-site"] })
        local arguments = { cursor = "a&limit=1\r\n", collections = { "é", "b+" }, wait = json.null }
        server:write(call(2, "cdc_events_read", arguments))
        assert.equal("/api/v1/cdc/events?collections=%C3%A9,b%2B&cursor=a%26limit%3D1%0D%0A", api:wait_for(2)[2].path)
    end)

    it("sends nothing for arguments that a URL cannot carry", function()
        local input = ""
        for _, id in ipairs({ "", ".", "..", "../../webhooks", "a/deliveries", "a\0b", 7, json.null }) do
            input = input .. call(1, "cdc_get_subscription_status", { id = id })
        end
        for _, arguments in ipairs({ { collections = { "a,b" } }, { collections = { "" } }, { limit = 1.5 },
            { cursor = "a\0b" }, { cursor = true }, { curser = "a" } }) do
            input = input .. call(1, "cdc_events_read", arguments)
        end
        local server, api = start(input)
        local answers = server:succeed():json()
        assert.equal(14, #answers)
        for _, answer in ipairs(answers) do
            assert.is_true(answer.result.isError)
        end
        assert.same({}, api.requests)
    end)

    it("answers while calls wait, limits them, and drops those that are cancelled", function()
        local server, api = start(true, function() return "hang" end)
        for id = 1, 65 do
            server:write(call(id, "cdc_events_read", { wait = 25 }))
        end
        assert.matches("64 calls are under way", server:wait_json(1)[1].result.content[1].text)
        api:wait_for(1)
        for id = 1, 64 do
            server:write(request(nil, "notifications/cancelled", { requestId = id }))
        end
        server:close_input()
        assert.equal(1, #server:succeed():json())
    end)

    it("follows no redirect and uses no proxy", function()
        local other = http.receiver()
        local api = http.receiver(function() return { status = 307, headers = { Location = other.url } } end)
        local env = { MOONTAIL_TOKEN = "t", MOONTAIL_URL = api.url, MOONTAIL_SITE = "eu", http_proxy = other.url,
            no_proxy = false, NO_PROXY = false }
        local server = project.new():run({ "mcp" }, { input = call(1, "cdc_list_subscriptions"), env = env })
        assert.matches("answered 307", server:succeed():json()[1].result.content[1].text)
        assert.same({}, other.requests)
    end)

    it("exits 0 on SIGTERM", function()
        local server = start(true)
        server:write(request(1, "ping"))
        server:wait_json(1)
        assert.equal(0, server:stop().code)
    end)

    it("reads a token file as editors save it, and finds the site's feed on the running host", function()
        local other = { name = "us", kind = "cdc.feed", from = "app:src", server = "app:api", site = "us",
            collections = { notes = "notes" }, api_keys = { fixture.key("other", "admin") } }
        local tables = "CREATE TABLE posts (id int PRIMARY KEY); CREATE TABLE notes (id int PRIMARY KEY);"
        local shop = fixture.start({ tables = tables, feed = { collections = { posts = "posts" } }, entries = { other },
            files = { token = "\u{FEFF}other \r\n" } })
        local options = { input = call(1, "cdc_list_subscriptions") }
        local found = shop.app:run({ "mcp", "--token-file", "token", "--site", "us" }, options)
        assert.is_false(found:succeed():json()[1].result.isError)
        assert.matches("several feeds; choose with %-%-site", shop.app:run({ "mcp" }, { env = TOKEN }).stderr)
        assert.matches("no cdc.feed for that site", shop.app:run({ "mcp", "--site", "x" }, { env = TOKEN }).stderr)
    end)

    it("names the setting that is missing or wrong, and never the token", function()
        local app, url = project.new({}, { token = "s3cret\nmore" }), http.receiver().url
        for expected, args in pairs({
            ["without --url"] = {},
            ["--site"] = { "--url", url },
            ["http://"] = { "--url", "feed", "--site", "eu" },
            ["no query"] = { "--url", url .. "?a", "--site", "eu" },
            ["one line"] = { "--token-file", "token" },
            ["absent"] = { "--token-file", "absent" },
        }) do
            local result = app:run({ "mcp", table.unpack(args) }, { env = TOKEN })
            assert.same({ 2, "" }, { result.code, result.stdout })
            assert.matches(expected, result.stderr, 1, true)
            assert.not_matches("s3cret", result.stderr)
        end
        assert.matches("MOONTAIL_TOKEN", app:run({ "mcp" }, { env = { MOONTAIL_TOKEN = false } }).stderr)
    end)
end)
