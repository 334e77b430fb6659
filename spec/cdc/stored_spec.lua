-- What each release stored must open whole. Each folder of stored/ is SQL dumps of one project's files.
local files = require("spec.support.files")
local project = require("spec.support.project")

local PRINT = [[return { handler = function(events)
    for _, change in ipairs(events) do print(require("json").encode(change)) end
end }]]

describe("the stores of release 0.1.0", function()
    it("give a sink the rest of the journal and the outbox, from its checkpoint", function()
        local function stored(name)
            return files.read(files.root .. "/spec/cdc/stored/0.1.0/" .. name)
        end
        local app = project.new(stored("moontail.yaml"), { ["print.lua"] = PRINT, ["journals/.keep"] = "" })
        app:sqlite("app.db"):sql(stored("app.sql"))
        app:sqlite("state.db"):sql(stored("state.sql"))
        app:sqlite("journals/app:src.db"):sql(stored("journal.sql"))

        local changes = app:start_host():wait_json(3)
        local blob = { id = 1, value = "AP8=", secret = "[masked]" }
        assert.same({ id = 1, value = 9007199254740993, secret = "[masked]" }, changes[1].before)
        assert.same({ "update", blob }, { changes[1].op, changes[1].after })
        assert.same({ "delete", blob }, { changes[2].op, changes[2].before })
        assert.same({ "insert", 0.1 }, { changes[3].op, changes[3].after.value })
    end)
end)
