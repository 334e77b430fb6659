local backlog = require("spec.bench.backlog")
local measure = require("spec.bench.measure")
local process = require("spec.support.process")
local project = require("spec.support.project")
local readers = require("spec.bench.readers")
local shapes = require("spec.bench.shapes")

return {
    about = "The backlog as JSON Lines in a pipe, through moontail tail",
    run = function(bench)
        local log = backlog.new(shapes.orders(), bench:size(1000000))
        readers.beside_pg_recvlogical(bench, log, function()
            local app = log:project()
            process.output({ "mkfifo", app:path("pipe") })
            local counter = readers.start_counter(log, "read", app:path("pipe"))
            local tail = process.start({ "sh", "-c", 'exec "$0" tail app:pg --after "$1" 1<>pipe', project.binary,
                log.cursor }, { cwd = app.dir, name = "moontail tail" })
            return measure.consumer(counter, log.expected, tail)
        end)
    end,
}
