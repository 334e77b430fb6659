-- moontail beside real Debezium: one database, one workload, one broker.
local debezium = require("spec.support.debezium")
local fixture = require("spec.kafka.fixture")
local json = require("spec.support.json")
local kafka = require("spec.support.kafka")
local postgres = require("spec.support.postgres")
local project = require("spec.support.project")
local types = require("spec.kafka.types")
local wait = require("spec.support.wait")

local ODD = '"My-App"."9 Ordé$r😀"'

local TABLES = types.create .. [[
    CREATE TABLE strict (a int, b text, n int NOT NULL, s text NOT NULL, f bool NOT NULL, u uuid NOT NULL,
        j jsonb NOT NULL, bytes bytea NOT NULL, list int[] NOT NULL, amount numeric(8,3) NOT NULL, day date NOT NULL,
        at timestamp NOT NULL, zoned timestamptz NOT NULL, clock timetz NOT NULL, real float8 NOT NULL,
        span interval NOT NULL, spot point NOT NULL, cash money NOT NULL, free text,
        token uuid NOT NULL DEFAULT gen_random_uuid(), made timestamptz NOT NULL DEFAULT now(), serial bigserial,
        seen timestamp NOT NULL DEFAULT CURRENT_TIMESTAMP, born date NOT NULL DEFAULT CURRENT_DATE,
        counted int GENERATED ALWAYS AS IDENTITY, PRIMARY KEY (b, a));
    CREATE TABLE toast (id int PRIMARY KEY, n int, t text, b bytea, j jsonb, texts text[], ints int[], uuids uuid[],
        h hstore, big numeric);
    ALTER TABLE toast ALTER t SET STORAGE EXTERNAL, ALTER b SET STORAGE EXTERNAL, ALTER j SET STORAGE EXTERNAL,
        ALTER texts SET STORAGE EXTERNAL, ALTER ints SET STORAGE EXTERNAL, ALTER uuids SET STORAGE EXTERNAL,
        ALTER h SET STORAGE EXTERNAL, ALTER big SET STORAGE EXTERNAL;
    CREATE SCHEMA "My-App";
    CREATE TABLE ]] .. ODD .. [[ ("a b" int PRIMARY KEY, "é-x" text);
    CREATE TABLE keyless (a int, b text);
    CREATE TABLE ledger (id int PRIMARY KEY, day date, amount numeric);
    ALTER TABLE keyless REPLICA IDENTITY FULL;
    ALTER TABLE ledger REPLICA IDENTITY FULL;
    INSERT INTO ledger SELECT i, '2024-01-01'::date + i % 3, i * 1.25 FROM generate_series(1, 20) i;
]] .. types.insert

local WORKLOAD = types.insert .. [[
    INSERT INTO strict VALUES (1, 'k', 1, 's', true, gen_random_uuid(), '{}', 'x', '{1}', 1, '2020-01-01',
        '2020-01-01', now(), '1:00+00', 1, '1s', '(1,1)', 1, 'f');
    UPDATE strict SET n = 2;
    UPDATE strict SET a = 2;
    DELETE FROM strict;
    INSERT INTO toast SELECT 1, 1, x, x::bytea, to_jsonb(x), ARRAY[x], array_fill(1, ARRAY[800]),
        array_fill(gen_random_uuid(), ARRAY[200]), hstore('a', x), x::numeric FROM repeat('7', 6000) x;
    UPDATE toast SET n = 2;
    UPDATE toast SET id = 2;
    INSERT INTO ]] .. ODD .. [[ VALUES (1, 'a');
    INSERT INTO keyless VALUES (1, 'a');
    UPDATE keyless SET a = 2;
    DELETE FROM keyless;
    TRUNCATE keyless;
    UPDATE ledger SET day = '2024-02-01' WHERE id <= 5;
    UPDATE ledger SET id = 100 WHERE id = 6;
    DELETE FROM ledger WHERE id > 17 AND id < 100;
]]

-- How many messages each table's topic gets, by the end of its name.
local MESSAGES = {
    ["public.types"] = 2 * types.rows,
    ["public.strict"] = 7,
    ["public.toast"] = 5,
    ["My-App.9_Ord__r__"] = 1,
    ["public.keyless"] = 5,
    ["public.ledger"] = 34,
}

-- These two take out what docs/reference/kafka.md lists as different.
local function level_schema(schema)
    if schema.name == "io.debezium.data.Enum" and schema.field ~= "snapshot" then
        schema.name, schema.version, schema.parameters = nil, nil, nil
    end
    for _, field in ipairs(schema.fields or {}) do
        level_schema(field)
    end
end

