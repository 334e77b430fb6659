-- Loopback TCP. Everything is closed at clean-up.
--
--   tcp.free_port()                 a port that no other spec will be given meanwhile
--   tcp.is_open(port)               whether something listens there
--   tcp.listen(accept, [port])      calls accept(Connection) for each client; gives port and handle
--   tcp.connect(port)               a Connection
--
-- A Connection has .received (all bytes so far; a reader may cut it), .closed, and an optional
-- .on_data(connection) that is also called at the end.
--
--   :send(bytes)  :close()  :wait_for(text, [seconds])  :wait_closed([seconds])   both give .received
local uv = require("luv")
local cleanup = require("spec.support.cleanup")
local wait = require("spec.support.wait")

local tcp = { host = "127.0.0.1" }

function tcp.close(handle)
    if not handle:is_closing() then
        handle:close()
    end
end

-- Ports come from below the range that the kernel gives to outgoing connections. Holding the UDP
-- port of the same number reserves it against specs that run at the same time.
function tcp.free_port()
    while true do
        local port = 10000 + string.unpack("I2", uv.random(2)) % 20000
        local reservation, probe = uv.new_udp(), uv.new_tcp()
        local free = reservation:bind(tcp.host, port) and probe:bind(tcp.host, port) and probe:listen(1, print)
        probe:close()
        if free then
            cleanup.defer(function() reservation:close() end)
            return port
        end
        reservation:close()
    end
end

local Connection = {}
Connection.__index = Connection

local function connection_of(socket)
    local self = setmetatable({ socket = socket, received = "" }, Connection)
    socket:nodelay(true)
    socket:read_start(function(_, data)
        if data then
            self.received = self.received .. data
        else
            self.closed = true
            tcp.close(socket)
        end
        if self.on_data then
            self:on_data()
        end
    end)
    return self
end

function Connection:send(bytes)
    if not self.closed then
        self.socket:write(bytes)
    end
end

-- What was sent before still goes out.
function Connection:close()
    if not self.closed then
        self.closed = true
        self.socket:shutdown(function() tcp.close(self.socket) end)
    end
end

function Connection:wait_for(text, seconds)
    wait.event(function() return self.closed or self.received:find(text, 1, true) end, text, seconds)
    if not self.received:find(text, 1, true) then
        error(("closed without %q, after %q"):format(text, self.received), 2)
    end
    return self.received
end

function Connection:wait_closed(seconds)
    wait.event(function() return self.closed end, "the connection to close", seconds)
    return self.received
end

-- Like listen, but accept gets the bare socket.
function tcp.listen_raw(accept, port)
    port = port or tcp.free_port()
    local listener = uv.new_tcp()
    local handles = { listener }
    cleanup.defer(function()
        for _, handle in ipairs(handles) do
            tcp.close(handle)
        end
    end)
    assert(listener:bind(tcp.host, port))
    assert(listener:listen(1024, function()
        local socket = uv.new_tcp()
        handles[#handles + 1] = socket
        listener:accept(socket)
        accept(socket)
    end))
    return port, listener
end

function tcp.listen(accept, port)
    return tcp.listen_raw(function(socket) accept(connection_of(socket)) end, port)
end

local function dial(port)
    local socket, outcome = uv.new_tcp(), nil
    socket:connect(tcp.host, port, function(problem) outcome = problem or "connected" end)
    if wait.event(function() return outcome end, "a connection") == "connected" then
        return socket
    end
    socket:close()
    return nil, ("cannot connect to port %d: %s"):format(port, outcome)
end

function tcp.is_open(port)
    local socket = dial(port)
    if socket then
        socket:close()
    end
    return socket ~= nil
end

function tcp.connect(port)
    local socket = assert(dial(port))
    cleanup.defer(function() tcp.close(socket) end)
    return connection_of(socket)
end

return tcp
