local backlog = require("spec.bench.backlog")
local measure = require("spec.bench.measure")
local process = require("spec.support.process")
local wait = require("spec.support.wait")
local writes = require("spec.bench.writes")

local function latency(count)
    local app, db = writes.project("triggers")
    local reader = backlog.start_stream(app, "app:changes", count, { latency = true }):wait_for("attached")
    local writer = db:session()
    for _ = 1, count do
        wait.sleep(0.02)
        writer:sql(("INSERT INTO orders (id, note) VALUES (%d, 'x')"):format(measure.wall_micros()))
    end
    return process.merged(measure.consumer_latency(reader, count), measure.idle(reader, count / 50))
end

return {
    about = "SQLite writes by the sqlite3 shell, with capture: triggers",
    run = function(bench)
        writes.compare(bench, "triggers", writes.by_shell("INSERT"), { bulk = 4, single = 2 })
        local count = bench:size(500, 50)
        local results = bench:race(count .. " commits, 50 a second, then none", {
            { "moontail", function() return latency(count) end },
        })
        bench:at_most("Median from commit to ch:receive(), ms", results.moontail.p50, 10)
        bench:at_most("Idle CPU, % of a core", results.moontail.idle, 0.1)
    end,
}
