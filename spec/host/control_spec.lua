-- A command's output on its way from a host, with `tail` as the command.
local cleanup = require("spec.support.cleanup")
local process = require("spec.support.process")
local project = require("spec.support.project")
local uv = require("luv")
local wait = require("spec.support.wait")

local ROWS = 40000
local TAIL = { "tail", "app:changes", "--snapshot" }

local function project_with_rows()
    local app = project.new({
        { name = "db", kind = "db.sql.sqlite", file = "app.db" },
        { name = "changes", kind = "db.cdc.sqlite", db_resource = "app:db" },
    })
    app:sqlite("app.db"):sql(([[CREATE TABLE t (id INTEGER PRIMARY KEY, body);
        INSERT INTO t SELECT value, zeroblob(500) FROM generate_series(1, %d)]]):format(ROWS))
    return app
end

local function tail_into(app, reader, options)
    local pipeline = 'set -o pipefail; "$0" "$@" | { ' .. reader .. "; }"
    return process.start(process.argv("bash", "-c", pipeline, project.binary, TAIL),
        process.merged({ cwd = app.dir }, options))
end

for _, beside_host in ipairs({ true, false }) do
    describe(beside_host and "a command beside a host" or "a command that is its own host", function()
        local app

        before_each(function()
            app = project_with_rows()
            if beside_host then
                app:start_host()
            end
        end)

        it("waits for a reader that stalls, loses nothing, and ends quietly when that leaves", function()
            process.output({ "mkfifo", app:path("go") })
            local reader = ("read -r first; echo stalled; read -r < go; head -n %d | wc -l"):format(ROWS - 1)
            local run = tail_into(app, reader):wait_for("stalled")
            local status = app:run({ "status", "--json" }):succeed():json()[1]
            assert.is_true(status.entries[2].snapshots[1].rows < ROWS)
            process.output({ "sh", "-c", "echo > go" }, { cwd = app.dir })
            assert.same({ "stalled", tostring(ROWS - 1) }, run:succeed():lines())
            assert.is_nil(run.stderr:find("moontail:"))
        end)

        it("exits 0 on SIGINT, after a whole line", function()
            local run = app:start(TAIL):wait_for("}\n"):stop("sigint"):succeed()
            assert.equal("}\n", run.stdout:sub(-2))
        end)

        it("fails when its output cannot be written", function()
            local run = process.run(process.argv("sh", "-c", '"$0" "$@" > /dev/full', project.binary, TAIL), {
                cwd = app.dir,
            })
            assert.equal(1, run.code)
            assert.matches("No space left", run.stderr)
        end)
    end)
end

describe("a host", function()
    -- Sends the start of a request, and counts in `closed` when the host hangs up.
    local function leave_unfinished(app, bytes, closed)
        local pipe = uv.new_pipe()
        cleanup.defer(function() pipe:close() end)
        pipe:connect(app:path(".moontail/control.sock"), function(problem)
            assert(not problem, problem)
            pipe:write("Q" .. string.pack(">I4", bytes + 1) .. (" "):rep(bytes))
            pipe:read_start(function() closed.count = closed.count + 1 end)
        end)
    end

    it("holds only so much of unfinished requests, and only for so long #release", function()
        local app, closed = project.new({}), { count = 0 }
        local host = app:start_host()
        for _ = 1, 100 do
            leave_unfinished(app, 1000000, closed)
        end
        wait.event(function() return closed.count >= 80 end, "most to be closed")
        app:run({ "status" }):succeed()
        assert.is_true(host:peak_memory() < 64 << 20)
        wait.event(function() return closed.count == 100 end, "the others to be closed")
    end)

    it("stops although a client has stalled, and tells the clients that listen", function()
        local app = project_with_rows()
        local host = app:start_host()
        local listening = app:start({ "tail", "app:changes" }):wait_for("listening")
        local stalled = app:start(TAIL):wait_for("}\n")
        stalled:signal("sigstop")
        host:stop():succeed()
        stalled:signal("sigcont")
        assert.same({ 1, 1 }, { stalled:wait().code, listening:wait().code })
        assert.matches("the host is stopping", listening.stderr)
    end)
end)
