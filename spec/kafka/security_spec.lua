-- TLS, SASL and access rights, for the output and the input.
local files = require("spec.support.files")
local fixture = require("spec.kafka.fixture")
local has = require("spec.support.has")
local kafka = require("spec.support.kafka")
local process = require("spec.support.process")
local project = require("spec.support.project")
local tcp = require("spec.support.tcp")
local vendor = require("spec.support.vendor")

local PASSWORD = "correct-horse"

describe("a secured broker", function()
    local broker, folder

    local function make_certificate(name)
        process.output({ "openssl", "req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes",
            "-keyout", name .. ".key", "-out", name .. ".pem", "-subj", "/CN=" .. tcp.host,
            "-addext", "subjectAltName=IP:" .. tcp.host }, { cwd = folder })
        return files.read(("%s/%s.key"):format(folder, name)) .. files.read(("%s/%s.pem"):format(folder, name))
    end

    lazy_setup(function()
        folder = files.temporary_folder()
        files.write(folder .. "/keystore.pem", make_certificate("broker"))
        make_certificate("client")
        local modules = "org.apache.kafka.common.security."
        local plain = modules .. 'plain.PlainLoginModule required user_alice="%s" user_bob="%s";'
        local scram = modules .. "scram.ScramLoginModule required;"
        broker = kafka.start({
            listeners = { TLS = "SSL", LOGIN = "SASL_SSL" },
            format = {
                "--add-scram", ("SCRAM-SHA-256=[name=alice,password=%s]"):format(PASSWORD),
                "--add-scram", ("SCRAM-SHA-512=[name=alice,password=%s]"):format(PASSWORD),
            },
            settings = {
                ["ssl.keystore.type"] = "PEM", ["ssl.keystore.location"] = folder .. "/keystore.pem",
                ["ssl.truststore.type"] = "PEM", ["ssl.truststore.location"] = folder .. "/client.pem",
                ["listener.name.tls.ssl.client.auth"] = "required",
                ["sasl.enabled.mechanisms"] = "PLAIN,SCRAM-SHA-256,SCRAM-SHA-512",
                ["listener.name.login.plain.sasl.jaas.config"] = plain:format(PASSWORD, PASSWORD),
                ["listener.name.login.scram-sha-256.sasl.jaas.config"] = scram,
                ["listener.name.login.scram-sha-512.sasl.jaas.config"] = scram,
                ["authorizer.class.name"] = "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
                ["allow.everyone.if.no.acl.found"] = "true",
                ["super.users"] = "User:ANONYMOUS;User:alice;User:CN=" .. tcp.host,
            },
        })
    end)

    local function login(mechanism, more)
        return process.merged({
            ["security.protocol"] = "sasl_ssl", ["ssl.ca.location"] = folder .. "/broker.pem",
            ["sasl.mechanism"] = mechanism, ["sasl.username"] = "alice", ["sasl.password"] = PASSWORD,
        }, more)
    end

    -- A host that publishes one row and reads it back.
    local function round_trip(prefix, listener, options)
        local app = project.new({
            { name = "db", kind = "db.sql.sqlite", file = "app.db" },
            { name = "src", kind = "db.cdc.sqlite", db_resource = "app:db", capture = "triggers" },
            fixture.output(broker.listeners[listener], prefix, { options = options }),
            fixture.input(broker.listeners[listener], prefix, options),
            fixture.printer("app:bus", { group_id = prefix }),
        }, fixture.FILES)
        app:sqlite("app.db"):sql("CREATE TABLE t (id INTEGER PRIMARY KEY); INSERT INTO t VALUES (7)")
        return app
    end

    local function assert_flows(app, options)
        local host = app:start_host(options)
        assert.same({ id = 7 }, host:wait_json(1)[1].after)
        assert.is_nil(host:stop().stderr:find(PASSWORD, 1, true))
    end

    -- Gives all that the host and `check` said.
    local function assert_refused(app, cause)
        local host = app:start_host()
        local check = app:start({ "check" })
        fixture.wait_for_error(app, "ext:printer", cause)
        assert.is_nil(fixture.wait_for_error(app, "kafka:out", cause).blocked_by)
        assert.same({}, host:stop():lines())
        assert.equal(1, check:wait().code)
        has(check.stdout, cause)
        return host.stderr .. check.stdout .. check.stderr
    end

    it("is reached over TLS, with a client's certificate", function()
        assert_flows(round_trip("tls", "TLS", {
            ["security.protocol"] = "ssl", ["ssl.ca.location"] = folder .. "/broker.pem",
            ["ssl.certificate.location"] = folder .. "/client.pem", ["ssl.key.location"] = folder .. "/client.key",
        }))
    end)

    it("is not trusted with a certificate of another authority", function()
        local options = login("PLAIN", { ["ssl.ca.location"] = folder .. "/client.pem" })
        assert_refused(round_trip("untrusted", "LOGIN", options), "certificate verify failed")
    end)

    it("takes a PLAIN login", function()
        assert_flows(round_trip("plain", "LOGIN", login("PLAIN")))
    end)

    it("refuses a wrong password, which is shown nowhere", function()
        local options = login("PLAIN", { ["sasl.password"] = "hunter2" })
        local said = assert_refused(round_trip("wrong", "LOGIN", options), "Authentication failed")
        assert.is_nil(said:find("hunter2") or said:find("nonce"))
    end)

    it("takes a SCRAM login, unless the system's librdkafka is too old, which is then named", function()
        local version = process.output({ "pkg-config", "--modversion", "rdkafka" })
        local major, minor, patch = version:match("(%d+)%.(%d+)%.(%d+)")
        local app = round_trip("scram", "LOGIN", login("SCRAM-SHA-256"))
        if project.portable or major * 10000 + minor * 100 + patch >= 20601 then
            assert_flows(app)
        else
            assert.is_nil(assert_refused(app, "install librdkafka 2.6.1 or later"):find(PASSWORD, 1, true))
        end
    end)

    for _, mechanism in ipairs({ "SCRAM-SHA-256", "SCRAM-SHA-512" }) do
        it(("takes a %s login with librdkafka 2.6.1 or later #conda #release"):format(mechanism), function()
            local library = vendor.install("librdkafka") .. "/../lib/librdkafka.so.1"
            local env = { LD_PRELOAD = not project.portable and library }
            assert_flows(round_trip(mechanism, "LOGIN", login(mechanism)), { env = env })
        end)
    end

    it("serves a group that may not use the registry, and never takes that for a new one", function()
        broker:deny("bob", "__moontail_groups")
        local options = login("PLAIN", { ["sasl.username"] = "bob" })
        local app = round_trip("denied", "LOGIN", options)
        assert_flows(app)
        for partition = 0, 2 do
            broker:trim("denied.main.t", partition)
        end
        broker:forget("denied")
        app:start_host()
        fixture.wait_for_error(app, "ext:printer", "no longer has the next messages of denied.main.t")
    end)
end)
