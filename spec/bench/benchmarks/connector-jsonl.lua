local backlog = require("spec.bench.backlog")
local files = require("spec.support.files")
local readers = require("spec.bench.readers")
local shapes = require("spec.bench.shapes")
local sinks = require("spec.bench.sinks")

return {
    about = "The backlog into a file, through the jsonl connector",
    run = function(bench)
        local log = backlog.new(shapes.orders(), bench:size(1000000))
        readers.beside_pg_recvlogical(bench, log, function()
            local folder = files.temporary_folder()
            return sinks.jsonl_figures(log, folder, log:project(sinks.jsonl(folder)):start_host())
        end, 3)
    end,
}
