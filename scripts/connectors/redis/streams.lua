-- Appends each change to the Redis stream schema.table, as an entry with the field `event`. The redis connector runs
-- this script under `mode: streams`.
local Client = require("connectors.redis.client")
local lists = require("cdc.batch")

local client ---@type redis.Client

---@param changes cdc.Change[]
---@param ctx SinkContext
---@return boolean delivered
---@return any err
local function handler(changes, ctx)
    local config, commands = ctx.config --[[@as redis.Config]], {}
    local words = config.max_length and { "XADD", "", "MAXLEN", "~", tostring(config.max_length), "*", "event", "" }
        or { "XADD", "", "*", "event", "" }
    local relations = lists.pluck(changes, "relation")
    for i, text in ipairs(lists.encode_each(changes)) do
        words[2], words[#words] = config.prefix .. relations[i], text
        commands[i] = Client.command(words)
    end
    return pcall(client.stream, client, function(send) send(table.concat(commands), #commands) end)
end

return { lazy = true, init = function(ctx) client = Client.new(ctx.config) end, handler = handler }
