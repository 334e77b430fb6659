local destinations = require("spec.bench.destinations")
local measure = require("spec.bench.measure")
local meilisearch = require("spec.support.meilisearch")
local process = require("spec.support.process")
local wait = require("spec.support.wait")

local INDEX = "/indexes/public-orders"

local function count(server)
    return server:call("GET", INDEX .. "/stats").numberOfDocuments
end

local function has(server, id)
    return (count(server) or 0) > id
end

-- Meilisearch takes all the rows in one request and indexes them as one task, which is its quickest way.
local function load(server, rows, folder)
    local lines = {}
    for i, row in ipairs(rows) do
        lines[i] = row.json
    end
    local url = server.url .. INDEX .. "/documents?primaryKey=id"
    local argv = destinations.posts(folder, lines, 400000, url, "-H", "authorization: Bearer " .. server.key)
    local started = wait.now()
    process.output(argv)
    measure.poll(function() return has(server, #rows - 1) end)
    return { seconds = wait.now() - started, rate = #rows / (wait.now() - started) }
end

return {
    about = "Rows into Meilisearch, through the meilisearch connector",
    run = function(bench)
        local about = { client = "curl", start = meilisearch.start, load = load, has = has, count = count }
        destinations.race(bench, bench:size(100000), about)
    end,
}
