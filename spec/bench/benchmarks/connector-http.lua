local backlog = require("spec.bench.backlog")
local measure = require("spec.bench.measure")
local readers = require("spec.bench.readers")
local shapes = require("spec.bench.shapes")
local sinks = require("spec.bench.sinks")

return {
    about = "The backlog to a receiver, through the http connector",
    run = function(bench)
        local log = backlog.new(shapes.orders(), bench:size(1000000))
        readers.beside_pg_recvlogical(bench, log, function()
            local receiver, address = sinks.start_receiver(log)
            return measure.consumer(receiver, log.expected, log:project(sinks.http(address)):start_host())
        end, 3)
    end,
}
