local kafka = require("consumers.kafka.fields")
local schema = require("runtime.manifest.schema")

local OFFSETS = { why = "moontail commits an offset once its message is handled" }

local RESERVED = {
    ["group.id"] = { why = "use `group_id` on the sink or projection" },
    ["enable.auto.commit"] = OFFSETS,
    ["enable.auto.offset.store"] = OFFSETS,
    ["auto.commit.enable"] = OFFSETS,
    ["offset.store.method"] = OFFSETS,
    ["partition.assignment.strategy"] = {
        why = "a worker hands over all its partitions at once, so it must be roundrobin or range",
        values = { roundrobin = true, range = true },
    },
}

return schema.entry({
    doc = "Reads moontail's or Debezium's messages from Kafka, for sinks and projections.",
    fields = kafka.fields,
    check = function(entry, context)
        kafka.check_options(entry, context, RESERVED)
    end,
})
