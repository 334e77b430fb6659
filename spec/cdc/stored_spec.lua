-- What each release stored must open whole. Each folder of stored/ is SQL dumps of one project's files.
local files = require("spec.support.files")
local postgres = require("spec.support.postgres")
local project = require("spec.support.project")
local release = require("spec.cdc.stored.release")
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

describe("the stores of release 0.2.0", function()
    local function stored(name)
        return files.read(release.path("0.2.0", name))
    end

    local function restored(...)
        local site = release.new("0.2.0")
        for _, name in ipairs({ "app.sql", "replica.sql", ... }) do
            site.app:sqlite(release.DATABASES[name]):sql("PRAGMA journal_mode = WAL;" .. stored(name))
        end
        site.replica:sql(stored("replica.postgres.sql"))
        return site
    end

    local function assert_goes_on(site)
        local host = site:start(0)
        site:await_rows(4)
        site.app:run({ "subscription", "redrive", "ext:picky" }, { env = site.env }):succeed()
        assert.same({ "4", "2" }, host:wait_lines(2))
        for _, id in ipairs({ "app:to_lite", "app:to_pg", "app:totals" }) do
            site.app:run({ "verify", id }, { env = site.env }):succeed()
        end
        assert.is_nil(host.stderr:lower():find("backfill"))

        local reader, unread = site:request("GET", "cdc/subscriptions")[1], {}
        for index, event in ipairs(site:request("GET", "cdc/events?subscription=" .. reader.id)) do
            unread[index] = event.itemId
        end
        assert.same({ "2", "picture", "photo", "3", "4" }, unread)
        assert.equal("https://example.com/hook", site:request("GET", "webhooks")[1].url)
    end

    it("let every kind of consumer go on from its checkpoint, with no backfill", function()
        assert_goes_on(restored("state.sql", "journal.sql"))
    end)

    it("do the same from Postgres", function()
        local site, store = restored(), postgres.database()
        store:sql(stored("store.sql"))
        site:use_store(store)
        assert_goes_on(site)
    end)

    it("keep a Postgres source's events, and its position", function()
        local site = release.new("0.2.0", "postgres.yaml")
        site.replica:sql("CREATE TABLE origin (id int PRIMARY KEY, price numeric(5, 2))")
        site.app:sqlite("journals/app:origin.db"):sql(stored("origin.sql"))
        -- Only a source that has a position can find a gap. Which one it finds depends on the server's identity.
        site:start():wait_for("there is a gap")
        local tail = site.app:start({ "tail", "app:origin", "--since", "2020-01-01T00:00:00Z" }, { env = site.env })
        assert.same({ id = 1, price = "9.90" }, tail:wait_json(1)[1].after)
    end)
end)
