local backlog = require("spec.bench.backlog")
local readers = require("spec.bench.readers")
local shapes = require("spec.bench.shapes")

return {
    about = "The backlog over a Unix socket",
    run = function(bench)
        local log = backlog.new(shapes.orders(), bench:size(1000000))
        log.url = ("postgres://postgres@/%s?host=%s&port=%d"):format(log.db.name, log.db.server.dir, log.db.port)
        readers.against_all(bench, log, true) -- Debezium's driver has no Unix sockets
    end,
}
