local clickhouse = require("spec.support.clickhouse")
local destinations = require("spec.bench.destinations")
local measure = require("spec.bench.measure")

-- The table that the connector would make, without its own columns.
local TABLE = [[
    CREATE TABLE shop.public_orders (id Int64, customer_id Nullable(Int32), status Nullable(String),
        total Nullable(Decimal(12, 2)), quantity Nullable(Int32), paid Nullable(Bool),
        created_at Nullable(DateTime64(6, 'UTC')), note Nullable(String))
    ENGINE = ReplacingMergeTree ORDER BY id
]]
local ROWS_PER_INSERT = 100000

local function start()
    local server = clickhouse.start()
    server:sql("CREATE DATABASE shop")
    server.use, server.capability = "clickhouse", "http:fetch:" .. server.address
    server.fields = { batch_wait = "50ms" }
    server.config = { url = server.url, password = server.password, database = "shop" }
    return server
end

local function load(server, rows, folder)
    server:sql(TABLE)
    local lines = {}
    for i, row in ipairs(rows) do
        local opens = i % ROWS_PER_INSERT == 1
        lines[i] = (opens and "INSERT INTO shop.public_orders FORMAT JSONEachRow\n" or "") .. row.json
    end
    local url, login = server.url .. "/?date_time_input_format=best_effort", server.user .. ":" .. server.password
    local argv = destinations.posts(folder, lines, ROWS_PER_INSERT, url, "--user", login, "-H", "Expect:")
    return measure.command(argv, #rows)
end

local function count(server)
    return tonumber(select(2, pcall(server.sql, server, "SELECT count() FROM shop.public_orders"))) or 0
end

return {
    about = "Rows into ClickHouse, through the clickhouse connector",
    run = function(bench)
        destinations.race(bench, bench:size(500000), {
            client = "curl",
            start = start,
            load = load,
            has = function(server, id) return count(server) > id end,
            count = count,
        })
    end,
}
