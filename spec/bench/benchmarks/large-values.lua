local backlog = require("spec.bench.backlog")
local readers = require("spec.bench.readers")
local shapes = require("spec.bench.shapes")

return {
    about = "A backlog of 100 KB values",
    run = function(bench)
        readers.duel(bench, backlog.new(shapes.large_values(), bench:size(3000)))
    end,
}
