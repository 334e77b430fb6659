-- The fields that the output and the input share, and the check that goes with them.
local schema = require("runtime.manifest.schema")

local kafka = {}

---@type table<string, Type>
kafka.fields = {
    brokers = schema.list({
        doc = "The brokers to ask first, as host:port; a list, or one text with commas.",
        of = schema.string({ min = 1 }),
        single = true,
        required = true,
        min = 1,
    }),
    topic_prefix = schema.string({
        doc = "Topics are named <prefix>.<schema>.<table>.",
        required = true,
        pattern = "^[A-Za-z0-9_.-]+$",
        expects = "letters, digits and _ . -",
        max = 120,
    }),
    options = schema.map({ doc = "librdkafka's own properties: TLS, SASL, compression.", of = schema.secret() }),
}

---@class Reserved
---@field why string
---@field values? table<string, boolean> What it may still be set to

local BROKERS = { why = "use `brokers`" }
local SHARED = { ["bootstrap.servers"] = BROKERS, ["metadata.broker.list"] = BROKERS }

--- Refuses the options that a guarantee depends on.
---@param entry Entry
---@param context CheckContext
---@param reserved table<string, Reserved>
function kafka.check_options(entry, context, reserved)
    for name, value in pairs(entry.options or {}) do
        local bare = name:gsub("^topic%.", "") -- librdkafka takes a topic's property under either name
        local rule = reserved[bare] or SHARED[bare]
        if rule and not (rule.values and rule.values[value:lower()]) then
            context.problem({ "options", name }, ("%s cannot be changed: %s"):format(name, rule.why))
        end
    end
end

return kafka
