-- A loopback TCP proxy that breaks on request.
--
--   local link = proxy.start(target_port)    clients connect to link.port
--   link:cut()             drops the open connections; new ones work
--   link:refuse()          drops the open connections and each new one, until resume()
--   link:stall()           passes nothing on, in either direction, until resume()
--   link:stall_after(bytes)   the same, once so many more bytes have passed
--   link:silence()         the open connections pass nothing on for ever, not even their end; new ones work
--   link:silence("replies")   the same, only for what the target sends
--   link:resume()
--   link:hold(text)        the next connection that sends this text passes nothing more on; link.held is then set
--   link:release()         passes on what that connection sent, even if it has closed, and waits for an answer
--   link:delay(seconds)    holds all bytes for so long in each direction
--   link.connections  link.bytes    counts since the start
local uv = require("luv")
local cleanup = require("spec.support.cleanup")
local tcp = require("spec.support.tcp")
local wait = require("spec.support.wait")

local proxy = {}

local Proxy = {}
Proxy.__index = Proxy

local HIGH_WATER = 16 << 20

-- One direction of a connection. Its queue holds { due, data }, with no data for the end.
local Pipe = {}
Pipe.__index = Pipe

function Pipe:close()
    self.link.pipes[self] = nil
    tcp.close(self.from)
    tcp.close(self.to)
    tcp.close(self.timer)
end

function Pipe:read()
    self.reading = true
    self.from:read_start(function(_, data)
        if data and self.link.to_hold and data:find(self.link.to_hold, 1, true) then
            self.link.to_hold, self.link.held, self.silent = nil, self, true
        end
        self.last = self.last + 1
        self.queue[self.last] = { due = uv.now() + self.link.delay_ms, data = data }
        self.held = self.held + #(data or "")
        self.ended = not data
        if self.ended or self.held > HIGH_WATER then
            self.reading = false
            self.from:read_stop()
        end
        self:flush()
    end)
end

function Pipe:pass(data)
    self.link.bytes = self.link.bytes + #data
    if self.link.bytes >= (self.link.stall_at or math.huge) then
        self.link.stalled, self.link.stall_at = true, nil
    end
    self.to:write(data, function(problem)
        self.held = self.held - #data
        if problem then
            self:close()
        elseif not self.reading and not self.ended and not self.from:is_closing() then
            self:read()
        end
    end)
end

function Pipe:flush()
    while self.queue[self.first] and not self.link.stalled and not self.silent and not self.to:is_closing() do
        local item = self.queue[self.first]
        if item.due > uv.now() then
            return self.timer:start(item.due - uv.now(), 0, function() self:flush() end)
        end
        self.queue[self.first], self.first = nil, self.first + 1
        if item.data then
            self:pass(item.data)
        else
            self.to:shutdown(function() self:close() end)
        end
    end
end

local function new_pipe(link, from, to)
    local pipe = { link = link, from = from, to = to, timer = uv.new_timer(), queue = {} }
    pipe.first, pipe.last, pipe.held = 1, 0, 0
    link.pipes[pipe] = true
    return setmetatable(pipe, Pipe)
end

local function accept(link, client)
    if link.refusing then
        return client:close()
    end
    link.connections = link.connections + 1
    local server = uv.new_tcp()
    local up, down = new_pipe(link, client, server), new_pipe(link, server, client)
    down.has_replies = true
    server:connect(tcp.host, link.target, function(problem)
        for _, pipe in ipairs({ up, down }) do
            if problem or not link.pipes[pipe] then
                pipe:close()
            else
                pipe.from:nodelay(true)
                pipe:read()
            end
        end
    end)
end

function proxy.start(target)
    local link = setmetatable({ target = target, pipes = {}, delay_ms = 0, connections = 0, bytes = 0 }, Proxy)
    link.port = tcp.listen_raw(function(client) accept(link, client) end)
    cleanup.defer(function() link:cut() end)
    return link
end

function Proxy:cut()
    for pipe in pairs(self.pipes) do
        pipe:close()
    end
end

function Proxy:refuse()
    self.refusing = true
    self:cut()
end

function Proxy:stall()
    self.stalled = true
end

function Proxy:stall_after(bytes)
    self.stall_at = self.bytes + bytes
end

function Proxy:silence(what)
    for pipe in pairs(self.pipes) do
        pipe.silent = what ~= "replies" or pipe.has_replies
    end
end

function Proxy:resume()
    self.stalled, self.refusing = false, false
    for pipe in pairs(self.pipes) do
        pipe:flush()
    end
end

function Proxy:hold(text)
    self.to_hold = text
end

-- The end of the connection is not passed on, since a server may drop a request whose client has left.
function Proxy:release()
    local pipe, is_answered = self.held, false
    pipe.to:read_stop()
    pipe.to:read_start(function(_, data) is_answered = is_answered or data ~= nil end)
    for i = pipe.first, pipe.last do
        pipe.to:write(pipe.queue[i].data or "")
    end
    wait.eventually(function() return is_answered end, "the answer to what was held")
end

function Proxy:delay(seconds)
    self.delay_ms = math.ceil(seconds * 1000)
end

return proxy
