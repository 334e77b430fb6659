-- Plain HTTP/1.1 on loopback. For TLS, run curl; for malformed requests, use tcp.lua.
--
--   http.request(method, url, [options])   options: headers, body, json (a value to encode), timeout
--   http.get(url, [options])               both give { status, headers, body, json }
--   http.start(method, url, [options])     sends now; :wait() gives the response, :done() looks
--
--   local receiver = http.receiver(function(request, number) return { status = 503 } end, [port])
--   receiver.url  receiver.port  receiver.connections  receiver.handler (may be replaced)
--   receiver.requests      each { method, path, headers, body, json, time }
--   receiver:wait_for(count, [seconds])    the requests, once there are so many
--
-- A handler returns a status, or { status, headers, body }, or nothing for 200; "close" to hang up;
-- or "hang" to say nothing until request.respond(answer). It must not wait.
-- Received header names are in lower case; .json is there when the content type is JSON.
local cleanup = require("spec.support.cleanup")
local json = require("spec.support.json")
local tcp = require("spec.support.tcp")
local wait = require("spec.support.wait")

local http = {}

local function format_message(first_line, headers, body)
    local lines = { first_line, "Content-Length: " .. #body }
    for name, value in pairs(headers) do
        lines[#lines + 1] = name .. ": " .. value
    end
    return table.concat(lines, "\r\n") .. "\r\n\r\n" .. body
end

local function parse_head(text)
    local stop, last = text:find("\r\n\r\n", 1, true)
    if not stop then
        return nil
    end
    local message = { first_line = text:match("^[^\r]*"), headers = {} }
    for name, value in text:sub(1, stop):gmatch("\n([^:]+):[ \t]*([^\r]*)") do
        message.headers[name:lower()] = value
    end
    return message, last + 1
end

local function parse_chunks(text, position)
    local chunks = {}
    repeat
        local digits, first = text:match("^(%x+)[^\r]*\r\n()", position)
        local size = digits and tonumber(digits, 16)
        if not size or #text < first + size + 1 then
            return nil
        end
        chunks[#chunks + 1], position = text:sub(first, first + size - 1), first + size + 2
    until size == 0
    return table.concat(chunks), position
end

local function decode_on_demand(message, key)
    if key == "json" and (message.headers["content-type"] or ""):find("json") then
        message.json = json.decode(message.body)
        return message.json
    end
end

-- Takes one whole message off a connection. `default_length` applies if the message states none.
local function take_message(connection, default_length)
    local text = connection.received
    local message, position = parse_head(text)
    if not message then
        return nil
    elseif message.headers["transfer-encoding"] == "chunked" then
        message.body, position = parse_chunks(text, position)
    else
        local length = tonumber(message.headers["content-length"]) or default_length
        if #text + 1 >= position + length then
            message.body, position = text:sub(position, position + length - 1), position + length
        elseif connection.closed and not message.headers["content-length"] then
            message.body, position = text:sub(position), #text + 1
        end
    end
    if message.body then
        connection.received = text:sub(position)
        return setmetatable(message, { __index = decode_on_demand })
    end
end

local Pending = {}
Pending.__index = Pending

function Pending:done()
    self.response = self.response or take_message(self.connection, math.huge)
    return self.response ~= nil or self.connection.closed == true
end

function Pending:wait()
    wait.event(function() return self:done() end, "an answer to " .. self.name, self.timeout)
    self.connection:close()
    local response = self.response or error("the connection closed with no answer to " .. self.name, 2)
    response.status = tonumber(response.first_line:match(" (%d+)"))
    return response
end

function http.start(method, url, options)
    options = options or {}
    local host, port, path = url:match("^http://([^/]+:(%d+))(.*)$")
    local headers = { Host = host, Connection = "close", ["Content-Type"] = options.json and "application/json" }
    for name, value in pairs(options.headers or {}) do
        headers[name] = value
    end
    local connection = tcp.connect(tonumber(port))
    local body = options.json and json.encode(options.json) or options.body or ""
    connection:send(format_message(("%s %s HTTP/1.1"):format(method, path == "" and "/" or path), headers, body))
    return setmetatable({ connection = connection, name = method .. " " .. url, timeout = options.timeout }, Pending)
end

function http.request(method, url, options)
    return http.start(method, url, options):wait()
end

function http.get(url, options)
    return http.request("GET", url, options)
end

local Receiver = {}
Receiver.__index = Receiver

local function respond(connection, answer)
    if answer == "close" then
        connection:close()
    elseif answer ~= "hang" then
        answer = type(answer) == "table" and answer or { status = answer }
        local first_line = ("HTTP/1.1 %d Status"):format(answer.status or 200)
        connection:send(format_message(first_line, answer.headers or {}, answer.body or ""))
    end
end

function Receiver:serve(connection)
    for request in function() return take_message(connection, 0) end do
        request.method, request.path = request.first_line:match("^(%S+) (%S+)")
        request.time = wait.now()
        function request.respond(answer)
            respond(connection, answer)
        end
        table.insert(self.requests, request)
        local ok, answer = pcall(self.handler, request, #self.requests)
        self.problem = self.problem or not ok and answer
        request.respond(not ok and 500 or answer)
    end
end

function Receiver:wait_for(count, seconds)
    wait.event(function() return #self.requests >= count end, function()
        return ("%d requests, and got %d"):format(count, #self.requests)
    end, seconds)
    return self.requests
end

function http.receiver(handler, port)
    local self = setmetatable({ handler = handler or function() end, requests = {}, connections = 0 }, Receiver)
    self.port = tcp.listen(function(connection)
        self.connections = self.connections + 1
        connection.on_data = function() self:serve(connection) end
    end, port)
    self.url = ("http://%s:%d"):format(tcp.host, self.port)
    cleanup.defer(function()
        if self.problem then
            error("the receiver's handler failed: " .. tostring(self.problem), 0)
        end
    end)
    return self
end

return http
