local Rig = require("spec.connectors.rig")
local conformance = require("spec.connectors.conformance")
local files = require("spec.support.files")
local guide = require("spec.docs.guide")
local has = require("spec.support.has")
local nats = require("spec.support.nats")
local process = require("spec.support.process")
local proxy = require("spec.support.proxy")
local tcp = require("spec.support.tcp")
local tls = require("spec.support.tls")
local wait = require("spec.support.wait")

local TABLE = "CREATE TABLE t (id int PRIMARY KEY, v text)"

local function destination(server, config)
    return {
        use = "nats",
        capability = "tcp:127.0.0.1:*",
        config = process.merged({ url = server.url, stream = "CHANGES" }, config),
        stop = function() server:stop() end,
        resume = function() server:start() end,
        events = function()
            local events, seen = {}, {}
            for i, message in ipairs(server:messages("CHANGES")) do
                assert(not seen[message.event.cursor], "a change is there twice")
                events[i], seen[message.event.cursor] = message.event, true
            end
            return events
        end,
    }
end

local function await_values(server, expected)
    wait.passes(function()
        local values = {}
        for i, message in ipairs(server:messages("CHANGES")) do
            values[i] = message.event.after.v:sub(1, 8)
        end
        assert.same(expected, values)
    end)
end

describe("the nats connector", function()
    conformance.log(function() return destination(nats.start()) end)

    it("gives each table a subject of its own, whatever its name", function()
        local server = nats.start()
        local subjects = {
            ["a.b"] = "a%2Eb", ["a%2Eb"] = "a%252Eb", ["* >\r\nPUB"] = "%2A%20%3E%0D%0APUB", ["заказы"] = "заказы",
        }
        local rig = Rig.new(destination(server, { subject_prefix = "shop.db" }), TABLE):start()
        for name in pairs(subjects) do
            rig.db:sql(('CREATE TABLE "%s" (id int PRIMARY KEY)'):format(name))
        end
        wait.eventually(function() return rig.db:sql("SELECT count(*) FROM pg_publication_tables") == "5" end)
        for name in pairs(subjects) do
            rig.db:sql(('INSERT INTO "%s" VALUES (1)'):format(name))
        end
        wait.passes(function()
            local messages = server:messages("CHANGES")
            assert.equal(4, #messages)
            for _, message in ipairs(messages) do
                assert.equal("shop.db.public." .. subjects[message.event.table], message.subject)
                assert.equal("ext:out/" .. message.event.cursor, message.id)
            end
        end)
    end)

    it("stores nothing twice when acknowledgments are lost", function()
        local server = nats.start()
        local link = proxy.start(server.port)
        local rig = Rig.new(destination(server, { url = "nats://127.0.0.1:" .. link.port }), TABLE):start()
        rig.db:sql("INSERT INTO t VALUES (1, 'a')")
        await_values(server, { "a" })
        rig:settle()
        link:silence("replies")
        rig.db:sql("INSERT INTO t VALUES (2, 'b')")
        wait.eventually(function() return #server:messages("CHANGES") == 2 or link:cut() end)
        link:cut()
        rig.db:sql("INSERT INTO t VALUES (3, 'c')")
        await_values(server, { "a", "b", "c" })
    end)

    it("waits, and blames no event, while no stream takes a subject or the stream is full", function()
        local server = nats.start()
        local target = destination(server)
        target.config.stream = nil
        local rig = Rig.new(target, TABLE, { dead_letter = true }):start()
        rig.db:sql("INSERT INTO t VALUES (1, 'a'), (2, 'b')")
        assert.is_nil(rig:await_error("no JetStream stream takes moontail.public.t").blocked_by)
        local stream = { name = "CHANGES", subjects = { "moontail.>" }, max_msgs = 1, discard = "new" }
        server:api("STREAM.CREATE.CHANGES", stream)
        assert.is_nil(rig:await_error("maximum messages exceeded").blocked_by)
        server:api("STREAM.UPDATE.CHANGES", process.merged(stream, { max_msgs = 10 }))
        await_values(server, { "a", "b" })
    end)

    it("keeps a row's changes in order behind one that the stream refuses", function()
        local server = nats.start()
        local stream = { name = "CHANGES", subjects = { "moontail.>" }, max_msg_size = 1500 }
        server:api("STREAM.CREATE.CHANGES", stream)
        local rig = Rig.new(destination(server), TABLE):start()
        rig.db:sql("BEGIN; INSERT INTO t VALUES (1, repeat('x', 1500)); UPDATE t SET v = 'small'; COMMIT")
        rig:await_error("message size exceeds maximum")
        server:api("STREAM.UPDATE.CHANGES", process.merged(stream, { max_msg_size = 5000 }))
        await_values(server, { "xxxxxxxx", "small" })
    end)

    it("blocks on the one event that is past max_payload", function()
        local server = nats.start("max_payload: 2000")
        local rig = Rig.new(destination(server), TABLE):start()
        rig.db:sql("INSERT INTO t VALUES (1, 'a'), (2, repeat('x', 2000)), (3, 'c')")
        rig:await_error("larger than the server's max_payload of 2000")
        wait.eventually(function() return rig.app:subscription("ext:out").blocked_by end)
        rig:command("skip", "out")
        await_values(server, { "a", "c" })
    end)

    it("logs in with a password or a token, and shows neither when refused", function()
        for settings, login in pairs({
            ['authorization { user: me, password: "s3/cret" }'] = { user = "me", pass = "s3/cret" },
            ['authorization { token: "s3/cret" }'] = { auth_token = "s3/cret" },
        }) do
            local server, expected = nats.start(settings, login), {}
            local in_url = "nats://" .. (login.user and "me:" or "") .. "s3%2Fcret@" .. server.address
            local in_config = { user = login.user, password = login.pass, token = login.auth_token }
            for i, config in ipairs({ in_config, { url = in_url } }) do
                Rig.new(destination(server, config), TABLE):start().db:sql("INSERT INTO t VALUES (1, 'a')")
                expected[i] = "a"
                await_values(server, expected)
            end
            local rig = Rig.new(destination(server, { token = "mistaken" }), TABLE):start()
            rig.db:sql("INSERT INTO t VALUES (1, 'a')")
            assert.is_nil(rig:await_error("Authorization Violation").blocked_by)
            assert.is_nil(rig.host.stderr:find("mistaken"))
        end
    end)

    it("uses TLS with a server that it can verify, and no other when asked for TLS", function()
        local folder = tls.certificate()
        local secure = nats.start(('tls { cert_file: "%s/cert.pem", key_file: "%s/key.pem" }'):format(folder, folder))
        local function try(server, config)
            local rig = Rig.new(destination(server, config), TABLE):start()
            rig.db:sql("INSERT INTO t VALUES (1, 'a')")
            return rig
        end
        try(secure):await_error("certificate is not trusted")
        local plain = nats.start()
        try(plain, { url = "tls://" .. plain.address }):await_error("does not offer TLS")
        try(secure, { tls = { ca = files.read(folder .. "/cert.pem"), server_name = "localhost" } })
        wait.eventually(function() return #files.list(secure.folder .. "/jetstream") > 2 end, "the stream's files")
    end)

    it("does what its guide says", function()
        local monitor = tcp.free_port()
        local server = nats.start(('http: "127.0.0.1:%d"'):format(monitor))
        guide.follow("nats", { env = { NATS_URL = server.url }, ports = { [8222] = monitor } })
    end)

    it("has its config checked", function()
        local rig = Rig.new(destination({ url = "nats://127.0.0.1:1" }, { subject_prefix = "a..b" }), TABLE)
        has(rig.app:run({ "check" }).stderr, "dots only between its words")
    end)
end)
