local backlog = require("spec.bench.backlog")
local lan = require("spec.bench.lan")
local replicas = require("spec.bench.replicas")
local shapes = require("spec.bench.shapes")

return {
    about = "The backlog and a first copy through the sql connector, into a replica that is 0.5 ms away",
    run = function(bench)
        local shape = shapes.orders()
        local log, far = backlog.new(shape, bench:size(1000000)), backlog.server():connect("postgres")
        lan.move({ db = far })

        -- The source moves to moontail's end of the link.
        local source, near = log.db.server, far:value("SELECT inet_client_addr()")
        source:stop()
        source:configure({ listen_addresses = log.db.host .. "," .. near })
        source:write("pg_hba.conf", "host all,replication all samenet trust\nlocal all all trust\n")
        source:start()
        local url = log.url:gsub(log.db.host, near)
        replicas.backlog(bench, log, shape, far.server, url)
        replicas.first_copy(bench, log, shape, far.server, url)
    end,
}
