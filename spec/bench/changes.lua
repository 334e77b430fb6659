-- changes(log, folder)   the path of a file with a backlog's changes as the nats and s3 connectors write them
local measure = require("spec.bench.measure")
local sinks = require("spec.bench.sinks")
local cleanup = require("spec.support.cleanup")

return function(log, folder)
    local path = folder .. "/changes.jsonl"
    cleanup.scope(function()
        local config = { fs = "app:out", path = "changes.jsonl", columns = "none", rotate_bytes = 0 }
        local app = log:captured({
            { name = "out", kind = "fs.directory", directory = folder },
            sinks.entry({ use = "jsonl", config = config }, "fs:app:out"),
        })
        app:start_host()
        measure.poll(function()
            local file <close> = io.open(path, "rb")
            return file and file:seek("end", -700) and file:read("a"):find('"id":' .. log.expected.count .. ",.*\n")
        end)
    end)
    return path
end
