-- What a sink knows of each table that it fills. The replica stores it in moontail_mirror_tables, in the same
-- transactions as the rows, so it describes the copies as they are even after a restore.
local json = require("json")
local names = require("connectors.sql.names")

--- A table as a change, a schema event or a backfill describes it.
---@alias mirror.Definition cdc.Change|cdc.Table|SinkTable

---@class mirror.Record
---@field schema string The source's
---@field table string The source's
---@field table_id? integer
---@field journal? string The journal whose identities `table_id` and the columns' `id` are
---@field from_sqlite boolean
---@field target mirror.Target
---@field key_tries? integer How many more times to try for the index on its key, which it lacks
---@field tag string Names the tables that accompany the copy
---@field columns mirror.RecordColumn[] Those that the mirror fills
---@field former? mirror.RecordColumn[] From Kafka, those that `columns` lacks; see unordered.lua
---@field named_at? string From Kafka, the position of the message that gave the columns their names
---@field is_late? true From Kafka, `columns` are those of an earlier message than that
---@field key string[] The replica's names for the columns by which changes name a row
---@field uncaptured? true
---@field is_adopted? true The table was there before the mirror, and its triggers are taken for the source's
---@field is_whole? true It has been backfilled, and is not only a copy of the changes
---@field has_spared? true Some of its rows are listed as not to be swept
---@field has_rows? true It had rows when it was last seen
---@field is_rewritten? true Its values are out of date until a backfill has passed
---@field wants_backfill? string Why, until that backfill begins
---@field was_swept? true Another sink has removed all of this one's rows, until the next backfill begins
---@field refill? string The id of that backfill, which has no rows to remove
---@field backfill? mirror.Backfill
---@field twins? table<string, mirror.Twins> For the columns of the key, as `k1`, `k2` and so on
---@field last_row? string The cursor of the last snapshot row that had no key

---@class mirror.RecordColumn
---@field id integer
---@field field string Its name in the source
---@field name string Its name in the replica
---@field source_type string
---@field kind cdc.Kind
---@field scale? integer
---@field not_null? true
---@field type string The type that the mirror chose

---@class mirror.Records
---@field tx mirror.Transaction
---@field name string Of their table, quoted
---@field sink string
---@field by_source table<string, mirror.Record>
---@field by_target table<string, mirror.Record>
---@field by_id table<integer, mirror.Record> Those that had each `table_id` when they were last saved
---@field changed table<string, mirror.Record|false> By target; false for one that is gone
local Records = {
    TABLE = "moontail_mirror_tables",
    COLUMNS = "(target text, sink text, record text NOT NULL, PRIMARY KEY (target, sink))",
}
Records.__index = Records

local UPSERT = "INSERT INTO %s VALUES (%s, %s, %s) ON CONFLICT (target, sink) DO UPDATE SET record = excluded.record"

---@param source {schema: string, table: string}
---@return string
local function source_of(source)
    return source.schema .. "\0" .. source.table
end

---@param target mirror.Target
---@return string
function Records:id_of(target)
    return names.fold(self.tx.engine.name, names.quoted(target))
end

---@param tx mirror.Transaction
---@param schema string? Where the mirror's own tables are
---@param sink string
---@return mirror.Records
function Records.load(tx, schema, sink)
    local self = setmetatable({ tx = tx, sink = sink, by_source = {}, by_target = {}, by_id = {} }, Records)
    self.changed = {}
    self.name = names.quoted({ schema = schema, name = Records.TABLE })
    for _, row in ipairs(tx:query(("SELECT target, record FROM %s WHERE sink = $1"):format(self.name), { sink })) do
        local record = json.decode(row.record)
        self.by_source[source_of(record)], self.by_target[row.target] = record, record
        self.by_id[record.table_id or 0] = record
    end
    return self
end

---@param source {schema: string, table: string}
---@return mirror.Record?
function Records:find(source)
    return self.by_source[source_of(source)]
