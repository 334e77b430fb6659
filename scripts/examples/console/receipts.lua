-- Stands for a sink that mails receipts. Its mail server is down for the last 20 s of every two minutes.
local time = require("time")

local started = time.now():unix()

return {
    handler = function()
        assert((time.now():unix() - started) % 120 < 100, "the mail server answered 421 Service not available")
    end,
}
