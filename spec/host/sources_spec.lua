-- The host's commands and lifecycle, with real databases and sources under them.
local files = require("spec.support.files")
local http = require("spec.support.http")
local postgres = require("spec.support.postgres")
local process = require("spec.support.process")
local project = require("spec.support.project")
local tcp = require("spec.support.tcp")

local DATABASE = { name = "db", kind = "db.sql.sqlite", file = "app.db" }
local SOURCE = { name = "changes", kind = "db.cdc.sqlite", db_resource = "app:db" }
local EVERYTHING = project.policy("all", "allow", "*", "*")
local SCRIPT = { name = "s", kind = "process.lua", source = "s.lua", security = { policies = "all" } }

local function postgres_source(url)
    return { name = "pg", kind = "db.cdc.postgres", url = url, slot_name = "host_spec", tables = { "public.t" } }
end

local function source_that_is_down()
    return postgres_source(("postgres://u:hunter2@127.0.0.1:%d/d"):format(tcp.free_port()))
end

describe("init", function()
    it("writes a project that passes check and runs as it is", function()
        local app = project.new()
        app:run({ "init", "-c", "new/shop/moontail.yaml" }):succeed()
        app:run({ "check", "-c", "new/shop/moontail.yaml" }):succeed()
        local written = files.list(app:path("new"))
        assert.same({ "main.lua", "moontail.yaml", "operator.token" },
            { (table.concat(written, " ")):match("shop/(%S+) .*shop/(%S+) .*shop/(%S+)$") })
        assert.equal("600\n", process.output({ "stat", "-c", "%a", written[3] }))
        local listen = "127.0.0.1:" .. tcp.free_port()
        app:write("new/shop/moontail.yaml", (app:read("new/shop/moontail.yaml"):gsub("127.0.0.1:8080", listen)))
        local lines = app:start_host({ args = { "-c", "new/shop/moontail.yaml" } }):wait_lines(2)
        assert.equal('update\tmain.notes\t{"id":1,"text":"hello, world"}', lines[2])
        local headers = { Authorization = "Bearer " .. app:read("new/shop/operator.token"):match("^(%x+)\n$") }
        local host = http.get("http://" .. listen .. "/api/v1/host", { headers = headers }).json.data
        assert.same({ "healthy", "app:changes" }, { host.verdict.health, host.sources[1].id })
    end)

    it("overwrites nothing, and leaves nothing when it refuses", function()
        local app = project.new("mine", { ["other/main.lua"] = "mine too" })
        assert.equal(1, app:run({ "init" }).code)
        assert.equal(1, app:run({ "init", "-c", "other/m.yaml" }).code)
        assert.same({ app:path("moontail.yaml"), app:path("other/main.lua") }, files.list(app.dir))
        assert.same({ "mine", "mine too" }, { app:read("moontail.yaml"), app:read("other/main.lua") })
    end)
end)

describe("a source", function()
    it("runs before scripts start, wherever it stands in the manifest", function()
        local app = project.new({ SCRIPT, EVERYTHING, SOURCE, DATABASE }, {
            ["s.lua"] = 'print(require("cdc").source("app:changes").state)',
        })
        assert.same({ "running" }, app:start_host():wait_lines(1))
    end)

    it("that is down fails exec and check, and holds up nothing in run", function()
        local app = project.new({ source_that_is_down(), EVERYTHING, SCRIPT }, { ["s.lua"] = 'print("started")' })
        local exec, check = app:try_exec('print("ran")'), app:run({ "check" })
        assert.same({ 1, "", 1 }, { exec.code, exec.stdout, check.code })
        assert.matches("app:pg cannot start: ", exec.stderr)
        assert.matches("^ok +app:all\nproblem +app:pg: .*\n.*1 problem, 0 warnings", check.stdout)
        local host = app:start_host():wait_for("started")
        local status = app:run({ "status" }):succeed()
        assert.matches("app:pg: error: ", status.stdout)
        assert.is_nil((exec.stderr .. check.stdout .. status.stdout .. host.stderr):find("hunter2"))
    end)

    it("is replaced with its database on a reload, under a new generation, while scripts run on", function()
        local app = project.new({ DATABASE, SOURCE, EVERYTHING, SCRIPT }, { ["s.lua"] = [[
            local last
            while true do
                local source = require("cdc").source("app:changes")
                if source.state == "running" and source.generation ~= last then
                    print(last and tonumber(source.generation) > tonumber(last))
                    last = source.generation
                end
                require("time").sleep("1ms")
            end
        ]] })
        local host = app:start_host():wait_for("nil")
        local changed = process.merged(DATABASE, { lifecycle = { restart = { max_attempts = 9 } } })
        app:manifest({ changed, SOURCE, EVERYTHING, SCRIPT })
        assert.equal("reloaded: 0 added, 2 replaced, 0 removed\n", app:run({ "reload" }):succeed().stdout)
        assert.same({ "nil", "true" }, host:wait_lines(2))
    end)

    it("shows a snapshot's progress in status, and in the log of a terminal", function()
        local app = project.new({ DATABASE, SOURCE, EVERYTHING, SCRIPT }, { ["s.lua"] = [[
            local rows = require("cdc").stream("app:changes", { snapshot = true }):channel()
            print(rows:receive().op)
            channel.new():receive()
        ]] })
        app:sqlite("app.db"):sql([[CREATE TABLE t (id INTEGER PRIMARY KEY, body);
            INSERT INTO t SELECT value, zeroblob(500) FROM generate_series(1, 20000)]])
        local terminal = app:start_on_terminal("run"):wait_for("app:changes: snapshot: ")
        assert.matches("app:changes: snapshot: %d+ rows", app:run({ "status" }):succeed().stdout)
        terminal:write("\3")
        terminal:succeed()
    end)
end)

describe("a command that confirms first", function()
    it("goes on only after a yes from a terminal", function()
        local app = project.new({ DATABASE, SOURCE })
        local function answer(text)
            local terminal = app:start_on_terminal("source drop changes"):wait_for("Go on? [y/N]")
            terminal:write(text)
            return terminal:wait().code
        end
        local unasked = app:run({ "source", "drop", "changes" })
        assert.matches("add --yes", unasked.stderr, 1, true)
        assert.same({ 2, 1 }, { unasked.code, answer("\n") })
        assert.is_nil(app:read("app.db"))
        assert.equal(0, answer("y\n"))
    end)
end)

describe("check", function()
    it("passes beside a running host, and prints only SQL with --sql", function()
        local db = postgres.database()
        db:sql("CREATE TABLE t (id int PRIMARY KEY)")
        local app = project.new({ postgres_source(db.url) })
        app:start_host()
        assert.matches("ok +app:pg", app:run({ "check" }):succeed().stdout)
        local sql = app:run({ "check", "--sql" }):succeed()
        assert.matches("ok +app:pg", sql.stderr)
        assert.matches("GRANT", sql.stdout)
    end)

    it("removes its temporary state, and what a killed command left", function()
        local app = project.new({}, {
            ["tmp/moontail-temporary-killed/lock"] = "1",
            ["tmp/moontail-temporary-killed/state.db"] = "",
            ["tmp/moontail-mine/lock"] = "1",
        })
        app:run({ "check" }, { env = { TMPDIR = app:path("tmp") } }):succeed()
        assert.same({ app:path("tmp/moontail-mine/lock") }, files.list(app:path("tmp")))
    end)
end)
