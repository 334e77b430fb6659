local Reader = require("runtime.manifest.reader")
local schema = require("runtime.manifest.schema")

local ACTIONS = {
    "cdc.source", "cdc.subscribe", "db.get", "env.get", "fs.get", "http_client.request", "socket.connect",
}
local ON_ENTRIES = { cdc = true, db = true, fs = true }
local DEFAULT_PORTS = { http = ":80", https = ":443" }

---@param doc string
---@return Type
local function patterns(doc)
    return schema.list({ doc = doc, of = schema.string({ min = 1 }), single = true, required = true, min = 1 })
end

--- Requests are checked as scheme://host:port, so a URL is brought to that form. Otherwise a deny
--- that was written another way would match nothing.
---@param entry Entry
---@param context CheckContext
local function normalize_urls(entry, context)
    local resources = entry.policy.resources
    for i, resource in ipairs(resources) do
        local scheme, host, path = resource:lower():match("^([%a*]+)://([^/]*)(.*)$")
        if scheme and not path:find("^/?%*?$") then
            context.problem({ "policy", "resources", i }, "only scheme, host and port are matched; remove the path")
        elseif scheme then
            local port = host:find(":%d+$") or host:find("%*$")
            resources[i] = scheme .. "://" .. host .. (port and "" or DEFAULT_PORTS[scheme] or ":*")
        end
    end
end

--- A misspelt action in a deny would deny nothing.
---@param entry Entry
---@param context CheckContext
local function check_actions(entry, context)
    for i, action in ipairs(entry.policy.actions) do
        local pattern = "^" .. action:gsub("%*+", "*"):gsub("[^%w*]", "%%%0"):gsub("%*", ".*") .. "$"
        local known = false
        for _, name in ipairs(ACTIONS) do
            known = known or name:find(pattern) ~= nil
        end
        if not known then
            local message = ('unknown action "%s"%s'):format(action, Reader.advice(action, ACTIONS))
            context.problem({ "policy", "actions", i }, message)
        end
    end
end

---@param entry Entry
---@return boolean
local function only_denies_entries(entry)
    for _, action in ipairs(entry.policy.actions) do
        if not ON_ENTRIES[action:match("^(%l+)%.")] then
            return false
        end
    end
    return entry.policy.effect == "deny"
end

--- Requests are checked by id, so an entry's name brings its id along; the name stays, as it may also be a
--- variable's. A deny of a misspelt entry would deny nothing.
---@param entry Entry
---@param context CheckContext
local function resolve_entries(entry, context)
    local resources, ids = entry.policy.resources, {}
    for i, other in ipairs(context.entries) do
        ids[i] = other.id
    end
    for i = 1, #resources do
        local id = resources[i]:find(":") and resources[i] or entry.id:match("^[^:]*:") .. resources[i]
        if context.by_id[id] then
            resources[#resources + 1] = id ~= resources[i] and id or nil
        elseif not id:find("[*/]") and only_denies_entries(entry) then
            context.problem({ "policy", "resources", i }, "names no entry" .. Reader.advice(id, ids))
        end
    end
end

return schema.entry({
    check = function(entry, context)
        check_actions(entry, context)
        normalize_urls(entry, context)
        resolve_entries(entry, context)
    end,
    doc = "A rule for the scripts that name it. What no rule allows is denied, and a deny wins.",
    fields = {
        policy = schema.record({
            doc = "The rule.",
            required = true,
            fields = {
                effect = schema.enum({ doc = "What the rule does.", values = { "allow", "deny" }, required = true }),
                actions = patterns("Actions such as cdc.subscribe; * matches any text."),
                resources = patterns("Entry ids, URLs or variable names; * matches any text."),
            },
        }),
    },
})
