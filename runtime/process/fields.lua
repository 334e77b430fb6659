-- The fields of every entry that runs a script with policies.
local schema = require("runtime.manifest.schema")

return {
    config = schema.config({ doc = "Any value, handed to the script." }),
    security = schema.record({
        doc = "What the script may do. Without it, everything is denied.",
        fields = {
            policies = schema.list({
                doc = "The policies that apply.",
                of = schema.reference({ kinds = { "security.policy" } }),
                single = true,
            }),
        },
    }),
    modules = schema.list({ doc = "The only modules that `require` may load.", of = schema.string() }),
    memory_limit = schema.size({ doc = "The most memory that the script may use.", default = "256MiB", min = "1MiB" }),
    busy_limit = schema.duration({
        doc = "The most CPU time that a task may use without a blocking call.",
        default = "30s",
        min = "1ms",
    }),
}
