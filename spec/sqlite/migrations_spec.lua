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
    { name = "Alembic", argv = python, script = "with_alembic.py", steps = 5,
        write = "UPDATE users SET city = 'last'; UPDATE articles SET heading = 'last'" },
    { name = "sqlite-utils", argv = python, script = "with_sqlite_utils.py", steps = 3,
        write = "UPDATE files SET path = 'last'" },
    { name = "knex #conda", argv = node, script = "with_knex.js", steps = 5,
        write = "UPDATE users SET city = 'last'; UPDATE articles SET title = 'last'" },
    { name = "drizzle-kit #conda", argv = node, script = "with_drizzle.js", steps = 4,
        write = "UPDATE users SET city = 'last'; UPDATE posts SET title = 'last'" },
}

local function migrate(tool, rig, first, last)
    local argv = tool.argv(files.root .. "/spec/sqlite/migrations/" .. tool.script)
    process.run(process.argv(argv, rig.source.path, tostring(first), tostring(last)), { timeout = 300 }):succeed()
end

-- Every table's rows, whatever their order and that of the columns.
local function contents(db)
    local tables = {}
    for _, entry in ipairs(db:query([[SELECT name FROM pragma_table_list WHERE schema = 'main'
        AND name NOT GLOB '*moontail_*' AND name NOT GLOB 'sqlite_*']])) do
        tables[entry.name] = db:sql(db:sql(([[
            SELECT 'SELECT ' || group_concat(format('%%Q || quote("%%w")', name || '=', name)) || ' FROM "%s";'
            FROM (SELECT name FROM pragma_table_info('%s') ORDER BY name)]]):format(entry.name, entry.name)))
        local rows = {}
        for row in tables[entry.name]:gmatch("[^\n]+") do
            rows[#rows + 1] = row
        end
        table.sort(rows)
        tables[entry.name] = rows
    end
    return tables
end

local function await_equal(rig)
    local expected = contents(rig.source)
    wait.passes(function() assert.same(expected, contents(rig.replica)) end, "an equal mirror")
end

local function start(tool, mode)
    local rig = mirror.new("sqlite", "sqlite", { sql = "PRAGMA journal_mode = " .. mode, source = { tables = { "main.*" } } })
    migrate(tool, rig, 1, 1)
    await_equal(rig:start())
    return rig
end

local function finish(tool, rig)
    wait.eventually(function() return rig.source:try(tool.write).code == 0 end, "a write that succeeds")
    await_equal(rig)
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
