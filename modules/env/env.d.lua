---@meta env

---@class env
local env = {}

--- Needs `env.get` on the name. Gives `nil`, with no error, for a variable that is not set.
---@param name string
---@return string? value
---@return Error? err
function env.get(name) end

return env
