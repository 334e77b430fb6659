local backlog = require("spec.bench.backlog")
local readers = require("spec.bench.readers")
local shapes = require("spec.bench.shapes")

return {
    about = "A backlog spread over 1,000 tables",
    run = function(bench)
        readers.duel(bench, backlog.new(shapes.many_tables(), bench:size(1000000)))
    end,
}
