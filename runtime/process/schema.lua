local schema = require("runtime.manifest.schema")

return schema.entry({
    doc = "A Lua script that runs with the host, and is restarted if it raises.",
    fields = schema.fields(require("runtime.process.fields"), {
        source = schema.script({ doc = "The script's file.", required = true }),
        method = schema.string({ doc = "A function to call in the table that the script returns." }),
    }),
})
