local needs = require("consumers.sink.needs")
local options = require("consumers.sink.options")
local schema = require("runtime.manifest.schema")

---@param entry Entry
---@param context CheckContext
local function check(entry, context)
    local config = entry.config
    if config.token and (config.user or config.password) then
        context.problem({ "config", "token" }, "cannot go with `user` and `password`")
    elseif config.user and not config.password then
        context.problem({ "config", "user" }, "needs a `password`")
    end
    if ("." .. config.subject_prefix .. "."):find("..", 1, true) then
        context.problem({ "config", "subject_prefix" }, "may have dots only between its words")
    end
end

---@type Connector
return {
    fields = {
        url = schema.secret({ doc = "nats://HOST:PORT, or tls:// to insist on TLS.", required = true }),
        user = schema.string({ doc = "The user to connect as." }),
        password = schema.secret({ doc = "That user's password." }),
        token = schema.secret({ doc = "The server's token, in place of a user." }),
        tls = options.tls(),
        subject_prefix = schema.string({
            doc = "What each subject begins with, before the schema and the table.",
            default = "moontail",
            pattern = "^[%w_.-]+$",
            expects = "letters, digits, _ and -, with dots between words",
            max = 200,
        }),
        stream = schema.string({
            doc = "A stream to create for those subjects, if it does not exist.",
            pattern = "^[%w_-]+$",
            expects = "letters, digits, _ and -",
            max = 200,
        }),
        columns = options.columns("none"),
    },
    reaches = "url",
    needs = needs.tcp({ nats = 4222, tls = 4222 }),
    needs_changes = true,
    check = check,
    defaults = function() return { batch_size = 4000, timeout = 60 * 1000 } end,
}
