local backlog = require("spec.bench.backlog")
local measure = require("spec.bench.measure")
local process = require("spec.support.process")
local project = require("spec.support.project")
local shapes = require("spec.bench.shapes")
local sinks = require("spec.bench.sinks")
local wait = require("spec.support.wait")

local COPY, DAMAGED = "COPY TO STDOUT", "moontail, 100 rows changed"

return {
    about = "`verify` of a mirror in another Postgres server",
    run = function(bench)
        local log = backlog.new(shapes.orders(), bench:size(1000000))
        local replica, count = backlog.server():database(), log.expected.count
        log.db:sql("VACUUM (FREEZE, ANALYZE) orders")
        log:skip_to_end()
        log:copy_slot()
        local sink = sinks.entry({ use = "sql", config = { db = "app:replica" }, snapshot = true }, "db:app:replica")
        local database = { name = "replica", kind = "db.sql.postgres", url = replica.url }
        local app = project.new(log:manifest({ database, sink }))
        app:start_host():wait_for("is complete", 1, 600):stop()
        replica:sql("VACUUM (FREEZE, ANALYZE) orders")

        -- A host of its own for each run keeps the backfill out of its figures.
        local function verify(...)
            local host = app:start_host()
            local started, cpu = wait.now(), host:cpu_time()
            app:run({ "verify", sink.name, ... }):succeed()
            local seconds = wait.now() - started
            local figures = { seconds = seconds, rate = count / seconds, cpu = host:cpu_time() - cpu }
            figures.memory = host:peak_memory()
            host:stop()
            return figures
        end

        local results = bench:race(count .. " rows", {
            { "moontail", verify },
            { COPY, function()
                local copy = process.argv(log.db:psql(), "-o", "/dev/null", "-c", "COPY orders TO STDOUT")
                return measure.command(copy, count)
            end },
            { DAMAGED, function()
                replica:sql("UPDATE orders SET note = 'damaged' WHERE id BETWEEN 1 AND 100")
                return verify("--repair")
            end },
        })
        bench:at_most("Time ÷ COPY's", results.moontail.seconds / results[COPY].seconds, 3)
        bench:note("The same for a repair", results[DAMAGED].seconds / results[COPY].seconds)
        bench:at_most("Peak memory, MB", results[DAMAGED].memory / 1e6, 64)
    end,
}
