-- Several hosts around one broker, while hosts and the broker come and go.
local fixture = require("spec.kafka.fixture")
local json = require("spec.support.json")
local kafka = require("spec.support.kafka")
local postgres = require("spec.support.postgres")
local project = require("spec.support.project")
local random = require("spec.support.random")
local wait = require("spec.support.wait")

describe("a consumer group #release", function()
    local broker

    lazy_setup(function()
        broker = kafka.start()
    end)

    local function write_some(db, rng)
        local statements = {}
        for index = 1, 150 do
            local id, user = rng:int(1, 200), rng:int(1, 20)
            statements[index] = rng:pick({
                ("INSERT INTO ledger VALUES (%d, %d, %d) ON CONFLICT DO NOTHING;"):format(id, user, rng:int(1, 99)),
                ("UPDATE ledger SET amount = amount + 0.5, user_id = %d WHERE id = %d;"):format(user, id),
                ("UPDATE ledger SET id = nextval('fresh') WHERE id = %d;"):format(id),
                ("DELETE FROM ledger WHERE id = %d;"):format(id),
            })
        end
        db:sql(table.concat(statements, "\n"))
    end

    it("keeps a projection and a replica right while a worker is killed and the broker restarts", function()
        local db, replica, rng = postgres.database(), postgres.database(), random.new()
        db:sql([[
            CREATE SEQUENCE fresh START 1000;
            CREATE TABLE ledger (id int PRIMARY KEY, user_id int NOT NULL, amount numeric, at date DEFAULT now());
            ALTER TABLE ledger REPLICA IDENTITY FULL;
            INSERT INTO ledger SELECT i, i % 20, i FROM generate_series(1, 150) i;
        ]])
        local capture = fixture.publish({ fixture.postgres(db, { "ledger" }), fixture.output(broker, "shop") })
        local workers = {}
        for index = 1, 3 do
            workers[index] = project.new({
                fixture.input(broker, "shop", { ["session.timeout.ms"] = 3000 }),
                { name = "db", kind = "db.sql.postgres", url = db.url },
                { name = "replica", kind = "db.sql.postgres", url = replica.url },
                {
                    name = "points", kind = "cdc.projection", group_id = "points", from = "app:bus", db = "app:db",
                    tables = { ["public.ledger"] = "user_id" }, key = "user_id",
                    query = "SELECT sum(amount) AS total FROM ledger WHERE user_id = $1 GROUP BY user_id",
                },
                {
                    name = "mirror", kind = "cdc.sink", group_id = "mirror", from = "app:bus", use = "sql",
                    config = { db = "app:replica" }, capabilities = { "cdc:subscribe:*", "db:app:replica" },
                    retry = fixture.RETRY,
                },
            }):start_host()
        end
        local function wait_until_right()
            local rows = "SELECT * FROM ledger ORDER BY id"
            wait.passes(function()
                assert.same(db:query(rows), replica:query(rows))
                assert.same(db:query("SELECT user_id, sum(amount) AS total FROM ledger GROUP BY 1 ORDER BY 1"),
                    db:query("SELECT user_id, total FROM mat_points ORDER BY 1"))
            end)
        end

        write_some(db, rng)
        for _, worker in ipairs(workers) do
            worker:wait_for("group points: this host reads 1 partitions")
            worker:wait_for("group mirror: this host reads 1 partitions")
        end
        write_some(db, rng)
        workers[rng:int(1, 3)]:kill()
        write_some(db, rng)
        wait_until_right()

        write_some(db, rng)
        broker:kill()
        write_some(db, rng)
        capture:restart()
        broker:start()
        write_some(db, rng)
        wait_until_right()
    end)

    it("hands a failing worker's partitions over without what it had queued", function()
        local db = postgres.database()
        db:sql("CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t SELECT generate_series(1, 30)")
        fixture.publish({ fixture.postgres(db, { "t" }), fixture.output(broker, "handover") })
        local stuck = project.new({
            fixture.input(broker, "handover"),
            fixture.printer("app:bus", { group_id = "handover" }),
        }, { ["printer.lua"] = [[return { handler = function() error("not today") end }]] })
        stuck:start_host():wait_for("not today")

        local changes = fixture.read(broker, "handover"):wait_json(1)
        local taken = {}
        for _, change in ipairs(changes) do
            taken[change.cursor] = true
        end
        wait.eventually(function()
            local status = stuck:subscription("ext:printer")
            return status.lag.events < 30 and not taken[status.blocked_by.id], json.encode(status)
        end)
    end)

    it("holds little in memory while the broker is down or a sink stalls, and loses nothing", function()
        local db, rows = postgres.database(), 300000
        db:sql("CREATE TABLE t (id int PRIMARY KEY, body text); INSERT INTO t VALUES (0, '')")
        local host, app = fixture.publish({ fixture.postgres(db, { "t" }), fixture.output(broker, "down") })
        broker:kill()
        db:sql(("INSERT INTO t SELECT i, repeat(md5(i::text), 4) FROM generate_series(1, %d) i"):format(rows))
        assert.is_nil(fixture.wait_for_error(app, "kafka:out", "Kafka: ").blocked_by)
        broker:start()
        wait.eventually(function() return broker:count("down.public.t") > rows end)
        assert.is_true(host:peak_memory() < 80 << 20, host:peak_memory())

        -- A sink that stalls makes its input stop reading, and then go on from the same place.
        local entries = { fixture.input(broker, "down"), fixture.printer("app:bus") }
        local counter = project.new(entries, { ["printer.lua"] = [[
            local seen, count = {}, 0
            return { handler = function(events)
                if count == 0 then require("time").sleep("3s") end
                for _, event in ipairs(events) do
                    count, seen[event.after.id] = count + (seen[event.after.id] and 0 or 1), true
                end
                print(count)
            end }
        ]] }):start_host():wait_for((rows + 1) .. "\n")
        assert.is_true(counter:peak_memory() < 128 << 20, counter:peak_memory())
    end)
end)
