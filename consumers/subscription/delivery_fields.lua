-- How batches go to a sink, or to the webhooks of a feed. consumer_policy_read in delivery.c reads these.
local schema = require("runtime.manifest.schema")

return {
    concurrency = schema.integer({
        doc = "How many batches may be out at once: 1. Each row's changes stay in order.",
        min = 1,
        max = 256,
    }),
    batch_size = schema.integer({
        doc = "The most events in a batch: 500, or 100 for a webhook. A connector may have its own default.",
        min = 1,
        max = 100000,
    }),
    batch_bytes = schema.size({
        doc = "The most bytes of rows in a batch: 1MiB. A larger event goes alone.",
        min = "1KiB",
        max = "1GiB",
    }),
    batch_wait = schema.duration({ doc = "How long a batch waits to fill: not at all.", max = "1h" }),
    dead_letter = schema.boolean({
        doc = "Whether an event that keeps failing alone is stored, so that other rows go on: false.",
    }),
}
