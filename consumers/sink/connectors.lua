-- The shipped connectors, by name. For each script of scripts/connectors/, the file of the same name in connectors/
-- says what it takes as its `config`, and what that needs to reach.
local native = require("runtime.manifest.native")

---@class Connector
---@field fields table<string, Type> Of its `config`
---@field reaches string The field that names what it writes to
--- The capability that reaches the value of that field, with the action and the resource that it allows; or nil and a
--- problem.
---@field needs fun(value: string): Need?, string?
--- Its own defaults for fields of the entry, with durations in milliseconds.
---@field defaults? fun(entry: Entry, from: Entry): table<string, any>
---@field check? fun(entry: Entry, context: CheckContext) For what the types of its fields cannot say
---@field script? fun(config: table): string Its path under scripts/connectors/, where that depends on the `config`
---@field serial? boolean Whether it takes one batch at a time
---@field needs_changes? boolean Whether it cannot use a feed's envelopes
--- Whether it needs every kind of change; `check` runs no script that could say so.
---@field keeps_copy? boolean|fun(config: table): boolean

---@type table<string, Connector>
local connectors = {}
for _, path in ipairs(native.embedded_paths()) do
    local name = path:match("^consumers/sink/connectors/([%w_]+)%.lua$")
    if name then
        connectors[name] = require("consumers.sink.connectors." .. name)
    end
end
return connectors
