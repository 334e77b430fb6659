-- A table's name as a part of a subject or a path.
local names = require("connectors.shared.names")

--- Letters of any script, digits, `_` and `-` stay, and other bytes become %XX. So no name acts as a separator or a
--- wildcard, and no two names give one token.
---@param name string
---@return string
local function token(name)
    return names.escape(name, utf8.len(name) and "[^%w_\128-\255-]" or "[^%w_-]")
end

---@param schema string
---@param name string
---@return string
return function(schema, name)
    return token(schema) .. "." .. token(name)
end
