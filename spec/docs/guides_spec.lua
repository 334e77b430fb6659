-- The guides that need only Postgres. Each connector's guide is followed in that connector's spec.
local debezium = require("spec.support.debezium")
local guide = require("spec.docs.guide")
local http = require("spec.support.http")
local kafka = require("spec.support.kafka")
local manual = require("spec.docs.manual")
local postgres = require("spec.support.postgres")
local tcp = require("spec.support.tcp")
local vendor = require("spec.support.vendor")
local wait = require("spec.support.wait")

describe("the guide", function()
    -- A reader follows one guide after another in the same database, with the role that the guide to Postgres makes.
    local shop, replica_url
    setup(function()
        local server = postgres.start()
        server:sql(manual.example("docs/guides/postgres.md", "sh", 2):match("<<'SQL'\n(.*)SQL\n"))
        local url = "postgres://shop:shop@127.0.0.1:" .. server.port
        shop, replica_url = server:connect("shop"), url .. "/replica"
        shop.url = url .. "/shop"
    end)

    it("to mirrors ends in an equal replica, and cleaning up removes its slot", function()
        local _, app, options = guide.follow("mirror", { db = shop, env = { REPLICA_URL = replica_url } })
        local slots = "SELECT count(*) FROM pg_replication_slots WHERE slot_name = 'mirroring_pg'"
        assert.equal("1", shop:sql(slots))
        app.host:stop():succeed()
        manual.run(app, manual.example("docs/guides/postgres.md", "sh", 5), options)
        assert.equal("0", shop:sql(slots))
    end)

    it("to migrations ends in an equal mirror", function()
        guide.follow("migrations", { db = shop })
    end)

    it("to webhooks ends in a signed delivery", function()
        vendor.debian("python")
        guide.follow("webhooks", { db = shop, ports = { [8080] = tcp.free_port(), [9000] = tcp.free_port() } })
    end)

    it("to production ends in a healthy host, and has a query that shows its slot", function()
        guide.follow("production", { db = shop, ports = { [8080] = tcp.free_port() } })
        assert.matches("shop_pg|t|", shop:sql(manual.example("docs/guides/production.md", "sql", 3)))
    end)

    it("to shaping ends in a copy of the paying users, and its transform shortens their names", function()
        local _, app, options = guide.follow("shaping", { db = shop })
        app:write("redact.lua", manual.example("docs/guides/shaping.md", "lua"))
        app:manifest(app:read("moontail.yaml") .. "    transform: redact.lua\n")
        app:run({ "reload" }, options):succeed()
        wait.passes(function() assert.equal("G.", app:sqlite("replica.db"):sql("SELECT name FROM members")) end)
    end)

    it("to leaving Debezium carries on in its topic, and misses no change #release", function()
        local db, broker = postgres.database(), kafka.start({ settings = { ["num.partitions"] = 1 } })
        db:sql("CREATE TABLE customers (id int PRIMARY KEY, name text)")
        local peer = debezium.start(db, broker, { topic_prefix = "shop" })
        db:sql("INSERT INTO customers VALUES (1, 'Ada')")
        broker:wait_for("shop.public.customers", 1)

        -- Debezium runs here without Kafka Connect, so this stands in for Connect's endpoint.
        local connect = http.receiver(function() peer:signal("sigterm") end)
        guide.follow("debezium", { db = db, env = { KAFKA = broker.address, CONNECT_URL = connect.url } })
    end)
end)
