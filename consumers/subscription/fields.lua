-- The fields of every entry that runs subscriptions.
local schema = require("runtime.manifest.schema")

return {
    retry = schema.record({
        doc = "How a batch that fails is tried again.",
        fields = {
            initial_delay = schema.duration({
                doc = "The first wait, which doubles each time: 1s, or 30s from a feed.",
                min = "1ms",
            }),
            max_delay = schema.duration({ doc = "The longest wait: 60s, or 8m from a feed.", min = "1ms" }),
            attempts = schema.integer({ doc = "Attempts in a round: 5 if it can die, else no limit.", min = 1 }),
            dead_after = schema.integer({
                doc = "Exhausted rounds in a row that make it dead, or 0 for never: 0, or 10 from a feed.",
                min = 0,
            }),
        },
    }),
}
