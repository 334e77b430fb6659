-- Brings a table to its source's definition. Each step starts from what ClickHouse has, so it may be repeated after a
-- failure at any point. A column's comment holds the id of the source's column, by which a rename is recognized.
--
-- Rows are sorted by their id, which any key has. If the key begins with an integer or a UUID, that column comes before
-- the id, so that queries on it use the index.
local failure = require("connectors.shared.failure")
local sql = require("connectors.clickhouse.sql")

local layout = {}

---@class clickhouse.Column
---@field name string
---@field type string
---@field comment string
---@field leads? boolean Whether it is first in the sorting key

local OWN_COLUMNS = "_moontail_id String CODEC(ZSTD), _moontail_version UInt64, _moontail_deleted UInt8, "
    .. "_moontail_kept UInt8"
local OWN = { _moontail_id = true, _moontail_version = true, _moontail_deleted = true, _moontail_kept = true }
local MARK = "moontail column "

--- The source's column that leads the sorting key, if one does.
---@param target copy.Table
---@return string?
function layout.lead(target)
    local first = target.key[1]
    local fits = first and (first.kind == "integer" or first.kind == "uuid") and first.not_null and not first.masked
    return fits and first.name or nil
end

---@param target copy.Table
---@return clickhouse.Column[]
local function wanted_columns(target)
    local columns, lead = {}, layout.lead(target)
    for i, column in ipairs(target.columns) do
        local base, id = sql.base_type(column), column.id ~= 0 and column.id or column.name
        columns[i] = { name = column.name, comment = MARK .. id, leads = column.name == lead }
        columns[i].type = column.not_null and not column.masked and base or "Nullable(" .. base .. ")"
    end
    return columns
end

