-- Brings a copy's columns and key from the definition in its record to another.
local columns = require("connectors.sql.columns")
local companions = require("connectors.sql.companions")
local keys = require("connectors.sql.keys")
local names = require("connectors.sql.names")
local sql = require("sql")
local unordered = require("connectors.sql.unordered")

local quote = sql.quote_ident

local RENAME = "ALTER TABLE %s RENAME COLUMN %s TO %s"

--- One change of definition, under way.
---@class mirror.Migration
---@field replica mirror.Replica
---@field constraints mirror.Constraints
---@field record mirror.Record
---@field is_exact boolean False if the copy may only gain: others write it too, or definitions come in no order
---@field is_shared boolean
---@field changes_names? true Whether a column was added or renamed
---@field former? mirror.RecordColumn[] Those of `dropped` that later messages from Kafka may still have
---@field twins table<mirror.RecordColumn, mirror.RecordColumn> The old column for each new one that has one
---@field dropped mirror.RecordColumn[] The old columns that have no new one
local Migration = {}
Migration.__index = Migration

--- Pairs the new columns with the old: by identity where both have one that can be compared, and otherwise by name.
---@param described mirror.RecordColumn[]
---@param compares_ids boolean
function Migration:pair(described, compares_ids)
    for _, old in ipairs(self.record.columns) do
        local twin
        for _, new in ipairs(described) do
            local by_id = compares_ids and self.is_exact and old.id ~= 0 and new.id ~= 0
            twin = (by_id and old.id == new.id or not by_id and old.field == new.field) and new or twin
        end
        if twin then
            self.twins[twin], twin.name = old, twin.field == old.field and old.name or nil
        else
            table.insert(self.dropped, old)
        end
    end
end

---@param column {name: string}
---@param name string
function Migration:rename(column, name)
    local replica, record = self.replica, self.record
    for _, target in ipairs(companions.holders(replica, record, column.name)) do
        replica.tx:queue(RENAME:format(names.quoted(target), quote(column.name), quote(name)))
    end
    replica:forget_shapes(record)
    for i, key in ipairs(record.key) do
        record.key[i] = key == column.name and name or key
    end
    column.name, self.changes_names = name, true
end

---@param name string
---@return string
function Migration:name_aside(name)
    return names.aside(self.replica.engine.name, name, function(candidate)
        return self.replica:column(self.record, candidate)
    end)
end

--- New rows have no value for a column that stays behind.
---@param name string
function Migration:allow_null(name)
    local _, primary = keys.indexes(self.replica, self.record)
    for _, column in ipairs(primary and primary.columns or {}) do
        if column == name then
            return
        end
    end
    if self.replica:column(self.record, name).not_null then
        self.replica.engine.allow_null(self.replica.tx, self.record.target, name)
        self.replica:forget_shapes(self.record)
    end
end

--- Frees a name that the source now uses. A column that someone added ahead of the source is used as it is, but values
--- that the source never had, such as those of a column that it dropped long ago, are set aside.
---@param name string
---@param may_stay boolean
function Migration:make_way(name, may_stay)
    local replica, record = self.replica, self.record
    local found, tx = replica:column(record, name), replica.tx
    local query = ("SELECT 1 AS found FROM %s WHERE %s IS NOT NULL LIMIT 1")
        :format(names.quoted(record.target), quote(name))
    if not found or may_stay
        and (found.has_default or not tx:without_timeout(function() return tx:query(query)[1] end)) then
        return
    end
    local aside = self:name_aside(name)
    self:allow_null(name)
    tx:queue(RENAME:format(names.quoted(record.target), quote(name), quote(aside)))
    replica:forget_shapes(record)
    replica.ctx.logger:warn("a column that the mirror did not fill was in the way, and is set aside",
        { table = names.quoted(record.target), column = name, as = aside })
end

--- Values that have no cast to the new type are left out until a backfill brings them.
---@param new mirror.RecordColumn
---@param is_key boolean
function Migration:retype(new, is_key)
    local replica, record = self.replica, self.record
    local found = assert(replica:column(record, new.name))
    if found.generated or quote(found.type:lower()) == new.type:lower() or found.type:lower() == new.type:lower() then
        return
    end
    self.constraints:suspend_foreign_keys(record)
    if columns.retype(replica, record, new.name, new.type)
        or self.constraints:suspend(replica.engine.dependents(replica.tx, record.target, new.name))
        and columns.retype(replica, record, new.name, new.type) then
        return
    elseif is_key then
        keys.drop(replica, record)
    end
    for _, target in ipairs(companions.holders(replica, record, new.name)) do
        replica.engine.clear_column(replica.tx, target, new.name, new.type)
    end
    replica:forget_shapes(record)
    replica:want_backfill(record, ("the values of %s could not be converted"):format(new.field))
end

--- The rows that are spared stay so under the new key. Those that have no value for it yet cannot be told from the
--- rows that the backfill replaces, so they are copied to a table of their own.
---@param described mirror.RecordColumn[]
---@param key string[]
function Migration:change_key(described, key)
    local replica, record = self.replica, self.record
    local tx, name = replica.tx, names.quoted(record.target)
    local spared, former = companions.name(replica, record, "spared"), names.temporary()
    local source = record.key[1] and ("%s JOIN %s USING (%s)")
        :format(name, spared, table.concat(companions.columns(record), ", ")) or spared
    if record.backfill then
        companions.end_backfill(replica, record)
        replica:want_backfill(record, "its key changed during a backfill")
    end
    record.columns, record.key = described, key
    if not record.has_spared then
        return
    end
    local between = { schema = replica.schema, name = former }
    tx:run(("CREATE TABLE %s AS SELECT * FROM %s"):format(names.quoted(between), source))
    tx:run(("DROP TABLE %s; CREATE TABLE %s AS SELECT %s, moontail_kept FROM %s%s"):format(spared, spared,
        table.concat(companions.columns(record), ", "), names.quoted(between),
        key[1] and " WHERE NOT (" .. keys.lacking(record) .. ")" or ""))
    if key[1] and tx:query(("SELECT 1 AS found FROM %s WHERE %s LIMIT 1")
        :format(names.quoted(between), keys.lacking(record)))[1] then
        replica.engine.rename_table(tx, between, replica:table_aside(record.target))
    else
        tx:queue("DROP TABLE " .. names.quoted(between))
    end
