-- Each container has process ids of its own, so they say nothing about a `tail` in another.
local process = require("spec.support.process")
local project = require("spec.support.project")

local TAIL = { "tail", "./app.db", "--yes" }
local CONTAINER = { "unshare", "--user", "--map-root-user", "--pid", "--fork", "--kill-child" }

describe("a tail of a SQLite file", function()
    local app, db

    before_each(function()
        app = project.new()
        db = app:sqlite("app.db")
        db:sql("PRAGMA journal_mode = WAL; CREATE TABLE t (id int PRIMARY KEY)")
    end)

    local function in_container()
        local options = { cwd = app.dir, stop_signal = "sigkill", env = { TMPDIR = app.dir } }
        return process.start(process.argv(CONTAINER, project.binary, TAIL), options):wait_for("listening")
    end

    local function outboxes()
        return db:value("SELECT count(*) FROM sqlite_schema WHERE type = 'table' AND name GLOB '*moontail_outbox*'")
    end

    it("keeps its triggers when another starts in a container", function()
        local outside = app:start(TAIL):wait_for("listening")
        local inside = in_container()
        assert.equal(2, outboxes())
        db:sql("INSERT INTO t VALUES (1)")
        assert.same({ 1, 1 }, { outside:wait_json(1)[1].after.id, inside:wait_json(1)[1].after.id })
    end)

    it("removes the triggers of one that was killed in a container", function()
        in_container():kill()
        app:start(TAIL):wait_for("listening"):stop()
        assert.equal(0, outboxes())
    end)
end)
