-- A feed on a backlog's source, for the benchmarks of the HTTP API.
--
--   local api = feed.new()
--   api.entries  api.url (of /api/v1)  api.token  api.site
--   api:start(method, path, [body])  api:call(method, path, [body])   pending, or the decoded answer
local http = require("spec.support.http")
local tcp = require("spec.support.tcp")

local feed = {}

local Feed = {}
Feed.__index = Feed

function feed.new()
    local address = tcp.host .. ":" .. tcp.free_port()
    local self = { url = "http://" .. address .. "/api/v1", token = "bench-token-0123456789abcdef", site = "bench" }
    self.entries = {
        { name = "api", kind = "http.server", listen = address },
        {
            name = "shop",
            kind = "cdc.feed",
            from = "app:pg",
            server = "app:api",
            site = self.site,
            payload_mode = "snapshot",
            api_keys = { { id = "bench", token = self.token, capabilities = { "admin" } } },
            allow_private = { tcp.host .. "/32" },
        },
    }
    return setmetatable(self, Feed)
end

function Feed:start(method, path, body)
    local headers = { Authorization = "Bearer " .. self.token, ["X-Lumi-Site"] = self.site }
    return http.start(method, self.url .. path, { headers = headers, json = body })
end

function Feed:call(method, path, body)
    local response = self:start(method, path, body):wait()
    assert(response.status < 300, response.body)
    return response.json
end

return feed
