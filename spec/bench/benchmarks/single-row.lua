local backlog = require("spec.bench.backlog")
local readers = require("spec.bench.readers")
local shapes = require("spec.bench.shapes")

return {
    about = "A backlog of single-row transactions",
    run = function(bench)
        readers.duel(bench, backlog.new(shapes.orders(1), bench:size(300000)))
    end,
}