end

---@param table_id integer
---@param journal string?
---@return mirror.Record?
function Records:with_id(table_id, journal)
    local record = table_id ~= 0 and self.by_id[table_id]
    return record and record.table_id == table_id and record.journal == journal
        and self:find(record) == record and record or nil
end

---@param target mirror.Target
---@return mirror.Record?
function Records:at(target)
    return self.by_target[self:id_of(target)]
end

--- Adds a record, or notes that it has changed.
---@param record mirror.Record
function Records:save(record)
    local id = self:id_of(record.target)
    self.by_source[source_of(record)], self.by_target[id], self.changed[id] = record, record, record
    self.by_id[record.table_id or 0] = record
end

---@param record mirror.Record
function Records:remove(record)
    local id = self:id_of(record.target)
    self.by_source[source_of(record)], self.by_target[id], self.changed[id] = nil, nil, false
end

--- What other sinks know of a table. One that reads the same table from the same journal is this sink under a former
--- name, and comes first; any other also fills the table.
---@param record mirror.Record
---@return mirror.Record? former
---@return boolean is_shared
function Records:others(record)
    local query = ("SELECT record FROM %s WHERE target = $1 AND sink <> $2"):format(self.name)
    local former, is_shared = nil, false
    for _, row in ipairs(self.tx:query(query, { self:id_of(record.target), self.sink })) do
        local other = json.decode(row.record)
        if other.journal and other.journal == record.journal and source_of(other) == source_of(record) then
            former = other
        else
            is_shared = true
        end
    end
    return former, is_shared
end

---@param record mirror.Record
---@return boolean
function Records:is_shared(record)
    return (select(2, self:others(record)))
end

--- Reads the record that another host has stored for a table since this one loaded them. Hosts that share a Kafka
--- group are one sink.
---@param record mirror.Record
---@return mirror.Record?
function Records:stored_since(record)
    local query = ("SELECT record FROM %s WHERE target = $1 AND sink = $2"):format(self.name)
    local row = self.tx:query(query, { self:id_of(record.target), self.sink })[1]
    local stored = row and json.decode(row.record)
    return stored and source_of(stored) == source_of(record) and stored or nil
end

--- Has the other sinks that fill a table ask for a backfill of it. Raising a sink's version fails any transaction that
--- it has open, and makes it read its records again.
---@param record mirror.Record
---@param checkpoints string The table of checkpoints, quoted
---@param reason string
function Records:alert_others(record, checkpoints, reason)
    local others, params = self.name .. " WHERE target = $1 AND sink <> $2", { self:id_of(record.target), self.sink }
    local raise = "UPDATE %s SET version = version + 1 WHERE stream = '' AND sink IN (SELECT sink FROM %s)"
    self.tx:execute(raise:format(checkpoints, others), params)
    for _, row in ipairs(self.tx:query("SELECT sink, record FROM " .. others, params)) do
        local other = json.decode(row.record)
        other.wants_backfill, other.was_swept = other.journal and reason, true
        self.tx:execute(("UPDATE %s SET record = $1 WHERE target = $2 AND sink = $3"):format(self.name),
            { assert(json.encode(other)), params[1], row.sink })
    end
end

--- Removes the other sinks' records of a table that this one has taken over.
---@param record mirror.Record
function Records:take_over(record)
    local delete = ("DELETE FROM %s WHERE target = $1 AND sink <> $2"):format(self.name)
    self.tx:execute(delete, { self:id_of(record.target), self.sink })
end

--- Queues what has changed.
function Records:store()
    local literal = self.tx.engine.literal
    for id, record in pairs(self.changed) do
        local target, sink = literal(id), literal(self.sink)
        self.tx:queue(record and UPSERT:format(self.name, target, sink, literal(assert(json.encode(record))))
            or ("DELETE FROM %s WHERE target = %s AND sink = %s"):format(self.name, target, sink))
    end
    self.changed = {}
end

return Records
