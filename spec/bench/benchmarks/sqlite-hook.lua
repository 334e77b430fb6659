local backlog = require("spec.bench.backlog")
local measure = require("spec.bench.measure")
local writes = require("spec.bench.writes")

local SCRIPT = [[
    local rows, batch = tonumber(arg[1]), tonumber(arg[2])
    local insert = assert(assert(require("sql").get("app:db")):prepare(arg[3]))
    require("timed")(rows, function()
        for first = 1, rows, batch do
            assert(insert:execute({ first, first + batch - 1 }))
        end
    end)
]]

local function write(capture, rows, batch)
    local app, db = writes.project(capture)
    app:write("timed.lua", backlog.script("timed"))
    local writer = app:start_exec(SCRIPT, { args = { rows, batch, writes.INSERT } })
    local figures = measure.consumer(writer, { count = rows })
    assert(db:value("SELECT count(*) FROM orders") == rows)
    if capture then
        local start = app:entry("app:changes").earliest_cursor
        writer:stop()
        writes.verify(backlog.start_stream(app, "app:changes", rows, { after = start }), db, rows)
    end
    return figures
end

return {
    about = "SQLite writes through the sql module, with capture: hook",
    run = function(bench) writes.compare(bench, "hook", write, { bulk = 1.7, single = 1.7 }) end,
}
