-- What a source's tables and columns are called in a replica. It needs no database.
--
-- Two names of the source can be one name in the replica: SQLite ignores case, and Postgres keeps 63 bytes. The first
-- to come gets the plain name, and the others a suffix. The records (records.lua) say what each was given.
local crypto = require("crypto")
local random_hex = require("connectors.shared.names").random
local sql = require("sql")

local POSTGRES_NAME_BYTES = 63

---@alias mirror.EngineName "postgres"|"sqlite"

--- A table of the replica. SQLite's have no schema.
---@class mirror.Target
---@field schema? string
---@field name string

local names = {}

--- A name with a suffix, cut between two characters to what the engine keeps.
---@param engine mirror.EngineName
---@param name string
---@param suffix string
---@return string
local function fit(engine, name, suffix)
    local room = POSTGRES_NAME_BYTES - #suffix
    if engine == "postgres" and #name > room then
        name = name:sub(1, utf8.offset(name, 0, room + 1) - 1)
    end
    return name .. suffix
end

--- A text that is equal for names that the engine cannot tell apart.
---@param engine mirror.EngineName
---@param name string
---@return string
function names.fold(engine, name)
    return engine == "sqlite" and name:lower() or name
end

--- The name itself if it is free, and otherwise with a suffix made from `identity`.
---@param engine mirror.EngineName
---@param name string
---@param identity string
---@param is_taken fun(name: string): any
---@return string
function names.distinct(engine, name, identity, is_taken)
    local chosen = fit(engine, name, "")
    while is_taken(chosen) do
        identity = crypto.sha256(identity)
        chosen = fit(engine, name, "_" .. identity:sub(1, 8))
    end
    return chosen
end

--- The name under which a column or a table is set aside: `note_dropped_20240203`, then `note_dropped_20240203_2`.
---@param engine mirror.EngineName
---@param name string
---@param is_taken fun(name: string): any
---@return string
function names.aside(engine, name, is_taken)
    local suffix, count = os.date("!_dropped_%Y%m%d") --[[@as string]], 1
    local chosen = fit(engine, name, suffix)
    while is_taken(chosen) do
        count = count + 1
        chosen = fit(engine, name, suffix .. "_" .. count)
    end
    return chosen
end

--- A name for the moment between two renames.
---@return string
function names.temporary()
    return "moontail_moved_" .. random_hex(12)
end

--- Postgres can have a schema called `main` too, but only it has LSNs.
---@param source mirror.Definition
---@return boolean
function names.is_from_sqlite(source)
    return source.schema == "main" and not (source.has_lsn or source.commit_lsn)
end

---@param target mirror.Target
---@return string
function names.quoted(target)
    return (target.schema and sql.quote_ident(target.schema) .. "." or "") .. sql.quote_ident(target.name)
end

--- Where a table goes.
---@param engine mirror.EngineName
---@param source mirror.Definition
---@param schemas {chosen: string?, default: string?} `config.schema`, and the replica's current schema
---@param is_taken fun(target: mirror.Target): any
---@return mirror.Target
function names.table(engine, source, schemas, is_taken)
    local schema = schemas.chosen or not names.is_from_sqlite(source) and source.schema or schemas.default
    local name = source.table
    if engine == "sqlite" then
        name = (schema == nil or schema == "public") and name or schema .. "." .. name
        name, schema = name:lower():find("^sqlite_") and "_" .. name or name, nil
    end
    schema = schema and fit(engine, schema, "")
    name = names.distinct(engine, name, source.relation, function(candidate)
        return is_taken({ schema = schema, name = candidate })
    end)
    return { schema = schema, name = name }
end

return names
