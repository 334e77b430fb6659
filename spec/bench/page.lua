-- Writes results into docs/performance.md. Each part of the page lies between `<!-- NAME -->` and `<!-- end -->`.
local uv = require("luv")
local chart = require("spec.bench.chart")
local files = require("spec.support.files")
local number = require("spec.bench.report").number

local page = {}

local PAGE, CHART = "docs/performance.md", "docs/performance.svg"

local function figures_of(race, name)
    for _, entry in ipairs(race.entries) do
        if entry.name == name then
            return entry.figures
        end
    end
    return nil
end

local function rate_of(race, name)
    local figures = figures_of(race, name)
    return figures and number(figures.rate) or "–"
end

local function ratio_of(results, what)
    for _, ratio in ipairs(results.ratios) do
        if ratio.what == what then
            return number(ratio.value)
        end
    end
    error(("%s has no figure called %q"):format(results.name, what))
end

-- Gives a part that is a table. Each row is { label, benchmark, ... }, and cells(results, ...) gives its other cells.
local function tabulate(heading, cells, rows)
    return function(saved)
        local lines = { heading }
        for _, row in ipairs(rows) do
            local results = saved[row[2]]
            if not results then
                return nil
            end
            local texts = cells(results, table.unpack(row, 3))
            table.insert(lines, ("| %s | %s |"):format(row[1], table.concat(texts, " | ")))
        end
        return table.concat(lines, "\n")
    end
end

-- A row names a peer after its benchmark, and then the race if that is not the first.
local function comparisons(rows)
    local heading = "| Work | moontail | Peer | Peer's rate | Ratio |\n|---|--:|---|--:|--:|"
    return tabulate(heading, function(results, peer, index)
        local race = results.races[index or 1]
        local ours, theirs = figures_of(race, "moontail").rate, assert(figures_of(race, peer), peer).rate
        return { number(ours), peer, number(theirs), number(ours / theirs) }
    end, rows)
end

local function link_cells(results)
    local cells = {}
    for index, name in ipairs({ "moontail", "Node.js", "Go pglogrepl", "pg_recvlogical", "Debezium" }) do
        cells[index] = rate_of(results.races[1], name)
    end
    table.insert(cells, ratio_of(results, "The server's CPU ÷ that for pg_recvlogical"))
    return cells
end

local function write_cells(results, prefix)
    return {
        ratio_of(results, prefix .. "Bulk time ÷ the time without capture"),
        ratio_of(results, prefix .. "Single-row time ÷ the time without capture"),
    }
end

-- A row gives a unit, and then either a figure's name or a contender and one of its figures.
local function single_cell(results, unit, name, figure)
    local value = figure and figures_of(results.races[1], name)[figure]
    return { (value and number(figure == "memory" and value / 1e6 or value) or ratio_of(results, name)) .. unit }
end

local parts = {}

