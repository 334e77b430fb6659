-- A throwaway nats-server with JetStream.
--
--   local server = nats.start([settings], [login])   more of its config file; fields for our own CONNECT
--   server.url  server.address  server.port
--   server:api(subject, [request])   the answer of $JS.API.subject, which must be no error
--   server:messages(stream)          each { subject, id, event }, in the stream's order
--   server:stop()  server:start()    the streams stay
local files = require("spec.support.files")
local json = require("spec.support.json")
local process = require("spec.support.process")
local tcp = require("spec.support.tcp")
local vendor = require("spec.support.vendor")
local wait = require("spec.support.wait")

local nats = {}

local Server = {}
Server.__index = Server

function nats.start(settings, login)
    vendor.debian("nats")
    local self = setmetatable({ port = tcp.free_port(), folder = files.temporary_folder(), login = login }, Server)
    self.address = tcp.host .. ":" .. self.port
    self.url = "nats://" .. self.address
    local config = 'listen: "%s"\njetstream { store_dir: "%s" }\n%s\n'
    files.write(self.folder .. "/nats.conf", config:format(self.address, self.folder, settings or ""))
    return self:start()
end

function Server:start()
    local options = { cwd = self.folder, stop_signal = "sigkill" }
    self.process = process.start({ "/usr/sbin/nats-server", "-c", "nats.conf" }, options):wait_for("Server is ready")
    return self
end

function Server:stop()
    self.process:stop()
end

-- Gives the answer, and a function that waits for the next message to the request's `deliver_subject`.
local function request(self, subject, body)
    local connection, at = tcp.connect(self.port), 1
    local login = json.encode(process.merged({ verbose = false, headers = true }, self.login))
    local delivered = body and body.config and body.config.deliver_subject or "spec.none"
    local answer = "spec.answer" .. connection.socket:getsockname().port
    body = body and json.encode(body) or ""
    connection:send(("CONNECT %s\r\nSUB %s 1\r\nSUB %s 2\r\nPUB $JS.API.%s %s %d\r\n%s\r\n")
        :format(login, answer, delivered, subject, answer, #body, body))
    local function receive()
        return wait.event(function()
            local line, start = connection.received:match("(H?MSG [^\r]*)\r\n()", at)
            local size = line and tonumber(line:match("%d+$"))
            if size and #connection.received >= start + size then
                at = start + size
                local text = connection.received:sub(start, at - 1)
                local head = line:find("^H") and tonumber(line:match("(%d+) %d+$")) or 0
                local id = text:sub(1, head):match("Nats%-Msg%-Id: *([^\r]*)")
                return { subject = line:match("MSG (%S+)"), id = id, event = json.decode(text:sub(head + 1)) }
            end
        end, "a message from NATS")
    end
    local early, message = {}, receive()
    while message.subject ~= answer do
        early[#early + 1], message = message, receive()
    end
    assert(not message.event.error, json.encode(message.event))
    return message.event, function() return table.remove(early, 1) or receive() end, connection
end

function Server:api(subject, body)
    local answer, _, connection = request(self, subject, body)
    connection:close()
    return answer
end

function Server:messages(stream)
    self.readers = (self.readers or 0) + 1
    local count, messages = self:api("STREAM.INFO." .. stream).state.messages, {}
    local config = { deliver_subject = "spec.reader" .. self.readers, ack_policy = "none" }
    local consumer = { stream_name = stream, config = config }
    local _, receive, connection = request(self, "CONSUMER.CREATE." .. stream, consumer)
    for i = 1, count do
        messages[i] = receive()
    end
    connection:close()
    return messages
end

return nats
