-- A copy's columns: what its record holds for each, and giving the copy one that it lacks.
local companions = require("connectors.sql.companions")
local keys = require("connectors.sql.keys")
local names = require("connectors.sql.names")
local sql = require("sql")
local types = require("connectors.sql.types")
local unordered = require("connectors.sql.unordered")

local quote = sql.quote_ident

local columns = {}

--- What a record would hold for each of a table's columns. None has its `name` yet.
---@param replica mirror.Replica
---@param source mirror.Definition
---@param from_sqlite boolean
---@param known_types table<string, true>
---@return mirror.RecordColumn[]
function columns.describe(replica, source, from_sqlite, known_types)
    local described = {}
    for i, column in ipairs(source.columns) do
        described[i] = {
            id = column.id,
            field = column.name,
            source_type = column.masked and "masked" or column.type,
            kind = column.kind,
            scale = column.scale,
            not_null = column.not_null,
            type = types.for_column(replica.engine.name, column, from_sqlite, known_types[column.type]),
        }
    end
    return described
end

--- The types of those tables' columns that the replica has too.
---@param replica mirror.Replica
---@param sources mirror.Definition[]
---@return table<string, true>
function columns.known_types(replica, sources)
    local wanted, is_listed, known = {}, {}, {}
    for _, source in ipairs(sources) do
        for _, column in ipairs(names.is_from_sqlite(source) and {} or source.columns) do
            wanted[#wanted + 1], is_listed[column.type] = not is_listed[column.type] and column.type or nil, true
        end
    end
    for _, found in ipairs(wanted[1] and replica.engine.find_types(replica.tx, wanted) or {}) do
        known[found.name] = true
    end
    return known
end

--- Names the columns that have no name, apart from each other and from the rest.
---@param engine mirror.EngineName
---@param described mirror.RecordColumn[]
function columns.name(engine, described)
    local taken = {}
    for _, column in ipairs(described) do
        taken[names.fold(engine, column.name or "")] = true
    end
    for _, column in ipairs(described) do
        column.name = column.name or names.distinct(engine, column.field, column.field, function(name)
            return taken[names.fold(engine, name)]
        end)
        taken[names.fold(engine, column.name)] = true
    end
end

--- The replica's names for some of the source's columns.
---@param described mirror.RecordColumn[]
---@param fields string[]
---@return string[]
function columns.names_of(described, fields)
    local by_field, found = {}, {}
    for _, column in ipairs(described) do
        by_field[column.field] = column.name
    end
    for i, field in ipairs(fields) do
        found[i] = by_field[field]
    end
    return found
end

--- Whether a record has that definition already.
---@param replica mirror.Replica
---@param record mirror.Record
---@param source mirror.Definition
---@return boolean
function columns.match(replica, record, source)
    if record.is_late and (replica.ctx.journal or not unordered.is_late(record, source)) then
        return false
    end
    for i, column in ipairs(source.columns) do
        local known = record.columns[i] or {}
        if known.field ~= column.name or known.id ~= column.id or known.not_null ~= column.not_null
            or known.source_type ~= (column.masked and "masked" or column.type) then
            return false
        end
    end
    return #source.columns == #record.columns and record.journal == (replica.ctx.journal or record.journal)
        and keys.are_same(replica.engine.name, record.key, columns.names_of(record.columns, keys.fields(source)))
end

--- Changes a column's type in the copy and its companions, and says whether the values could be converted.
---@param replica mirror.Replica
---@param record mirror.Record
---@param name string
---@param wanted string
---@return boolean
function columns.retype(replica, record, name, wanted)
    for _, target in ipairs(companions.holders(replica, record, name)) do
        if not replica.engine.retype(replica.tx, target, name, wanted) then
            return false
        end
    end
    replica:forget_shapes(record)
    return true
end

---@param replica mirror.Replica
---@param target mirror.Target
---@param column mirror.RecordColumn
function columns.add(replica, target, column)
    replica.tx:queue(("ALTER TABLE %s ADD COLUMN %s %s"):format(names.quoted(target), quote(column.name), column.type))
end

--- Adds a column that the copy lacks. One that it has is widened if need be, and made to take the source's values.
---@param replica mirror.Replica
---@param record mirror.Record
---@param column mirror.RecordColumn
---@return boolean is_new
function columns.provide(replica, record, column)
    local found = replica:column(record, column.name)
    if not found then
        columns.add(replica, record.target, column)
        replica:forget_shapes(record)
        return true
    elseif replica.engine.name == "postgres" then
        local is_masked = column.source_type == "masked" and found.type ~= "text"
        local wider = is_masked and "text" or types.wider(found, column.type)
        if wider and not found.generated then
            columns.retype(replica, record, column.name, wider)
        end
    end
    return false
end

return columns
