local needs = require("consumers.sink.needs")
local options = require("consumers.sink.options")
local schema = require("runtime.manifest.schema")

---@param entry Entry
---@param context CheckContext
local function check(entry, context)
    if entry.config.url:find("^https?://") and not entry.config.url:find("^%l+://[^/?#@]+/?[%w._-]*/?$") then
        context.problem({ "config", "url" }, "must end with the bucket; put a folder in `prefix`")
    end
    local path = "/" .. entry.config.prefix:gsub("/$", "") .. "/"
    if entry.config.prefix ~= "" and (path:find("/%.?%.?/") or path:find("%c")) then
        context.problem({ "config", "prefix" }, "must be names of folders with one / between them, as in lake/changes")
    end
    if context.by_id[entry.from].kind == "cdc.kafka.input" then
        context.problem("from", "the s3 connector needs cursors that have an order: name a source")
    end
end

---@type Connector
return {
    fields = {
        url = schema.secret({
            doc = "The bucket: https://BUCKET.s3.REGION.amazonaws.com, or http://HOST:PORT/BUCKET.",
            required = true,
        }),
        region = schema.string({
            doc = "The bucket's region.",
            default = "us-east-1",
            pattern = "^[%w-]+$",
            expects = "a name such as eu-west-1",
        }),
        access_key_id = schema.secret({ doc = "The key's id.", required = true }),
        secret_access_key = schema.secret({ doc = "Its secret.", required = true }),
        session_token = schema.secret({ doc = "The token of temporary credentials." }),
        prefix = schema.string({ doc = "The folder that holds a folder for each table.", default = "", max = 400 }),
        compression = schema.enum({ doc = "The objects' format.", values = { "gzip", "zstd" }, default = "gzip" }),
        columns = options.columns("none"),
    },
    reaches = "url",
    needs = needs.http,
    needs_changes = true,
    serial = true,
    check = check,
    defaults = function()
        return { batch_wait = 10 * 1000, batch_size = 100000, batch_bytes = 16 << 20, timeout = 60 * 1000 }
    end,
}
