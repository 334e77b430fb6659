-- A real single-node Apache Kafka broker (KRaft) on loopback. It takes some seconds to start, so
-- start one in setup(), give each test its own topics, and tag the tests #release.
--
--   local broker = kafka.start([options])   options: settings (the broker's, such as
--                                           { ["num.partitions"] = 1 }; 3 by default), java_options,
--                                           listeners (more of them: { NAME = "SASL_SSL" }), format (more
--                                           arguments for formatting its storage)
--   broker.address  broker.port  broker.listeners[NAME].address
--   broker:stop()  broker:kill()  broker:start()  broker:restart()   the port and the data stay
--   broker:topics()                  maps each topic to its number of partitions
--   broker:count(topic)              how many messages it holds
--   broker:read(topic)               its messages, by partition and then offset; none if it is missing.
--                                    Each is { partition, offset, key, value, headers, timestamp },
--                                    as text; a null key or value (a tombstone) is nil.
--   broker:wait_for(topic, count)    the same, once there are so many
--   broker:produce(topic, messages, [options])   messages: a list of { key, value }, where nil or ""
--                                    is null; options: partition, headers. Creates the topic.
--   broker:create(topic, partitions, [settings])   broker:configure(topic, name, value)
--   broker:delete(topic)             broker:grow(topic, partitions)
--   broker:trim(topic, partition)    removes all that the partition holds, as retention does
--   broker:forget(group)             removes an idle group and its offsets, as their expiry does
--   broker:evict(group, instance)    puts the member with that group.instance.id out of its group
--   broker:deny(user, topic)         denies the user everything on it; the broker needs an authorizer
local cleanup = require("spec.support.cleanup")
local files = require("spec.support.files")
local json = require("spec.support.json")
local process = require("spec.support.process")
local tcp = require("spec.support.tcp")
local vendor = require("spec.support.vendor")
local wait = require("spec.support.wait")

local kafka = {}

local CLUSTER_ID = "bW9vbnRhaWwtc3BlY3MtMQ"
local KEY_END, MESSAGE_END = "\31", "\30"

local Broker = {}
Broker.__index = Broker

function Broker:java(...)
    return vendor.java(vendor.install("maven", "kafka") .. "/*", self.java_options, ...)
end

function Broker:kcat(args, input)
    return process.output(process.argv("kcat", "-b", self.address, args), { input = input })
end

function Broker:start()
    -- The broker belongs to the scope that created it, whichever test restarts it.
    self.process = cleanup.at_exit(function() return process.start(self:java("kafka.Kafka", self.config)) end)
    wait.eventually(function() return self.process.code or tcp.is_open(self.port) and self:topics() end,
        "Kafka to start", 180)
    assert(not self.process.code, self.process:describe())
    return self
end

function Broker:stop()
    self.process:stop()
end

function Broker:kill()
    self.process:kill()
end

function Broker:restart()
    self:stop()
    return self:start()
end

function Broker:topics()
    local topics = {}
    for _, topic in ipairs(json.decode(self:kcat({ "-L", "-J" })).topics) do
        topics[topic.topic] = #topic.partitions
    end
    return topics
end

