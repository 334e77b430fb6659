-- These wait out real deadlines.
local has = require("spec.support.has")
local process = require("spec.support.process")
local project = require("spec.support.project")

describe("a wait that would never end #soak #release", function()
    it("fails a command whose host is suspended", function()
        local app = project.new()
        app:start_host():signal("sigstop")
        local status = app:start({ "status" }):wait(120)
        assert.equal(1, status.code)
        has(status.stderr, "the host has not answered")
    end)

    it("ends a host whose entry cannot stop, and not the commands that rightly wait", function()
        local source = { name = "src", kind = "db.cdc.postgres", slot_name = "s", tables = { "public.t" } }
        source.options = { service = "stuck" }
        local app = project.new({ source })
        -- Reading a pipe that nobody writes is like reading from a disk that has hung.
        process.output({ "mkfifo", app:path("services") })
        local host = app:start_host({ env = { PGSERVICEFILE = app:path("services") } })
        app:manifest({})
        local reload = app:start({ "reload" })
        assert.equal(1, host:wait(180).code)
        has(host.stderr, "app:src: did not stop within 60 seconds")
        has(reload:wait().stderr, "the host went away")
    end)
end)
