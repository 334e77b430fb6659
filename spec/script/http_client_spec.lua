local http = require("spec.support.http")
local inside = require("spec.script.inside")
local process = require("spec.support.process")
local tcp = require("spec.support.tcp")
local tls = require("spec.support.tls")

local function run(url, source, options)
    return inside.run(('local http, url = require("http_client"), %q '):format(url) .. source, options)
end

-- Redirects /STATUS?TARGET to TARGET.
local function redirector()
    return http.receiver(function(request)
        local status, target = request.path:match("^/(%d+)%?(.*)")
        return status and { status = tonumber(status), headers = { Location = target } } or { body = "arrived" }
    end)
end

describe("http_client", function()
    it("sends each method over one connection, and gives any status as a response", function()
        local server = http.receiver(function(request)
            return { status = 418, headers = { ["X-Seen"] = request.method }, body = request.body }
        end)
        run(server.url, [[
            for _, method in ipairs({ "get", "post", "put", "patch", "delete" }) do
                local response = assert(http[method](url, { body = "a\0b" }))
                expect.same({ 418, "a\0b" }, { response.status_code, response.body })
                expect.same(method:upper(), response.headers["x-seen"])
                expect.same(method:upper(), response.headers["X-Seen"])
            end
            expect.same("OPTIONS", http.request("options", url).headers["x-seen"])
            expect.same("", http.head(url).body)
            expect.same("", http.post(url).body)
            expect.same(2 << 20, #http.put(url, { body = ("x"):rep(2 << 20) }).body)
        ]])
        assert.equal(1, server.connections)
        assert.is_nil(server.requests[2].headers["content-type"])
    end)

    it("escapes the query, and sends headers as they are", function()
        local server = http.receiver()
        run(server.url, [[
            assert(http.get(url .. "/find?a=1#part", {
                query = { ["b c"] = "é&=", list = { 1, true } },
                headers = { Authorization = "Bearer x", ["X-Count"] = 3 },
            }))
        ]])
        local request = server.requests[1]
        assert.equal("/find?a=1&b%20c=%C3%A9%26%3D&list=1&list=true", request.path)
        assert.same({ "Bearer x", "3" }, { request.headers.authorization, request.headers["x-count"] })
    end)

    it("refuses a request that is malformed, before sending anything", function()
        local server = http.receiver()
        run(server.url, [[
            local function refused(text, ...) expect.fails(errors.INVALID, text, ...) end
            refused("line break", http.get(url, { headers = { A = "x\r\nB: y" } }))
            refused("header's name", http.get(url, { headers = { ["A: x\r\nB"] = "y" } }))
            refused("set from the body", http.post(url, { headers = { ["Content-Length"] = 0 }, body = "x" }))
            refused("one word", http.request("GET / HTTP/1.1\r\n", url))
            refused("malformed", http.get(url .. "/a\r\nb"))
            refused("http:// or https://", http.get("file:///no/such/file"))
            refused("http:// or https://", http.get(url:sub(8)))
            refused("unknown option `header`", http.get(url, { header = {} }))
            refused("`body` cannot be a table", http.post(url, { body = {} }))
            refused("`timeout` must be", http.get(url, { timeout = "soon" }))
            refused("needs a method and a URL", http.get(nil))
        ]])
        assert.equal(0, server.connections)
    end)

    it("fails on a timeout, a closed port and an oversized answer, naming no secret", function()
        local server = http.receiver(function(request)
            return request.path == "/big" and { body = ("x"):rep(3 << 20) } or "hang"
        end)
        run(server.url, ("local closed = 'http://me:secret@127.0.0.1:%d/secret?secret'"):format(tcp.free_port()) .. [[
            assert(expect.fails(errors.TIMEOUT, url:sub(8), http.get(url, { timeout = "30ms" })):retryable())
            local err = expect.fails(errors.UNAVAILABLE, "127.0.0.1", http.get(closed))
            assert(err:retryable() and not err:message():find("secret"))
            expect.fails(errors.INVALID, "larger than 2097152 bytes", http.get(url .. "/big"))
        ]], { entry = { memory_limit = "2MiB" }, allow = { ["http_client.request"] = "http://127.0.0.1:*" } })
    end)

    it("holds the answers that arrive at once to the script's memory limit together", function()
        local port = tcp.listen(function(client)
            client:send("HTTP/1.1 200 OK\r\nContent-Length: 9999999\r\n\r\n" .. ("x"):rep(1 << 20))
        end)
        run("http://127.0.0.1:" .. port, [[
            local failures = channel.new()
            for _ = 1, 8 do
                coroutine.spawn(function() failures:send(select(2, http.get(url, { timeout = "15s" }))) end)
            end
            expect.fails(errors.UNAVAILABLE, "4194304 bytes together", nil, (failures:receive()))
        ]], { entry = { memory_limit = "4MiB" }, allow = { ["http_client.request"] = "http://127.0.0.1:*" } })
    end)

    it("reads Retry-After as seconds", function()
        local server = http.receiver(function(request)
            return { status = 429, headers = { ["Retry-After"] = request.headers.echo } }
        end)
        run(server.url, [[
            local function asked(text) return http.get(url, { headers = { echo = text } }).retry_after end
            expect.same(120, asked("120"))
            assert(asked("Fri, 01 Jan 2500 00:00:00 GMT") > 86400)
            assert(not asked("Sun, 06 Nov 1994 08:49:37 GMT") and not asked("-5") and not asked("soon"))
        ]])
    end)

    it("runs requests side by side, and drops those that outlive the script", function()
        local server
        server = http.receiver(function(_, number)
            if number == 5 then
                server.requests[1].respond({ body = "all are here" })
            end
            return "hang"
        end)
        run(server.url, [[
            local bodies = channel.new()
            for _ = 1, 5 do coroutine.spawn(function() bodies:send(http.get(url).body) end) end
            expect.same("all are here", (bodies:receive()))
        ]])
    end)

    it("matches the permission on the parsed origin, also after a redirect", function()
        local allowed, other = redirector(), http.receiver()
        run(allowed.url, ("local other = %q"):format(other.url) .. [[
            local function denied(...) expect.fails(errors.PERMISSION_DENIED, other, ...) end
            expect.same("arrived", http.get(url:upper() .. "/302?/here").body)
            denied(http.get(other))
            denied(http.get(url .. "@" .. other:sub(8)))
            denied(http.get(other .. "/" .. url))
            denied(http.get(url .. "/302?" .. other))
            expect.fails(errors.INVALID, "http:// or https://", http.get(url .. "/302?file:///no/such/file"))
        ]], { allow = { ["http_client.request"] = allowed.url .. "/*" } })
        run(other.url, "expect.fails(errors.PERMISSION_DENIED, url, http.get(url))", { entry = {} })
        assert.equal(0, other.connections)
    end)

    it("keeps the body through redirects, and credentials within their origin", function()
        local first, second = redirector(), redirector()
        run(first.url, ("local second = %q"):format(second.url) .. [[
            local headers = { Authorization = "secret", ["X-Api-Key"] = "secret", ["Content-Type"] = "text/plain" }
            local options = { body = "data", headers = headers }
            assert(http.post(url .. "/301?/307?" .. second .. "/end", options))
            assert(http.post(second .. "/303?/seen", options))
            assert(http.get("http://me:secret@" .. url:sub(8) .. "/302?" .. second:sub(6) .. "/bare"))
            expect.same(302, http.get(url .. "/302?/x", { max_redirects = 0 }).status_code)
            expect.fails(errors.INVALID, "more than 10 redirects", http.get(url .. ("/302?"):rep(11) .. "/x"))
        ]])
        local function summary(request)
            local sent = request.headers
            return { request.method, request.body, sent.authorization, sent["x-api-key"], sent["content-type"] }
        end
        assert.same({ "POST", "data", "secret", "secret", "text/plain" }, summary(first.requests[2]))
        assert.same({ "POST", "data", nil, nil, "text/plain" }, summary(second.requests[1]))
        assert.same({ "GET", "", "secret", "secret", "text/plain" }, summary(second.requests[3]))
        assert.same({ "GET", "" }, summary(second.requests[4]))
    end)

    it("signs for AWS what it sends, and nothing for another origin", function()
        local elsewhere, server = http.receiver(), redirector()
        run(server.url, ([[
            local aws = { region = "eu-west-1", service = "s3", access_key_id = "AKID", secret_access_key = "s:/+" }
            aws.session_token = "temporary"
            assert(http.put(url .. "/a%%3Db", { aws = aws, body = "data", query = { z = "a b", a = "" } }))
            assert(http.get(url .. "/307?%s/x", { aws = aws }))
            aws.region = "eu\r\nX: y"
            expect.fails(errors.INVALID, "one word", http.get(url, { aws = aws }))
            aws.region = nil
            expect.fails(errors.INVALID, "`aws.region`", http.get(url, { aws = aws }))
        ]]):format(elsewhere.url))

        local function digest(text, hex_key)
            local keyed = hex_key and { "-mac", "HMAC", "-macopt", "hexkey:" .. hex_key } or {}
            return process.output(process.argv("openssl", "dgst", "-sha256", "-r", keyed), { input = text }):sub(1, 64)
        end
        local sent = server.requests[1].headers
        local scope, names, signature =
            sent.authorization:match("^AWS4%-HMAC%-SHA256 Credential=AKID/(.-), SignedHeaders=(.-), Signature=(.*)")
        assert.equal(sent["x-amz-date"]:sub(1, 8) .. "/eu-west-1/s3/aws4_request", scope)
        assert.equal("content-type;host;x-amz-content-sha256;x-amz-date;x-amz-security-token", names)
        local lines = (names .. ";"):gsub("(.-);", function(name) return name .. ":" .. sent[name] .. "\n" end)
        local request = table.concat({ "PUT", "/a%3Db", "a=&z=a%20b", lines, names, digest("data") }, "\n")
        local key = ("AWS4s:/+"):gsub(".", function(byte) return ("%02x"):format(byte:byte()) end)
        for part in scope:gmatch("[^/]+") do
            key = digest(part, key)
        end
        local signed = table.concat({ "AWS4-HMAC-SHA256", sent["x-amz-date"], scope, digest(request) }, "\n")
        assert.equal(digest(signed, key), signature)
        assert.is_nil(elsewhere.requests[1].headers.authorization)
        assert.is_nil(elsewhere.requests[1].headers["x-amz-security-token"])
    end)

    it("verifies the server's certificate and name", function()
        local port, folder = tls.server({ "-www" })
        local url = "https://localhost:" .. port
        run(url, "expect.fails(errors.UNAVAILABLE, 'certificate', http.get(url))", { env = { SSL_CERT_FILE = false } })
        run(url, [[
            expect.same(200, assert(http.get(url)).status_code)
            expect.fails(errors.UNAVAILABLE, "certificate", http.get((url:gsub("localhost", "127.0.0.1"))))
        ]], { env = { SSL_CERT_FILE = folder .. "/cert.pem" } })
    end)
end)
