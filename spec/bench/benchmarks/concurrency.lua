local backlog = require("spec.bench.backlog")
local shapes = require("spec.bench.shapes")
local sinks = require("spec.bench.sinks")

local CALLS = 100 -- for each lane

return {
    about = "A sink whose every call takes 50 ms, with one lane and with 32",
    run = function(bench)
        for _, batch_size in ipairs({ 1, 100 }) do
            local function contender(lanes)
                local log = backlog.new(shapes.orders(), bench:size(CALLS, 10) * lanes * batch_size)
                return { "concurrency: " .. lanes, function()
                    local config = { count = log.expected.count, delay = "50ms" }
                    return sinks.count(log, { concurrency = lanes, batch_size = batch_size, config = config },
                        function(sink) return log:project({ sink }) end)
                end }
            end
            local results = bench:race("batches of " .. batch_size, { contender(1), contender(32) })
            bench:at_least(("Rate ÷ one lane's, in batches of %d"):format(batch_size),
                results["concurrency: 32"].rate / results["concurrency: 1"].rate, 25)
        end
    end,
}
