-- Takes apart a server's URL, such as redis://user:password@host:6379/2. The manifest's check and the connector both
-- use it, so they agree on the address that needs a capability.
local url = {}

---@class connectors.Url
---@field scheme string
---@field host string In lower case, and without the brackets of an IPv6 address
---@field port integer
---@field address string HOST:PORT, as a capability has it
---@field user? string
---@field password? string
---@field path string Without its first slash

---@param text string?
---@return string?
local function unescaped(text)
    local plain = text and text:gsub("%%(%x%x)", function(hex) return string.char(tonumber(hex, 16)) end)
    return plain ~= "" and plain or nil
end

--- A problem never repeats the URL, which may hold a password.
---@param text string
---@param ports table<string, integer> The default port of each scheme that the URL may have
---@return connectors.Url?, string?
function url.parse(text, ports)
    local scheme, authority, path = text:match("^(%a+)://([^/?#%s]*)/?([^?#@%s]*)$")
    if not (scheme and ports[scheme]) then
        local schemes = {}
        for name in pairs(ports) do
            table.insert(schemes, name .. "://")
        end
        table.sort(schemes)
        return nil, ("must be a URL that begins with %s and has no query; escape / ? # in a password as %%2F %%3F %%23")
            :format(table.concat(schemes, " or "))
    end
    local login, server = authority:match("^(.*)@(.*)$")
    server = (server or authority):lower()
    local host, digits = server:match("^(.*):(%d+)$")
    host = host or server
    local port = digits and math.tointeger(tonumber(digits)) or not digits and ports[scheme]
    local bare = host:match("^%[([%x:.]+)%]$") or host:match("^[%w._-]+$")
    if not bare or not port or port < 1 or port > 65535 then
        return nil, "must name a host, and may add a port from 1 to 65535"
    end
    return {
        scheme = scheme,
        host = bare,
        port = port,
        address = host .. ":" .. port,
        user = unescaped(login and login:match("^[^:]*")),
        password = unescaped(login and login:match(":(.*)")),
        path = path,
    }
end

return url
