local backlog = require("spec.bench.backlog")
local readers = require("spec.bench.readers")
local shapes = require("spec.bench.shapes")

return {
    about = "A backlog of inserts, updates and deletes",
    run = function(bench)
        readers.duel(bench, backlog.new(shapes.mixed(), bench:size(1000000)))
    end,
}
