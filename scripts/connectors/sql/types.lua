-- The type that a source's column gets in a replica. It needs no database.
local sql = require("sql")

local types = {}

local SQLITE_TYPES = { boolean = "INTEGER", integer = "INTEGER", float = "REAL", bytes = "BLOB" }

--- The kinds that Postgres does not call by their own names.
local POSTGRES_TYPES = {
    integer = "bigint",
    float = "double precision",
    decimal = "numeric",
    bytes = "bytea",
    other = "text",
    any = "text",
}

local SIZED = { integer16 = "smallint", integer32 = "integer", float32 = "real" }

--- The changes of type that lose nothing.
local WIDER = {
    smallint = { integer = true, bigint = true, numeric = true },
    integer = { bigint = true, numeric = true },
    bigint = { numeric = true },
    real = { ["double precision"] = true },
    date = { ["timestamp without time zone"] = true, ["timestamp with time zone"] = true },
    ["character varying"] = { text = true },
}

--- Postgres's built-in type for a column's kind, which for a domain is its base type.
---@param column cdc.Column
---@return string
local function built_in(column)
    local kind, precision = column.element or column.kind, column.precision
    local name = SIZED[kind .. (precision or "")] or POSTGRES_TYPES[kind] or kind
    if precision and kind == "decimal" then
        name = ("numeric(%d,%d)"):format(precision, column.scale)
    elseif precision and kind == "text" then
        name = ("character varying(%d)"):format(precision)
    end
    return column.kind == "array" and name .. "[]" or name
end

---@param engine mirror.EngineName The replica's
---@param column cdc.Column
---@param from_sqlite boolean
---@param has_type boolean Whether a Postgres replica has a type of the column's own name
---@return string
function types.for_column(engine, column, from_sqlite, has_type)
    local declared = column.type:upper()
    if column.masked then
        return "text"
    elseif engine == "sqlite" and from_sqlite then
        return (declared == "" or declared == "ANY") and "" or sql.quote_ident(column.type)
    elseif engine == "sqlite" then
        return SQLITE_TYPES[column.kind] or "TEXT"
    elseif from_sqlite then
        return declared:find("BOOL") and "bigint" or POSTGRES_TYPES[column.kind] or "text"
    end
    return has_type and column.type or built_in(column)
end

--- The type that a Postgres column needs to hold every value of `wanted`, if that is another and loses nothing.
---@param found mirror.ShapeColumn
---@param wanted string
---@return string?
function types.wider(found, wanted)
    local base = wanted:gsub("%b()", "")
    if found.type ~= wanted and (base == found.base and found.type ~= base or (WIDER[found.base] or {})[base]) then
        return base
    end
    return nil
end

return types
