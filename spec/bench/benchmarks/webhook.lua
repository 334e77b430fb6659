local backlog = require("spec.bench.backlog")
local feed = require("spec.bench.feed")
local measure = require("spec.bench.measure")
local readers = require("spec.bench.readers")
local shapes = require("spec.bench.shapes")
local sinks = require("spec.bench.sinks")
local wait = require("spec.support.wait")

return {
    about = "The journal to a receiver, as signed webhooks with rows",
    run = function(bench)
        local log = backlog.new(shapes.orders(), bench:size(1000000))
        readers.beside_pg_recvlogical(bench, log, function()
            local api = feed.new()
            local receiver, address = sinks.start_receiver(log)
            local host = log:captured(api.entries):start_host()
            local webhook = api:call("POST", "/webhooks",
                { name = "bench", url = "http://" .. address, secret = api.token })
            local started = wait.now()
            api:call("POST", "/cdc/subscriptions",
                { name = "bench", kind = "webhook", payload_mode = "snapshot", webhook_id = webhook.data.id })
            measure.verify(receiver, log.expected)
            return measure.figures(host, log.expected.count, wait.now() - started)
        end)
    end,
}
