local backlog = require("spec.bench.backlog")
local readers = require("spec.bench.readers")
local shapes = require("spec.bench.shapes")

return {
    about = "Ten times the backlog",
    run = function(bench)
        readers.duel(bench, backlog.new(shapes.orders(), bench:size(10000000)))
    end,
}