end

--- Moves the columns that leave or change their names out of the way first, so that names can be swapped or reused.
---@param described mirror.RecordColumn[]
function Migration:rename_all(described)
    for _, old in ipairs(self.dropped) do
        if self.is_exact and old.id ~= 0 then
            self:rename(old, self:name_aside(old.name))
        end
    end
    local renamed, engine = {}, self.replica.engine.name
    for _, new in ipairs(described) do
        for _, former in ipairs(self.former or {}) do
            if names.fold(engine, former.name) == names.fold(engine, new.name) then
                self:rename(former, self:name_aside(former.name))
            end
        end
        local old = self.twins[new]
        if old and old.name ~= new.name then
            self:rename(old, names.temporary())
            table.insert(renamed, new)
        end
    end
    for _, new in ipairs(renamed) do
        self:make_way(new.name, false)
        self:rename(self.twins[new], new.name)
    end
end

--- Adds and retypes columns.
---@param described mirror.RecordColumn[]
---@param key string[]
function Migration:alter_all(described, key)
    local replica, record, is_key = self.replica, self.record, {}
    for _, name in ipairs(key) do
        is_key[name] = true
    end
    for _, new in ipairs(described) do
        local old = self.twins[new]
        if not old and self.is_exact and new.id ~= 0 then
            self:make_way(new.name, true)
        end
        if not old then
            local holders = companions.holders(replica, record, new.name)
            for i = 2, #holders do
                columns.add(replica, holders[i], new)
            end
            columns.provide(replica, record, new)
            self.changes_names = true
        elseif old.source_type == new.source_type then
            new.type = old.type
        elseif not self.is_exact then
            columns.provide(replica, record, new)
        else
            if old.type ~= new.type then
                self:retype(new, is_key[new.name])
            end
            if is_key[new.name] and (old.kind ~= new.kind or old.scale ~= new.scale) then
                replica:want_backfill(record, ("its key %s has another type"):format(new.field))
            end
        end
        if old and old.not_null and not new.not_null and not is_key[new.name] then
            self:allow_null(new.name)
        end
    end
end

--- A column stays if it is to be kept, if it has values that the mirror did not write, or if something depends on it.
--- Without an identity, it was dropped before the upgrade from 0.1.0, and it stays under its own name.
function Migration:drop_all()
    local replica, record = self.replica, self.record
    for _, old in ipairs(self.dropped) do
        local drops = self.is_exact and old.id ~= 0 and replica.ctx.config.on_drop ~= "keep" and not record.has_spared
        local holders = companions.holders(replica, record, old.name)
        for i = 2, #holders do
            replica.engine.drop_column(replica.tx, holders[i], old.name)
        end
        if drops and replica.engine.drop_column(replica.tx, record.target, old.name) then
            replica:forget_shapes(record)
        else
            self:allow_null(old.name)
        end
    end
end

--- Says whether columns came, went or changed their types, in which case the old rows may lack values.
---@param replica mirror.Replica
---@param constraints mirror.Constraints
---@param record mirror.Record
---@param source mirror.Definition
---@return boolean
function Migration.run(replica, constraints, record, source)
    local engine, journal = replica.engine.name, replica.ctx.journal
    local self = { replica = replica, constraints = constraints, record = record, twins = {}, dropped = {} }
    self.is_shared = replica.records:is_shared(record)
    self.is_exact = journal ~= nil and not self.is_shared
    setmetatable(self, Migration)

    local described = columns.describe(replica, source, record.from_sqlite, columns.known_types(replica, { source }))
    local same_table = (source.table_id or record.table_id) == record.table_id or (record.table_id or 0) == 0
    local by_ids = not journal and not self.is_shared and unordered.has_ids(record, source)
    local is_late = by_ids and unordered.is_late(record, source)
    if by_ids then
        self.former = unordered.pair(self, described, is_late)
    else
        self:pair(described, record.journal == journal and same_table)
    end
    columns.name(engine, described)
    local key, differs = columns.names_of(described, keys.fields(source)), false
    for _, new in ipairs(described) do
        differs = differs or (self.twins[new] or {}).source_type ~= new.source_type
    end

    self:rename_all(described)
    local key_changed = not keys.are_same(engine, record.key, key)
    if key_changed and not self.is_shared then
        keys.drop(replica, record, columns.names_of(described, source.primary_key))
    end
    self:alter_all(described, key)
    if key_changed then
        self:change_key(described, key)
    end
    record.columns, record.key, record.journal = described, key, journal or record.journal
    record.former, record.is_late = self.former, is_late or nil
    if not journal and not is_late then
        record.named_at = unordered.position(source)
    end
    if by_ids and self.changes_names then
        replica.state_changed = true -- has the sink's other hosts read their records again
    end
    self:drop_all()
    keys.ensure(replica, record, self.is_exact)
    replica.records:save(record)
    replica:forget_shapes(record)
    if differs and self.is_shared then
        replica:want_backfill(record, "it has new columns")
    end
    return differs or key_changed
end

return Migration
