-- Every request that a server answers, described once. router.lua checks requests against this, openapi.lua makes the
-- OpenAPI document of it, and server/mcp/tools.lua the tools.

---@alias Access
---| "anyone" # It needs no key, is answered by a standby too, and writes its own reply
---| "token" # Any key of the server
---| "observer" # An operator's key, also a read-only one
---| "operator" # An operator's key that may act
---| "key" # A key for the site that the request names
---| "reader" # The same, with cdc:subscribe
---| "manager" # The same, with cdc:manage

---@class Route
---@field method string
---@field path string
---@field id? string The operationId. Without one it is left out of the document.
---@field summary? string
---@field description? string
---@field access Access
---@field query? Schema
---@field body? Schema
---@field status? integer Of its success; 200 by default
---@field data? Schema
---@field meta? Schema
---@field responses? table For a route that writes its own reply, as in OpenAPI
---@field refusals? integer[] The statuses that it has beyond those of its access, body and path
---@field large? boolean Its answer may be large or slow to make, so it waits for a turn
---@field tool? { name: string, title: string, description: string, effect: "reads"|"adds"|"alters"|"deletes" }
--- Gives `data` and `meta`, or nothing once it has replied or delegated. A string is `data` as JSON.
---@field run fun(request: Request): any, table?

---@type Route[]
local routes = {}
for _, name in ipairs({ "events", "subscriptions", "webhooks", "host", "consumers", "open" }) do
    local part = require("server.api.routes." .. name)
    table.move(part, 1, #part, #routes + 1, routes)
end
return routes
