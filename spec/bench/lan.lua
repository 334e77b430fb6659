-- A link with a delay that the kernel sees: two network namespaces, each with a TUN device, and
-- spec/peers/link_peer.c between them. It needs root. The namespaces have no names and no other
-- interfaces but loopback, and they go with the processes that hold them.
--
--   lan.move(log)   restarts a Backlog's server at one end. Until the scope ends, every
--                   process that is started runs at the other.
local uv = require("luv")
local cleanup = require("spec.support.cleanup")
local files = require("spec.support.files")
local process = require("spec.support.process")
local vendor = require("spec.support.vendor")
local wait = require("spec.support.wait")

local lan = {}

local SERVER, READER = "192.0.2.1", "192.0.2.2" -- from a range that is reserved for examples

local DELAY_US = 240 -- each way; the link's own work makes up the rest of a 0.5 ms round trip

-- Gives the process that holds it.
local function new_namespace()
    return process.start({ "unshare", "--net", "sh", "-c", "echo ready; exec sleep infinity" }):wait_for("ready")
end

-- Gives the words that run a command inside the namespace.
local function configure(holder, address)
    local inside = { "nsenter", "--net", "--target", holder.pid, "--" }
    process.output(process.argv(inside, "ip", "-batch", "-"), { input = ([[
        link set lo up
        address add %s/30 dev lan
        link set lan txqueuelen 10000 up
    ]]):format(address) })
    return inside
end

-- Gives a function that undoes it. A peer is installed at its first use, which needs the network outside.
local function start_processes(inside)
    local spawn = uv.spawn
    function uv.spawn(program, options, on_exit)
        if table.concat(options.args, " "):find(files.root .. "/vendor/install ", 1, true) then
            return spawn(program, options, on_exit)
        end
        options.args = process.argv({ table.unpack(inside, 2) }, program, options.args)
        return spawn(inside[1], options, on_exit)
    end
    return function() uv.spawn = spawn end
end

function lan.move(log)
    assert(uv.getuid() == 0, "network namespaces need root")
    vendor.install("debian", "link")
    local one, other = new_namespace(), new_namespace()
    process.start({ files.root .. "/build/programs/link_peer", DELAY_US, one.pid, other.pid }):wait_for("ready")
    local far, near = configure(one, SERVER), configure(other, READER)

    local server = log.db.server
    server:stop()
    server:configure({ listen_addresses = SERVER })
    server:write("pg_hba.conf", ("host all,replication all %s/32 trust\n"):format(READER))
    cleanup.scope(function()
        cleanup.defer(start_processes(far))
        server:start()
    end)
    cleanup.defer(start_processes(near))
    server.host, log.db.host = SERVER, SERVER
    log.db.url = log.db:url_with({})
    log.url = log.db.url
    wait.passes(function() log.db:sql("SELECT") end, "the link")
end

return lan
