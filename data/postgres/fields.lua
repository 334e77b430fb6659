-- The fields of every entry that connects to Postgres, and the check that goes with them.
local schema = require("runtime.manifest.schema")

local connection = {}

---@type table<string, Type>
connection.fields = {
    url = schema.secret({ doc = "A postgres:// URL. The other connection fields override its parts." }),
    host = schema.string({ doc = "The server's name or address, or the folder of its Unix socket." }),
    port = schema.integer({ doc = "The server's port.", min = 1, max = 65535 }),
    database = schema.string({ doc = "The database's name." }),
    username = schema.string({ doc = "The role to connect as." }),
    password = schema.secret({ doc = "The role's password." }),
    options = schema.map({
        doc = "More of libpq's connection parameters, such as sslmode and sslrootcert.",
        of = schema.secret(),
    }),
}

---@param entry Entry
---@param context CheckContext
function connection.check(entry, context)
    if not (entry.url or entry.host or entry.database or (entry.options or {}).service) then
        context.problem(nil, "needs `url`, or `host` and `database`")
    end
end

return connection
