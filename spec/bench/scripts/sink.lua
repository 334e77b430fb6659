-- A sink that only counts.
local tally

return {
    init = function(ctx) tally = require("tally")(ctx.config.count) end,
    handler = function(events)
        for index = 1, #events do
            tally(events[index])
        end
    end,
}
