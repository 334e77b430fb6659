-- Speaks RESP2 to one Redis server, over as many connections as there are lanes at work.
local failure = require("connectors.shared.failure")
local socket = require("socket")
local url = require("connectors.shared.url")

---@class redis.Config
---@field url string
---@field prefix string
---@field tls? TlsOptions
---@field max_length? integer

---@class redis.Client
---@field server connectors.Url
---@field tls? TlsOptions|boolean
---@field free SocketConnection[]
local Client = {}
Client.__index = Client

local PORTS = { redis = 6379, rediss = 6379 }
--- The sink's own `timeout` is what ends a call.
local NO_TIMEOUT = "24h"

--- The lines that begin a string of each short length.
local heads = setmetatable({}, {
    __index = function(known, size)
        local head = "\r\n$" .. size .. "\r\n"
        known[size] = size < 4096 and head or nil
        return head
    end,
})
Client.heads = heads

--- One command, as it is sent.
---@param words string[]
---@return string
function Client.command(words)
    local parts, count = { "*" .. #words }, #words
    for i = 1, count do
        local word = words[i]
        parts[2 * i], parts[2 * i + 1] = heads[#word], word
    end
    parts[2 * count + 2] = "\r\n"
    return table.concat(parts)
end

--- Only a key of the wrong type is an event's fault. Other errors concern memory, replication, permissions or loading.
---@param text string
---@return Error
local function error_of(text)
    if text:find("^WRONGTYPE") then
        return failure.refusal("Redis answered " .. text)
    end
    local is_cluster = text:find("^MOVED") or text:find("^CROSSSLOT") or text:find("^CLUSTERDOWN")
    return failure.outage("Redis answered " .. text .. (is_cluster and "; this connector cannot use a cluster" or ""))
end

--- Reads one reply, in which false stands for null.
---@param connection SocketConnection
---@return any
local function read(connection)
    local line = failure.reached(connection:read_line())
    local kind, size = line:sub(1, 1), math.tointeger(tonumber(line:sub(2)))
    if kind == "+" then
        return line:sub(2)
    elseif kind == "-" then
        error(error_of(line:sub(2)))
    elseif kind == ":" and size then
        return size
    elseif kind == "$" and size then
        return size >= 0 and failure.reached(connection:read(size + 2)):sub(1, size)
    elseif kind == "*" and size then
        local items = {}
        for i = 1, size do
            items[i] = read(connection)
        end
        return items
    end
    error(failure.outage("the server does not answer as Redis does; check `url`"))
end

--- What sends commands. `send` takes the bytes of one, or of `count`.
---@alias redis.Sender fun(send: fun(bytes: string, count?: integer))

---@param connection SocketConnection
---@param sender redis.Sender
---@return any[]
local function exchange(connection, sender)
    local replies, sent = {}, 0
    sender(function(bytes, count)
        failure.reached(connection:write(bytes))
        sent = sent + (count or 1)
    end)
    for i = 1, sent do
        replies[i] = read(connection)
    end
    return replies
end

---@param config redis.Config
---@return redis.Client
function Client.new(config)
    local server = assert(url.parse(config.url, PORTS))
    local tls = server.scheme == "rediss" and (config.tls or true)
    return setmetatable({ server = server, tls = tls, free = {} }, Client)
end

--- Opens a session. A URL with one word before its @ gives a password, as it does for redis-cli.
---@param send fun(bytes: string)
function Client:handshake(send)
    local user, password = self.server.user, self.server.password
    if user or password then
        send(Client.command({ "AUTH", user or password, user and password }))
    end
    if self.server.path ~= "" then
        send(Client.command({ "SELECT", self.server.path }))
    end
end

--- Sends commands without waiting, and then gives their replies. When one connection fails, the others are likely to
--- have too.
---@param sender redis.Sender
---@return any[]
function Client:stream(sender)
    local connection = table.remove(self.free)
    local ok, replies = pcall(function()
        if not connection then
            local options = { timeout = NO_TIMEOUT, tls = self.tls }
            connection = failure.reached(socket.connect(self.server.host, self.server.port, options))
            exchange(connection, function(send) self:handshake(send) end)
        end
        return exchange(connection, sender)
    end)
    table.insert(self.free, connection)
    if not ok then
        while #self.free > 0 do
            table.remove(self.free):close()
        end
        error(replies)
    end
    return replies
end

--- Runs one command, whose words are those of the list and then those of `more`.
---@param words string[]
---@param more? string[]
---@return any
function Client:call(words, more)
    table.move(more or {}, 1, more and #more or 0, #words + 1, words)
    return self:stream(function(send) send(Client.command(words)) end)[1]
end

return Client
