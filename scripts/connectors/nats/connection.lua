-- A connection to a NATS server that sends requests and takes their replies. Its functions raise.
local failure = require("connectors.shared.failure")
local json = require("json")
local random_hex = require("connectors.shared.names").random
local socket = require("socket")
local urls = require("connectors.shared.url")

local reached = failure.reached

--- It is below the sink's `timeout`, so that a silent server is seen as an outage and no event is blamed.
local TIMEOUT = "10s"

---@class nats.Connection
---@field socket SocketConnection
---@field inbox string What the subjects of its replies begin with
---@field max_payload integer The most bytes of a message, with its headers
local Connection = {}
Connection.__index = Connection

---@param config NatsConfig
---@param url connectors.Url
---@return table<string, string>
local function login(config, url)
    local user, password = config.user or url.user, config.password or url.password
    if config.token or not password then
        return { auth_token = config.token or user }
    end
    return { user = user, pass = password }
end

---@param config NatsConfig
---@return nats.Connection
function Connection.open(config)
    local url = assert(urls.parse(config.url, { nats = 4222, tls = 4222 }))
    local self = setmetatable({ inbox = "_INBOX." .. random_hex(22) }, Connection)
    self.socket = reached(socket.connect(url.host, url.port, { timeout = TIMEOUT }))
    local _ <close> = setmetatable({}, { __close = function(_, err) return err and self:close() end })
    local info = json.decode(reached(self.socket:read_line()):match("^INFO (.*)") or "")
    if type(info) ~= "table" or not info.headers then
        error(failure.outage(url.address .. " is not a NATS server of version 2.2 or later"))
    end
    local secure = url.scheme == "tls" or config.tls ~= nil or info.tls_required == true
    if secure and not (info.tls_required or info.tls_available) then
        error(failure.outage(url.address .. " does not offer TLS"))
    elseif secure then
        reached(self.socket:start_tls(config.tls))
    end
    self.max_payload = info.max_payload
    local options = login(config, url) --[[@as table]]
    options.name, options.lang, options.tls_required = "moontail", "lua", secure
    options.verbose, options.headers, options.no_responders = false, true, true
    self:send(("CONNECT %s\r\nSUB %s.* 1\r\n"):format(json.encode(options), self.inbox))
    self:ping()
    return self
end

---@param text string
function Connection:send(text)
    reached(self.socket:write(text))
end

--- The next line that is a message or a PONG. The server may put its own pings and news before it.
---@return string
function Connection:next_line()
    while true do
        local line = reached(self.socket:read_line())
        if line == "PING" then
            self:send("PONG\r\n")
        elseif line:byte() == 45 then -- -ERR
            error(failure.outage("NATS answered " .. line:sub(1, 300)))
        elseif line:byte() ~= 73 then -- INFO
            return line
        end
    end
end

--- Also answers the server's pings, without which it would close an idle connection.
function Connection:ping()
    self:send("PING\r\n")
    repeat until self:next_line() == "PONG"
end

--- The last token of the next reply's subject, and its body. That is empty if nothing listened to the request.
---@return string token
---@return string body
function Connection:reply()
    local line = self:next_line()
    local token, size = line:match("^MSG [^.]*%.[^.]*%.(%w+) 1 +(%d+)$")
    local headers = 0
    if not token then
        token, headers, size = line:match("^HMSG [^.]*%.[^.]*%.(%w+) 1 +(%d+) (%d+)$")
    end
    if not token then
        error(failure.outage("NATS sent something other than a reply"))
    end
    return token, reached(self.socket:read(size + 2)):sub(headers + 1, -3)
end

--- Only for when no other reply is awaited.
---@param subject string
---@param body string
---@return string
function Connection:request(subject, body)
    self:send(("PUB %s %s.request %d\r\n%s\r\n"):format(subject, self.inbox, #body, body))
    return (select(2, self:reply()))
end

function Connection:close()
    self.socket:close()
end

return Connection
