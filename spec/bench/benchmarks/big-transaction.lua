local backlog = require("spec.bench.backlog")
local readers = require("spec.bench.readers")
local shapes = require("spec.bench.shapes")

return {
    about = "A backlog of one transaction",
    run = function(bench)
        local rows = bench:size(5000000)
        readers.duel(bench, backlog.new(shapes.orders(rows), rows))
    end,
}
