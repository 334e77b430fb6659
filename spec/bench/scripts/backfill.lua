-- A sink that counts a backfill's rows, and reports as spec/bench/measure.lua describes. It also
-- prints the greatest id of each batch of rows, and the age of each live insert.
local time = require("time")
local tally, ages

return {
    init = function(ctx) tally, ages = require("tally")(ctx.config.count), {} end,
    sweeps = true,
    snapshot_end = function() print(table.concat(ages, "\n") .. "\nended") end,
    handler = function(events, ctx)
        for index = 1, #events do
            local event = events[index]
            if event.op ~= "snapshot" then
                ages[#ages + 1] = "latency " .. time.now():unix_nano() // 1000 - event.after.id
            elseif event.after.id <= ctx.config.count then
                tally(event)
            end
        end
        if ctx.config.prints_ids then
            print(("ids %d %d"):format(events[1].after.id, events[#events].after.id))
        end
    end,
}
