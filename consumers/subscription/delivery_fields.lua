-- How batches go to a sink, or to the webhooks of a feed. consumer_policy_read in delivery.c reads these.
local schema = require("runtime.manifest.schema")

return {
    concurrency = schema.integer({
        doc = "How many batches may be out at once. Each row's changes stay in order.",
        implied = "`1`",
        min = 1,
        max = 256,
    }),
    batch_size = schema.integer({
        doc = "The most events in a batch.",
        implied = "`500`; `100` for a webhook",
        min = 1,
        max = 100000,
    }),
    batch_bytes = schema.size({
        doc = "The most bytes of rows in a batch. A larger event goes alone.",
        implied = "`1MiB`",
        min = "1KiB",
        max = "1GiB",
    }),
    batch_wait = schema.duration({ doc = "How long a batch waits to fill.", implied = "`0`", max = "1h" }),
    dead_letter = schema.boolean({
        doc = "Whether an event that keeps failing is set aside, so that other rows go on.",
        implied = "`false`",
    }),
}
