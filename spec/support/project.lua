-- A user's project in a temporary folder, and the moontail binary run in it.
--
--   local app = project.new({ { name = "db", kind = "db.sql.sqlite", file = "app.db" } })
--   assert.equal("2\n", app:exec("print(1 + 1)").stdout)
--   local host = app:start_host()
--
--   project.new([manifest], [files])  files maps names to texts
--   project.policy(name, effect, actions, resources)   an entry of kind security.policy
--   project.checked                   whether this is the build with fault points
--   project.release                   whether this is the build with no sanitizer
--   project.portable                  whether this is the image's binary, with its own libraries
--   app.dir  app:path(name)  app:write(name, text)  app:read(name)
--   app:manifest(manifest)            writes moontail.yaml: YAML text, or a table, or a list of
--                                     entries (in the namespace "app")
--                                     With MOONTAIL_STORE=postgres, one that is not text gets a state_url
--   app:sqlite(name)                  see sqlite.lua
--   app:entry(id)  app:subscription(id)   that one in the running host's `status --json`, or nil
--
-- These return a Process and take its options (see process.lua), and also `fault`, such as
-- "name:kill:3", for a test tagged #faults:
--
--   app:run(args)          a finished command, whatever its code: app:run({ "status", "--json" })
--   app:start(args)        a running command
--   app:exec(source)       a finished `moontail exec` of this Lua; raises unless it exits 0
--   app:try_exec(source)   the same, whatever its code
--   app:start_exec(source) the same, running. Options: args (the script's), as (an entry)
--   app:start_host()       a running `moontail run` that has logged "host ready". Option: args
--
-- app:start_on_terminal(text) runs `moontail TEXT` through a shell on a colour terminal, whose screen
-- is .stdout and whose keyboard is :write.
--
-- A crash or a sanitizer's report fails the test. What still runs when the test ends gets SIGTERM,
-- and a host must then exit 0. host:restart() drops `fault`, and waits until the new host is ready.
local cleanup = require("spec.support.cleanup")
local files = require("spec.support.files")
local json = require("spec.support.json")
local postgres = require("spec.support.postgres")
local process = require("spec.support.process")
local sqlite = require("spec.support.sqlite")

local project = { binary = os.getenv("MOONTAIL_BIN") or files.root .. "/build/moontail" }
project.checked = project.binary:find("/checked/moontail$") ~= nil
project.release = not project.checked and not project.binary:find("/threads/moontail$")
project.portable = project.binary:find("/image/moontail$") ~= nil

local SANITIZER_CODE = 99
local CRASH_CODES = { [SANITIZER_CODE] = true, [132] = true, [134] = true, [135] = true, [136] = true, [139] = true }

local Project = {}
Project.__index = Project

function project.new(manifest, contents)
    local self = setmetatable({ dir = files.temporary_folder(), scripts = 0 }, Project)
    self:manifest(manifest or {})
    for name, text in pairs(contents or {}) do
        self:write(name, text)
    end
    return self
end

function project.policy(name, effect, actions, resources)
    local rule = { effect = effect, actions = actions, resources = resources }
    return { name = name, kind = "security.policy", policy = rule }
end

function Project:path(name)
    return self.dir .. "/" .. name
end

function Project:write(name, text)
    files.write(self:path(name), text)
end

function Project:read(name)
    return files.read(self:path(name))
end

function Project:manifest(manifest)
    if type(manifest) == "table" then
        self.store = self.store or os.getenv("MOONTAIL_STORE") == "postgres" and postgres.database() or nil
        local top = { namespace = "app", state_url = self.store and self.store.url }
        manifest = json.encode(process.merged(top, manifest.entries and manifest or {
            entries = manifest,
        }))
    end
    self:write("moontail.yaml", manifest)
end

function Project:sqlite(name)
    return sqlite.open(self:path(name))
end

local function reject_crash(child)
    if CRASH_CODES[child.code] or child.stderr:find("ERROR: %a+Sanitizer") then
        error("crashed: " .. child:describe(), 0)
    end
end

local function launch(argv, options)
    local env = process.merged({
        ASAN_OPTIONS = "exitcode=" .. SANITIZER_CODE,
        TSAN_OPTIONS = ("halt_on_error=1:exitcode=%d:suppressions=%s/spec/support/races.supp")
            :format(SANITIZER_CODE, files.root),
        UBSAN_OPTIONS = "print_stacktrace=1:exitcode=" .. SANITIZER_CODE,
        MOONTAIL_FAULT = options.fault,
    }, options.env)
    local child = process.start(argv, process.merged(options, { env = env }))
    child.options = process.merged(options, { fault = false })
    if options.host then
        cleanup.defer(function()
            if not child.code and not cleanup.failed then
                child:signal("sigcont")
                child:stop():succeed()
            end
        end)
        child:wait_for("host ready")
    end
    return child
end

function Project:start(args, options)
    return launch(process.argv(project.binary, args), process.merged({
        name = table.concat(process.argv("moontail", args), " "),
        cwd = self.dir,
        stop_signal = "sigterm",
        on_exit = reject_crash,
        launch = launch,
    }, options))
end

function Project:run(args, options)
    return self:start(args, options):wait()
end

local function in_status(self, list, id)
    for _, item in ipairs(self:run({ "status", "--json" }):succeed():json()[1][list]) do
        if item.id == id then
            return item
        end
    end
end

function Project:entry(id)
    return in_status(self, "entries", id)
end

function Project:subscription(id)
    return in_status(self, "subscriptions", id)
end

function Project:start_exec(source, options)
    options = options or {}
    self.scripts = self.scripts + 1
    local name = ("script_%d.lua"):format(self.scripts)
    self:write(name, source)
    return self:start(process.argv("exec", options.as and { "--as", options.as } or {}, name, options.args), options)
end

function Project:try_exec(source, options)
    return self:start_exec(source, options):wait()
end

function Project:exec(source, options)
    return self:start_exec(source, options):succeed()
end

function Project:start_host(options)
    return self:start(process.argv("run", options and options.args), process.merged({ host = true }, options))
end

function Project:start_on_terminal(text)
    return process.start({ "script", "-qefc", 'exec "$MOONTAIL" ' .. text, "/dev/null" }, {
        cwd = self.dir,
        env = { MOONTAIL = project.binary, SHELL = "/bin/sh", TERM = "xterm", NO_COLOR = false },
        input = true,
    })
end

return project
