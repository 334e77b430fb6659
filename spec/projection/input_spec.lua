-- A projection behind a Kafka input, which learns of migrations from the catalog.
local cleanup = require("spec.support.cleanup")
local fixture = require("spec.projection.fixture")
local kafka = require("spec.support.kafka")
local kafka_fixture = require("spec.kafka.fixture")
local wait = require("spec.support.wait")

-- The rows lie in many blocks, so that a table without a key takes many steps to read.
local PARTITIONED = [[
    CREATE TABLE ledger (id int %s, user_id int, amount int, padding char(900) DEFAULT '') PARTITION BY RANGE (id);
    CREATE TABLE low PARTITION OF ledger FOR VALUES FROM (0) TO (1000) WITH (fillfactor = 10);
    ALTER TABLE low REPLICA IDENTITY FULL;
    CREATE TABLE mat_scripted (user_id int PRIMARY KEY, total bigint);
    INSERT INTO ledger SELECT i, i, 1 FROM generate_series(1, 40) i;
]]
local SLOW = "require('time').sleep('40ms')"

describe("a projection behind Kafka #release", function()
    local broker

    lazy_setup(function()
        broker = cleanup.at_exit(function() return kafka.start() end)
    end)

    for name, case in pairs({ keyed = { "PRIMARY KEY", { recompute = SLOW } }, keyless = { "", { derive = SLOW } } }) do
        it("ends a rebuild although a " .. name .. " table gains partitions faster than that takes", function()
            local rig = fixture.new("postgres", {
                sql = PARTITIONED:format(case[1]),
                entries = { kafka_fixture.input(broker, name) },
                projections = { s = fixture.scripted(case[2], { from = "app:bus", group_id = name }) },
            }):start()
            local id = 1000
            wait.passes(function()
                id = id + 1
                rig.db:sql(("CREATE TABLE p%d PARTITION OF ledger FOR VALUES FROM (%d) TO (%d);"):format(id, id, id + 1)
                    .. ("ALTER TABLE p%d REPLICA IDENTITY FULL"):format(id))
                assert.equal("40", rig.db:sql("SELECT count(*) FROM mat_scripted"))
            end)
            rig.db:sql("DROP TABLE low")
            rig:await("SELECT count(*) FROM mat_scripted", "0")
        end)
    end
end)
