-- Real migration tools, on a captured file that has a mirror. Each history is a script in migrations/.
local files = require("spec.support.files")
local mirror = require("spec.sql.mirror")
local process = require("spec.support.process")
local vendor = require("spec.support.vendor")
local wait = require("spec.support.wait")

local function python(script)
    return { vendor.install("python-migrators") .. "/python", "-B", script }
end

local function node(script)
    local modules = vendor.install("node-migrators")
    return { "env", "NODE_PATH=" .. modules, ("PATH=%s/.bin:%s"):format(modules, os.getenv("PATH")), "node", script }
end

local TOOLS = {
    { name = "Django", argv = python, script = "with_django.py", steps = 9,
        write = "UPDATE shop_customer SET city = 'last'; UPDATE shop_purchase SET total = 0.5" },
    { name = "Alembic", argv = python, script = "with_alembic.py", steps = 6,
        write = "UPDATE users SET city = 'last'; UPDATE articles SET heading = 'last'" },
    { name = "sqlite-utils", argv = python, script = "with_sqlite_utils.py", steps = 3,
        write = "UPDATE files SET path = 'last'" },
    { name = "knex #conda", argv = node, script = "with_knex.js", steps = 5,
        write = "UPDATE users SET city = 'last'; UPDATE articles SET title = 'last'" },
    { name = "drizzle-kit #conda", argv = node, script = "with_drizzle.js", steps = 5,
        write = "UPDATE users SET city = 'last'; UPDATE posts SET title = 'last'" },
}

local function migrate(tool, rig, first, last)
    local argv = tool.argv(files.root .. "/spec/sqlite/migrations/" .. tool.script)
    process.run(process.argv(argv, rig.source.path, tostring(first), tostring(last)), { timeout = 300 }):succeed()
end

local function start(tool, mode)
    local rig = mirror.new("sqlite", "sqlite", {
        sql = "PRAGMA journal_mode = " .. mode,
        source = { tables = { "main.*" } },
    })
    migrate(tool, rig, 1, 1)
    return rig:start():await_equal()
end

local function finish(tool, rig)
    wait.eventually(function() return rig.source:try(tool.write).code == 0 end, "a write that succeeds")
    rig:await_equal()
end

for _, tool in ipairs(TOOLS) do
    describe("the migrations of " .. tool.name, function()
        for _, mode in ipairs({ "wal", "delete" }) do
            it("succeed beside the host, and the mirror ends equal, in mode " .. mode, function()
                local rig = start(tool, mode)
                migrate(tool, rig, 2, tool.steps)
                finish(tool, rig)
            end)
        end

        it("succeed while the host is down, and the mirror ends equal", function()
            local rig = start(tool, "wal")
            rig.host:stop():succeed()
            migrate(tool, rig, 2, tool.steps)
            finish(tool, rig:start())
        end)
    end)
end