function parts.machine()
    local cpus = uv.cpu_info()
    return ("They were measured on %d cores (%s) with %.0f GiB of memory, which the database and every reader shared.")
        :format(#cpus, cpus[1].model, uv.get_total_memory() / (1 << 30))
end

parts.links = tabulate("| Link | moontail | Node.js | Go | pg_recvlogical | Debezium | Server CPU |\n"
    .. "|---|--:|--:|--:|--:|--:|--:|", link_cells, {
    { "A network, 0.5 ms", "lan" },
    { "A network, 20 ms", "slow-link" },
    { "Loopback TCP", "backlog" },
    { "A Unix socket", "unix-socket" },
})

parts.shapes = comparisons({
    { "Single-row transactions", "single-row", "pg_recvlogical" },
    { "Inserts, updates and deletes", "mixed", "pg_recvlogical" },
    { "1,000 tables", "many-tables", "pg_recvlogical" },
    { "One transaction of 5 million rows", "big-transaction", "pg_recvlogical" },
    { "200 columns", "wide-rows", "pg_recvlogical" },
    { "100 KB values", "large-values", "pg_recvlogical" },
    { "A table's existing rows", "snapshot", "Debezium" },
    { "A table's existing rows", "snapshot", "COPY TO STDOUT" },
})

parts.outputs = comparisons({
    { "A Postgres mirror", "connector-sql", "Postgres subscription" },
    { "The same, with the replica 0.5 ms away", "connector-sql-lan", "Postgres subscription" },
    { "A Postgres mirror, with updates and deletes", "connector-sql-mixed", "Postgres subscription" },
    { "A Postgres mirror's first copy", "connector-sql-copy", "Postgres subscription" },
    { "Kafka", "kafka", "Debezium" },
    { "The `jsonl` connector", "connector-jsonl", "pg_recvlogical" },
    { "The `http` connector", "connector-http", "pg_recvlogical" },
    { "`moontail tail`", "tail", "pg_recvlogical" },
})

parts.destinations = comparisons({
    { "`ch:receive()`", "replay", "pg_recvlogical" },
    { "`GET /events`", "events", "pg_recvlogical" },
    { "Signed webhooks", "webhook", "pg_recvlogical" },
    { "Redis", "connector-redis", "redis-cli --pipe" },
    { "NATS", "connector-nats", "nats.go" },
    { "OpenSearch", "connector-opensearch", "curl" },
    { "Meilisearch", "connector-meilisearch", "curl" },
    { "ClickHouse", "connector-clickhouse", "curl" },
    { "S3", "connector-s3", "gzip and curl" },
})

parts.sqlite = tabulate("| Write | In bulk | One row to a transaction |\n|---|--:|--:|", write_cells, {
    { "Insert", "sqlite-writes", "insert, plain: " },
    { "Update", "sqlite-writes", "update, plain: " },
    { "Upsert", "sqlite-writes", "upsert, plain: " },
    { "Delete", "sqlite-writes", "delete, plain: " },
    { "Insert, nested", "sqlite-writes", "insert, nested: " },
    { "Update, nested", "sqlite-writes", "update, nested: " },
    { "Upsert, nested", "sqlite-writes", "upsert, nested: " },
    { "Delete, nested", "sqlite-writes", "delete, nested: " },
    { "Insert, with `capture: hook`", "sqlite-hook", "" },
})

parts.singles = tabulate("| Measure | Result |\n|---|--:|", single_cell, {
    { "From a Postgres commit to a script, 99th percentile", "latency", " ms", "moontail", "p99" },
    { "The same for Debezium", "latency", " ms", "Debezium", "p99" },
    { "From a SQLite commit to a script, median", "sqlite-triggers", " ms", "Median from commit to ch:receive(), ms" },
    { "Peak memory during a backlog", "lan", " MB", "moontail", "memory" },
    { "The same for Debezium", "lan", " MB", "Debezium", "memory" },
    { "From start until the source runs", "footprint", " ms", "Until the source runs, ms" },
    { "CPU while idle", "footprint", "% of a core", "Idle CPU, % of a core" },
    { "A standby takes over from a crash", "standby", " s", "Seconds after a crash" },
    { "A standby takes over from a clean stop", "standby", " s", "Seconds after a clean stop" },
    { "Rate with the journal in Postgres, against a local one", "standby", " times", "Rate ÷ the local journal's" },
    { "Rate of a backfill, against Debezium's incremental snapshot", "backfill", " times", "Rate ÷ Debezium's best" },
    { "Time of `verify`, against `COPY`", "verify", " times", "Time ÷ COPY's" },
    { "The 0.5 ms link's own ceiling", "lan", " changes a second", "The same in changes a second" },
})

-- `saved` has results by name. A part stays as it is unless all of its benchmarks have run at full size.
function page.publish(saved)
    for name, results in pairs(saved) do
        saved[name] = results.scale == 1 and results or nil
    end
    assert(next(saved), "no benchmark has run at full size yet")
    local picture = chart.draw(saved, number)
    if picture then
        files.write(CHART, picture)
    end
    files.write(PAGE, (files.read(PAGE):gsub("<!%-%- (%a+) %-%->\n.-<!%-%- end %-%->", function(name)
        local text = parts[name](saved)
        return text and ("<!-- %s -->\n\n%s\n\n<!-- end -->"):format(name, text)
    end)))
end

return page