function Broker:count(topic)
    local queries, total = {}, 0
    for partition = 0, (self:topics()[topic] or 0) - 1 do
        queries[#queries + 1] = ("-t%s:%d:-1"):format(topic, partition)
    end
    for offset in (#queries > 0 and self:kcat(process.argv("-Q", queries)) or ""):gmatch("offset (%d+)") do
        total = total + tonumber(offset)
    end
    return total
end

local function present(value)
    return value ~= json.null and value or nil
end

local function message_of(record)
    local headers, list = {}, record.headers or {}
    for index = 1, #list, 2 do
        headers[list[index]] = present(list[index + 1])
    end
    return {
        partition = record.partition,
        offset = record.offset,
        timestamp = record.ts,
        key = present(record.key),
        value = present(record.payload),
        headers = headers,
    }
end

function Broker:read(topic)
    local messages = {}
    if self:topics()[topic] then
        local output = self:kcat({ "-C", "-J", "-e", "-q", "-Xfetch.wait.max.ms=10", "-t", topic })
        for index, record in ipairs(json.lines(output)) do
            messages[index] = message_of(record)
        end
    end
    table.sort(messages, function(a, b)
        return a.partition < b.partition or a.partition == b.partition and a.offset < b.offset
    end)
    return messages
end

function Broker:wait_for(topic, count, seconds)
    wait.eventually(function()
        local held = self:count(topic)
        return held >= count, "it holds " .. held
    end, ("%d messages in %s"):format(count, topic), seconds)
    return self:read(topic)
end

function Broker:produce(topic, messages, options)
    options = options or {}
    local args = { "-P", "-Z", "-K", KEY_END, "-D", MESSAGE_END, "-t", topic, "-p", options.partition or -1,
        "-Xpartitioner=murmur2_random", "-Xenable.idempotence=true" }
    for name, value in pairs(options.headers or {}) do
        args[#args + 1] = ("-H%s=%s"):format(name, value)
    end
    local input = {}
    for index, message in ipairs(messages) do
        input[index] = (message.key or "") .. KEY_END .. (message.value or "") .. MESSAGE_END
    end
    self:kcat(args, table.concat(input))
end

-- Kafka's own tools take seconds to start, so these few requests are made by hand. Each gives the
-- body of its answer, without the throttle time that begins it.
local function request(broker, api, version, body)
    local connection = tcp.connect(broker.port)
    connection:send(string.pack(">s4", string.pack(">i2i2i4s2", api, version, 1, "spec") .. body))
    wait.event(function()
        local received = connection.received
        return #received >= 4 and #received >= 4 + string.unpack(">i4", received)
    end, "Kafka's answer")
    connection:close()
    return connection.received:sub(13)
end

local function expect_success(code)
    assert(code == 0, "Kafka answered with the error " .. code)
end

function Broker:create(topic, partitions, settings)
    local list = {}
    for name, value in pairs(settings or {}) do
        list[#list + 1] = string.pack(">s2s2", name, tostring(value))
    end
    local body = string.pack(">i4s2i4i2i4i4", 1, topic, partitions, 1, 0, #list) .. table.concat(list)
    expect_success((select(3, string.unpack(">i4s2i2", request(self, 19, 2, body .. string.pack(">i4b", 30000, 0))))))
    wait.eventually(function() return self:count(topic) == 0 and self:topics()[topic] end, topic .. " to exist")
end

function Broker:delete(topic)
    local body = string.pack(">i4s2i4", 1, topic, 30000)
    expect_success((select(3, string.unpack(">i4s2i2", request(self, 20, 1, body)))))
    wait.eventually(function() return not self:topics()[topic] end, topic .. " to be gone")
end

function Broker:grow(topic, partitions)
    local body = string.pack(">i4s2i4i4i4b", 1, topic, partitions, -1, 30000, 0)
    expect_success((select(3, string.unpack(">i4s2i2", request(self, 37, 0, body)))))
    wait.eventually(function() return self:topics()[topic] == partitions end, topic .. " to grow")
end

function Broker:configure(topic, name, value)
    local body = string.pack(">i4bs2i4s2bs2b", 1, 2, topic, 1, name, 0, tostring(value), 0)
    expect_success((string.unpack(">i2", request(self, 44, 0, body), 5)))
end

function Broker:trim(topic, partition)
    local body = string.pack(">i4s2i4i4i8i4", 1, topic, 1, partition, -1, 30000)
    expect_success((select(6, string.unpack(">i4s2i4i4i8i2", request(self, 21, 0, body)))))
end

function Broker:forget(group)
    wait.passes(function()
        expect_success((select(3, string.unpack(">i4s2i2", request(self, 42, 0, string.pack(">i4s2", 1, group))))))
    end, group .. " to be idle")
end

function Broker:evict(group, instance)
    local body = string.pack(">s2i4s2s2", group, 1, "", instance)
    expect_success((select(5, string.unpack(">i2i4s2s2i2", request(self, 13, 3, body)))))
end

function Broker:deny(user, topic)
    local body = string.pack(">i4bs2bs2s2bb", 1, 2, topic, 3, "User:" .. user, "*", 2, 2)
    expect_success((string.unpack(">i2", request(self, 30, 1, body), 5)))
end

local function write_config(broker, folder, options)
    local controller = ("%s:%d"):format(tcp.host, tcp.free_port())
    local listeners = { "PLAINTEXT://" .. broker.address, "CONTROLLER://" .. controller }
    local protocols = { "PLAINTEXT:PLAINTEXT", "CONTROLLER:PLAINTEXT" }
    for name, protocol in pairs(options.listeners or {}) do
        broker.listeners[name] = { address = tcp.host .. ":" .. tcp.free_port() }
        listeners[#listeners + 1] = name .. "://" .. broker.listeners[name].address
        protocols[#protocols + 1] = name .. ":" .. protocol
    end
    local lines = {}
    for name, value in pairs(process.merged({
        ["process.roles"] = "broker,controller",
        ["node.id"] = 1,
        ["controller.quorum.voters"] = "1@" .. controller,
        ["controller.listener.names"] = "CONTROLLER",
        ["listeners"] = table.concat(listeners, ","),
        ["listener.security.protocol.map"] = table.concat(protocols, ","),
        ["log.dirs"] = folder .. "/data",
        ["num.partitions"] = 3,
        ["offsets.topic.num.partitions"] = 1,
        ["offsets.topic.replication.factor"] = 1,
        ["group.initial.rebalance.delay.ms"] = 0,
        ["group.min.session.timeout.ms"] = 1000,
        ["broker.heartbeat.interval.ms"] = 500,
        ["broker.session.timeout.ms"] = 5000,
        ["log.cleaner.dedupe.buffer.size"] = 2 << 20,
    }, options.settings)) do
        lines[#lines + 1] = ("%s=%s\n"):format(name, value)
    end
    files.write(broker.config, table.concat(lines))
end

function kafka.start(options)
    options = options or {}
    local folder, port = files.temporary_folder(), tcp.free_port()
    local self = setmetatable({
        port = port,
        address = tcp.host .. ":" .. port,
        config = folder .. "/server.properties",
        listeners = {},
        java_options = options.java_options,
    }, Broker)
    write_config(self, folder, options)
    process.output(self:java("kafka.tools.StorageTool", "format", "-t", CLUSTER_ID, "-c", self.config,
        options.format or {}))
    cleanup.defer(function() self:kill() end)
    return self:start()
end

return kafka
