-- OpenSearch on loopback, as a destination for spec/connectors/. It needs the tag #conda. The server is slow to start,
-- so a spec file shares one, and an outage is a proxy that refuses.
--
--   local server = opensearch.start([java_options])   emptied
--   server.url (with no proxy)  server.link
--   server:call(method, path, [value])   the decoded answer
--   server:forget_deletes(index)   has it forget the versions of deleted documents, as it does after a minute
local cleanup = require("spec.support.cleanup")
local files = require("spec.support.files")
local http = require("spec.support.http")
local process = require("spec.support.process")
local proxy = require("spec.support.proxy")
local tcp = require("spec.support.tcp")
local vendor = require("spec.support.vendor")
local wait = require("spec.support.wait")

local opensearch = {}

local Server = {}
Server.__index = Server

local SETTINGS = [[
network.host: 127.0.0.1
http.port: %d
transport.port: %d
discovery.type: single-node
path.data: %s/data
path.logs: %s/logs
cluster.routing.allocation.disk.threshold_enabled: false
]]
-- These make the JVM start sooner and run slower.
local QUICK = "-Xms512m -Xmx512m -XX:TieredStopAtLevel=1 -XX:+UseSerialGC"

local shared_port

-- OpenSearch refuses to run as root, and writes to its own home, so it gets a home of links.
local function launch(java_options)
    local prefix = vendor.install("conda", "opensearch") .. "/.."
    local folder, port = files.temporary_folder(), tcp.free_port()
    local installed = prefix .. "/libexec/opensearch/"
    process.output(process.argv("cp", "-r", installed .. "bin", installed .. "config", folder))
    process.output(process.argv("ln", "-s", installed .. "lib", installed .. "modules", installed .. "agent", folder))
    process.output({ "mkdir", "plugins", "logs", "tmp" }, { cwd = folder })
    files.write(folder .. "/config/opensearch.yml", SETTINGS:format(port, tcp.free_port(), folder, folder))
    local options = ("-javaagent:agent/opensearch-agent.jar " .. java_options):gsub(" ", "\n")
    files.write(folder .. "/config/jvm.options", options)
    local user = process.output({ "id", "-u" }) == "0\n" and "nobody" or nil
    if user then
        process.output({ "chown", "-R", user, folder })
    end
    local env = { OPENSEARCH_JAVA_HOME = prefix .. "/lib/jvm", OPENSEARCH_TMPDIR = folder .. "/tmp" }
    process.start({ folder .. "/bin/opensearch" }, { cwd = folder, env = env, user = user, stop_signal = "sigkill" })
        :wait_for("] started", 1, 300)
    wait.eventually(function() return http.get("http://127.0.0.1:" .. port .. "/_cluster/health").status == 200 end)
    return port
end

function opensearch.start(java_options)
    shared_port = shared_port or cleanup.at_exit(function() return launch(java_options or QUICK) end)
    local link = proxy.start(shared_port)
    local self = setmetatable({ url = "http://127.0.0.1:" .. shared_port, link = link, use = "opensearch" }, Server)
    self.config, self.capability = { url = "http://127.0.0.1:" .. link.port }, "http:fetch:127.0.0.1"
    self:empty()
    return self
end

function Server:stop()
    self.link:refuse()
end

function Server:resume()
    self.link:resume()
end

function Server:call(method, path, value)
    return http.request(method, self.url .. path, { json = value }).json
end

-- OpenSearch forgets by a clock that ticks only five times a second, so a later delete shows when it has.
function Server:forget_deletes(index)
    local probe = "/" .. index .. "/_doc/probe?refresh&version_type=external&version="
    self:call("PUT", "/" .. index .. "/_settings", { ["index.gc_deletes"] = "0s" })
    self:call("DELETE", probe .. 2)
    wait.eventually(function() return self:call("DELETE", probe .. 1).result == "not_found" end, "it to forget")
end

function Server:rows(schema, name)
    local path, rows = "/" .. schema .. "." .. name, {}
    self:call("POST", path .. "/_refresh")
    for i, hit in ipairs(self:call("GET", path .. "/_search?size=10000&ignore_unavailable=true").hits.hits) do
        rows[i] = hit._source
    end
    return rows
end

function Server:empty(schema, name)
    assert(self:call("DELETE", schema and "/" .. schema .. "." .. name or "/*").acknowledged)
end

return opensearch
