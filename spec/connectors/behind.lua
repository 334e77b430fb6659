-- behind(port, use)    the start of a destination whose HTTP server is reached through a link that can break
--
-- It has what conformance.lua needs for an outage, and .link and .url. One server can then serve many tests.
local proxy = require("spec.support.proxy")
local tcp = require("spec.support.tcp")

return function(port, use)
    local link = proxy.start(port)
    local address = tcp.host .. ":" .. link.port
    return {
        use = use,
        capability = "http:fetch:" .. address,
        link = link,
        url = "http://" .. address,
        stop = function() link:refuse() end,
        resume = function() link:resume() end,
    }
end
