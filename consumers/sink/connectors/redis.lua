local copy = require("consumers.sink.copy")
local needs = require("consumers.sink.needs")
local options = require("consumers.sink.options")
local schema = require("runtime.manifest.schema")
local urls = require("scripts.connectors.shared.url")

local PORTS = { redis = 6379, rediss = 6379 }

---@param entry Entry
---@param context CheckContext
local function check(entry, context)
    local config = entry.config
    local server = urls.parse(config.url, PORTS)
    if server and not server.path:find("^%d*$") then
        context.problem({ "config", "url" }, "may end only in the number of a database, as in redis://host:6379/2")
    elseif server and config.tls and server.scheme ~= "rediss" then
        context.problem({ "config", "tls" }, "needs a URL that begins with rediss://")
    end
    if config.max_length and config.mode ~= "streams" then
        context.problem({ "config", "max_length" }, "applies only to `mode: streams`")
    end
end

--- With two lanes, one batch is encoded while Redis stores the other. A stream keeps the order of all changes instead.
---@param entry Entry
---@param from Entry
---@return table<string, any>
local function defaults(entry, from)
    if entry.config.mode == "streams" then
        return {}
    end
    local values = copy.defaults(entry, from)
    values.concurrency = 2
    return values
end

---@type Connector
return {
    fields = {
        url = schema.secret({ doc = "redis://USER:PASSWORD@HOST:PORT/DB, or rediss:// for TLS.", required = true }),
        mode = schema.enum({
            doc = "Whether it keeps each row under a key, or appends each change to a stream.",
            values = { "rows", "streams" },
            default = "rows",
        }),
        prefix = schema.string({ doc = "What every key begins with.", default = "" }),
        max_length = schema.integer({ doc = "About how many entries a stream keeps.", implied = "all", min = 1 }),
        on_drop = copy.on_drop("drop"),
        tls = options.tls(),
    },
    reaches = "url",
    needs = needs.tcp(PORTS),
    needs_changes = true,
    keeps_copy = function(config) return config.mode == "rows" end,
    check = check,
    defaults = defaults,
    script = function(config) return config.mode == "streams" and "redis/streams" or "redis" end,
}
