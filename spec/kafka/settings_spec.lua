-- What needs no broker: the manifest's rules, and a broker that is not there.
local fixture = require("spec.kafka.fixture")
local process = require("spec.support.process")
local project = require("spec.support.project")
local tcp = require("spec.support.tcp")

describe("Kafka settings", function()
    local nowhere

    before_each(function()
        nowhere = { address = tcp.host .. ":" .. tcp.free_port() }
    end)

    local function with_source(...)
        return project.new({
            { name = "db", kind = "db.sql.sqlite", file = "app.db" },
            { name = "src", kind = "db.cdc.sqlite", db_resource = "app:db" },
            ...,
        }, fixture.FILES)
    end

    local function refusal(entry)
        local run = with_source(entry):run({ "run" })
        assert.equal(2, run.code, run:describe())
        return run.stderr
    end

    for name, value in pairs({
        ["acks"] = 1,
        ["topic.request.required.acks"] = 0,
        ["enable.idempotence"] = false,
        ["partitioner"] = "consistent",
        ["transactional.id"] = "x",
    }) do
        it("refuses an output that changes " .. name, function()
            local text = refusal(fixture.output(nowhere, "p", { options = { [name] = value } }))
            assert.matches(name .. " cannot be changed", text, 1, true)
        end)
    end

    it("refuses an input that would commit offsets early", function()
        local text = refusal(fixture.input(nowhere, "p", { ["enable.auto.offset.store"] = true }))
        assert.matches("enable.auto.offset.store cannot be changed", text, 1, true)
    end)

    it("names an unknown option, and a bad one without its value", function()
        local unknown = refusal(fixture.input(nowhere, "p", { ["sasl.pasword"] = "hunter2" }))
        local bad = refusal(fixture.output(nowhere, "p", { options = { ["security.protocol"] = "hunter2" } }))
        assert.matches("no property sasl.pasword", unknown, 1, true)
        assert.matches("value of security.protocol", bad, 1, true)
        assert.is_nil((unknown .. bad):find("hunter2"))
    end)

    it("logs a broker that is down, keeps secrets out of that, runs the rest, and stops", function()
        local options = {
            ["security.protocol"] = "sasl_plaintext", ["sasl.mechanism"] = "PLAIN", ["sasl.username"] = "someone",
            ["sasl.password"] = "hunter2", ["debug"] = "all",
        }
        local app = with_source(
            fixture.output(nowhere, "p", { options = process.merged(options, { acks = "all" }) }),
            fixture.input(nowhere, "p", options),
            fixture.printer("app:bus"),
            fixture.printer("app:src", { name = "local", snapshot = true }))
        app:sqlite("app.db"):sql("CREATE TABLE t (id INTEGER PRIMARY KEY); INSERT INTO t VALUES (1)")
        local host = app:start_host({ args = { "--log-level", "debug" } })
        assert.same({ id = 1 }, host:wait_json(1)[1].after)
        host:wait_for("warn  app:out: Kafka:"):wait_for("warn  app:bus: Kafka:")
        fixture.wait_for_error(app, "ext:printer", "Connection refused")
        assert.equal(0, host:stop().code)
        assert.is_nil(host.stderr:find("hunter2"))
    end)

    it("hides a secret that the library quotes", function()
        local app = with_source(fixture.output(nowhere, "p", { options = {
            ["security.protocol"] = "sasl_plaintext", ["sasl.mechanism"] = "OAUTHBEARER",
            ["enable.sasl.oauthbearer.unsecure.jwt"] = true, ["sasl.oauthbearer.config"] = "principal=a hunter2=b",
        } }))
        local host = app:start_host():wait_for("***")
        assert.is_nil(host:stop().stderr:find("hunter2"))
    end)

    it("gives up closing a client whose login command hangs", function()
        local app = project.new({ fixture.input(nowhere, "p", {
            ["security.protocol"] = "sasl_plaintext", ["sasl.mechanism"] = "GSSAPI",
            ["sasl.kerberos.kinit.cmd"] = "exec >/dev/null 2>&1; while kill -0 $PPID; do sleep 1; done",
        }) })
        local run = app:run({ "check" })
        assert.equal(1, run.code)
        assert.matches("has not closed", run.stderr)
    end)

    it("is checked by `check`", function()
        local run = project.new({ fixture.input(nowhere, "p") }):run({ "check" })
        assert.equal(1, run.code)
        assert.matches("no Kafka broker answers", run.stdout .. run.stderr, 1, true)
    end)
end)
