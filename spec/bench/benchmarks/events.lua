local backlog = require("spec.bench.backlog")
local feed = require("spec.bench.feed")
local measure = require("spec.bench.measure")
local readers = require("spec.bench.readers")
local shapes = require("spec.bench.shapes")
local wait = require("spec.support.wait")

return {
    about = "Paging the journal through GET /events, with rows",
    run = function(bench)
        local log = backlog.new(shapes.orders(), bench:size(1000000))
        readers.beside_pg_recvlogical(bench, log, function()
            local api = feed.new()
            local host = log:captured(api.entries):start_host()
            local client = readers.start_counter(log, "page", api.url .. "/cdc/events?limit=500", api.token, api.site)
            measure.verify(client, log.expected)
            return measure.figures(host, log.expected.count, wait.now() - client.started)
        end, 3)
    end,
}
