local http = require("spec.support.http")
local project = require("spec.support.project")

local policy = project.policy

local function script(name, policies, modules)
    local security = { policies = policies }
    return { name = name, kind = "process.lua", source = "s.lua", security = security, modules = modules }
end

describe("exec", function()
    it("gives the script its arguments, and starts none of the manifest's scripts", function()
        local app = project.new({ script("s") }, { ["s.lua"] = "this does not even compile" })
        local run = app:exec('print(#arg, table.concat(arg, "|"), select("#", ...))', {
            args = { "a b", "--unknown", "--", "--as", "" },
        })
        assert.equal("4\ta b|--unknown|--as|\t4\n", run.stdout)
        assert.equal("", run.stderr)
    end)

    it("exits 1 with the place of what the script raised", function()
        local run = project.new():try_exec('print("before")\nerror("broken")')
        assert.same({ 1, "before\n" }, { run.code, run.stdout })
        assert.matches("^moontail: script_1.lua:2: broken\n", run.stderr)
        assert.equal(1, project.new():try_exec("x = = 1").code)
    end)

    it("exits 2 for a script that is not there", function()
        assert.equal(2, project.new():run({ "exec", "nope.lua" }).code)
    end)

    it("stops quietly when its output is closed", function()
        local run = project.new():start_exec('while true do print("line") end'):wait_for("line")
        run:close_output()
        assert.equal("", run:succeed().stderr)
    end)
end)

describe("permissions", function()
    local PROBE = [[
        for _, name in ipairs({ "APP_A", "APP_SECRET", "APP", "X_APP_A", "A?" , "AB" }) do
            local _, failure = require("env").get(name)
            if not errors.is(failure, errors.PERMISSION_DENIED) then print(name) end
        end
    ]]
    local app

    before_each(function()
        app = project.new({
            policy("some", "allow", "env.*", { "APP_*", "A?" }),
            policy("other", "allow", "db.get", "*"),
            policy("secrets", "deny", "*", "*SECRET"),
            policy("web", "allow", "http_client.request", "*"),
            policy("not_here", "deny", "http_client.request", "HTTP://127.0.0.1:*/"),
            script("none"),
            script("allowed", { "some", "app:other" }),
            script("denied", { "app:secrets", "app:some" }),
            script("narrow", { "some" }, { "json" }),
            script("fetcher", { "web", "not_here" }),
        })
    end)

    local function readable(entry)
        return table.concat(app:exec(PROBE, { as = entry }):lines(), " ")
    end

    it("are all given to exec, and none to an entry without policies", function()
        assert.equal("APP_A APP_SECRET APP X_APP_A A? AB", readable(nil))
        assert.equal("", readable("app:none"))
    end)

    it("match whole names, with * as the only wildcard, and a deny wins", function()
        assert.equal("APP_A APP_SECRET A?", readable("app:allowed"))
        assert.equal("APP_A A?", readable("denied"))
    end)

    it("hold for a URL however it is written, and refuse one with a path", function()
        local url = http.receiver().url
        local fetch = "print(select(2, require('http_client').get(arg[1])):kind() == errors.PERMISSION_DENIED)"
        assert.equal("true\n", app:exec(fetch, { as = "fetcher", args = { url } }).stdout)
        app:manifest({ policy("p", "deny", "*", "https://example.com/admin/*") })
        assert.matches("remove the path", app:run({ "check" }).stderr)
    end)

    it("denies an entry by its name alone, and refuses to deny one that does not exist", function()
        local function deny(resource)
            app:manifest({
                { name = "ledger", kind = "db.sql.sqlite", file = ":memory:" },
                policy("all", "allow", "*", "*"),
                policy("hide", "deny", "db.get", resource),
                script("limited", { "all", "hide" }),
            })
            return app:try_exec("assert(require('sql').get('app:ledger'))", { as = "limited" }).stderr
        end
        assert.matches("permission denied", deny("ledger"))
        assert.matches('names no entry; did you mean "app:ledger"?', deny("app:legder"), 1, true)
    end)

    it("include the entry's modules, also when --as follows the script", function()
        app:write("probe.lua", PROBE)
        assert.matches("module 'env' is not allowed", app:run({ "exec", "probe.lua", "--as", "narrow" }).stderr)
    end)

    it("are not taken from an entry that is missing or has no script", function()
        local missing = app:try_exec("", { as = "app:alowed" })
        assert.equal(2, missing.code)
        assert.matches('did you mean "app:allowed"', missing.stderr)
        assert.matches("runs no script", app:try_exec("", { as = "app:some" }).stderr)
    end)
end)
