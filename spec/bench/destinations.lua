-- Races a connector against its destination's own bulk client, which is given the same rows ready to send.
--
--   destinations.race(bench, count, about)   where `about` has
--       client                            the bulk client's name
--       start()                           an empty destination, as for spec/connectors/
--       load(destination, rows, folder, log)   the figures of the bulk client, for a list of { id, json }
--       has(destination, id)              whether it has that row of public.orders; this must be cheap
--       count(destination)                how many rows of that table it has
local backlog = require("spec.bench.backlog")
local files = require("spec.support.files")
local measure = require("spec.bench.measure")
local process = require("spec.support.process")
local shapes = require("spec.bench.shapes")
local sinks = require("spec.bench.sinks")

local destinations = {}

local function rows_of(log)
    local rows = {}
    local query = [[SELECT to_json(o) FROM (SELECT id, customer_id, status, total::text, quantity, paid,
        to_char(created_at AT TIME ZONE 'UTC', 'YYYY-MM-DD"T"HH24:MI:SS.US"Z"') AS created_at, note FROM orders) o]]
    for line in log.db:sql(query):gmatch("[^\n]+") do
        table.insert(rows, { id = line:match("%d+"), json = line })
    end
    return rows
end

-- Writes lines to files of `per_file` lines, and gives the arguments by which curl posts one after another.
function destinations.posts(folder, lines, per_file, url, ...)
    local argv = { "curl" }
    for first = 1, #lines, per_file do
        local path = folder .. "/" .. first
        files.write(path, table.concat(lines, "\n", first, math.min(first + per_file - 1, #lines)) .. "\n")
        local words = { "-sSf", "-H", "content-type: application/x-ndjson", "--data-binary", "@" .. path, url, ... }
        argv[#argv + 1] = first > 1 and "--next" or nil
        table.move(words, 1, #words, #argv + 1, argv)
    end
    return argv
end

function destinations.race(bench, count, about)
    local log = backlog.new(shapes.orders(), count)
    local rows = rows_of(log)
    local results = bench:race(("%d rows, from the journal"):format(count), {
        { about.client, function()
            local destination = about.start()
            local figures = about.load(destination, rows, files.temporary_folder(), log)
            assert(about.count(destination) == #rows, "the bulk client left rows out")
            return figures
        end },
        { "moontail", function()
            local destination = about.start()
            local fields = { use = destination.use, config = destination.config, snapshot = false, refresh = false }
            fields = process.merged(fields, destination.fields)
            local host = log:captured({ sinks.entry(fields, destination.capability) }):start_host()
            measure.poll(function() return about.has(destination, count) end)
            local figures = measure.figures(host, #rows)
            assert(about.count(destination) == #rows, "the connector left rows out")
            return figures
        end },
    })
    local ratio = results.moontail.rate / results[about.client].rate
    bench:at_least("moontail's rate over " .. about.client .. "'s", ratio, 0.7)
end

return destinations
