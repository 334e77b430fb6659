local backlog = require("spec.bench.backlog")
local fixture = require("spec.projection.fixture")
local measure = require("spec.bench.measure")
local readers = require("spec.bench.readers")
local shapes = require("spec.bench.shapes")
local wait = require("spec.support.wait")

local function entries(log)
    return {
        { name = "main", kind = "db.sql.postgres", url = log.url },
        {
            name = "balances",
            kind = "cdc.projection",
            group_id = "balances",
            from = "app:pg",
            db = "app:main",
            tables = { ["public.ledger"] = "account" },
            key = "account",
            query = "SELECT sum(amount) AS total FROM ledger WHERE account = $1 GROUP BY account",
        },
    }
end

local function fill(log, app)
    app:manifest(log:manifest(entries(log)))
    app:start_host()
    wait.eventually(function() return log.db:value("SELECT count(*) FROM mat_balances") == 1001 end, "the first fill")
end

-- The backlog's last change is the only one for account -1, so its row shows that all are handled.
local function project_backlog(log)
    log.db:sql("UPDATE mat_balances SET total = 0; DELETE FROM mat_balances WHERE account = -1")
    local session = log.db:session()
    local host = log:project(entries(log)):start_host()
    measure.poll(function() return session:sql("SELECT 1 FROM mat_balances WHERE account = -1") == "1" end)
    local figures = measure.figures(host, log.expected.count)
    assert(log.db:value("SELECT sum(total) FROM mat_balances") == log.expected.count, "the projection is wrong")
    return figures
end

-- Each target has ten rows, which lie far apart.
local function first_fill(rows)
    local rig = fixture.new("postgres", {})
    rig.db:sql(("INSERT INTO ledger SELECT i, i %% %d, 1 FROM generate_series(1, %d) i"):format(rows // 10, rows))
    rig.db:sql("ANALYZE ledger")
    local session, host = rig.db:session(), rig:start().host
    host:wait_for("rebuilding")
    measure.poll(function() return session:sql("SELECT count(filled_for) FROM moontail_projections;") == "1" end)
    local figures = measure.figures(host, rows)
    assert(rig.db:value("SELECT sum(total) FROM mat_points") == rows, "the projection is wrong")
    return figures
end

local function compare_fills(bench)
    local most, contenders = bench:size(1000000, 10000), {}
    for i, rows in ipairs({ most // 100, most // 10, most }) do
        contenders[i] = { ("moontail, %d rows"):format(rows), function() return first_fill(rows) end }
    end
    local results = bench:race("a first fill", contenders)
    local tenth, all = results[contenders[2][1]], results[contenders[3][1]]
    bench:at_most("A fill's CPU for each row ÷ that with a tenth of the rows", all.cpu / tenth.cpu / 10, 1.25)
    bench:note("The same for its time", all.seconds / tenth.seconds / 10)
end

return {
    about = "A projection over updates to 10,000 rows of 1,000 targets, and its first fill",
    run = function(bench)
        local log = backlog.new(shapes.ledger(), bench:size(1000000), fill)
        log.db:sql("INSERT INTO ledger VALUES (10001, -1, 0, 'last')")
        log.db:sql("VACUUM (FULL, ANALYZE) ledger")
        local results = bench:race(readers.label(log), {
            { "moontail, projection", function() return project_backlog(log) end },
            readers.moontail(log, "moontail, ch:receive()"),
        })
        bench:at_least("Rate ÷ ch:receive()'s",
            results["moontail, projection"].rate / results["moontail, ch:receive()"].rate, 0.5)
        compare_fills(bench)
    end,
}
