-- A throwaway Redis on loopback, which is also a destination for spec/connectors/.
--
--   local server = redis.start([words])   more options for redis-server; by default it keeps an append-only file
--   server.port  server.url
--   server:call(...)   one command's reply, through redis-cli
local files = require("spec.support.files")
local json = require("spec.support.json")
local process = require("spec.support.process")
local tcp = require("spec.support.tcp")
local vendor = require("spec.support.vendor")
local wait = require("spec.support.wait")

local redis = {}

local Server = {}
Server.__index = Server

function redis.start(words)
    vendor.debian("redis")
    local port = tcp.free_port()
    local self = setmetatable({ port = port, url = "redis://127.0.0.1:" .. port, use = "redis" }, Server)
    self.config, self.capability = { url = self.url }, "tcp:127.0.0.1:" .. port
    local options = { "--bind", "127.0.0.1", "--port", tostring(port), "--dir", files.temporary_folder(), "--save", "" }
    self.argv = process.argv("redis-server", options, words or { "--appendonly", "yes" })
    return self:resume()
end

function Server:resume()
    self.process = process.start(self.argv):wait_for("Ready to accept connections")
    wait.eventually(function() return tcp.is_open(self.port) end, "Redis")
    return self
end

function Server:stop()
    self.process:kill()
end

function Server:call(...)
    return json.decode(process.output(process.argv("redis-cli", "-e", "-2", "--json", "-p", tostring(self.port), ...)))
end

function Server:rows(schema, name)
    local keys, rows = self:call("KEYS", schema .. "." .. name .. ":*"), {}
    for i, text in ipairs(keys[1] and self:call("MGET", keys) or {}) do
        rows[i] = json.decode(text)
    end
    return rows
end

function Server:events()
    local events = {}
    for _, key in ipairs(self:call("KEYS", "*")) do
        for _, entry in ipairs(self:call("XRANGE", key, "-", "+")) do
            table.insert(events, json.decode(entry[2][2]))
        end
    end
    return events
end

function Server:empty(schema, name)
    self:call(schema and { "DEL", table.unpack(self:call("KEYS", schema .. "." .. name .. ":*")) } or "FLUSHALL")
end

return redis
