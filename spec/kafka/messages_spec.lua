-- The output and the input through a real broker, on both builds.
local files = require("spec.support.files")
local fixture = require("spec.kafka.fixture")
local json = require("spec.support.json")
local kafka = require("spec.support.kafka")
local postgres = require("spec.support.postgres")
local process = require("spec.support.process")
local project = require("spec.support.project")
local samples = require("spec.sql.samples")
local types = require("spec.kafka.types")
local wait = require("spec.support.wait")

local BROKER_LIMIT = 200000

describe("through Kafka", function()
    local broker

    lazy_setup(function()
        broker = kafka.start({ settings = { ["message.max.bytes"] = BROKER_LIMIT } })
    end)

    local function publish(prefix, sql, tables, output, source)
        local db = postgres.database()
        db:sql(sql)
        local host, app = fixture.publish({
            fixture.postgres(db, tables, source),
            fixture.output(broker, prefix, output),
            fixture.printer("app:src", { snapshot = true }),
        })
        return db, host:wait_for("the snapshot for ext:printer is complete"), app
    end

    -- What a change says of its row, by table and in order.
    local function essence(changes)
        local tables = {}
        for _, change in ipairs(changes) do
            tables[change.table] = tables[change.table] or {}
            table.insert(tables[change.table], {
                change.op, change.relation, change.primary_key, change.columns, change.before, change.after,
                change.lsn ~= nil, change.commit_lsn ~= nil,
                change.unchanged, change.op ~= "snapshot" and { change.xid, change.commit_time } or nil,
            })
        end
        return tables
    end

    it("gives a sink exactly the changes that the source would", function()
        local db, direct = publish("exact", types.create .. types.insert .. [[
            CREATE DOMAIN blob AS bytea;
            CREATE TYPE pair AS (a int, b text);
            CREATE TABLE odd (id int PRIMARY KEY, code int NOT NULL UNIQUE, secret int, t text, late timestamp);
            ALTER TABLE odd REPLICA IDENTITY USING INDEX odd_code_key, ALTER t SET STORAGE EXTERNAL;
        ]] .. samples.create, { "types", "samples", "odd" }, { partitions = 1 }, { mask = { odd = "secret" } })
        db:sql(types.insert .. samples.insert .. [[
            UPDATE types SET int2 = 5 WHERE id = 1;
            DELETE FROM types WHERE id = 2;
            INSERT INTO odd VALUES (1, 1, 5, '__debezium_unavailable_value', '294276-01-01');
            UPDATE odd SET t = repeat('x', 5000);
            UPDATE odd SET id = 2;
            DELETE FROM odd;
        ]])
        local count = 2 * types.rows + samples.count + 6
        local expected = direct:wait_json(count)
        assert.same(essence(expected), essence(fixture.read(broker, "exact"):wait_json(count)))
        local removal = broker:read("exact.public.odd")[4]
        assert.same({ code = 1 }, fixture.payload(removal.key))
    end)

    it("gives a mirror the bounds of arrays", function()
        local db, replica = publish("bounds", [[CREATE TABLE t (id int PRIMARY KEY, a int[]);
            INSERT INTO t VALUES (1, '[0:2]={1,2,3}'), (2, '{1}')]], { "t" }), postgres.database()
        db:sql("INSERT INTO t VALUES (3, '[-5:-5]={1}'), (4, '[1:1][0:1]={{1,2}}')")
        fixture.mirror(broker, "bounds", replica):start_host()
        wait.eventually(function() return replica:sql("SELECT count(*) FROM t") == "4" end)
        assert.equal(db:sql("SELECT a FROM t ORDER BY id"), replica:sql("SELECT a FROM t ORDER BY id"))
    end)

    it("carries SQLite's values in their own types", function()
        local app = project.new({
            { name = "db", kind = "db.sql.sqlite", file = "app.db" },
            { name = "src", kind = "db.cdc.sqlite", db_resource = "app:db", capture = "triggers" },
            fixture.output(broker, "lite", { partitions = 1 }),
            fixture.printer("app:src", { snapshot = true }),
        }, fixture.FILES)
        local db = app:sqlite("app.db")
        db:sql([[CREATE TABLE t (id INTEGER PRIMARY KEY, n INTEGER, r REAL, b BLOB, s TEXT NOT NULL, any);
            INSERT INTO t VALUES (1, 9007199254740993, 2, x'00ff', 'é', NULL)]])
        local direct = app:start_host():wait_for("is complete", 2)
        db:sql([[INSERT INTO t VALUES (2, 'word', 9e999, 'text', CAST(x'ff' AS TEXT), x'01');
            UPDATE t SET any = 1.5, n = 7, b = 3 WHERE id = 2;
            DELETE FROM t WHERE id = 1]])
        assert.same(essence(direct:wait_json(4)), essence(fixture.read(broker, "lite"):wait_json(4)))

        local declared = {}
        for index, message in ipairs(broker:wait_for("lite.main.t", 5)) do
            declared[index] = message.value and json.decode(message.value).schema.fields[2].fields[2].type or "none"
        end
        assert.same({ "int64", "string", "string", "int64", "none" }, declared)
    end)

    it("partitions keys as the Java client does, and can leave out the wrapper", function()
        publish("bare", "CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t SELECT generate_series(1, 30)", { "t" },
            { schemas = false })
        local keys, partitions = {}, {}
        for index, message in ipairs(broker:wait_for("bare.public.t", 30)) do
            keys[index], partitions[index] = message.key, message.partition .. "\n"
            assert.equal(('{"id":%d}'):format(json.decode(message.value).after.id), message.key)
        end
        local java = broker:java(files.root .. "/spec/peers/Partitions.java", "3", table.unpack(keys))
        assert.equal(process.output(java), table.concat(partitions))
        fixture.wait_for_error(select(2, fixture.read(broker, "bare")), "ext:printer", "wrapper, which a sink needs")
    end)

    it("marks the first and last rows of a snapshot and of its tables", function()
        publish("marks", [[
            CREATE TABLE a (id int PRIMARY KEY); INSERT INTO a VALUES (1), (2), (3);
            CREATE TABLE b (id int PRIMARY KEY); INSERT INTO b VALUES (1), (2)]], { "a", "b" }, { partitions = 1 })
        local marks = {}
        for _, name in ipairs({ "a", "b" }) do
            for _, message in ipairs(broker:read("marks.public." .. name)) do
                marks[#marks + 1] = fixture.payload(message.value).source.snapshot
            end
        end
        -- Tables are read side by side, so either may begin first, and either may end last.
        local firsts, lasts = { marks[1], marks[4] }, { marks[3], marks[5] }
        table.sort(firsts)
        table.sort(lasts)
        assert.same({ { "first", "first_in_data_collection" }, "true", { "last", "last_in_data_collection" } },
            { firsts, marks[2], lasts })
    end)

    it("gives a row that moves to a new key its TOASTed values, and stops a sink at a truncate", function()
        local db = publish("moved", [[
            CREATE TABLE t (id int PRIMARY KEY, body text);
            ALTER TABLE t ALTER body SET STORAGE EXTERNAL;
            INSERT INTO t VALUES (1, repeat('x', 5000))]], { "t" }, { partitions = 1 })
        db:sql("UPDATE t SET id = 2")
        local host, app = fixture.read(broker, "moved")
        local changes = host:wait_json(3)
        assert.same({ "delete", { id = 1 } }, { changes[2].op, changes[2].before })
        assert.same({ "insert", { id = 2, body = ("x"):rep(5000) } }, { changes[3].op, changes[3].after })
        db:sql("TRUNCATE t")
        fixture.wait_for_error(app, "ext:printer", "public.t was truncated")
    end)

    -- Publishes `t`. Gives its database, a project with a projection of it, and a function that waits for its output.
    local function project_copy(prefix, sql)
        local db = publish(prefix, sql, { "t" })
        local app = project.new({
            fixture.input(broker, prefix),
            { name = "db", kind = "db.sql.postgres", url = db.url },
            {
                name = "copy", kind = "cdc.projection", group_id = prefix, from = "app:bus", db = "app:db",
                tables = { t = "id" }, key = "id", query = "SELECT n FROM t WHERE id = $1", retry = fixture.RETRY,
            },
        })
        return db, app, function(expected)
            wait.passes(function() assert.equal(expected, db:sql("SELECT n FROM mat_copy ORDER BY id")) end)
        end
    end

    it("rebuilds a projection after a migration that changes rows and no column", function()
        local db, app, await = project_copy("unseen", [[
            CREATE TYPE mood AS ENUM ('a', 'b');
            CREATE TABLE t (id int PRIMARY KEY, n mood) PARTITION BY LIST (id);
            CREATE TABLE one PARTITION OF t FOR VALUES IN (1);
            CREATE TABLE two PARTITION OF t FOR VALUES IN (2);
            INSERT INTO t VALUES (1, 'a'), (2, 'b')]])
        app:start_host()
        await("a\nb")
        wait.eventually(function() return app:subscription("projection:unseen").delivered == 2 end)
        for _, step in ipairs({
            { "ALTER TABLE t DETACH PARTITION two", "a" },
            { "ALTER TABLE t ATTACH PARTITION two FOR VALUES IN (2)", "a\nb" },
            { "ALTER TYPE mood RENAME VALUE 'a' TO 'c'", "c\nb" },
            { "ALTER TABLE t ALTER n TYPE mood USING 'b'", "b\nb" },
            { "TRUNCATE one", "b" },
            {
                [[BEGIN; ALTER TABLE t DETACH PARTITION two; UPDATE two SET n = 'c';
                  ALTER TABLE t ATTACH PARTITION two FOR VALUES IN (2); COMMIT]],
                "c",
            },
        }) do
            db:sql(step[1])
            await(step[2])
        end
    end)

    it("rebuilds a projection when a column is converted, of which no message tells", function()
        local db, app, await = project_copy("typed",
            "CREATE TABLE t (id int PRIMARY KEY, n int); INSERT INTO t VALUES (1, 150)")
        local host = app:start_host()
        await("150")
        db:sql("ALTER TABLE t ALTER n TYPE numeric(9,2) USING n / 100.0")
        await("1.50")
        host:stop():succeed()
        db:sql("ALTER TABLE t ALTER n TYPE numeric(9,3) USING n / 2")
        app:start_host()
        await("0.750")
    end)

    it("stops at a row that is too large, names it, and goes on after a skip", function()
        local db, _, app = publish("large", "CREATE TABLE t (id int PRIMARY KEY, body text)", { "t" },
            { partitions = 1, options = { ["compression.type"] = "none" } })
        db:sql(("INSERT INTO t SELECT i, repeat('x', CASE i WHEN 7 THEN %d ELSE 1 END) FROM generate_series(1, 9) i")
            :format(BROKER_LIMIT))
        fixture.wait_until_blocked(app, "kafka:out", 'public.t {"id":7}')
        assert.equal(6, broker:count("large.public.t"))
        app:run({ "subscription", "skip", "kafka:out" }):succeed()
        assert.equal(9, fixture.payload(broker:wait_for("large.public.t", 8)[8].key).id)
    end)

    it("packs fewer messages when together they are too large", function()
        publish("packed", [[CREATE TABLE t (id int PRIMARY KEY, body text);
            INSERT INTO t SELECT i, repeat('x', 9000) FROM generate_series(1, 60) i]], { "t" },
            { partitions = 1, options = { ["compression.type"] = "none", ["linger.ms"] = 1000 } })
        local messages = broker:read("packed.public.t")
        for id = 1, 60 do
            assert.equal(id, fixture.payload(messages[#messages - 60 + id].key).id)
        end
    end)

    -- A message as another producer writes it: `columns` are { name, schema, JSON of its value }.
    local function foreign(columns)
        local fields, values = {}, {}
        for index, column in ipairs(columns) do
            fields[index] = process.merged(column[2], { field = column[1], optional = true })
            values[index] = ('"%s": %s'):format(column[1], column[3])
        end
        local schema = json.encode({ type = "struct", fields = { { field = "after", fields = fields } } })
        local text = '{"payload": {"op": "c", "after": {%s}}, "schema": %s}'
        return { key = '{"id": 1}', value = text:format(table.concat(values, ", "), schema) }
    end

    local function logical(type, name, parameters)
        return { type = type, name = name, parameters = parameters }
    end

    it("reads the types of Debezium's other modes", function()
        local decimal = logical("bytes", "org.apache.kafka.connect.data.Decimal", { scale = "2" })
        broker:produce("modes.public.t", { foreign({
            { "id", { type = "int8" }, "1" },
            { "price", decimal, '"MDk="' },
            { "debt", decimal, '"/w=="' },
            { "any", logical("struct", "io.debezium.data.VariableScaleDecimal"), '{"scale": 0, "value": "AIA="}' },
            { "day", logical("int32", "org.apache.kafka.connect.data.Date"), "-1" },
            { "span", logical("int64", "io.debezium.time.MicroDuration"), "-3661500000" },
            { "clock", logical("string", "io.debezium.time.ZonedTime"), '"04:30:00Z"' },
            { "bits", logical("bytes", "io.debezium.data.Bits", { length = "11" }), '"AwQ="' },
            { "spot", logical("struct", "io.debezium.data.geometry.Point"), '{"x": 1.5, "y": 2.0}' },
        }) })
        local change = fixture.read(broker, "modes"):wait_json(1)[1]
        assert.same({ "public.t", { "id" } }, { change.relation, change.primary_key })
        assert.same({
            id = 1, price = "123.45", debt = "-0.01", any = "128", day = "1969-12-31", span = "PT-1H-1M-1.5S",
            clock = "04:30:00+00", bits = "10000000011", spot = "(1.5,2)",
        }, change.after)
        local kinds = {}
        for index, column in ipairs(change.columns) do
            kinds[index] = column.kind
        end
        assert.same({ "integer", "decimal", "decimal", "decimal", "date", "interval", "timetz", "other", "other" },
            kinds)
    end)

    it("stops a sink at each malformed message, and commits only what is handled", function()
        local function row(id) return foreign({ { "id", { type = "int32" }, id } }) end
        local topic, first = "bad.public.t", { partition = 0 }
        broker:produce(topic, { row(1), { key = "1" }, { value = "{nonsense" }, { value = "[1]" }, row('"x"') }, first)
        broker:produce(topic, { row(9) }, { partition = 0, headers = { ["__moontail.table"] = "AAAA" } })
        broker:produce(topic, { row(2) }, first)
        local host, app = fixture.read(broker, "bad")
        fixture.wait_for_error(app, "ext:printer", "offset 2 of bad.public.t, partition 0: it is not JSON")
        assert.equal(1, #host:stop():json())

        host = app:start_host()
        for _, reason in ipairs({ "not JSON", "has no `op`", "column id does not hold", "is damaged" }) do
            fixture.wait_until_blocked(app, "ext:printer", reason)
            app:run({ "subscription", "skip", "ext:printer" }):succeed()
        end
        assert.same({ id = 2 }, host:wait_json(1)[1].after)
    end)

    it("reads a message that starts as the last one did, and finds what is wrong with its end", function()
        local opening = '{"schema": {"fields": [{"field": "after", "fields": [{"field": "id", "type": "int32"}]}]}, '
        local messages = {}
        for id, ending in ipairs({ "}", "}", ', "more": {}}', "} ", "}}" }) do
            messages[id] = { value = ('%s"payload": {"op": "c", "after": {"id": %d}}%s'):format(opening, id, ending) }
        end
        table.insert(messages, 2, { value = opening .. '"payload": null}' })
        broker:produce("alike.public.t", messages, { partition = 0 })
        local host, app = fixture.read(broker, "alike")
        local changes = host:wait_json(4)
        for id = 1, 4 do
            assert.same({ id = id }, changes[id].after)
        end
        fixture.wait_for_error(app, "ext:printer", "offset 5 of alike.public.t, partition 0: it is not JSON")
    end)

    it("gives a message the same cursor on every delivery", function()
        broker:produce("same.public.t", { foreign({ { "id", { type = "int32" }, "1" } }) })
        assert.equal(fixture.read(broker, "same"):wait_json(1)[1].cursor,
            fixture.read(broker, "same", "t"):wait_json(1)[1].cursor)
    end)
end)