local function leveled(text)
    if not text then
        return nil
    end
    local message = json.decode((text:gsub('"theirs', '"ours')))
    local payload, source = message.payload, message.payload.source
    level_schema(message.schema)
    if source then
        assert.equal(payload.ts_ms, payload.ts_ns // 1000000)
        payload.ts_ms, payload.ts_us, payload.ts_ns, source.version = nil, nil, nil, nil
        source.sequence = json.decode(source.sequence)[2]
    end
    if payload.op == "r" then -- each takes a snapshot of its own, with the tables in its own order
        for _, field in ipairs({ "ts_ms", "ts_us", "ts_ns", "txId", "lsn", "sequence" }) do
            source[field] = nil
        end
        source.snapshot = source.snapshot:gsub("_in_data_collection", "")
    end
    return message
end

describe("beside real Debezium #release", function()
    local broker, db, direct

    local function read(topic, count)
        local messages = {}
        for index, message in ipairs(broker:wait_for(topic, count)) do
            messages[index] = {
                key = message.key and (message.key:gsub('"theirs', '"ours')), -- its bytes choose the partition
                value = leveled(message.value),
                old_key = message.headers["__debezium.oldkey"],
                new_key = message.headers["__debezium.newkey"],
            }
        end
        return messages
    end

    lazy_setup(function()
        broker = kafka.start({ settings = { ["num.partitions"] = 1 } })
        db = postgres.database()
        db:sql(TABLES)
        debezium.start(db, broker, { topic_prefix = "theirs", properties = { ["skipped.operations"] = "none" } })
        direct = fixture.publish({
            fixture.postgres(db, nil, { publication = "debezium" }),
            fixture.output(broker, "ours"),
            fixture.printer("app:src", { snapshot = true, capabilities = { "cdc:subscribe:types" } }),
        }):wait_for("the snapshot for ext:printer is complete")
        db:sql(WORKLOAD)
    end)

    for name, count in pairs(MESSAGES) do
        it("writes the same keys and values for " .. name, function()
            local theirs, ours = read("theirs." .. name, count), read("ours." .. name, count)
            assert.equal(#theirs, #ours)
            for index, message in ipairs(theirs) do
                assert.same(message, ours[index])
            end
        end)
    end

    it("gives a sink Debezium's values as the source itself would, where they are whole", function()
        local expected = direct:wait_json(2 * types.rows)
        local changes = fixture.read(broker, "theirs", "types"):wait_json(2 * types.rows)
        local lossy = { "timetz", "timetz[]", "interval", "varbit", "bit(1)", "hstore", "hstore[]" }
        assert.same({ "04:30:00.5+00", "PT4H5M6.7S", "101" },
            { changes[1].after.timetz, changes[1].after.interval, changes[1].after.varbit })
        for index, change in ipairs(changes) do
            local row = expected[index].after
            for _, column in ipairs(lossy) do
                row[column] = change.after[column]
            end
            row.numeric = ({ NaN = "NAN", ["-Infinity"] = "NEGATIVE_INFINITY" })[row.numeric] or row.numeric
            assert.same({ expected[index].op, { "id" }, row }, { change.op, change.primary_key, change.after })
        end
    end)

    it("gives a sink no invented values in the old row of a delete", function()
        local changes = fixture.read(broker, "theirs", "strict"):wait_json(5)
        assert.same({ "delete", { a = 2, b = "k" }, { "b", "a" } },
            { changes[5].op, changes[5].before, changes[5].primary_key })
    end)

    it("lists unavailable values as unchanged, and stops at a moved row that lacks them", function()
        local host, app = fixture.read(broker, "theirs", "toast")
        local update = host:wait_json(3)[2]
        assert.same({ id = 1, n = 2 }, update.after)
        assert.same({ "t", "b", "j", "texts", "ints", "uuids", "h", "big" }, update.unchanged)
        fixture.wait_for_error(app, "ext:printer", "REPLICA IDENTITY")
    end)

    it("keeps a projection right on Debezium's messages, with tombstones and a malformed one", function()
        local totals = "SELECT day, sum(amount) AS total FROM %s GROUP BY day ORDER BY day"
        local host = project.new({
            fixture.input(broker, "theirs"),
            { name = "db", kind = "db.sql.postgres", url = db.url },
            {
                name = "days", kind = "cdc.projection", group_id = "days", from = "app:bus", db = "app:db",
                tables = { ["public.ledger"] = "day" }, key = "day",
                query = "SELECT sum(amount) AS amount FROM ledger WHERE day = $1 GROUP BY day",
            },
        }):start_host()
        local function wait_until_right()
            wait.passes(function()
                assert.same(db:query(totals:format("ledger")), db:query(totals:format("mat_days")))
            end)
        end
        wait_until_right()
        broker:produce("theirs.public.ledger", { { key = "1", value = '{"payload": {"op": "c", ' } })
        db:sql([[
            DELETE FROM ledger WHERE day = '2024-01-02';
            UPDATE ledger SET day = '2024-03-01' WHERE id < 3;
            INSERT INTO ledger VALUES (200, '2024-04-01', 7);
        ]])
        wait_until_right()
        host:wait_for("of theirs.public.ledger, partition 0: it is not JSON")
    end)
end)
