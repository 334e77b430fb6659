local uv = require("luv")
local files = require("spec.support.files")
local process = require("spec.support.process")
local project = require("spec.support.project")
local vendor = require("spec.support.vendor")
local wait = require("spec.support.wait")

local function script(name, fields)
    return process.merged({ name = name, kind = "process.lua", source = name .. ".lua" }, fields)
end

local function entries(app)
    local by_id = {}
    for _, entry in ipairs(app:run({ "status", "--json" }):succeed():json()[1].entries) do
        by_id[entry.id] = entry
    end
    return by_id
end

describe("a script entry", function()
    it("is restarted with a doubling wait until max_attempts, and again by a reload", function()
        local restart = { initial_delay = "10ms", max_delay = "30ms", max_attempts = 3 }
        local app = project.new({ script("s", { lifecycle = { restart = restart } }) }, {
            ["s.lua"] = 'print("try") error("broken")',
        })
        local host = app:start_host():wait_for("giving up after 3 restarts")
        local waits = {}
        for seconds in host.stderr:gmatch("restarting in ([%d.]+)s") do
            waits[#waits + 1] = tonumber(seconds)
        end
        assert.same({ 0.01, 0.02, 0.03 }, waits)
        local entry = entries(app)["app:s"]
        assert.same({ "faulted", 3, 4 }, { entry.state, entry.restarts, #host:lines() })
        assert.matches("s.lua:1: broken", entry.error)
        assert.matches("app:s +process.lua +faulted +3\n.*app:s: error: s.lua:1: broken", app:run({ "status" }).stdout)
        app:run({ "reload" }):succeed()
        host:wait_for("giving up", 2)
    end)

    it("fails when a task that it spawned raises", function()
        local app = project.new({ script("s") }, {
            ["s.lua"] = 'coroutine.spawn(function() error("aside") end) channel.new():receive()',
        })
        app:start_host():wait_for("aside (restarting in 1s)")
    end)

    it("stays stopped once it returns, and does not start without auto_start", function()
        local app = project.new({ script("off", { lifecycle = { auto_start = false } }), script("once") }, {
            ["once.lua"] = 'print("once")',
            ["off.lua"] = 'print("off")',
        })
        local host = app:start_host():wait_for("the script has returned")
        local found = entries(app)
        assert.same({ "stopped", "unknown" }, { found["app:once"].state, found["app:off"].state })
        assert.equal("once\n", host:stop():succeed().stdout)
    end)

    it("calls its method with its config, or says that there is none", function()
        local app = project.new({
            script("s", { method = "main", config = { count = 7 } }),
            script("t", { method = "mian", source = "s.lua" }),
        }, { ["s.lua"] = 'return { main = function(c) require("time").sleep("1ms") print("got " .. c.count) end }' })
        app:start_host():wait_for("got 7"):wait_for('must return a table with the function "mian"')
    end)
end)

describe("a host", function()
    it("owns its state directory, which is private, and refuses a second host by name", function()
        local app = project.new()
        local host = app:start_host()
        assert.equal(tonumber("700", 8), uv.fs_stat(app:path(".moontail")).mode & 511)
        for _, name in ipairs({ "control.sock", "state.db", "lock" }) do
            assert.equal(tonumber("600", 8), uv.fs_stat(app:path(".moontail/" .. name)).mode & 511, name)
        end
        local second = app:run({ "run" })
        assert.equal(1, second.code)
        assert.matches(".moontail is in use by another moontail (process " .. host.pid .. ")", second.stderr, 1, true)
        app:run({ "status" }):succeed()
    end)

    it("starts again after kill -9, and meanwhile commands say that none runs", function()
        local app = project.new()
        local host = app:start_host():kill()
        local status = app:run({ "status" })
        assert.equal(1, status.code)
        assert.matches("no host is running", status.stderr)
        assert.equal(host:restart().pid, app:run({ "status", "--json" }):succeed():json()[1].pid)
    end)

    it("is reached through a state directory whose path is too long for a socket", function()
        local app = project.new({ state_dir = ("long"):rep(40), entries = {} })
        app:start_host()
        app:run({ "status" }):succeed()
    end)

    it("answers a user who lacks the manifest's secrets", function()
        local app = project.new({ script("s", { config = "${env:TOKEN}" }) }, { ["s.lua"] = "" })
        app:start_host({ env = { TOKEN = "hunter2" } })
        assert.is_nil(app:run({ "status", "--json" }):succeed().stdout:find("hunter2"))
        app:run({ "reload" }):succeed()
    end)

    it("refuses a damaged state store, and leaves it as it is", function()
        local garbage = ("not a database "):rep(1000)
        local app = project.new({}, { [".moontail/state.db"] = garbage })
        local run = app:run({ "run" })
        assert.equal(1, run.code)
        assert.matches("state.db", run.stderr)
        assert.equal(garbage, app:read(".moontail/state.db"))
    end)

    it("exits 0 on SIGINT, also while a script spins", function()
        local app = project.new({ script("s") }, { ["s.lua"] = 'print("spinning") while true do end' })
        app:start_host():wait_for("spinning"):stop("sigint"):succeed()
    end)

    it("exits at once on a second signal when it cannot stop", function()
        -- Inside a callback from C, print cannot give way, so a full pipe holds the whole loop.
        local app = project.new({}, { ["s.lua"] = [[
            string.gsub("x", ".", function() require("logger"):info("full") print(("x"):rep(1 << 20)) end)
        ]] })
        process.output({ "mkfifo", app:path("unread") })
        local stuck = process.start({ "sh", "-c", 'exec "$0" exec s.lua 1<>unread', project.binary }, { cwd = app.dir })
        stuck:wait_for("full")
        wait.eventually(function()
            stuck:signal("sigterm")
            return stuck.code
        end)
        assert.equal(1, stuck:wait().code)
        assert.matches("second signal", stuck.stderr)
    end)

    it("tells systemd when it is ready and when it stops", function()
        local app = project.new()
        local socket = app:path("notify")
        vendor.debian("python")
        local systemd = process.start({ "/usr/bin/python3", "-uc", [[
import socket, sys
listener = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)
listener.bind(sys.argv[1])
print("listening")
while True:
    print(listener.recv(100).decode())
]], socket }):wait_for("listening")
        app:start_host({ env = { NOTIFY_SOCKET = socket } }):stop():succeed()
        assert.same({ "listening", "READY=1", "STOPPING=1" }, systemd:wait_lines(3))
    end)

    it("is small, and may open many files #release", function()
        local app = project.new()
        local host = process.start({ "sh", "-c", 'ulimit -Sn 256; exec "$0" run', project.binary }, { cwd = app.dir })
        host:wait_for("host ready")
        assert.is_true(host:peak_memory() < 30 << 20)
        assert.is_true(tonumber(files.read("/proc/" .. host.pid .. "/limits"):match("Max open files +(%d+)")) > 256)
    end)
end)
