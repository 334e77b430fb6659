local schema = require("runtime.manifest.schema")

return schema.entry({
    doc = "A SQLite database, for scripts, sinks, projections and sources.",
    fields = {
        file = schema.path({ doc = "The database's file, created if missing, or `:memory:`.", required = true }),
    },
})
