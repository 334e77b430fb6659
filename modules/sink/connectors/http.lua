local needs = require("modules.sink.needs")
local schema = require("runtime.manifest.schema")

---@type Connector
return {
    fields = {
        url = schema.secret({ doc = "Where to post each batch.", required = true }),
        headers = schema.map({ doc = "More headers.", of = schema.list({ of = schema.secret(), single = true }) }),
        columns = schema.enum({
            doc = "How much each change says of its table's columns.",
            values = { "full", "brief", "none" },
            default = "full",
        }),
    },
    reaches = "url",
    needs = needs.http,
}
