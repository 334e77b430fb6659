-- A sink that only counts. With `delay` each call takes that long, and with `latency` it prints each row's age.
local time = require("time")
local tally

return {
    init = function(ctx) tally = require("tally")(ctx.config.count) end,
    handler = function(events, ctx)
        local latency = ctx.config.latency
        if ctx.config.delay then
            time.sleep(ctx.config.delay)
        end
        for index = 1, #events do
            if latency then
                print("latency " .. time.now():unix_nano() // 1000 - events[index].after.id)
            end
            tally(events[index])
        end
    end,
}
