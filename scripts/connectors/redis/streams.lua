-- Appends each change to the Redis stream schema.table, as an entry with the field `event`. The redis connector runs
-- this script under `mode: streams`.
local Client = require("connectors.redis.client")
local json = require("json")

local client ---@type redis.Client

---@param changes cdc.Change[]
---@param ctx SinkContext
---@return boolean delivered
---@return any err
local function handler(changes, ctx)
    local config, commands = ctx.config --[[@as redis.Config]], {}
    local words = config.max_length and { "XADD", "", "MAXLEN", "~", tostring(config.max_length), "*", "event", "" }
        or { "XADD", "", "*", "event", "" }
    for i = 1, #changes do
        local change = changes[i]
        words[2], words[#words] = config.prefix .. change.relation, assert(json.encode(change))
        commands[i] = Client.command(words)
    end
    return pcall(client.pipeline, client, commands)
end

return { init = function(ctx) client = Client.new(ctx.config) end, handler = handler }
