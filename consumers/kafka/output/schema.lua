local kafka = require("consumers.kafka.fields")
local listed = require("pipeline.source.listed")
local schema = require("runtime.manifest.schema")
local shape = require("consumers.shape.fields")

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

local OUTBOX = schema.record({
    doc = "A table whose inserted rows are messages, as for Debezium's outbox router.",
    fields = {
        table = schema.string({ doc = "The outbox table.", required = true }),
        id = schema.string({ doc = "The column for the header `id`.", default = "id" }),
        key = schema.string({ doc = "The column for the message's key.", default = "aggregateid" }),
        payload = schema.string({ doc = "The column for the message's value.", default = "payload" }),
        route_by = schema.string({ doc = "The column that picks the topic.", default = "aggregatetype" }),
        topic = schema.string({
            doc = "The topic, in which {route} stands for that column's value.",
            default = "outbox.event.{route}",
            min = 1,
        }),
        headers = schema.map({ doc = "More headers, each with its column.", of = schema.string() }),
        expand_json = schema.boolean({ doc = "Whether a payload of JSON is the value as it is.", default = false }),
    },
})

--- OUTGOING_HEADERS in producer.h, less the header `id`.
local MOST_HEADERS = 8

---@param entry Entry
---@param context CheckContext
local function check_outbox(entry, context)
    local outbox, headers = entry.outbox, 0
    local _, unlisted = listed.named_by(outbox.table, context.by_id[entry.from], context)
    if unlisted then
        context.problem({ "outbox", "table" }, unlisted:sub(#"cdc:subscribe:" + 1))
    end
    if outbox.topic:gsub("{route}", "", 1):find("[^%w._-]") then
        context.problem({ "outbox", "topic" }, "must be letters, digits and . _ -, with at most one {route}")
    end
    if outbox.expand_json and entry.schemas then
        context.problem({ "outbox", "expand_json" }, "needs `schemas: false`, since such a payload has no schema")
    end
    for _ in pairs(outbox.headers or {}) do
        headers = headers + 1
    end
    if headers > MOST_HEADERS then
        context.problem({ "outbox", "headers" }, ("may have at most %d"):format(MOST_HEADERS))
    end
end

return schema.entry({
    doc = "Publishes a source's changes to [Kafka](kafka.md), in Debezium's JSON.",
    fields = schema.fields(kafka.fields, require("consumers.subscription.fields"), shape.fields, {
        outbox = OUTBOX,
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
        partitions = schema.integer({
            doc = "Of the topics that it creates.",
            implied = "the broker's",
            min = 1,
            max = 100000,
        }),
        replication_factor = schema.integer({
            doc = "Of the topics that it creates.",
            implied = "the broker's",
            min = 1,
            max = 1000,
        }),
    }),
    check = function(entry, context)
        kafka.check_options(entry, context, RESERVED)
        shape.check(entry, context)
        for name, rule in pairs(entry.tables or {}) do
            if rule.as then
                context.problem({ "tables", name, "as" }, "a Kafka output names a table's topic under `topics`")
            end
        end
        if entry.outbox then
            check_outbox(entry, context)
        end
    end,
})
