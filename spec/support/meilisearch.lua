-- A throwaway Meilisearch on loopback, which is also a destination for spec/connectors/. It needs the tag #conda.
--
--   local server = meilisearch.start([words])   more options for the server
--   server.url  server.key
--   server:call(method, path, [value])   the decoded answer
--   server:run(method, path, [value])    the same for a request that makes a task, once that has succeeded
local files = require("spec.support.files")
local http = require("spec.support.http")
local process = require("spec.support.process")
local tcp = require("spec.support.tcp")
local vendor = require("spec.support.vendor")
local wait = require("spec.support.wait")

local meilisearch = {}

local Server = {}
Server.__index = Server

function meilisearch.start(words)
    local port, key = tcp.free_port(), "a-master-key-for-specs"
    local address = "127.0.0.1:" .. port
    local self = setmetatable({ url = "http://" .. address, port = port, key = key, use = "meilisearch" }, Server)
    self.config, self.capability = { url = self.url, api_key = key }, "http:fetch:" .. address
    self.folder = files.temporary_folder()
    self.argv = process.argv(vendor.install("conda", "meilisearch") .. "/meilisearch", "--no-analytics",
        "--http-addr", address, "--master-key", key, "--log-level", "WARN", words or {})
    return self:resume()
end

function Server:resume()
    self.process = process.start(self.argv, { cwd = self.folder, stop_signal = "sigkill" })
    wait.eventually(function() return tcp.is_open(self.port) end, "Meilisearch")
    return self
end

function Server:stop()
    self.process:kill()
end

function Server:call(method, path, value)
    local headers = { authorization = "Bearer " .. self.key }
    return http.request(method, self.url .. path, { headers = headers, json = value }).json
end

function Server:run(method, path, value)
    local uid = self:call(method, path, value).taskUid
    wait.eventually(function() return self:call("GET", "/tasks/" .. uid).status == "succeeded" end, "a task")
end

function Server:rows(schema, name)
    local rows = self:call("GET", ("/indexes/%s-%s/documents?limit=100000"):format(schema, name)).results or {}
    for _, row in ipairs(rows) do
        row._moontail_id, row._moontail_version = nil, nil
    end
    return rows
end

function Server:empty(schema, name)
    if schema then
        return self:run("DELETE", ("/indexes/%s-%s/documents"):format(schema, name))
    end
    for _, index in ipairs(self:call("GET", "/indexes?limit=1000").results) do
        self:run("DELETE", "/indexes/" .. index.uid)
    end
end

return meilisearch
