-- A feed's fixture (spec/feed/fixture.lua) whose server has operators, with sinks beside the feed.
--
--   local shop = fixture.start(options)   as there; with `no_feed`, the host has only a source and `sinks`
--       sinks     {name = the body of its handler(batch), or a table of fields with `handler` or `script`}
--   shop.operator  shop.viewer            clients with the key that acts, and the read-only one
--   shop:host_status()  shop:consumer(id)  shop:await(id, check)
local feed = require("spec.feed.fixture")
local process = require("spec.support.process")
local wait = require("spec.support.wait")

local fixture = { outcome = feed.outcome, key = feed.key, HOST = "/api/v1/host", CONSUMERS = "/api/v1/host/consumers/" }

local OPERATORS = { { id = "ann", token = "operator" }, { id = "prometheus", token = "viewer", read_only = true } }

function fixture.start(options)
    options = process.merged({ entries = {}, files = {} }, options)
    options.server = process.merged({ operators = OPERATORS }, options.server)
    for name, sink in pairs(options.sinks or {}) do
        sink = process.merged({ name = name, kind = "cdc.sink", from = "app:src", source = name .. ".lua",
            capabilities = { "cdc:subscribe:*" } }, type(sink) == "string" and { handler = sink } or sink)
        options.files[sink.source] = sink.script or ("return { handler = function(batch) %s end }"):format(sink.handler)
        sink.handler, sink.script = nil, nil
        table.insert(options.entries, sink)
    end
    local shop = feed.new(options)
    if options.no_feed then
        table.remove(shop.entries, 4)
        shop:save()
    end
    shop.operator, shop.viewer = shop:client("operator"), shop:client("viewer")

    function shop.host_status()
        return (shop.operator:data(fixture.HOST))
    end

    function shop.consumer(_, id)
        return (shop.operator:data(fixture.CONSUMERS .. id))
    end

    function shop.await(_, id, check)
        return wait.eventually(function()
            local consumer = shop:consumer(id)
            return check(consumer) and consumer or false, consumer.state
        end, id)
    end

    return shop:start()
end

return fixture
