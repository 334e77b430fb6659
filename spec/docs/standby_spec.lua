local manual = require("spec.docs.manual")
local project = require("spec.support.project")
local wait = require("spec.support.wait")

local PAGE = "docs/guides/standby.md"

describe("the guide to a standby", function()
    it("moves a host's state to Postgres, hands the lead over, and moves the state back", function()
        local manifest = manual.example(PAGE, "yaml")
        local local_manifest = manifest:gsub("state_url: .-\n", "")
        local db, first, options = manual.shop("CREATE TABLE users (id int PRIMARY KEY)", local_manifest)
        options.env.STATE_URL = db.url
        local function run(app, nth)
            return manual.run(app, manual.example(PAGE, "sh", nth), options)
        end
        local host = first:start_host(options)
        local cursor = first:entry("app:changes").latest_cursor
        host:stop():succeed()
        first:manifest(manifest)
        run(first, 2)

        local second = project.new(manifest)
        local leader, standby = first:start_host(options), second:start_host(options)
        assert.same({ '"role":"leader"\n', '"role":"standby"\n' }, { run(first, 1), run(second, 1) })
        db:sql("INSERT INTO users VALUES (1)")
        leader:stop():succeed()
        wait.eventually(function() return run(second, 1) == '"role":"leader"\n' end)
        local change = second:start({ "tail", "changes", "--after", cursor }):wait_json(1)[1]
        standby:stop():succeed()

        run(first, 3)
        first:manifest(local_manifest)
        local again = first:start({ "tail", "changes", "--after", cursor }, options):wait_json(1)[1]
        assert.same({ change.cursor, { id = 1 } }, { again.cursor, again.after })
    end)
end)
