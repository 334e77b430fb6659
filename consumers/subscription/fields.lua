-- The fields of every entry that runs subscriptions.
local schema = require("runtime.manifest.schema")

return {
    retry = schema.record({
        doc = "How a batch that fails is tried again.",
        fields = {
            initial_delay = schema.duration({
                doc = "The first wait, which doubles with each failure.",
                implied = "`1s`; `30s` on a feed",
                min = "1ms",
            }),
            max_delay = schema.duration({ doc = "The longest wait.", implied = "`60s`; `8m` on a feed", min = "1ms" }),
            attempts = schema.integer({
                doc = "The attempts in a round.",
                implied = "`5` with `dead_after`; else no limit",
                min = 1,
            }),
            dead_after = schema.integer({
                doc = "The failed rounds in a row that make the subscription `dead`; 0 is never.",
                implied = "`0`; `10` on a feed",
                min = 0,
            }),
        },
    }),
}