--- A table's columns, without the connector's own; nil if there is no such table.
---@param database clickhouse.Database
---@param name string
---@return clickhouse.Column[]?
function layout.read(database, name)
    local columns, own = {}, 0
    local rows = database:rows(("SELECT name, type, comment, is_in_sorting_key FROM system.columns "
        .. "WHERE database = %s AND table = %s ORDER BY position")
        :format(sql.literal(database.config.database), sql.literal(name)))
    for _, column in ipairs(rows) do
        column.leads, own = column.is_in_sorting_key == 1, own + (OWN[column.name] and 1 or 0)
        columns[#columns + 1] = not OWN[column.name] and column or nil
    end
    if rows[1] and own == 0 then
        error(failure.outage(("the table %s was not made by this connector; rename it, or choose another `database`")
            :format(database:table(name))))
    end
    return rows[1] and columns
end

---@param column clickhouse.Column
---@return string
local function definition(column)
    return ("%s %s COMMENT %s"):format(sql.name(column.name), column.type, sql.literal(column.comment))
end

---@param database clickhouse.Database
---@param name string
---@param columns clickhouse.Column[]
local function create(database, name, columns)
    local parts, order = {}, "_moontail_id"
    for i, column in ipairs(columns) do
        parts[i], order = definition(column), column.leads and sql.name(column.name) .. ", " .. order or order
    end
    parts[#parts + 1] = OWN_COLUMNS
    database:create(("CREATE TABLE %s (%s) ENGINE = ReplacingMergeTree(_moontail_version, _moontail_deleted) "
        .. "ORDER BY (%s)"):format(database:table(name), table.concat(parts, ", "), order))
end

--- Makes the table anew with its rows, and swaps the two. ALTER cannot touch the sorting key, and a change of type that
--- meets a value which does not convert would leave a mutation that never ends.
---@param database clickhouse.Database
---@param name string
---@param columns clickhouse.Column[]
---@param origins table<clickhouse.Column, clickhouse.Column>
local function rebuild(database, name, columns, origins)
    local current, scratch = database:table(name), database:table("moontail_next_" .. name)
    local names, values = {}, {}
    for own in pairs(OWN) do
        names[#names + 1], values[#values + 1] = own, own
    end
    for _, column in ipairs(columns) do
        local origin = origins[column]
        if origin then
            local value = sql.name(origin.name)
            names[#names + 1] = sql.name(column.name)
            values[#values + 1] = origin.type == column.type and value
                or ("accurateCastOrDefault(toString(%s), %s)"):format(value, sql.literal(column.type))
        end
    end
    -- ClickHouse otherwise refuses to drop a table of over 50 GB.
    local drop = ("DROP TABLE IF EXISTS %s SETTINGS max_table_size_to_drop = 0"):format(scratch)
    database:run(drop)
    create(database, "moontail_next_" .. name, columns)
    database:run(("INSERT INTO %s (%s) SELECT %s FROM %s FINAL")
        :format(scratch, table.concat(names, ", "), table.concat(values, ", "), current))
    database:run(("EXCHANGE TABLES %s AND %s"):format(current, scratch))
    database:run(drop)
end

--- Finds the present column that each wanted one comes from. Those that the source has dropped and that are kept, and
--- those that a user has added, join the wanted ones.
---@param present clickhouse.Column[]
---@param wanted clickhouse.Column[]
---@param keeps boolean
---@return table<clickhouse.Column, clickhouse.Column> origins
---@return clickhouse.Column[] dropped
local function match(present, wanted, keeps)
    local by_comment, by_name, origins, dropped = {}, {}, {}, {}
    for _, column in ipairs(wanted) do
        by_comment[column.comment], by_name[column.name] = column, column
    end
    for _, old in ipairs(present) do
        local new, id = by_comment[old.comment], old.comment:match("^" .. MARK .. "(.*)")
        if new and not new.leads and old.type == "Nullable(" .. new.type .. ")" then
            new.type = old.type
        elseif not new and (keeps or not id) then
            local suffix = "_dropped_" .. (id or "")
            local stays = not by_name[old.name] and (not id or old.name:sub(-#suffix) == suffix)
            new = { name = stays and old.name or old.name .. suffix, type = old.type, comment = old.comment }
            new.leads, wanted[#wanted + 1] = false, new
        end
        if new then
            origins[new] = old
        else
            dropped[#dropped + 1] = old
        end
    end
    return origins, dropped
end

--- The clauses of ALTER TABLE that make the change, or nil if it takes a new table.
---@param wanted clickhouse.Column[]
---@param origins table<clickhouse.Column, clickhouse.Column>
---@param dropped clickhouse.Column[]
---@return string[]?
local function clauses_for(wanted, origins, dropped)
    local clauses, taken = {}, {}
    for i, old in ipairs(dropped) do
        clauses[i] = "DROP COLUMN " .. sql.name(old.name)
        if old.leads then
            return nil
        end
    end
    for _, old in pairs(origins) do
        taken[old.name] = true
    end
    for new, old in pairs(origins) do
        local is_renamed = old.name ~= new.name
        if old.type ~= new.type or old.leads ~= new.leads or is_renamed and (old.leads or taken[new.name]) then
            return nil
        end
        clauses[#clauses + 1] = is_renamed and ("RENAME COLUMN %s TO %s"):format(sql.name(old.name), sql.name(new.name))
            or nil
    end
    for i, new in ipairs(wanted) do
        if not origins[new] and new.leads then
            return nil
        end
        local place = i == 1 and " FIRST" or " AFTER " .. sql.name(wanted[i - 1].name)
        clauses[#clauses + 1] = not origins[new] and "ADD COLUMN " .. definition(new) .. place or nil
    end
    return clauses
end

--- Creates or alters a table.
---@param database clickhouse.Database
---@param target copy.Table
---@return boolean is_whole False if it is new, or has values that were converted and may differ from the source's
function layout.provide(database, target)
    local present, wanted = layout.read(database, target.name), wanted_columns(target)
    if not present then
        create(database, target.name, wanted)
        return false
    end
    local origins, dropped = match(present, wanted, database.config.on_drop == "keep")
    local clauses = clauses_for(wanted, origins, dropped)
    if not clauses then
        rebuild(database, target.name, wanted, origins)
    end
    for _, clause in ipairs(clauses or {}) do
        database:run(("ALTER TABLE %s %s"):format(database:table(target.name), clause))
    end
    for new, old in pairs(origins) do
        if new.type ~= old.type and new.type ~= "Nullable(" .. old.type .. ")" then
            return false
        end
    end
    return true
end

return layout
