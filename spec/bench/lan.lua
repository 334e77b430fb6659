-- A link with a delay that the kernel sees: two network namespaces, each with a TAP device, and
-- wirefilter between them. It needs root. The namespaces have no names and no other interfaces but
-- loopback, and they go with the processes that hold them.
--
--   lan.move(log)   restarts a Backlog's server at one end. Until the scope ends, every
--                   process that is started runs at the other.
local uv = require("luv")
local cleanup = require("spec.support.cleanup")
local process = require("spec.support.process")
local vendor = require("spec.support.vendor")
local wait = require("spec.support.wait")

local lan = {}

local SERVER, READER = "192.0.2.1", "192.0.2.2" -- from a range that is reserved for examples

-- wirefilter rounds a delay down to whole milliseconds. This holds about two in five of the reader's
-- packets for one, which with the link's own 0.1 ms makes a mean round trip of 0.5 ms.
local DELAY = "RL0.88+0.5U"

-- Gives the words that run a command inside a new namespace.
local function new_namespace()
    local holder = process.start({ "unshare", "--net", "sh", "-c", "echo ready; exec sleep infinity" })
    holder:wait_for("ready")
    return { "nsenter", "--net", "--target", holder.pid, "--" }
end

local function add_device(inside, address)
    process.output(process.argv(inside, "ip", "-batch", "-"), { input = ([[
        link set lo up
        tuntap add dev lan mode tap
        address add %s/30 dev lan
        link set lan txqueuelen 10000 up
    ]]):format(address) })
    return process.argv(inside, "vde_plug", "tap://lan")
end

-- Gives a function that undoes it.
local function start_processes(inside)
    local spawn = uv.spawn
    function uv.spawn(program, options, on_exit)
        options.args = process.argv({ table.unpack(inside, 2) }, program, options.args)
        return spawn(inside[1], options, on_exit)
    end
    return function() uv.spawn = spawn end
end

function lan.move(log)
    assert(uv.getuid() == 0, "network namespaces need root")
    vendor.install("debian", "link")
    local far, near = new_namespace(), new_namespace()
    -- dpipe makes a process group of its own, which the leader of a session cannot, and ends it on SIGTERM.
    process.start(process.argv("sh", "-c", 'setpriv --pdeathsig TERM dpipe "$@" & wait', "sh", add_device(far, SERVER),
        "=", "wirefilter", "-d", DELAY, "=", add_device(near, READER)))

    local server = log.db.server
    server:stop()
    server:configure({ listen_addresses = SERVER })
    server:write("pg_hba.conf", ("host all,replication all %s/32 trust\n"):format(READER))
    cleanup.scope(function()
        cleanup.defer(start_processes(far))
        server:start()
    end)
    cleanup.defer(start_processes(near))
    log.db.host = SERVER
    log.db.url = log.db:url_with({})
    log.url = log.db.url
    wait.passes(function() log.db:sql("SELECT") end, "the link")
end

return lan
