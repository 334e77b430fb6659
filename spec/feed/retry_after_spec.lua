-- Each delay that is not meant to be used is far longer or far shorter than the one that is.
local feed = require("spec.feed.fixture")
local http = require("spec.support.http")
local sink = require("spec.sink.fixture")

local consumers = {}

consumers["a webhook"] = function(receiver, retry)
    local shop = feed.start({ feed = { allow_private = "127.0.0.1/32", retry = retry } })
    shop.api:hook(receiver)
    shop:insert(1)
end

consumers["the http connector"] = function(receiver, retry)
    sink.new({ sinks = { a = {
        use = "http",
        config = { url = receiver.url },
        capabilities = { "cdc:subscribe:*", "http:fetch:127.0.0.1" },
        retry = retry,
    } } }):start():insert(1, 1)
end

for name, start in pairs(consumers) do
    -- The seconds between a refusal and the next attempt.
    local function pause_after(status, header, retry)
        local receiver = http.receiver(function(_, number)
            return number == 1 and { status = status, headers = { ["Retry-After"] = header() } } or 200
        end)
        start(receiver, retry or { initial_delay = "10ms", max_delay = "1h" })
        local first, second = table.unpack(receiver:wait_for(2))
        assert.same(first.json.events, second.json.events)
        return second.time - first.time
    end

    describe(name, function()
        it("waits for the seconds of a 429's Retry-After", function()
            assert.is_true(pause_after(429, function() return "1" end) > 0.9)
        end)

        it("waits until the date of a 503's Retry-After", function()
            local function soon() return os.date("!%a, %d %b %Y %H:%M:%S GMT", os.time() + 3) end
            assert.is_true(pause_after(503, soon) > 0.9)
        end)

        it("waits no longer than max_delay", function()
            local retry = { initial_delay = "10ms", max_delay = "500ms" }
            assert.is_true(pause_after(503, function() return "86400" end, retry) > 0.4)
        end)

        it("keeps to its own delay after another status, a past date or nonsense", function()
            for _, case in ipairs({ { 500, "86400" }, { 503, "Sun, 06 Nov 1994 08:49:37 GMT" }, { 429, "soon" } }) do
                assert.is_true(pause_after(case[1], function() return case[2] end) < 600)
            end
        end)
    end)
end
