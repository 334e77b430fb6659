local connection = require("data.postgres.fields")
local schema = require("runtime.manifest.schema")
local source = require("pipeline.source.fields")

return schema.entry({
    doc = "A source that captures the committed changes of a [Postgres](postgres.md) database.",
    fields = schema.fields(connection.fields, source.fields, {
        slot_name = schema.string({
            doc = "The replication slot, which is created if it is missing.",
            implied = "`NAMESPACE_NAME`",
            pattern = "^[a-z0-9_]+$",
            expects = "lower-case letters, digits and _",
        }),
        publication = schema.string({ doc = "An existing publication. Without it, moontail keeps one of `tables`." }),
        streaming = schema.boolean({
            doc = "Receive large transactions while they are in progress, and hold them on disk until they commit.",
            default = false,
        }),
        temporary = schema.boolean({ doc = "Use a slot that ends with the connection.", default = false }),
        failover = schema.boolean({ doc = "Let standbys keep a copy of the slot (Postgres 17+).", default = false }),
        standby_interval = schema.duration({
            doc = "The longest time between acknowledgements; at most a third of `wal_sender_timeout`.",
            default = "10s",
            min = "10ms",
        }),
        status_interval = schema.duration({
            doc = "The time between checks of the catalog and the slot.",
            default = "1s",
            min = "10ms",
        }),
        snapshot_fetch_size = schema.integer({
            doc = "Has no effect: a snapshot streams its rows one by one.",
            min = 0,
        }),
    }),
    check = function(entry, context)
        connection.check(entry, context)
        source.check(entry, context)
        if not (entry.tables or entry.publication or entry.temporary) then
            context.problem(nil, "needs `tables`, `publication` or both")
        end
        if entry.temporary and entry.failover then
            context.problem("failover", "a temporary slot cannot fail over")
        end
        if #(entry.slot_name or "") > 63 then
            context.problem("slot_name", "is longer than the 63 characters that Postgres allows")
        end
        for _, other in ipairs(context.entries) do
            if other == entry then
                break
            end
            local same_server = other.url == entry.url and other.host == entry.host and other.port == entry.port
            if other.kind == entry.kind and same_server and entry.slot_name and other.slot_name == entry.slot_name then
                context.problem("slot_name", ("%s uses this slot too; each source needs its own"):format(other.id))
            end
        end
    end,
})
