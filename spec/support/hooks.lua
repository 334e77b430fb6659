-- Loaded by busted before any spec: ties clean-up scopes to tests, blocks and the run.
local busted = require("busted")
local cleanup = require("spec.support.cleanup")
require("spec.support.wait") -- once for all the files of a run, since its clean-up closes every handle

local function on(channel, action)
    busted.subscribe(channel, function()
        action()
        return nil, true
    end)
end

local function enter()
    cleanup.failed = false
    cleanup.enter()
end

busted.before_each(enter)
busted.after_each(cleanup.leave)
on({ "describe", "start" }, enter)
on({ "describe", "end" }, cleanup.leave)
on({ "suite", "end" }, cleanup.leave)

for _, channel in ipairs({ "failure", "error" }) do
    on({ channel }, function() cleanup.failed = true end)
end
