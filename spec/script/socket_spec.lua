local files = require("spec.support.files")
local inside = require("spec.script.inside")
local tcp = require("spec.support.tcp")
local tls = require("spec.support.tls")
local wait = require("spec.support.wait")

local function run(port, source, options)
    return inside.run(('local socket, port = require("socket"), %d '):format(port) .. source, options)
end

local function echo()
    return (tcp.listen(function(client)
        client.on_data = function()
            client:send(client.received)
            client.received = ""
        end
    end))
end

local function silent()
    return (tcp.listen_raw(function() end))
end

describe("socket", function()
    it("reads lines, counts and whatever has come, however the bytes arrive", function()
        run(echo(), [[
            local conn <close> = assert(socket.connect("localhost", port))
            assert(conn:write("one\r\n\ntw"))
            expect.same({ "one", "" }, { conn:read_line(), (conn:read_line()) })
            coroutine.spawn(function() assert(conn:write("o\na\0bcd")) end)
            expect.same("two", conn:read_line(3))
            expect.same({ "", "a\0b", "cd" }, { conn:read(0), conn:read(3), (conn:read_some()) })
        ]])
    end)

    it("lets one task write more than the kernel holds while another reads", function()
        run(echo(), [[
            local conn = assert(socket.connect("127.0.0.1", port))
            local bytes = require("crypto").random_bytes(1 << 20):rep(12)
            coroutine.spawn(function()
                expect.raises("another task is reading", conn.read, conn, 1)
                assert(conn:write(bytes))
            end)
            assert(conn:read(#bytes) == bytes)
        ]])
    end)

    it("gives what came before the other side closed, and then fails", function()
        run(tcp.listen(function(client)
            client:send("last\npart")
            client:close()
        end), [[
            local conn = assert(socket.connect("127.0.0.1", port))
            expect.same("last", conn:read_line())
            local err = expect.fails(errors.UNAVAILABLE, "the other side closed it", conn:read_line())
            expect.same("CLOSED", err:details().code)
            expect.fails(errors.UNAVAILABLE, "it is closed", conn:write("x"))
        ]])
    end)

    it("bounds what it reads", function()
        run(echo(), [[
            local conn = assert(socket.connect("127.0.0.1", port))
            assert(conn:write(("x"):rep(70000)))
            expect.fails(errors.INVALID, "longer than 65536 bytes", conn:read_line())
            for _, count in ipairs({ -1, 1 << 40 }) do
                expect.fails(errors.INVALID, "0 to 67108864 bytes", socket.connect("127.0.0.1", port):read(count))
            end
        ]])
    end)

    it("times out reading, writing and shaking hands", function()
        run(silent(), [[
            local function connect() return assert(socket.connect("127.0.0.1", port, { timeout = "400ms" })) end
            expect.fails(errors.TIMEOUT, "127.0.0.1:" .. port .. ": timed out", connect():read_some())
            expect.fails(errors.TIMEOUT, "timed out", connect():write(("x"):rep(32 << 20)))
            expect.fails(errors.TIMEOUT, "timed out", connect():start_tls())
        ]])
    end)

    it("wakes a reader when it is closed, and closes with the script", function()
        local clients = {}
        run(tcp.listen(function(client) clients[#clients + 1] = client end), [[
            local conn, left = assert(socket.connect("127.0.0.1", port)), assert(socket.connect("127.0.0.1", port))
            coroutine.spawn(left.read, left, 1)
            coroutine.spawn(conn.close, conn)
            expect.fails(errors.UNAVAILABLE, "it is closed", conn:read(1))
            coroutine.spawn(socket.connect, "127.0.0.1", port)
            time.sleep(0)
        ]])
        wait.eventually(function() return clients[2] and clients[1].closed and clients[2].closed end)
    end)

    it("names what is wrong with an address or an option", function()
        run(tcp.free_port(), [[
            expect.fails(errors.UNAVAILABLE, "connection to 127.0.0.1:" .. port, socket.connect("127.0.0.1", port))
            for _, host in ipairs({ "", "tcp://127.0.0.1", "me@127.0.0.1", "127.0.0.1:" .. port, "127.0.0.1 " }) do
                expect.fails(errors.INVALID, "a name or an IP address", socket.connect(host, port))
            end
            expect.fails(errors.INVALID, "1 to 65535", socket.connect("127.0.0.1", port + 65536))
            expect.fails(errors.INVALID, "unknown option `ssl`", socket.connect("127.0.0.1", port, { ssl = true }))
            expect.fails(errors.INVALID, "`timeout`", socket.connect("127.0.0.1", port, { timeout = "soon" }))
        ]])
    end)

    it("connects only where a policy allows", function()
        local port, other = echo(), echo()
        run(port, ([[
            assert(socket.connect("LocalHost", port))
            expect.fails(errors.PERMISSION_DENIED, "tcp://127.0.0.1:" .. port, socket.connect("127.0.0.1", port))
            expect.fails(errors.PERMISSION_DENIED, "socket.connect", socket.connect("localhost", %d))
        ]]):format(other), { allow = { ["socket.connect"] = "tcp://localhost:" .. port } })
    end)

    it("verifies the server's certificate and name", function()
        local port, folder = tls.server({ "-rev" })
        run(port, ("local ca = %q "):format(files.read(folder .. "/cert.pem")) .. [[
            local function reversed(host, tls)
                local conn <close>, err = socket.connect(host, port, { tls = tls })
                return conn and conn:write("abc\n") and conn:read_line(), err
            end
            expect.fails(errors.UNAVAILABLE, "not trusted: self-signed", reversed("localhost", true))
            expect.fails(errors.UNAVAILABLE, "IP address mismatch", reversed("127.0.0.1", { ca = ca }))
            expect.fails(errors.UNAVAILABLE, "hostname mismatch", reversed("localhost", { ca = ca, server_name = "x" }))
            expect.fails(errors.INVALID, "`ca`", reversed("localhost", { ca = "ca.pem" }))
            expect.same("cba", reversed("localhost", { ca = ca }))
            expect.same("cba", reversed("127.0.0.1", { ca = ca, server_name = "localhost" }))
            expect.same("cba", reversed("127.0.0.1", { verify = false }))
        ]], { env = { SSL_CERT_FILE = false } })
        run(port, 'assert(assert(socket.connect("localhost", port)):start_tls())', {
            env = { SSL_CERT_FILE = folder .. "/cert.pem" },
        })
    end)

    it("shows a client's certificate", function()
        local port, folder = tls.server({ "-rev", "-Verify", "1", "-CAfile", "cert.pem" })
        local pair = { files.read(folder .. "/cert.pem"), files.read(folder .. "/key.pem") }
        run(port, ("local ca, key = %q, %q "):format(table.unpack(pair)) .. [[
            local function connect(tls) return socket.connect("localhost", port, { tls = tls }) end
            expect.fails(errors.UNAVAILABLE, "certificate required", assert(connect({ ca = ca })):read_line())
            expect.fails(errors.INVALID, "a pair", connect({ ca = ca, certificate = ca }))
            local conn = assert(connect({ ca = ca, certificate = ca, key = key }))
            expect.same("ba", conn:write("ab\n") and conn:read_line())
        ]])
    end)

    it("starts no TLS over bytes that came in the clear", function()
        run(tcp.listen(function(client) client:send("hello\nextra\n") end), [[
            local conn = assert(socket.connect("127.0.0.1", port))
            expect.same("hello", conn:read_line())
            expect.fails(errors.UNAVAILABLE, "unread bytes", conn:start_tls())
        ]])
    end)
end)
