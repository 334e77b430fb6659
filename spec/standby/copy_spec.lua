local feed = require("spec.feed.fixture")
local files = require("spec.support.files")
local fixture = require("spec.standby.fixture")
local http = require("spec.support.http")
local json = require("spec.support.json")
local postgres = require("spec.support.postgres")
local process = require("spec.support.process")
local project = require("spec.support.project")

local function set_store(app, url)
    app:write("moontail.yaml", json.encode(process.merged(json.decode(app:read("moontail.yaml")), { state_url = url })))
end

local function copy(app, ...)
    return app:run({ "state", "copy", ... })
end

describe("state copy", function()
    it("moves a directory into Postgres and back, with every cursor and checkpoint", function()
        local pair = fixture.new({ lease = "1m" })
        local node = pair:prepare()
        local function run_with(url)
            set_store(node.app, url)
            pair:write(3)
            pair:await_delivery(node:start())
            pair:verify()
            local previous = pair.cursors[#pair.cursors - 1]
            local tail = node.app:start({ "tail", "changes", "--ops", "insert", "--after", previous })
            assert.equal(pair.cursors[#pair.cursors], tail:wait_json(1)[1].cursor)
            tail:stop()
            node.host:stop():succeed()
            assert.not_matches(" warn ", node.host.stderr)
            set_store(node.app, pair.store.url)
        end
        set_store(node.app, json.null)
        pair:await_delivery(node:start())
        node.host:stop():succeed()
        run_with(json.null)

        assert.matches("bring them along with `moontail state copy`", node.app:run({ "run" }).stderr)
        assert.matches("has no state to copy", copy(node.app, "--to", "directory").stderr)
        assert.matches("1 journal to state_url", copy(node.app):succeed().stdout)
        assert.matches("add %-%-replace", copy(node.app).stderr)
        copy(node.app, "--replace"):succeed()
        run_with(pair.store.url)

        assert.matches("add %-%-replace", copy(node.app, "--to", "directory").stderr)
        copy(node.app, "--to", "directory", "--replace"):succeed()
        run_with(json.null)
        set_store(node.app, json.null)
        local tail = node:start().app:start({ "tail", "changes", "--ops", "insert", "--after", pair.cursors[1] })
        for i, event in ipairs(tail:wait_json(#pair.cursors - 1)) do
            assert.equal(pair.cursors[i + 1], event.cursor)
        end
    end)

    it("keeps webhooks, and text that is not ASCII", function()
        local shop = feed.start({ engine = "postgres", feed = { allow_private = "127.0.0.1/32" } })
        local receiver, store = http.receiver(), postgres.database()
        local hook = shop.api:hook(receiver, { name = "Zoë's 🌙" })
        for number, place in ipairs({ "postgres", "directory" }) do
            shop.host:stop():succeed()
            set_store(shop.app, store.url)
            copy(shop.app, "--to", place, "--replace"):succeed()
            set_store(shop.app, place == "postgres" and store.url or json.null)
            shop.host = shop.app:start_host()
            assert.equal(hook.name, shop.api:await(hook.id, "active").name)
            shop:sql(("INSERT INTO posts (id) VALUES (%d)"):format(number))
            receiver:wait_for(number)
        end
    end)

    it("takes what 0.1.0 stored, and gives it back", function()
        local stored = files.root .. "/spec/cdc/stored/0.1.0/"
        local manifest = files.read(stored .. "moontail.yaml")
        local app = project.new(manifest .. "state_url: " .. postgres.database().url .. "\n")
        app:write("journals/.keep", "")
        app:write("print.lua", "return { handler = function() end }")
        app:sqlite("app.db"):sql(files.read(stored .. "app.sql"))
        app:sqlite("state.db"):sql(files.read(stored .. "state.sql"))
        app:sqlite("journals/app:src.db"):sql(files.read(stored .. "journal.sql"))
        copy(app):succeed()
        local host = app:start_host()
        assert.equal("active", app:subscription("ext:out").state)
        assert.matches("c0d9d8b4", app:run({ "subscription", "deliveries", "ext:out", "--json" }):succeed().stdout)
        assert.not_matches(" error ", host.stderr)
        host:stop():succeed()

        local function cursors()
            local tail, list = app:start({ "tail", "app:src", "--after", "c0d9d8b4-0000000000000001" }), {}
            for i, change in ipairs(tail:wait_json(3)) do
                list[i] = change.cursor
            end
            tail:stop():succeed()
            return list
        end
        local in_postgres = cursors()
        assert.equal("c0d9d8b4-0000000000000003", in_postgres[2])
        copy(app, "--to", "directory", "--replace"):succeed()
        app:write("moontail.yaml", manifest)
        assert.same(in_postgres, cursors())
        app:start_host()
        assert.equal("active", app:subscription("ext:out").state)
    end)

    it("leaves a copy that failed unusable until it is made again", function()
        local pair = fixture.new({ lease = "1m" })
        local node = pair:prepare()
        set_store(node.app, json.null)
        pair:await_delivery(node:start())
        node.host:stop():succeed()
        set_store(node.app, pair.store.url)
        local state = node.app:read(".moontail/state.db")
        node.app:write(".moontail/state.db", ("x"):rep(4096))
        assert.matches("is damaged", copy(node.app).stderr)
        assert.matches("was interrupted", pair:prepare().app:run({ "run" }).stderr)
        node.app:write(".moontail/state.db", state)
        copy(node.app):succeed()
        pair:await_delivery(pair:add())
        pair:verify()
    end)
end)
