local needs = require("consumers.sink.needs")
local options = require("consumers.sink.options")
local schema = require("runtime.manifest.schema")

---@type Connector
return {
    fields = {
        url = schema.secret({ doc = "Where to post each batch.", required = true }),
        headers = schema.map({ doc = "More headers.", of = schema.list({ of = schema.secret(), single = true }) }),
        columns = options.columns("full"),
    },
    reaches = "url",
    needs = needs.http,
}
