-- One field of each change of a batch, for a connector that cannot place a change without it.
local batch = require("cdc.batch")
local failure = require("connectors.shared.failure")

---@param events table[]
---@param name string
---@return string[]
return function(events, name)
    local values = batch.pluck(events, name)
    for i = 1, #events do
        if type(values[i]) ~= "string" then
            error(failure.refusal(("a change has no `%s`; a transform must keep it"):format(name)))
        end
    end
    return values
end
