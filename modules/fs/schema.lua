local schema = require("runtime.manifest.schema")

return schema.entry({
    doc = "A folder that scripts may read and write through the `fs` module.",
    fields = {
        directory = schema.path({ doc = "The folder. It is created if it is missing.", required = true }),
    },
})
