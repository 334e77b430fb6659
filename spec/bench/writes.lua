-- What the benchmarks of SQLite capture share.
local measure = require("spec.bench.measure")
local project = require("spec.support.project")

local writes = {}

local SETUP = [[CREATE TABLE orders (id INTEGER PRIMARY KEY, customer_id INTEGER, status TEXT, total REAL,
    quantity INTEGER, paid INTEGER, created_at TEXT, note TEXT)]]

-- Inserts the rows from ?1 to ?2.
writes.INSERT = [[WITH RECURSIVE n(i) AS (SELECT ?1 UNION ALL SELECT i + 1 FROM n WHERE i < ?2)
    INSERT INTO orders SELECT i, i * 7919 % 50000, 'paid', i * 31 % 100000 / 100.0, i % 9 + 1, i % 2,
    datetime(1700000000 + i, 'unixepoch'), 'order ' || hex(randomblob(8)) FROM n]]

-- capture is "hook", "triggers", or nil for none.
function writes.project(capture)
    local source = { name = "changes", kind = "db.cdc.sqlite", db_resource = "app:db", capture = capture }
    local app = project.new({ { name = "db", kind = "db.sql.sqlite", file = "app.db" }, capture and source })
    local db = app:sqlite("app.db")
    db:sql("PRAGMA journal_mode = WAL; " .. SETUP)
    return app, db
end

-- Checks that a stream has read all the rows that were written.
function writes.verify(reader, db, rows)
    measure.verify(reader, { count = rows, checksum = db:value("SELECT sum(id + length(note)) FROM orders") })
end

-- Races write(capture, rows, batch) with and without capture, in bulk and row by row.
function writes.compare(bench, capture, write, targets)
    for _, work in ipairs({
        { name = "Bulk", rows = bench:size(100) * 10000, batch = 10000, target = targets.bulk },
        { name = "Single-row", rows = bench:size(20000), batch = 1, target = targets.single },
    }) do
        local results = bench:race(("%d rows, %d to a transaction"):format(work.rows, work.batch), {
            { "moontail", function() return write(capture, work.rows, work.batch) end },
            { "no capture", function() return write(nil, work.rows, work.batch) end },
        })
        bench:at_most(work.name .. " time ÷ the time without capture",
            results.moontail.seconds / results["no capture"].seconds, work.target)
    end
end

return writes
