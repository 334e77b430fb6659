local copy = require("consumers.sink.copy")
local needs = require("consumers.sink.needs")
local schema = require("runtime.manifest.schema")

---@param entry Entry
---@param context CheckContext
local function check(entry, context)
    local config = entry.config
    if (config.user and 1 or 0) + (config.api_key and 1 or 0) + (config.aws and 1 or 0) > 1 then
        context.problem("config", "takes only one of `user`, `api_key` and `aws`")
    elseif config.password and not config.user then
        context.problem({ "config", "password" }, "needs a `user`")
    end
end

---@type Connector
return {
    fields = {
        url = schema.secret({ doc = "The cluster, as in https://search.example.com:9200.", required = true }),
        user = schema.string({ doc = "For basic authentication." }),
        password = schema.secret({ doc = "That user's password." }),
        api_key = schema.secret({ doc = "An API key of Elasticsearch, in its encoded form." }),
        aws = schema.record({
            doc = "Signs requests for Amazon OpenSearch Service.",
            fields = {
                region = schema.string({ doc = "Such as eu-west-1.", required = true }),
                service = schema.string({ doc = "The name to sign for.", default = "es" }),
                access_key_id = schema.secret({ doc = "The key's id.", required = true }),
                secret_access_key = schema.secret({ doc = "Its secret.", required = true }),
                session_token = schema.secret({ doc = "The token of temporary credentials." }),
            },
        }),
        prefix = schema.string({
            doc = "What the name of every index begins with.",
            pattern = "^[a-z0-9][a-z0-9_.-]*$",
            expects = "lower-case letters, digits, _ . and -, beginning with a letter or a digit",
            max = 60,
        }),
        on_drop = copy.on_drop("drop"),
    },
    reaches = "url",
    needs = needs.http,
    needs_changes = true,
    keeps_copy = true,
    check = check,
    defaults = copy.defaults,
}
