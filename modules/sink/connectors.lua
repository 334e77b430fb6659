-- What each shipped connector of scripts/connectors/ takes as its `config`, and what that needs to reach.
local native = require("runtime.manifest.native")
local schema = require("runtime.manifest.schema")

---@class Connector
---@field fields table<string, Type> Of its `config`
---@field reaches string The field that names what it writes to
--- The capability that reaches the value of that field, with the action and the resource that it allows; or nil and a
--- problem.
---@field needs fun(value: string): Need?, string?
---@field batch_size? integer Its default, where each batch has a large fixed cost
---@field needs_changes? boolean Whether it cannot use a feed's envelopes
---@field keeps_copy? boolean Whether it needs every kind of change; `check` runs no script that could say so

---@class Need
---@field capability string
---@field action string
---@field resource string

---@param prefix string
---@return fun(id: string): Need
local function entry_of(prefix)
    return function(id)
        return { capability = prefix .. ":" .. id, action = prefix .. ".get", resource = id }
    end
end

---@type table<string, Connector>
local connectors = {}

connectors.http = {
    fields = {
        url = schema.secret({ doc = "Where to post each batch.", required = true }),
        headers = schema.map({ doc = "More headers.", of = schema.list({ of = schema.secret(), single = true }) }),
    },
    reaches = "url",
    needs = function(url)
        local origin, problem = native.origin_of(url)
        if not origin then
            return nil, problem
        end
        local address = origin:match("//(.*)")
        return { capability = "http:fetch:" .. address, action = "http_client.request", resource = origin }
    end,
}

connectors.jsonl = {
    fields = {
        fs = schema.reference({ doc = "The directory.", kinds = { "fs.directory" }, required = true }),
        path = schema.string({ doc = "The file, within that directory.", required = true }),
        rotate_bytes = schema.size({ doc = "The size at which a file is full; 0 for never.", default = "256MiB" }),
    },
    reaches = "fs",
    needs = entry_of("fs"),
}

connectors.sql = {
    fields = {
        db = schema.reference({ doc = "The replica.", kinds = { "db.sql.*" }, required = true }),
        schema = schema.string({ doc = "The replica's schema for the copies.", min = 1 }),
        on_drop = schema.enum({
            doc = "What becomes of the tables, columns and partitions that the source drops.",
            values = { "drop", "keep" },
            default = "drop",
        }),
    },
    reaches = "db",
    needs = entry_of("db"),
    needs_changes = true,
    keeps_copy = true,
    batch_size = 4000,
}

return connectors
