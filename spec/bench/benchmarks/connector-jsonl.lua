local backlog = require("spec.bench.backlog")
local files = require("spec.support.files")
local readers = require("spec.bench.readers")
local shapes = require("spec.bench.shapes")
local sinks = require("spec.bench.sinks")

return {
    about = "The backlog into a file, through the jsonl connector",
    run = function(bench)
        local log = backlog.new(shapes.orders(), bench:size(1000000))
        local function contender(name, columns)
            return { name, function()
                local folder = files.temporary_folder()
                return sinks.jsonl_figures(log, folder, log:project(sinks.jsonl(folder, columns)):start_host())
            end }
        end
        local results = bench:race(readers.label(log),
            { contender("moontail"), contender("moontail, columns: none", "none"), readers.pg_recvlogical(log) })
        local theirs = results.pg_recvlogical.rate
        bench:at_least("Rate ÷ pg_recvlogical's", results.moontail.rate / theirs, 3)
        bench:note("The same with columns: none", results["moontail, columns: none"].rate / theirs)
    end,
}
