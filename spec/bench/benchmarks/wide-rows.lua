local backlog = require("spec.bench.backlog")
local readers = require("spec.bench.readers")
local shapes = require("spec.bench.shapes")

return {
    about = "A backlog of rows with 200 columns",
    run = function(bench)
        readers.duel(bench, backlog.new(shapes.wide(), bench:size(100000)))
    end,
}
