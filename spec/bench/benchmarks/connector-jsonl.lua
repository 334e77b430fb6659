local backlog = require("spec.bench.backlog")
local files = require("spec.support.files")
local measure = require("spec.bench.measure")
local process = require("spec.support.process")
local readers = require("spec.bench.readers")
local shapes = require("spec.bench.shapes")
local sinks = require("spec.bench.sinks")

local function ends_with(path, text)
    local file <close> = io.open(path, "rb")
    return file and file:seek("end", -1500) and file:read("a"):find(text, 1, true)
end

return {
    about = "The backlog into a file, through the jsonl connector",
    run = function(bench)
        local log = backlog.new(shapes.orders(), bench:size(1000000))
        readers.beside_pg_recvlogical(bench, log, function()
            local folder = files.temporary_folder()
            local host = log:project({
                { name = "out", kind = "fs.directory", directory = folder },
                sinks.entry({ use = "jsonl", config = { fs = "app:out", path = "changes.jsonl" } }, "fs:app:out"),
            }):start_host()
            measure.poll(function() return ends_with(folder .. "/changes.jsonl", '"id":' .. log.expected.count) end)
            local figures = measure.figures(host, log.expected.count)
            sinks.verify_output(log, process.argv("cat", files.list(folder)))
            return figures
        end, 3)
    end,
}
