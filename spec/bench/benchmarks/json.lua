local measure = require("spec.bench.measure")
local process = require("spec.support.process")
local project = require("spec.support.project")

-- Runs under moontail and under plain Lua; a line that sets `json` comes first.
local WORK = [[
    local count = tonumber(arg[2])
    local row = { id = 1234567, customer_id = 4321, status = "shipped", total = 310.25, quantity = 3, paid = true,
        created_at = "2024-02-03T10:00:00.5Z", note = 'a "quoted" word', tags = { "a", "b" } }
    local call, input = json[ arg[1] ], arg[1] == "encode" and row or json.encode(row)
    assert(json.decode(json.encode(row)).note == row.note)
    for _ = 1, count do
        call(input)
    end
]]

return {
    about = "The json module, on a row of nine fields",
    run = function(bench)
        local count = bench:size(1000000)
        local app = project.new({}, {
            ["ours.lua"] = 'local json = require("json")' .. WORK,
            ["theirs.lua"] = 'local json = require("cjson")' .. WORK,
        })
        for _, call in ipairs({ "encode", "decode" }) do
            local function contender(name, ...)
                local argv = process.argv(process.argv(...), call, count)
                return { name, function() return measure.command(argv, count, { cwd = app.dir }) end }
            end
            local results = bench:race(("%d calls of %s"):format(count, call), {
                contender("moontail", project.binary, "exec", "ours.lua"),
                contender("lua-cjson", "lua5.4", "theirs.lua"),
            })
            bench:note(("Rate of %s ÷ lua-cjson's"):format(call), results.moontail.rate / results["lua-cjson"].rate)
        end
    end,
}
