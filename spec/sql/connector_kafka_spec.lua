local fixture = require("spec.kafka.fixture")
local kafka = require("spec.support.kafka")
local postgres = require("spec.support.postgres")
local project = require("spec.support.project")
local proxy = require("spec.support.proxy")
local wait = require("spec.support.wait")

describe("the sql connector behind Kafka #release", function()
    local function start_worker(broker, url)
        return project.new({
            fixture.input(broker, "shop", { ["session.timeout.ms"] = 2000 }),
            { name = "replica", kind = "db.sql.postgres", url = url },
            {
                name = "mirror", kind = "cdc.sink", group_id = "mirror", from = "app:bus", use = "sql",
                config = { db = "app:replica" }, capabilities = { "cdc:subscribe:*", "db:app:replica" },
            },
        }):start_host()
    end

    -- The next worker gets the insert and the delete together, so it waits for no lock of the open transaction.
    it("stays right when a killed worker's commit arrives after those of the next", function()
        local broker, source, replica = kafka.start(), postgres.database(), postgres.database()
        local function await(value)
            wait.passes(function() assert.equal(value, replica:sql("SELECT v FROM t")) end)
        end
        source:sql("CREATE TABLE t (id int PRIMARY KEY, v text); INSERT INTO t VALUES (1, 'first')")
        fixture.publish({ fixture.postgres(source, { "t" }), fixture.output(broker, "shop", { partitions = 1 }) })
        local link = proxy.start(replica.port)
        local worker = start_worker(broker, replica:url_with({ port = link.port }))
        await("first")

        link:hold("COMMIT")
        source:sql("INSERT INTO t VALUES (2, 'delayed')")
        wait.eventually(function() return link.held end, "the commit")
        worker:kill()
        source:sql("DELETE FROM t WHERE id = 2; UPDATE t SET v = 'newest'")
        start_worker(broker, replica.url)
        await("newest")
        link:release()
        await("newest")
    end)
end)
