-- The tools, made from the routes that have one, as JSON for tools.c.
local encode = require("runtime.manifest.encode")
local export = require("server.api.json_schema")
local types = require("server.api.types")

local ID = types.text("The subscription's id, from cdc_list_subscriptions.")
local CONFIRM = types.boolean("Must be true, which says that the user has agreed to this deletion.")

---@param route Route
---@return table
local function tool_of(route)
    local tool = route.tool --[[@as table]]
    local arguments = types.input((route.body or route.query or types.input()).properties,
        route.path:find("{id}") and { id = ID } or {}, tool.effect == "deletes" and { confirm = CONFIRM } or {})
    return {
        method = route.method,
        path = route.path,
        has_body = route.body ~= nil,
        deletes = tool.effect == "deletes",
        listing = {
            name = tool.name,
            title = tool.title,
            description = tool.description,
            inputSchema = export(arguments),
            annotations = {
                readOnlyHint = tool.effect == "reads",
                -- The protocol calls every change destructive that does more than add.
                destructiveHint = tool.effect == "alters" or tool.effect == "deletes",
                openWorldHint = false,
            },
        },
    }
end

local tools = {}
for _, route in ipairs(require("server.api.routes")) do
    tools[#tools + 1] = route.tool and tool_of(route)
end
return encode.json(tools)
