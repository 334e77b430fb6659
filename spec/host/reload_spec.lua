local project = require("spec.support.project")

local WATCHER = [[
    local config, env = ..., require("env")
    print("start " .. config.name)
    repeat require("time").sleep("5ms") until env.get("HOME")
    print("allowed " .. config.name)
    channel.new():receive()
]]

local function policy(resource)
    return project.policy("p", "allow", "env.get", resource)
end

local function watcher(name, label)
    local security, config = { policies = { "app:p" } }, { name = label or name }
    return { name = name, kind = "process.lua", source = name .. ".lua", config = config, security = security }
end

local function reload(app)
    return app:run({ "reload" }):succeed().stdout
end

local function starts(host)
    local names = {}
    for name in host:stop():succeed().stdout:gmatch("start (%S+)") do
        names[#names + 1] = name
    end
    table.sort(names)
    return table.concat(names, " ")
end

describe("reload", function()
    local app, host

    before_each(function()
        app = project.new({ policy("NONE"), watcher("a"), watcher("b", "${file:secret}") }, {
            ["a.lua"] = 'require("lib.shared")\n' .. WATCHER,
            ["b.lua"] = WATCHER,
            ["c.lua"] = WATCHER,
            ["lib/shared.lua"] = "",
            secret = "b",
        })
        host = app:start_host({ env = { HOME = "/" } }):wait_for("start", 2)
    end)

    it("adds, replaces and removes entries, and leaves the rest running", function()
        assert.equal("reloaded: 0 added, 0 replaced, 0 removed\n", reload(app))
        app:manifest({ watcher("c"), watcher("b", "b2"), watcher("a"), policy("NONE") })
        assert.equal("reloaded: 1 added, 1 replaced, 0 removed\n", reload(app))
        host:wait_for("start", 4)
        app:manifest({ watcher("a"), policy("NONE") })
        assert.equal("reloaded: 0 added, 0 replaced, 2 removed\n", reload(app))
        assert.equal(2, #app:run({ "status", "--json" }):json()[1].entries)
        assert.equal("a b b2 c", starts(host))
    end)

    it("notices a changed secret file, script or required file, also on SIGHUP", function()
        app:write("secret", "rotated\n")
        host:signal("sighup")
        host:wait_for("start rotated")
        app:write("b.lua", WATCHER .. "-- edited")
        reload(app)
        host:wait_for("start rotated", 2)
        app:write("lib/shared.lua", "-- edited")
        reload(app)
        assert.equal("a a b rotated rotated", starts(host:wait_for("start a", 2)))
    end)

    it("applies a changed policy without restarting scripts", function()
        app:manifest({ policy("HOME"), watcher("a"), watcher("b") })
        assert.equal("reloaded: 0 added, 1 replaced, 0 removed\n", reload(app))
        assert.equal("a b", starts(host:wait_for("allowed", 2)))
    end)

    it("changes nothing, and exits 2, for a bad manifest or a script that does not compile", function()
        app:write("c.lua", "x = = 1")
        for problem, manifest in pairs({
            ["unknown kind"] = { policy("HOME"), { name = "x", kind = "nope" } },
            ["c.lua:1:"] = { policy("HOME"), watcher("c") },
            ["not valid YAML"] = "entries: [}",
        }) do
            app:manifest(manifest)
            local run = app:run({ "reload" })
            assert.equal(2, run.code)
            assert.matches(problem, run.stderr)
        end
        app:manifest({ state_dir = "elsewhere", entries = {} })
        host:signal("sighup")
        host:wait_for("state_dir cannot change")
        assert.equal("a b", starts(host))
        assert.is_nil(host.stdout:find("allowed"))
    end)

    it("goes back to the last good manifest when an entry cannot be created", function()
        local server = { name = "web", kind = "http.server", listen = "127.0.0.1:99999" }
        app:manifest({ policy("NONE"), watcher("a"), watcher("c"), server })
        assert.equal(2, app:run({ "reload" }).code)
        local states = {}
        for i, entry in ipairs(app:run({ "status", "--json" }):json()[1].entries) do
            states[i] = entry.id .. " " .. entry.state
        end
        assert.same({ "app:p running", "app:a running", "app:b running" }, states)
        assert.equal("a b b", starts(host:wait_for("start b", 2)))
    end)

    it("takes many at once, and a stop in their midst", function()
        local clients = {}
        for i = 1, 6 do
            app:write("secret", "b" .. i)
            clients[i] = app:start({ "reload" })
            host:signal("sighup")
        end
        clients[1]:succeed()
        host:stop():succeed()
        for _, client in ipairs(clients) do
            assert.is_true(client:wait().code <= 1)
        end
    end)
end)
