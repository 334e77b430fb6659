-- Speaks RESP2 to one Redis server, over as many connections as there are lanes at work.
--
-- Commands that were given up, or that a killed host had sent, can still arrive after later ones and undo them. A
-- client with a fence prevents that. Each new connection writes the fence's key, and commands go in a transaction that
-- has watched the key since before they were sent. Redis then refuses those of every earlier connection, and only a
-- sender that still waits for its commands sends them again. A client that takes work over from another host while it
-- is connected writes the key too.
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
---@field fence? string A key
---@field free SocketConnection[] Of those that were opened since the last failure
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
        return size >= 0 and items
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

---@param connection SocketConnection
---@param sender redis.Sender
---@param fence string
---@return any[]
local function exchange_fenced(connection, sender, fence)
    while true do
        local replies = exchange(connection, function(send)
            send(Client.command({ "MULTI" }))
            sender(send)
            send(Client.command({ "EXEC" }) .. Client.command({ "WATCH", fence }), 2)
        end)
        if replies[#replies - 1] then
            return replies[#replies - 1]
        end
    end
end

---@param config redis.Config
---@param fence? string
---@return redis.Client
function Client.new(config, fence)
    local server = assert(url.parse(config.url, PORTS))
    local tls = server.scheme == "rediss" and (config.tls or true)
    return setmetatable({ server = server, tls = tls, fence = fence, free = {} }, Client)
end

--- Opens a session. A URL with one word before its @ gives a password, as it does for redis-cli.
---@param send fun(bytes: string, count?: integer)
function Client:handshake(send)
    local user, password = self.server.user, self.server.password
    if user or password then
        send(Client.command({ "AUTH", user or password, user and password }))
    end
    if self.server.path ~= "" then
        send(Client.command({ "SELECT", self.server.path }))
    end
    if self.fence then
        send(Client.command({ "SET", self.fence, "" }) .. Client.command({ "WATCH", self.fence }), 2)
    end
end

--- Sends commands without waiting, and then gives their replies. After a failure, no earlier connection is used
--- again: it has likely failed too, and only a new one raises the fence.
---@param sender redis.Sender
---@return any[]
function Client:stream(sender)
    local free = self.free
    local connection = table.remove(free)
    local ok, replies = pcall(function()
        if not connection then
            local options = { timeout = NO_TIMEOUT, tls = self.tls }
            connection = failure.reached(socket.connect(self.server.host, self.server.port, options))
            exchange(connection, function(send) self:handshake(send) end)
        end
        return self.fence and exchange_fenced(connection, sender, self.fence) or exchange(connection, sender)
    end)
    if ok and free == self.free then
        table.insert(free, connection)
    elseif connection then
        connection:close()
    end
    if not ok then
        free, self.free = self.free, {}
        for _, idle in ipairs(free) do
            idle:close()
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

--- Has Redis refuse the commands that any other connection has sent so far.
function Client:raise_fence()
    self:call({ "SET", self.fence, "" })
end

return Client
