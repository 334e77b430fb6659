local kafka = require("modules.kafka.fields")
local schema = require("runtime.manifest.schema")

local ACKS = {
    why = "the checkpoint moves only once every in-sync replica has the message",
    values = { all = true, ["-1"] = true },
}

local RESERVED = {
    ["acks"] = ACKS,
    ["request.required.acks"] = ACKS,
    ["enable.idempotence"] = { why = "without it a retry can reorder a key's messages", values = { ["true"] = true } },
    ["partitioner"] = {
        why = "keys go to the partitions that the Java client picks",
        values = { murmur2 = true, murmur2_random = true },
    },
    ["transactional.id"] = { why = "moontail does not use Kafka's transactions" },
    ["delivery.report.only.error"] = { why = "moontail counts every acknowledgement" },
    ["queue.buffering.max.kbytes"] = { why = "moontail bounds the queue itself" },
    ["queue.buffering.max.messages"] = { why = "moontail bounds the queue itself" },
}

return schema.entry({
    doc = "Publishes a source's changes to Kafka, in Debezium's JSON.",
    fields = schema.fields(kafka.fields, require("modules.subscription.fields"), {
        from = schema.reference({ doc = "The source.", kinds = { "db.cdc.*" }, required = true }),
        snapshot = schema.boolean({ doc = "Whether it starts with the existing rows.", default = false }),
        refresh = schema.boolean({
            doc = "Whether a table's rows are sent again when they change unseen.",
            default = false,
        }),
        schemas = schema.boolean({ doc = "Whether messages have the {schema, payload} wrapper.", default = true }),
        topics = schema.map({
            doc = "For a schema.table, what follows the prefix in its topic's name.",
            of = schema.string({
                pattern = "^[A-Za-z0-9_-]+%.[A-Za-z0-9_.-]+$",
                expects = "a name such as public.orders, of letters, digits and _ . -",
                max = 128,
            }),
        }),
        partitions = schema.integer({ doc = "For topics that it creates; else the broker's.", min = 1, max = 100000 }),
        replication_factor = schema.integer({ doc = "For those topics too.", min = 1, max = 1000 }),
    }),
    check = function(entry, context)
        kafka.check_options(entry, context, RESERVED)
    end,
})
