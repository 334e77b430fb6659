-- These wait out real deadlines.
local has = require("spec.support.has")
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
        local app = project.new({
            { name = "db", kind = "db.sql.sqlite", file = "app.db" },
            { name = "src", kind = "db.cdc.sqlite", db_resource = "app:db", capture = "triggers", temporary = true },
        })
        local db = app:sqlite("app.db")
        db:sql("PRAGMA journal_mode = WAL; CREATE TABLE t (id int PRIMARY KEY)")
        local host = app:start_host()
        db:session():sql("BEGIN IMMEDIATE") -- the source needs this lock to remove its triggers
        app:manifest({})
        local reload = app:start({ "reload" })
        assert.equal(1, host:wait(180).code)
        has(host.stderr, "app:src: did not stop within 60 seconds")
        has(reload:wait().stderr, "the host went away")
    end)
end)
