local copy = require("consumers.sink.copy")
local needs = require("consumers.sink.needs")
local schema = require("runtime.manifest.schema")

---@type Connector
return {
    fields = {
        url = schema.secret({ doc = "The HTTP interface, as in https://ch.example.com:8443.", required = true }),
        database = schema.string({ doc = "Where the tables go; created if missing.", default = "default", min = 1 }),
        user = schema.string({ doc = "The user to connect as; ClickHouse's own default is `default`." }),
        password = schema.secret({ doc = "That user's password." }),
        on_drop = copy.on_drop("keep"),
    },
    reaches = "url",
    needs = needs.http,
    needs_changes = true,
    keeps_copy = true,
    -- Each insert makes a part on disk, and ClickHouse refuses inserts while it has too many to merge.
    defaults = function(entry, from)
        local own = { batch_wait = 1000, batch_size = 20000, batch_bytes = 4 << 20, timeout = 600 * 1000 }
        -- With a second lane, one batch is prepared while ClickHouse takes the other.
        own.concurrency = from.kind:find("^db%.cdc%.") and 2 or 1
        return schema.fields(copy.defaults(entry, from), own)
    end,
}
