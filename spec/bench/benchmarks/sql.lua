local backlog = require("spec.bench.backlog")
local measure = require("spec.bench.measure")
local process = require("spec.support.process")
local project = require("spec.support.project")
local shapes = require("spec.bench.shapes")

local SCAN = [[
    local db, rows = assert(require("sql").get("app:db")), tonumber(arg[1])
    require("timed")(rows, function()
        local checksum = 0
        for first = 1, rows, 10000 do
            local page = assert(db:query("SELECT * FROM orders WHERE id >= $1 AND id < $1 + 10000", { first }))
            for _, row in ipairs(page) do
                checksum = checksum + row.id + #row.note
            end
        end
        return checksum
    end)
]]

local LOOK_UP = [[
    local db, count = assert(require("sql").get("app:db")), tonumber(arg[1])
    require("timed")(count, function()
        for _ = 1, count do
            assert(#assert(db:query("SELECT * FROM orders WHERE id = $1", { 1 })) == 1)
        end
    end)
]]

return {
    about = "Postgres queries through the sql module",
    run = function(bench)
        local log, count = backlog.new(shapes.orders(), bench:size(1000000)), bench:size(50000)
        log.db:sql("VACUUM (FREEZE, ANALYZE) orders")
        local app = project.new({ { name = "db", kind = "db.sql.postgres", url = log.url } }, {
            ["timed.lua"] = backlog.script("timed"),
            ["look_up.sql"] = "\\set id 1\nSELECT * FROM orders WHERE id = :id;\n",
        })

        local function compare(label, script, expected, peer, argv)
            local results = bench:race(expected.count .. " " .. label, {
                { "moontail", function()
                    return measure.consumer(app:start_exec(script, { args = { expected.count } }), expected)
                end },
                { peer, function() return measure.command(argv, expected.count, { cwd = app.dir }) end },
            })
            bench:note(("Rate of %s ÷ %s's"):format(label, peer), results.moontail.rate / results[peer].rate)
        end
        compare("rows", SCAN, log.expected, "psql", process.argv(log.db:psql(), "-o/dev/null", "-cTABLE orders"))
        compare("look-ups", LOOK_UP, { count = count }, "pgbench",
            { log.db.server:program("pgbench"), "-n", "-Mprepared", "-flook_up.sql", "-t", count, log.url })
    end,
}
