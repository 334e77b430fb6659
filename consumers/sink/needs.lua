-- The capability that a connector needs for each kind of destination. These are values for a Connector's `needs`.
local native = require("runtime.manifest.native")
local urls = require("scripts.connectors.shared.url")

local needs = {}

---@class Need
---@field capability string
---@field action string
---@field resource string

--- For the id of an entry.
---@param prefix "db"|"fs"
---@return fun(id: string): Need
function needs.entry(prefix)
    return function(id)
        return { capability = prefix .. ":" .. id, action = prefix .. ".get", resource = id }
    end
end

--- For an HTTP or HTTPS URL.
---@param url string
---@return Need?, string?
function needs.http(url)
    local origin, problem = native.origin_of(url)
    if not origin then
        return nil, problem
    end
    local address = origin:match("//(.*)")
    return { capability = "http:fetch:" .. address, action = "http_client.request", resource = origin }
end

--- For the URL of a server that is reached through `socket`.
---@param ports table<string, integer> The default port of each scheme that the URL may have
---@return fun(url: string): Need?, string?
function needs.tcp(ports)
    return function(url)
        local parts, problem = urls.parse(url, ports)
        if not parts then
            return nil, problem
        end
        local address = parts.address
        return { capability = "tcp:" .. address, action = "socket.connect", resource = "tcp://" .. address }
    end
end

return needs
