-- The outbox router, beside Debezium's EventRouter on the same rows.
local debezium = require("spec.support.debezium")
local fixture = require("spec.kafka.fixture")
local json = require("spec.support.json")
local kafka = require("spec.support.kafka")
local postgres = require("spec.support.postgres")
local process = require("spec.support.process")

local TABLES = [[
    CREATE TABLE outbox (id uuid PRIMARY KEY DEFAULT gen_random_uuid(), aggregatetype varchar(255) NOT NULL,
        aggregateid varchar(255), type text NOT NULL, payload jsonb);
    CREATE TABLE users (id int PRIMARY KEY, secret text);
    INSERT INTO outbox VALUES (DEFAULT, 'order', '1', 'Old', '{"was": "there"}');
]]

local WORKLOAD = [[
    BEGIN; INSERT INTO outbox VALUES (DEFAULT, 'order', '2', 'Placed', '{"total": 12.5, "by": "é\"", "of": [1, 2]}');
    DELETE FROM outbox WHERE type = 'Placed'; COMMIT;
    UPDATE outbox SET type = 'Older';
    INSERT INTO outbox VALUES (DEFAULT, 'Customer', 'ü', 'Joined', '{"a": {"b": true}}');
    TRUNCATE outbox;
    INSERT INTO outbox VALUES (DEFAULT, 'order', NULL, 'Empty', NULL), (DEFAULT, 'order', '3', 'Last', '{"n": 1}');
    INSERT INTO users VALUES (1, 's'), (2, 's');
]]

describe("the outbox router #release", function()
    local broker

    lazy_setup(function()
        broker = kafka.start({ settings = { ["num.partitions"] = 1 } })
    end)

    -- The peer writes headers as JSON, where Kafka Connect's default converter, like moontail, writes plain text.
    local function read(topic, count, read_header, read_value)
        local messages = {}
        for index, message in ipairs(broker:wait_for(topic, count)) do
            messages[index] = {
                key = message.key,
                value = message.value and read_value(message.value),
                id = read_header(message.headers.id),
                type = read_header(message.headers.eventType),
            }
        end
        return messages
    end

    for name, schemas in pairs({ wrapped = true, expanded = false }) do
        it("writes the topics, keys, headers and " .. name .. " values that Debezium does", function()
            local db = postgres.database()
            db:sql(TABLES)
            debezium.start(db, broker, { schemas = schemas, properties = {
                ["slot.name"] = name,
                ["table.include.list"] = "public.outbox",
                ["transforms"] = "o",
                ["transforms.o.type"] = "io.debezium.transforms.outbox.EventRouter",
                ["transforms.o.route.topic.replacement"] = name .. ".theirs.${routedByValue}",
                ["transforms.o.table.fields.additional.placement"] = "type:header:eventType",
                ["transforms.o.table.expand.json.payload"] = not schemas,
            } })
            fixture.publish({
                fixture.postgres(db, nil, { publication = "debezium" }),
                fixture.output(broker, name, {
                    schemas = schemas,
                    tables = { users = { exclude = { "secret" }, where = "row.id > 1" } },
                    outbox = { table = "public.outbox", topic = name .. ".ours.{route}",
                        headers = { eventType = "type" }, expand_json = not schemas },
                }),
            })
            db:sql(WORKLOAD)
            local read_value = schemas and tostring or json.decode
            for route, count in pairs({ order = 4, Customer = 1 }) do
                assert.same(read(name .. ".theirs." .. route, count, json.decode, read_value),
                    read(name .. ".ours." .. route, count, tostring, read_value))
            end
            local user = json.decode(broker:wait_for(name .. ".public.users", 1)[1].value)
            assert.same({ id = 2 }, (user.payload or user).after)
            assert.is_nil(broker:topics()[name .. ".public.outbox"])
        end)
    end

    it("stops at a row that names no topic until it is skipped, and is refused a missing column", function()
        local db = postgres.database()
        db:sql(TABLES)
        local source = fixture.postgres(db, { "public.outbox" })
        local output = fixture.output(broker, "bad", { outbox = { table = "outbox" } })
        local _, app = fixture.publish({ source, output })
        db:sql("INSERT INTO outbox VALUES (DEFAULT, 'a b', '1', 'T', '1'), (DEFAULT, 'order', '1', 'T', '2')")
        fixture.wait_until_blocked(app, "kafka:out", "names no topic")
        app:run({ "subscription", "skip", "kafka:out" }):succeed()
        assert.equal("2", fixture.payload(broker:wait_for("outbox.event.order", 2)[2].value))
        app:manifest({ source, process.merged(output, { outbox = { table = "outbox", key = "k" } }) })
        local check = app:run({ "check" })
        assert.matches("has no column k", check.stdout .. check.stderr)
    end)
end)
