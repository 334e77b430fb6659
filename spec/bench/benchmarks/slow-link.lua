local backlog = require("spec.bench.backlog")
local proxy = require("spec.support.proxy")
local readers = require("spec.bench.readers")
local shapes = require("spec.bench.shapes")

return {
    about = "The backlog over a link with a 20 ms round trip",
    run = function(bench)
        local log = backlog.new(shapes.orders(), bench:size(1000000))
        local link = proxy.start(log.db.port)
        link:delay(0.01)
        log.url, log.port = log.db:url_with({ port = link.port }), link.port
        readers.against_all(bench, log)
    end,
}
