-- What the benchmarks of SQLite capture share.
local backlog = require("spec.bench.backlog")
local measure = require("spec.bench.measure")
local project = require("spec.support.project")

local writes = {}

local SETUP = [[CREATE TABLE orders (id INTEGER PRIMARY KEY, customer_id INTEGER, status TEXT, total REAL,
    quantity INTEGER, paid INTEGER, created_at TEXT, note TEXT)]]

-- A delete can then reach the table again, so it gets the triggers for nested writes.
local NESTING = [[ALTER TABLE orders ADD parent_id INTEGER REFERENCES orders ON DELETE CASCADE;
    CREATE INDEX by_parent ON orders (parent_id)]]

-- Each writes the rows from ?1 to ?2. All but the first need those rows to exist.
writes.INSERT = [[WITH RECURSIVE n(i) AS (SELECT ?1 UNION ALL SELECT i + 1 FROM n WHERE i < ?2)
    INSERT INTO orders (id, customer_id, status, total, quantity, paid, created_at, note)
    SELECT i, i * 7919 % 50000, 'paid', i * 31 % 100000 / 100.0, i % 9 + 1, i % 2,
    datetime(1700000000 + i, 'unixepoch'), 'order ' || hex(randomblob(8)) FROM n WHERE true]]
writes.UPDATE = "UPDATE orders SET status = 'shipped', quantity = quantity + 1 WHERE id BETWEEN ?1 AND ?2"
writes.UPSERT = writes.INSERT .. " ON CONFLICT (id) DO UPDATE SET total = excluded.total, note = excluded.note"
writes.DELETE = "DELETE FROM orders WHERE id BETWEEN ?1 AND ?2"

function writes.statement(template, first, last)
    return template:gsub("%?%d", { ["?1"] = first, ["?2"] = last }) .. ";\n"
end

-- capture is "hook", "triggers", or nil for none. Options: nested, and rows to start with.
function writes.project(capture, options)
    options = options or {}
    local source = { name = "changes", kind = "db.cdc.sqlite", db_resource = "app:db", capture = capture }
    local app = project.new({ { name = "db", kind = "db.sql.sqlite", file = "app.db" }, capture and source })
    local db = app:sqlite("app.db")
    db:sql(("PRAGMA journal_mode = WAL; %s; %s; %s"):format(SETUP, options.nested and NESTING or "",
        options.rows and writes.statement(writes.INSERT, 1, options.rows) or ""))
    return app, db
end

-- Checks that a stream has read all the rows that were written.
function writes.verify(reader, db, rows)
    local notes = db:value("SELECT coalesce(sum(length(note)), 0) FROM orders")
    measure.verify(reader, { count = rows, checksum = rows * (rows + 1) // 2 + notes })
end

-- A function for writes.compare, in which the sqlite3 shell runs one of the statements above.
function writes.by_shell(verb, nested)
    return function(capture, rows, batch)
        local app, db = writes.project(capture, { nested = nested, rows = verb ~= "INSERT" and rows or nil })
        local reader = capture and backlog.start_stream(app, "app:changes", rows):wait_for("attached")
        local statements = { "PRAGMA foreign_keys = ON;\n" }
        for first = 1, rows, batch do
            statements[#statements + 1] = writes.statement(writes[verb], first, first + batch - 1)
        end
        local figures = measure.command(db.argv, rows, { input = table.concat(statements) })
        if reader then
            writes.verify(reader, db, rows)
        end
        return figures
    end
end

-- Races write(capture, rows, batch) with and without capture, in bulk and row by row. `what` begins the
-- labels.
function writes.compare(bench, capture, write, targets, what)
    what = what and what .. ": " or ""
    for _, work in ipairs({
        { name = "Bulk", rows = bench:size(100) * 10000, batch = 10000, target = targets.bulk },
        { name = "Single-row", rows = bench:size(20000), batch = 1, target = targets.single },
    }) do
        local results = bench:race(what .. ("%d rows, %d to a transaction"):format(work.rows, work.batch), {
            { "moontail", function() return write(capture, work.rows, work.batch) end },
            { "no capture", function() return write(nil, work.rows, work.batch) end },
        })
        bench:at_most(what .. work.name .. " time ÷ the time without capture",
            results.moontail.seconds / results["no capture"].seconds, work.target)
    end
end

return writes
