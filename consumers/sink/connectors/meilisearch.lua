local copy = require("consumers.sink.copy")
local needs = require("consumers.sink.needs")
local schema = require("runtime.manifest.schema")

---@type Connector
return {
    fields = {
        url = schema.secret({ doc = "The server, as in https://search.example.com:7700.", required = true }),
        api_key = schema.secret({ doc = "A key for documents.*, indexes.*, settings.*, stats.get and tasks.get." }),
        prefix = schema.string({
            doc = "What the name of every index begins with.",
            pattern = "^[A-Za-z0-9_-]+$",
            expects = "letters, digits, _ and -",
            max = 60,
        }),
        on_drop = copy.on_drop("drop"),
    },
    reaches = "url",
    needs = needs.http,
    needs_changes = true,
    keeps_copy = true,
    -- Each task costs Meilisearch time that grows with the index, however few documents it has.
    defaults = function(entry, from)
        local defaults = copy.defaults(entry, from)
        defaults.batch_size, defaults.batch_bytes, defaults.batch_wait = 100000, 8 << 20, 200
        defaults.memory_limit = 1 << 30
        return defaults
    end,
}
