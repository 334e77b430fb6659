-- Gives a copy the key by which its source names rows.
--
-- A new key column is empty in the old rows until a backfill has replaced them. Until then the key is a unique index,
-- which allows NULL, and afterwards it becomes the primary key.
local companions = require("connectors.sql.companions")
local names = require("connectors.sql.names")
local sql = require("sql")

local keys = {}

local DELETE_DUPLICATES = [[
DELETE FROM $table WHERE ($row_id) IN (
    SELECT $row_id FROM (
        SELECT $named_row_id, row_number() OVER (PARTITION BY $key) AS nth FROM $table WHERE NOT ($lacks_key)
    ) AS numbered WHERE nth > 1)]]

--- The source's names for the columns by which changes name a row.
---@param source mirror.Definition
---@return string[]
function keys.fields(source)
    local identity = {}
    for _, column in ipairs(source.columns) do
        identity[#identity + 1] = column.identity and column.name or nil
    end
    return identity[1] and identity or source.primary_key
end

--- Whether two lists have the same names, in any order.
---@param engine mirror.EngineName
---@param a string[]
---@param b string[]
---@return boolean
function keys.are_same(engine, a, b)
    local set = {}
    for _, name in ipairs(a) do
        set[names.fold(engine, name)] = true
    end
    for _, name in ipairs(b) do
        if not set[names.fold(engine, name)] then
            return false
        end
    end
    return #a == #b
end

--- The unique index on a copy's key, and its primary key, whatever that is on.
---@param replica mirror.Replica
---@param record mirror.Record
---@return mirror.Unique? on_key
---@return mirror.Unique? primary
function keys.indexes(replica, record)
    local on_key, primary
    for _, unique in ipairs(replica:shape(record).uniques) do
        primary = unique.primary and unique or primary
        if keys.are_same(replica.engine.name, unique.columns, record.key) and (unique.primary or not on_key) then
            on_key = unique
        end
    end
    return on_key, primary
end

---@param record mirror.Record
---@return mirror.Target
local function interim_index(record)
    return { schema = record.target.schema, name = "moontail_key_" .. record.tag }
end

--- A condition that holds for the rows that have a NULL in their key.
---@param record mirror.Record
---@return string
function keys.lacking(record)
    return table.concat(companions.columns(record), " IS NULL OR ") .. " IS NULL"
end

--- Removes the primary key, and the NOT NULL that came with it.
---@param replica mirror.Replica
---@param record mirror.Record
---@param unless_on? string[] Leaves one that is on these columns
function keys.drop(replica, record, unless_on)
    local _, primary = keys.indexes(replica, record)
    replica.tx:queue("DROP INDEX IF EXISTS " .. names.quoted(interim_index(record)))
    if primary and not (unless_on and keys.are_same(replica.engine.name, primary.columns, unless_on)) then
        replica.engine.drop_primary_key(replica.tx, record.target, primary)
        for _, name in ipairs(primary.columns) do
            local stays = false
            for _, column in ipairs(record.columns) do
                stays = stays or column.name == name and column.not_null == true and record.is_adopted == true
            end
            if replica:column(record, name).not_null and not stays then
                replica.engine.allow_null(replica.tx, record.target, name)
            end
        end
    end
    replica:forget_shapes(record)
end

--- Adds the unique index, and says whether the rows allowed that.
---@param replica mirror.Replica
---@param record mirror.Record
---@return boolean
function keys.add_index(replica, record)
    replica:forget_shapes(record)
    return (replica.tx:try(("CREATE UNIQUE INDEX %s ON %s (%s)"):format(sql.quote_ident(interim_index(record).name),
        names.quoted(record.target), table.concat(companions.columns(record), ", "))))
end

--- Adds the primary key or the unique index, if the copy lacks it.
---@param replica mirror.Replica
---@param record mirror.Record
---@param may_delete? boolean Whether rows that share a key may go, to come back with a backfill
function keys.ensure(replica, record, may_delete)
    if not record.key[1] then
        return
    end
    local tx, name, interim = replica.tx, names.quoted(record.target), interim_index(record)
    local on_key, primary = keys.indexes(replica, record)
    if on_key and (primary or on_key.name ~= interim.name) then
        return
    end
    replica:forget_shapes(record)
    local lacks_key = tx:without_timeout(function()
        return tx:query(("SELECT 1 AS found FROM %s WHERE %s LIMIT 1"):format(name, keys.lacking(record)))[1]
    end)
    if not (primary or lacks_key) and replica.engine.add_primary_key(tx, record.target, companions.columns(record)) then
        tx:queue("DROP INDEX IF EXISTS " .. names.quoted(interim))
        return
    end
    local has_index = on_key or keys.add_index(replica, record)
    if may_delete and not has_index then
        tx:run((DELETE_DUPLICATES:gsub("%$([%a_]+)", {
            table = name,
            row_id = replica.engine.row_id,
            named_row_id = replica.engine.named_row_id,
            key = table.concat(companions.columns(record), ", "),
            lacks_key = keys.lacking(record),
        })))
        keys.add_index(replica, record)
    end
    if may_delete and (lacks_key or not has_index) then
        replica:want_backfill(record, "its rows lack their new key")
    end
end

--- Postgres indexes a deleted row for as long as any transaction can see it. So an old row that is too long for an
--- index stands in the key's way for a while after it was swept.
---@param replica mirror.Replica
---@param record mirror.Record
---@param tries integer How many times this may be called for it, now included
function keys.try_to_ensure(replica, record, tries)
    keys.ensure(replica, record)
    local is_missing = record.key[1] and not keys.indexes(replica, record)
    record.key_tries = is_missing and tries > 1 and tries - 1 or nil
    replica.records:save(record)
end

--- Tries again, if a backfill ended without the key.
---@param replica mirror.Replica
---@param record mirror.Record?
function keys.retry(replica, record)
    if record and record.key_tries and not record.backfill then
        keys.try_to_ensure(replica, record, record.key_tries)
    end
end

return keys
