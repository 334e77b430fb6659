-- A broker that deletes messages soon after they arrive.
local fixture = require("spec.kafka.fixture")
local kafka = require("spec.support.kafka")
local project = require("spec.support.project")
local wait = require("spec.support.wait")

describe("messages that expire unread #release", function()
    it("stop a sink with an error, until the operator accepts the loss", function()
        local broker = kafka.start({ settings = {
            ["num.partitions"] = 1, ["log.retention.bytes"] = 0, ["log.roll.ms"] = 1,
            ["log.retention.check.interval.ms"] = 1500, ["log.initial.task.delay.ms"] = 0,
        } })
        local function insert(id)
            local schema = '{"fields": [{"field": "after", "fields": [{"field": "id", "type": "int32"}]}]}'
            local value = ('{"schema": %s, "payload": {"op": "c", "after": {"id": %d}}}'):format(schema, id)
            broker:produce("brief.public.t", { { value = value } })
        end
        -- Writes until the host has read something, since any one message may be gone too soon.
        local function feed(host)
            wait.eventually(function()
                insert(1)
                return #host:lines() > 0
            end, "a change to arrive")
        end
        insert(1)
        local function start(app, options)
            app:manifest({ fixture.input(broker, "brief", options), fixture.printer("app:bus") })
            return app:start_host()
        end
        local app = project.new(nil, fixture.FILES)
        local host = start(app, { ["auto.offset.reset"] = "earliest" })
        feed(host)
        host:stop()

        insert(2)
        insert(3)
        wait.eventually(function() return #broker:read("brief.public.t") == 0 end, "the messages to expire")
        host = start(app)
        fixture.wait_for_error(app, "ext:printer", "no longer has the next messages of brief.public.t")
        assert.same({}, host:stop():lines())
        start(app, { ["auto.offset.reset"] = "earliest" }):wait_for("to BEGINNING")
    end)
end)
