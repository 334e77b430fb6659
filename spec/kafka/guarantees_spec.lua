-- What Kafka itself can do to a stream: retention, compaction, its rules for names, and a group that
-- goes on without one of its hosts.
local cleanup = require("spec.support.cleanup")
local fixture = require("spec.kafka.fixture")
local has = require("spec.support.has")
local json = require("spec.support.json")
local kafka = require("spec.support.kafka")
local postgres = require("spec.support.postgres")
local process = require("spec.support.process")
local project = require("spec.support.project")
local wait = require("spec.support.wait")

describe("Kafka's guarantees:", function()
    local broker

    lazy_setup(function()
        -- This runs inside the first inner block, and the broker has to outlive that.
        local settings = { ["log.cleaner.backoff.ms"] = 200 }
        broker = cleanup.at_exit(function() return kafka.start({ settings = settings }) end)
    end)

    local function produce(topic, ...)
        local messages = {}
        for index, id in ipairs({ ... }) do
            messages[index] = fixture.insert(id)
        end
        broker:produce(topic, messages, { partition = 0 })
    end

    local function ids_of(changes)
        local ids = {}
        for index, change in ipairs(changes) do
            ids[index] = change.after.id
        end
        return ids
    end

    describe("a group", function()
        local function worker(prefix, options)
            return project.new({
                fixture.input(broker, prefix, options), fixture.printer("app:bus", { group_id = prefix }),
            }, fixture.FILES)
        end

        -- A group that has read the first message, and is away while two more come and go.
        local function fall_behind(prefix)
            local topic, app = prefix .. ".public.t", worker(prefix)
            broker:create(topic, 1)
            produce(topic, 1)
            local host = app:start_host()
            host:wait_json(1)
            host:stop()
            produce(topic, 2, 3)
            broker:trim(topic, 0)
            return app, topic
        end

        local function assert_stops(app, topic)
            local host = app:start_host()
            fixture.wait_for_error(app, "ext:printer", "no longer has the next messages of " .. topic)
            assert.same({}, host:stop():lines())
        end

        it("stops where messages expired unread", function()
            local app, topic = fall_behind("unread")
            produce(topic, 4)
            assert_stops(app, topic)
        end)

        it("is not taken for a new one once its offsets have expired too, on any host", function()
            local app, topic = fall_behind("expired")
            produce(topic, 4)
            broker:forget("expired")
            assert_stops(app, topic)
            assert_stops(worker("expired"), topic)
        end)

        it("goes on for good after one start that accepts the loss", function()
            local app, topic = fall_behind("accepted")
            broker:forget("accepted")
            worker("accepted", { ["auto.offset.reset"] = "earliest" }):start_host()
                :wait_for("goes on without the offsets 0 to 2"):wait_for("reads 1 partitions"):stop()
            produce(topic, 4)
            assert.same({ 4 }, ids_of(app:start_host():wait_json(1)))
        end)

        it("stops at a topic that appeared and was trimmed while it was away", function()
            local app = worker("away")
            broker:create("away.public.old", 1)
            app:start_host():wait_for("reads 1 partitions"):stop()
            broker:create("away.public.new", 1)
            produce("away.public.new", 1)
            broker:trim("away.public.new", 0)
            produce("away.public.new", 2)
            assert_stops(app, "away.public.new")
        end)

        it("starts at the oldest message when it is new, and again if it loses only its offsets", function()
            local topic, app = "fresh.public.t", worker("fresh")
            broker:create(topic, 1)
            produce(topic, 1)
            broker:trim(topic, 0)
            produce(topic, 2)
            for _ = 1, 2 do
                local host = app:start_host()
                assert.same({ 2 }, ids_of(host:wait_json(1)))
                host:stop()
                broker:forget("fresh")
            end
        end)

        it("starts at the end with `latest`, and keeps that place while it is away", function()
            local topic, app = "latest.public.t", worker("latest", { ["auto.offset.reset"] = "latest" })
            broker:create(topic, 1)
            produce(topic, 1)
            app:start_host():wait_for("reads 1 partitions"):stop()
            produce(topic, 2)
            assert.same({ 2 }, ids_of(app:start_host():wait_json(1)))
        end)

        for name, change in pairs({
            ["was made again"] = function(topic)
                broker:delete(topic)
                broker:create(topic, 1)
            end,
            ["has gone from 1 to 2 partitions"] = function(topic) broker:grow(topic, 2) end,
        }) do
            it("stops at a topic that " .. name .. ", until one start accepts that", function()
                local prefix = name:match("%a+")
                local topic, app = prefix .. ".public.t", worker(prefix)
                broker:create(topic, 1)
                produce(topic, 1)
                local host = app:start_host()
                host:wait_json(1)
                host:stop()
                change(topic)
                produce(topic, 2, 3)
                host = app:start_host()
                fixture.wait_for_error(app, "ext:printer", topic .. " " .. name)
                assert.same({}, host:stop():lines())

                host = worker(prefix, { ["auto.offset.reset"] = "earliest" }):start_host()
                assert.same({ 2, 3 }, ids_of(host:wait_json(2)))
                host:stop()
                produce(topic, 4)
                assert.same({ 4 }, ids_of(app:start_host():wait_json(1)))
            end)
        end
    end)

    describe("a host that is cut off", function()
        -- A topic with one message, a copy of its last id, and a function that starts a host of its group. A host
        -- that `waits` does not write until the table `gate` has a row, and one that `hangs` never ends its batch.
        local function copy_of(prefix)
            local replica, topic = postgres.database(), prefix .. ".public.t"
            replica:sql("CREATE TABLE copy (n int); INSERT INTO copy VALUES (0); CREATE TABLE gate (open bool)")
            broker:create(topic, 1)
            produce(topic, 1)
            return replica, topic, function(config, options)
                return project.new({
                    fixture.input(broker, prefix, options or { ["session.timeout.ms"] = 2000 }),
                    { name = "db", kind = "db.sql.postgres", url = replica.url },
                    fixture.printer("app:bus", { group_id = prefix, config = config, timeout = "5m",
                        capabilities = { "cdc:subscribe:*", "db:app:db" } }),
                }, { ["printer.lua"] = [[
                    local db, time = require("sql").get("app:db"), require("time")
                    return { handler = function(events, ctx)
                        print("began")
                        while ctx.config.waits and #db:query("SELECT 1 FROM gate") == 0 do
                            time.sleep("20ms")
                        end
                        db:execute("UPDATE copy SET n = $1", { events[#events].after.id })
                        print("wrote " .. events[#events].after.id)
                        while ctx.config.hangs do
                            time.sleep("1s")
                        end
                    end }
                ]] }):start_host()
            end
        end

        -- Suspends a host in its batch until another has written a newer row.
        local function overtake(prefix, config, options, meanwhile)
            local replica, topic, start = copy_of(prefix)
            local late = start(config, options):wait_for("began")
            late:signal("sigstop")
            if meanwhile then
                meanwhile()
            end
            local successor = start({ waits = false }):wait_for("wrote 1")
            produce(topic, 2)
            successor:wait_for("wrote 2"):stop()
            replica:sql("INSERT INTO gate VALUES (true)")
            late:signal("sigcont")
            return replica, late, successor
        end

        it("leaves no old row if it is suspended, and dies before it can tell the group", function()
            local replica, late, successor = overtake("dying", { waits = true, hangs = true })
            wait.eventually(function() return late.code or late.stdout:find("wrote 1") end, "its write or its end")
            late:kill()
            assert.equal("2", replica:sql("SELECT n FROM copy"))
            assert.same({ "began", "wrote 1", "began", "wrote 2" }, successor:lines())
        end)

        it("has its late write repaired if its clock stood still", function()
            -- The group goes on while, by the host's own clock, its claim is still good.
            local options = { ["session.timeout.ms"] = 120000, ["group.instance.id"] = "late" }
            local replica, late = overtake("zombie", { waits = true }, options, function()
                broker:evict("zombie", "late")
                broker:forget("zombie")
            end)
            late:wait_for("wrote 1")
            wait.passes(function() assert.equal("2", replica:sql("SELECT n FROM copy")) end)
        end)

        it("starts over if its batch outlasts its claim #release", function()
            local replica, _, start = copy_of("outlast")
            local host = start({ waits = true }):wait_for("began")
            broker.process:signal("sigstop")
            cleanup.defer(function() broker.process:signal("sigcont") end)
            host:wait_for("has started over")
            replica:sql("INSERT INTO gate VALUES (true)")
            broker.process:signal("sigcont")
            assert.same({ "began", "began", "wrote 1" }, host:wait_for("wrote 1"):lines())
        end)

        it("starts over only for a batch that outlasts its claim, and says why #release", function()
            local function start(prefix, session_ms, messages, body, sink, state_url)
                broker:create(prefix .. ".public.t", 1)
                broker:produce(prefix .. ".public.t", messages)
                local script = ("return { handler = function() print('began') %s end }"):format(body)
                local app = project.new({ namespace = "app", state_url = state_url, entries = {
                    fixture.input(broker, prefix, { ["session.timeout.ms"] = session_ms }),
                    fixture.printer("app:bus", process.merged({ group_id = prefix, timeout = "5m" }, sink)),
                } }, { ["printer.lua"] = script })
                return app:start_host(), app
            end
            local one_row, large = {}, {}
            local text = '{"schema": {"fields": [{"field": "after", "fields": [{"field": "id", "type": "int32"}, '
                .. '{"field": "body", "type": "string"}]}]}, "payload": {"op": "c", "after": {"id": 1, "body": "%s"}}}'
            for i = 1, 200 do
                one_row[i], large[i] = fixture.insert(1), { key = '{"id": 1}', value = text:format(("x"):rep(60000)) }
            end
            local hangs, lanes = "require('time').sleep('5m')", { batch_size = 1, concurrency = 8 }
            local busy = start("busy", 2000, one_row, "require('time').sleep('300ms')", lanes)
            local full = start("full", 2000, large, "error('refused')")
            local edited, app = start("edited", 3000, { fixture.insert(1) }, hangs)
            local leader = start("leader", 3000, { fixture.insert(1) }, hangs, nil, postgres.database().url)
            for _, host in ipairs({ busy, full, edited, leader }) do
                host:wait_for("began")
            end
            full:wait_for("began", 3)
            app:manifest("entries: [")
            broker.process:signal("sigstop")
            cleanup.defer(function() broker.process:signal("sigcont") end)
            has(leader:wait_for("has started over").stderr, "lost touch with Kafka")
            edited:wait_for("going on with the manifest from before the restart")
            for _, host in ipairs({ busy, full }) do
                assert.is_nil(host.code or host.stderr:find("started over", 1, true))
            end
            broker.process:signal("sigcont")
            busy:wait_for("this host reads", 2):wait_lines(#busy:lines() + 1)
            for _, host in ipairs({ busy, full, edited, leader }) do
                host:kill()
            end
        end)

        it("holds up only its own partitions, which count as lag", function()
            local _, topic, start = copy_of("partly")
            start({ waits = true }, { ["session.timeout.ms"] = 3000 }):wait_for("began"):kill()
            broker:create("partly.public.other", 1)
            produce("partly.public.other", 7)
            local host, app = fixture.read(broker, "partly")
            host:wait_for("waits 6 s for " .. topic):wait_json(1)
            wait.eventually(function() return app:subscription("ext:printer").lag.events == 1 end, "the lag")
            assert.same({ 7, 1 }, ids_of(host:wait_json(2)))
            produce("partly.public.other", 8)
            assert.same({ 7, 1, 8 }, ids_of(host:wait_json(3)))
        end)

        it("is not one whose long batch holds up a rebalance, or one that stops #release", function()
            local replica, topic, start = copy_of("patient")
            local first = start({ waits = true }):wait_for("began")
            local second = start({ waits = false })
            -- Each claim is a commit, and these take longer together than one claim lasts.
            local commits = broker:count("__consumer_offsets")
            wait.eventually(function() return broker:count("__consumer_offsets") > commits + 10 end, "claims")
            replica:sql("INSERT INTO gate VALUES (true)")
            assert.same({ "began", "wrote 1" }, first:wait_for("wrote 1"):stop():lines())
            produce(topic, 2)
            assert.same({ "began", "wrote 2" }, second:wait_for("wrote 2"):lines())
            assert.is_nil(second.stderr:find("did not hand", 1, true))
        end)
    end)

    local function publish(prefix, sql, tables, output)
        local db = postgres.database()
        db:sql(sql)
        local host, app = fixture.publish({ fixture.postgres(db, tables), fixture.output(broker, prefix, output) })
        return db, app, host
    end

    describe("a compacted topic", function()
        local COMPACT = { ["cleanup.policy"] = "compact" }
        local EAGER = { ["cleanup.policy"] = "compact", ["segment.ms"] = 1, ["min.cleanable.dirty.ratio"] = 0 }
        local ROWS = "CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t SELECT generate_series(1, 9)"

        -- The ids that compaction would leave, and how often each op was sent.
        local function contents(topic)
            local last, ops, ids = {}, {}, {}
            for _, message in ipairs(broker:read(topic)) do
                local payload = fixture.payload(message.value)
                last[message.key or ""] = payload
                ops[payload and payload.op or "tombstone"] = (ops[payload and payload.op or "tombstone"] or 0) + 1
            end
            for _, payload in pairs(last) do
                ids[#ids + 1] = payload.after.id
            end
            table.sort(ids)
            return ids, ops
        end

        local function await_contents(topic, ids, ops)
            wait.passes(function() assert.same({ ids, ops }, { contents(topic) }) end)
        end

        local function await_ids(db, table_name, ids)
            local query = "SELECT string_agg(id::text, ',' ORDER BY id) FROM " .. table_name
            wait.passes(function() assert.equal(ids, db:sql(query)) end)
        end

        it("loses its keys at a truncate, and gets no message twice", function()
            broker:create("cut.public.t", 3, COMPACT)
            local db = publish("cut", ROWS, { "t" })
            db:sql([[BEGIN; INSERT INTO t VALUES (10); DELETE FROM t WHERE id = 1; TRUNCATE t;
                INSERT INTO t VALUES (2), (11); COMMIT]])
            await_contents("cut.public.t", { 2, 11 }, { r = 9, c = 3, d = 1, t = 1, tombstone = 1 + 9 + 1 })
        end)

        it("loses more keys than the output holds in memory at once #release", function()
            local rows = 100000
            broker:create("many.public.t", 1, COMPACT)
            local db, _, host = publish("many", (ROWS:gsub("9", rows)), { "t" })
            db:sql("TRUNCATE t")
            wait.passes(function() assert.equal(2 * rows + 2, broker:count("many.public.t")) end)
            assert.is_true(host:peak_memory() < 96 << 20, host:peak_memory())
        end)

        it("loses at a backfill the keys that the table no longer has", function()
            broker:create("refill.public.t", 3, COMPACT)
            local _, app = publish("refill", ROWS, { "t" })
            broker:produce("refill.public.t", { fixture.insert(99) })
            app:run({ "subscription", "snapshot", "kafka:out" }):succeed()
            await_contents("refill.public.t", { 1, 2, 3, 4, 5, 6, 7, 8, 9 }, { r = 18, c = 1, t = 1, tombstone = 11 })
        end)

        it("keeps a sink and a projection right through a truncate", function()
            broker:create("both.public.t", 3, COMPACT)
            local db, replica = publish("both", ROWS, { "t" }), postgres.database()
            fixture.mirror(broker, "both", replica):start_host()
            project.new({
                fixture.input(broker, "both"),
                { name = "db", kind = "db.sql.postgres", url = db.url },
                {
                    name = "ids", kind = "cdc.projection", group_id = "both-ids", from = "app:bus", db = "app:db",
                    tables = { t = "id" }, key = "id", query = "SELECT 1 AS one FROM t WHERE id = $1",
                },
            }):start_host()
            await_ids(replica, "t", "1,2,3,4,5,6,7,8,9")
            await_ids(db, "mat_ids", "1,2,3,4,5,6,7,8,9")
            db:sql("TRUNCATE t; INSERT INTO t VALUES (2), (11)")
            await_ids(replica, "t", "2,11")
            await_ids(db, "mat_ids", "2,11")
        end)

        it("stops a sink at a truncate if retention has taken keys that it may hold", function()
            broker:create("part.public.t", 1, { ["cleanup.policy"] = "compact,delete" })
            local db = publish("part", ROWS, { "t" })
            local host, app = fixture.read(broker, "part")
            host:wait_json(9)
            broker:trim("part.public.t", 0)
            db:sql("TRUNCATE t")
            fixture.wait_for_error(app, "ext:printer", "public.t was truncated")
        end)

        it("keeps the keys of another shard at a backfill", function()
            broker:create("shard.public.t", 1, COMPACT)
            publish("shard", "CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t VALUES (1)", { "t" })
            local _, app = publish("shard", "CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t VALUES (2)", { "t" })
            app:run({ "subscription", "snapshot", "kafka:out" }):succeed()
            await_contents("shard.public.t", { 1, 2 }, { r = 3, t = 1, tombstone = 2 })
        end)

        it("gives a sink the delete of which compaction has left only the tombstone", function()
            local topic = "late.public.t"
            broker:create(topic, 1, EAGER)
            local db, replica = publish("late", ROWS, { "t" }), postgres.database()
            local app = fixture.mirror(broker, "late", replica)
            local host = app:start_host()
            await_ids(replica, "t", "1,2,3,4,5,6,7,8,9")
            host:stop()
            db:sql("DELETE FROM t WHERE id > 1")
            wait.passes(function()
                db:sql("UPDATE t SET id = id") -- The segment that is being written is never compacted.
                local _, ops = contents(topic)
                assert.same({ 8 }, { ops.tombstone, ops.d })
            end)
            app:start_host()
            await_ids(replica, "t", "1")
        end)

        it("stops a sink that has been away for longer than its tombstones stay", function()
            local topic = "gone.public.t"
            broker:create(topic, 1, EAGER)
            local db, replica = publish("gone", ROWS, { "t" }), postgres.database()
            local app = fixture.mirror(broker, "gone", replica)
            local host = app:start_host()
            await_ids(replica, "t", "1,2,3,4,5,6,7,8,9")
            host:stop()
            broker:configure(topic, "delete.retention.ms", 1)
            db:sql("DELETE FROM t WHERE id > 1")
            wait.passes(function()
                db:sql("UPDATE t SET id = id")
                local _, ops = contents(topic)
                assert.same({}, { ops.tombstone, ops.d, ops.r })
            end)
            app:start_host()
            fixture.wait_for_error(app, "ext:mirror", "compaction may have removed deletes")
        end)

        it("rebuilds a projection that has missed a version of a row", function()
            local topic = "hole.public.t"
            broker:create(topic, 1, EAGER)
            local db = publish("hole", [[CREATE TABLE t (id int PRIMARY KEY, owner int);
                ALTER TABLE t REPLICA IDENTITY FULL; INSERT INTO t VALUES (1, 1)]], { "t" })
            local app = project.new({
                fixture.input(broker, "hole"),
                { name = "db", kind = "db.sql.postgres", url = db.url },
                {
                    name = "owners", kind = "cdc.projection", group_id = "hole", from = "app:bus", db = "app:db",
                    tables = { t = "owner" }, key = "id", query = "SELECT 1 AS one FROM t WHERE owner = $1",
                },
            })
            local host = app:start_host():wait_for("reads 1 partitions")
            await_ids(db, "mat_owners", "1")
            wait.eventually(function() return app:subscription("projection:hole").delivered > 0 end)
            host:stop()
            db:sql("UPDATE t SET owner = 2")
            wait.eventually(function()
                db:sql("UPDATE t SET id = id")
                return broker:read(topic)[1].offset > 1
            end, "compaction")
            app:start_host()
            await_ids(db, "mat_owners", "2")
        end)

        it("refuses a table without a key by name, and repeats nothing while it retries", function()
            broker:create("bare.public.log", 1, COMPACT)
            local db, app, host = publish("bare", ROWS .. [[; CREATE TABLE log (id int);
                ALTER TABLE log REPLICA IDENTITY FULL]], { "t", "log" })
            db:sql("BEGIN; INSERT INTO t VALUES (10); INSERT INTO log VALUES (1); INSERT INTO t VALUES (11); COMMIT")
            fixture.wait_until_blocked(app, "kafka:out", "bare.public.log is compacted")
            host:wait_for("tries again", 3)
            broker:configure("bare.public.log", "cleanup.policy", "delete")
            broker:wait_for("bare.public.log", 1)
            await_contents("bare.public.t", { 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11 }, { r = 9, c = 2 })
        end)
    end)

    it("sends one topic its messages once while another refuses its own", function()
        broker:create("once.public.b", 1, { ["message.timestamp.before.max.ms"] = 0 })
        local db, _, host = publish("once", "CREATE TABLE a (id int PRIMARY KEY); CREATE TABLE b (id int PRIMARY KEY)",
            { "a", "b" }, { partitions = 1, options = { ["linger.ms"] = 0 } })
        db:sql("BEGIN; INSERT INTO a VALUES (1), (2); INSERT INTO b VALUES (1); INSERT INTO a VALUES (3); COMMIT")
        -- A retry that arrives within the millisecond of its timestamp is taken, so only one refusal is certain.
        host:wait_for("did not take a message for once.public.b")
        broker:configure("once.public.b", "message.timestamp.before.max.ms", 3600000)
        host:wait_for("delivers again")
        assert.same({ 3, 1 }, { broker:count("once.public.a"), broker:count("once.public.b") })
    end)

    it("resumes a backfill after a crash, with every row and one first and last", function()
        local topic, rows = "resumed.public.t", 12000
        broker:create(topic, 1, { ["max.message.bytes"] = 100000 })
        local db = postgres.database()
        db:sql(([[CREATE TABLE t (id int PRIMARY KEY, body text);
            INSERT INTO t SELECT i, repeat('x', CASE i WHEN %d THEN 150000 ELSE 400 END) FROM generate_series(1, %d) i
        ]]):format(rows - 1000, rows))
        local app = project.new({ fixture.postgres(db, { "t" }), fixture.output(broker, "resumed",
            { schemas = false, options = { ["compression.type"] = "none", ["batch.size"] = 50000 } }) })
        local host = app:start_host()
        fixture.wait_until_blocked(app, "kafka:out", "too large for Kafka")
        host:kill()
        db:sql(("UPDATE t SET body = 'new' WHERE id IN (1, %d); DELETE FROM t WHERE id = 2"):format(rows - 1000))
        app:start_host():wait_for("the snapshot for kafka:out is complete")

        local bodies, marks, count = {}, {}, 0
        for _, message in ipairs(broker:read(topic)) do
            local change = message.value and json.decode(message.value)
            bodies[json.decode(message.key).id] = change and change.op ~= "d" and #change.after.body or nil
            if change and change.op == "r" then
                count, marks[change.source.snapshot] = count + 1, (marks[change.source.snapshot] or 0) + 1
            end
        end
        for id = 1, rows do
            assert.equal(({ [1] = 3, [2] = 0, [rows - 1000] = 3 })[id] or 400, bodies[id] or 0, id)
        end
        assert.is_true(count < rows * 1.5, count)
        assert.same({ first = 1, ["true"] = count - 2, last = 1 }, marks)
    end)

    describe("tables whose names make one topic", function()
        local function create(name)
            return ("CREATE TABLE %s (id int PRIMARY KEY); INSERT INTO %s VALUES (1);"):format(name, name)
        end

        for prefix, names in pairs({
            letters = { "public.заказы", "public.товары" },
            dots = { "a_b.c", "a.b_c" },
        }) do
            it("are refused until one has a topic of its own: " .. prefix, function()
                local db = postgres.database()
                db:sql("CREATE SCHEMA a; CREATE SCHEMA a_b;" .. create(names[1]) .. create(names[2]))
                local app = project.new({ fixture.postgres(db, names), fixture.output(broker, prefix) })
                local host = app:start_host()
                local status = fixture.wait_for_error(app, "kafka:out", "would share the topic")
                assert.is_nil(status.blocked_by)
                has(status.error, names[1])
                has(status.error, names[2])
                host:stop()

                app:manifest({
                    fixture.postgres(db, names), fixture.output(broker, prefix, { topics = { [names[2]] = "x.own" } }),
                })
                app:start_host():wait_for("the snapshot for kafka:out is complete")
                assert.equal(1, broker:count(prefix .. ".x.own"))
                local relations = {}
                for _, change in ipairs(fixture.read(broker, prefix):wait_json(2)) do
                    relations[change.relation] = true
                end
                assert.same({ [names[1]] = true, [names[2]] = true }, relations)
            end)
        end

        it("are refused when another output has published the first", function()
            publish("apart", create("заказы"), { "public.заказы" })
            local db = postgres.database()
            db:sql(create("товары"))
            local app = project.new({ fixture.postgres(db, { "public.товары" }), fixture.output(broker, "apart") })
            app:start_host()
            fixture.wait_for_error(app, "kafka:out", "public.товары and public.заказы would share the topic")
            assert.equal(1, broker:count("apart.public.______"))
        end)

        it("are refused when the second appears after a restart", function()
            local app = project.new({
                { name = "db", kind = "db.sql.sqlite", file = "app.db" },
                { name = "src", kind = "db.cdc.sqlite", db_resource = "app:db", capture = "triggers" },
                fixture.output(broker, "later"),
            })
            local db = app:sqlite("app.db")
            db:sql(create("заказы"))
            app:start_host():wait_for("the snapshot for kafka:out is complete"):stop()
            db:sql(create("товары"))
            app:start_host()
            db:sql("INSERT INTO товары VALUES (2)")
            fixture.wait_for_error(app, "kafka:out", "would share the topic later.main.______")
            local messages = broker:read("later.main.______")
            assert.same({ 1, "заказы" }, { #messages, json.decode(messages[1].value).payload.source.table })
        end)
    end)
end)
