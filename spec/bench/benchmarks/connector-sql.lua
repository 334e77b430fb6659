local backlog = require("spec.bench.backlog")
local measure = require("spec.bench.measure")
local readers = require("spec.bench.readers")
local shapes = require("spec.bench.shapes")
local sinks = require("spec.bench.sinks")
local wait = require("spec.support.wait")

local SUBSCRIBE = [[CREATE SUBSCRIPTION bench CONNECTION '%s' PUBLICATION bench
    WITH (create_slot = false, copy_data = false, slot_name = 'bench')]]

local function wait_for_rows(log, replica)
    local session = replica:session()
    measure.poll(function() return session:sql("SELECT 1 FROM orders WHERE id = " .. log.expected.count) == "1" end)
end

local function verify(log, replica)
    local held = replica:sql("SELECT count(*), sum(id + length(note)) FROM orders WHERE id > 0")
    assert(held == log.expected.count .. "|" .. log.expected.checksum, "the replica differs")
end

return {
    about = "The backlog into another Postgres server, through the sql connector",
    run = function(bench)
        local shape = shapes.orders()
        local log = backlog.new(shape, bench:size(1000000))

        local function contender(name, replicate)
            return { name, function()
                local replica = backlog.server():database()
                replica:sql(shape.setup)
                local figures = replicate(replica)
                verify(log, replica)
                return figures
            end }
        end

        local results = bench:race(readers.label(log), {
            contender("moontail", function(replica)
                local host = log:project({
                    { name = "replica", kind = "db.sql.postgres", url = replica.url },
                    sinks.entry({ use = "sql", config = { db = "app:replica" } }, "db:app:replica"),
                }):start_host()
                wait_for_rows(log, replica)
                return measure.figures(host, log.expected.count)
            end),
            contender("Postgres subscription", function(replica)
                log:copy_slot()
                replica:sql(SUBSCRIBE:format(log.url))
                log:wait_for_slot(true) -- its worker may be slow to start
                local started = wait.now()
                wait_for_rows(log, replica)
                return { seconds = wait.now() - started, rate = log.expected.count / (wait.now() - started) }
            end),
        })
        bench:at_least("Rate ÷ a logical subscription's",
            results.moontail.rate / results["Postgres subscription"].rate, 0.5)
    end,
}
