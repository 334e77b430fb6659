local schema = require("runtime.manifest.schema")
local source = require("pipeline.source.fields")

return schema.entry({
    doc = "A source that captures the committed changes of a [SQLite](sqlite.md) database.",
    fields = schema.fields(source.fields, {
        db_resource = schema.reference({ doc = "The database.", kinds = { "db.sql.sqlite" }, required = true }),
        capture = schema.enum({
            doc = "`hook` sees the writes made through `db_resource`; `triggers` sees every process's.",
            implied = "`hook`",
            values = { "hook", "triggers" },
        }),
        temporary = schema.boolean({
            doc = "With `capture: triggers`: removes the triggers and the outbox when the source stops.",
            default = false,
        }),
    }),
    check = function(entry, context)
        source.check(entry, context)
        entry.file = context.by_id[entry.db_resource].file -- for a standby, which creates no database entry
        if entry.capture == "triggers" and entry.file == ":memory:" then
            context.problem("capture", "no other process can write to :memory:; use `capture: hook`")
        elseif entry.temporary and entry.capture ~= "triggers" then
            context.problem("temporary", "`temporary` needs `capture: triggers`")
        end
    end,
})
