-- Migrations of a source whose copies are behind Kafka, which carries no schema events.
local cleanup = require("spec.support.cleanup")
local fixture = require("spec.kafka.fixture")
local kafka = require("spec.support.kafka")
local postgres = require("spec.support.postgres")
local process = require("spec.support.process")
local project = require("spec.support.project")
local rig = require("spec.support.rig")
local wait = require("spec.support.wait")

describe("a migration behind Kafka #release", function()
    local broker

    lazy_setup(function()
        broker = cleanup.at_exit(function() return kafka.start() end)
    end)

    local function await(db, query, expected)
        wait.passes(function() assert.equal(expected, db:sql(query)) end)
    end

    describe("in a mirror", function()
        local TABLE = "CREATE TABLE t (id int PRIMARY KEY, a text, b text); INSERT INTO t VALUES (1, 'a1', 'b1')"

        -- A source whose messages the test passes on itself, in any order. `pass(prefix, n)` passes on the nth.
        local function source(name)
            local db = postgres.database()
            db:sql(TABLE)
            fixture.publish({ fixture.postgres(db, { "t" }), fixture.output(broker, name, { partitions = 1 }) })
            return db, function(prefix, n)
                local message = broker:wait_for(name .. ".public.t", n)[n]
                broker:produce(prefix .. ".public.t", { message }, { partition = 0, headers = message.headers })
            end
        end

        -- Workers of one sink that each read topics of their own, so that the test decides who gets a message.
        local function start_worker(prefix, replica)
            broker:create(prefix .. ".public.t", 1)
            return fixture.mirror(broker, prefix, replica):start_host()
        end

        it("renames columns once, whichever worker meets old messages afterwards", function()
            local db, pass = source("swap")
            local replica = postgres.database()
            start_worker("swap1", replica)
            local second = start_worker("swap2", replica)
            db:sql("INSERT INTO t VALUES (2, 'a2', 'b2'), (3, 'a3', 'b3')")
            broker:wait_for("swap.public.t", 3)
            db:sql([[ALTER TABLE t RENAME a TO c; ALTER TABLE t RENAME b TO a; ALTER TABLE t RENAME id TO n;
                INSERT INTO t VALUES (4, 'a4', 'b4')]])
            db:sql("INSERT INTO t VALUES (5, 'a5', 'b5')")
            for count, step in ipairs({ { 2, 1 }, { 1, 4 }, { 2, 2 }, { 1, 3 }, { 2, 5 } }) do
                pass("swap" .. step[1], step[2])
                await(replica, "SELECT count(*) FROM t", tostring(count))
                local expected = count == 1 and "1|a1|b1" or "1|b1|a1"
                local query = count == 1 and "SELECT id, a, b FROM t" or "SELECT n, a, c FROM t WHERE n = 1"
                assert.equal(expected, replica:sql(query))
            end
            local rows = "SELECT to_jsonb(t) FROM t ORDER BY n"
            assert.equal(db:sql(rows), replica:sql(rows))
            assert.is_nil(second.stderr:find("tries again", 1, true))
        end)

        it("keeps a column that was dropped apart from a new one of its name", function()
            local db, pass = source("again")
            db:sql("INSERT INTO t VALUES (2, 'a2', 'b2')")
            broker:wait_for("again.public.t", 2)
            db:sql("ALTER TABLE t DROP b; ALTER TABLE t ADD b text; INSERT INTO t VALUES (3, 'a3', 'new')")
            local rows = "SELECT id, a, b FROM t ORDER BY id"
            for prefix, order in pairs({ again1 = { 1, 3, 2 }, again2 = { 3, 1, 2 } }) do
                local replica = postgres.database()
                start_worker(prefix, replica)
                for _, n in ipairs(order) do
                    pass(prefix, n)
                end
                await(replica, rows, db:sql(rows))
            end
        end)
    end)

    it("that a projection cannot see is listed by the output, whose backfill has it rebuild", function()
        local app = project.new()
        local db, entry = rig.database(app, "sqlite", "main")
        local definition = "CREATE TABLE t (id INTEGER PRIMARY KEY, n INTEGER)"
        db:sql(definition .. "; INSERT INTO t VALUES (1, 10), (2, 20)")
        app:manifest({
            entry,
            process.merged(rig.source(db, entry, { "t" }), { tables = { "t" } }),
            fixture.output(broker, "remade", { from = "app:changes", partitions = 1 }),
            fixture.input(broker, "remade"),
            {
                name = "copy", kind = "cdc.projection", group_id = "remade", from = "app:bus", db = "app:main",
                tables = { t = "id" }, key = "id", query = "SELECT n FROM t WHERE id = $1", retry = fixture.RETRY,
            },
        })
        app:start_host()
        local output = "SELECT n FROM mat_copy ORDER BY id"
        wait.eventually(function() return app:subscription("projection:remade").delivered >= 2 end)
        await(db, output, "10\n20")
        db:sql("BEGIN; DROP TABLE t; " .. definition .. "; INSERT INTO t VALUES (2, 21); COMMIT")
        wait.passes(function() assert.equal("main.t", app:subscription("kafka:out").needs_backfill[1].table) end)
        app:run({ "subscription", "snapshot", "kafka:out", "--wait" }):succeed()
        await(db, output, "21")
    end)

    describe("at the output", function()
        local MIGRATIONS = {
            converted = "ALTER TABLE converted ALTER a TYPE int USING length(a)",
            renamed = "ALTER TABLE renamed RENAME a TO b",
            dropped = "ALTER TABLE dropped DROP a",
            replaced = "ALTER TABLE replaced DROP a, ADD a text",
            rekeyed = "ALTER TABLE rekeyed RENAME id TO n",
            moved = "ALTER TABLE moved RENAME TO arrived",
            extended = "ALTER TABLE extended ADD b text",
            outbox = "ALTER TABLE outbox ALTER a TYPE int USING length(a), DROP payload",
        }

        it("is listed, or sent again, if it leaves the earlier messages wrong", function()
            local db = postgres.database()
            for name in pairs(MIGRATIONS) do
                db:sql(("CREATE TABLE %s (id int PRIMARY KEY, a text); INSERT INTO %s VALUES (1, 'x')")
                    :format(name, name))
            end
            db:sql([[ALTER TABLE outbox ADD aggregatetype text, ADD aggregateid text, ADD payload text;
                CREATE TABLE last (id int PRIMARY KEY); CREATE PUBLICATION everything FOR ALL TABLES]])
            local more = { snapshot = false, partitions = 1, outbox = { table = "public.outbox" } }
            local app = project.new({
                fixture.postgres(db, nil, { publication = "everything" }),
                fixture.output(broker, "listed", more),
                fixture.output(broker, "sent", { name = "fresh", snapshot = false, partitions = 1, refresh = true }),
            })
            app:start_host()
            wait.eventually(function()
                db:sql("INSERT INTO last SELECT count(*) FROM last")
                return broker:topics()["listed.public.last"]
            end, "capture")
            for name, migration in pairs(MIGRATIONS) do
                db:sql(migration)
                db:sql(name == "outbox" and "DELETE FROM outbox"
                    or ("INSERT INTO %s VALUES (2)"):format(name == "moved" and "arrived" or name))
            end

            local function await_listed(id, expected)
                wait.passes(function()
                    local names = {}
                    for i, need in ipairs(app:subscription(id).needs_backfill or {}) do
                        names[i] = need.table:gsub("^public%.", "")
                    end
                    table.sort(names)
                    assert.same(expected, names)
                end)
            end
            for _, name in ipairs({ "arrived", "converted", "dropped", "renamed", "replaced" }) do
                assert.equal("r", fixture.payload(broker:wait_for("sent.public." .. name, 2)[2].value).op)
            end
            await_listed("kafka:out", { "arrived", "converted", "dropped", "rekeyed", "renamed", "replaced" })
            await_listed("kafka:fresh", { "rekeyed" })
            assert.equal(1, broker:count("sent.public.extended"))
        end)
    end)
end)
