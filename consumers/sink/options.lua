-- Fields that several connectors have in their `config`.
local schema = require("runtime.manifest.schema")

local options = {}

--- For a connector on `socket`.
---@return Type
function options.tls()
    return schema.record({
        doc = "Settings for TLS.",
        fields = {
            ca = schema.string({ doc = "Certificates in PEM, trusted in place of the system's authorities." }),
            certificate = schema.string({ doc = "The client's certificate, in PEM." }),
            key = schema.secret({ doc = "Its key, in PEM." }),
            server_name = schema.string({ doc = "The name that the server must prove; by default the URL's." }),
        },
    })
end

--- For a connector that writes whole changes.
---@param default "full"|"brief"|"none"
---@return Type
function options.columns(default)
    local doc = "How much each change says of its table's columns."
    return schema.enum({ doc = doc, values = { "full", "brief", "none" }, default = default })
end

return options
