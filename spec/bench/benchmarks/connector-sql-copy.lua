local backlog = require("spec.bench.backlog")
local replicas = require("spec.bench.replicas")
local shapes = require("spec.bench.shapes")

return {
    about = "The first copy of a table into another Postgres server, through the sql connector",
    run = function(bench)
        local shape = shapes.orders()
        replicas.first_copy(bench, backlog.new(shape, bench:size(1000000)), shape, backlog.server())
    end,
}
