-- A sink that only counts. With `delay` each call takes that long, and with `latency` it prints each row's age.
-- With `refuses`, a batch fails if it has a row whose id is a multiple of that.
local time = require("time")
local tally

return {
    init = function(ctx) tally = require("tally")(ctx.config.count) end,
    handler = function(events, ctx)
        local latency = ctx.config.latency
        if ctx.config.delay then
            time.sleep(ctx.config.delay)
        end
        for index = 1, ctx.config.refuses and #events or 0 do
            assert(events[index].after.id % ctx.config.refuses > 0, "refused")
        end
        for index = 1, #events do
            if latency then
                print("latency " .. time.now():unix_nano() // 1000 - events[index].after.id)
            end
            tally(events[index])
        end
    end,
}
