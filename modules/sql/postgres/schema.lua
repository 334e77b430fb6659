local connection = require("data.postgres.fields")
local schema = require("runtime.manifest.schema")

return schema.entry({
    doc = "A Postgres database, for scripts, sinks and projections.",
    fields = schema.fields(connection.fields, {
        pool = schema.one_of({
            doc = "The most connections to open, as a number or in detail.",
            default = 8,
            choices = {
                schema.integer({ min = 1, max = 256 }),
                schema.record({
                    fields = {
                        max_open = schema.integer({ doc = "The most connections.", default = 8, min = 1, max = 256 }),
                        max_idle = schema.integer({ doc = "The most that stay open while unused.", min = 0 }),
                        max_lifetime = schema.duration({ doc = "The age at which one is replaced.", min = "1ms" }),
                    },
                }),
            },
        }),
    }),
    check = connection.check,
})
