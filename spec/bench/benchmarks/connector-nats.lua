local changes = require("spec.bench.changes")
local destinations = require("spec.bench.destinations")
local measure = require("spec.bench.measure")
local nats = require("spec.support.nats")
local vendor = require("spec.support.vendor")

local function start()
    local server = nats.start()
    server:api("STREAM.CREATE.CHANGES", { name = "CHANGES", subjects = { "moontail.>" } })
    server.use, server.config, server.capability = "nats", { url = server.url }, "tcp:" .. server.address
    return server
end

local function count(server)
    return server:api("STREAM.INFO.CHANGES").state.messages
end

local function load(server, rows, folder, log)
    local program = vendor.install("go-peers") .. "/natspublish"
    return measure.command({ program, server.url, "moontail.public.orders", changes(log, folder) }, #rows)
end

return {
    about = "Changes into JetStream, through the nats connector",
    run = function(bench)
        destinations.race(bench, bench:size(300000), {
            client = "nats.go",
            start = start,
            load = load,
            has = function(server, id) return count(server) > id end,
            count = count,
        })
    end,
}
