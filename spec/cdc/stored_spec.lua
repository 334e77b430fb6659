-- What each release stored must open whole. Each folder of stored/ is SQL dumps of one project's files.
local files = require("spec.support.files")
local project = require("spec.support.project")
local wait = require("spec.support.wait")

local PRINT = [[return { handler = function(events)
    for _, change in ipairs(events) do print(require("json").encode(change)) end
end }]]

describe("the stores of release 0.1.0", function()
    local function restored()
        local function stored(name)
            return files.read(files.root .. "/spec/cdc/stored/0.1.0/" .. name)
        end
        local app = project.new(stored("moontail.yaml"), { ["print.lua"] = PRINT, ["journals/.keep"] = "" })
        app:sqlite("app.db"):sql(stored("app.sql"))
        app:sqlite("state.db"):sql(stored("state.sql"))
        app:sqlite("journals/app:src.db"):sql(stored("journal.sql"))
        return app
    end

    it("keep their cursors, which sort before new ones", function()
        local app = restored()
        local changes = app:start({ "tail", "app:src", "--after", "c0d9d8b4-0000000000000001" }):wait_json(3)
        assert.equal("c0d9d8b4-0000000000000003", changes[2].cursor)
        assert.is_true(changes[2].cursor < changes[3].cursor)
    end)

    it("expire although a wrong clock has stamped a chunk far ahead", function()
        local app = restored()
        app:sqlite("journals/app:src.db"):sql("UPDATE chunks SET stored_time = stored_time * 2 WHERE last_sequence = 1")
        app:write("moontail.yaml", (app:read("moontail.yaml"):gsub("capture: triggers", "%0, retention: 100ms")))
        app:start_host()
        wait.eventually(function()
            local source = app:entry("app:src")
            return source.earliest_cursor == source.latest_cursor
        end)
    end)

    it("give a sink the rest of the journal and the outbox, from its checkpoint", function()
        local app = restored()
        local changes = app:start_host():wait_json(3)
        local blob = { id = 1, value = "AP8=", secret = "[masked]" }
        assert.same({ id = 1, value = 9007199254740993, secret = "[masked]" }, changes[1].before)
        assert.same({ "update", blob }, { changes[1].op, changes[1].after })
        assert.same({ "delete", blob }, { changes[2].op, changes[2].before })
        assert.same({ "insert", 0.1 }, { changes[3].op, changes[3].after.value })
    end)
end)
