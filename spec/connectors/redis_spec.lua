local conformance = require("spec.connectors.conformance")
local redis = require("spec.support.redis")

describe("the redis connector", function()
    conformance.copy(redis.start)
end)

describe("the redis connector's streams", function()
    conformance.log(function()
        local server = redis.start()
        server.config.mode = "streams"
        return server
    end)
end)
