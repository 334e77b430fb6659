local destinations = require("spec.bench.destinations")
local measure = require("spec.bench.measure")
local opensearch = require("spec.support.opensearch")

local TEXT = { type = "text", fields = { keyword = { type = "keyword", ignore_above = 256 } } }
local LONG = { type = "long" }
local FIELDS = {
    id = LONG, customer_id = LONG, status = TEXT, total = { type = "double" }, quantity = LONG,
    paid = { type = "boolean" }, created_at = { type = "date" }, note = TEXT,
}

local function start()
    local server = opensearch.start("-Xms1g -Xmx1g")
    server.config = { url = server.url }
    return server
end

local is_warm = false

-- The first load only gives the JVM time to compile, or whoever ran second would win.
local function load(server, rows, folder)
    local lines = {}
    for i, row in ipairs(rows) do
        lines[i] = ('{"index":{"_id":"%s"}}\n%s'):format(row.id, row.json)
    end
    local argv = destinations.posts(folder, lines, 10000, server.url .. "/public.orders/_bulk?filter_path=errors")
    local figures
    for _ = 1, is_warm and 1 or 3 do
        server:empty()
        server:call("PUT", "/public.orders", { mappings = { properties = FIELDS } })
        figures = measure.command(argv, #rows)
    end
    is_warm = true
    return figures
end

local function count(server)
    server:call("POST", "/public.orders/_refresh")
    return server:call("GET", "/public.orders/_count").count
end

-- Reading a document would force a refresh, which the bulk client is spared.
local function has(server, id)
    local totals = server:call("GET", "/public.orders/_stats/indexing")._all
    return totals and totals.primaries.indexing and totals.primaries.indexing.index_total > id
end

return {
    about = "Rows into OpenSearch, through the opensearch connector",
    run = function(bench)
        local about = { client = "curl", start = start, load = load, has = has, count = count }
        destinations.race(bench, bench:size(100000), about)
    end,
}
