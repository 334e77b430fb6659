local backlog = require("spec.bench.backlog")
local replicas = require("spec.bench.replicas")
local shapes = require("spec.bench.shapes")

return {
    about = "Inserts, and updates and deletes of older rows, through the sql connector",
    run = function(bench)
        -- The rows are old enough to be in another batch, so no change cancels another.
        local shape = shapes.mixed()
        shape.writes[2] = shape.writes[2]:gsub("%$1", "$1 - 30000")
        shape.writes[3] = shape.writes[3]:gsub("%$1", "$1 - 60000")
        replicas.backlog(bench, backlog.new(shape, bench:size(1000000)), shape, backlog.server())
    end,
}
