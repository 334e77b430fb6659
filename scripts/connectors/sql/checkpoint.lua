-- How far a sink has come, as a row of moontail_mirror that is written in the same transaction as the rows.
--
-- Each transaction raises the row's version, and fails unless it finds the version that the sink last saw. A write
-- that timed out and reaches the replica after a later one therefore changes nothing. Behind Kafka each partition has
-- such a row, so the same goes for a write from the partition's former host.
local batch = require("cdc.batch")
local json = require("json")
local names = require("connectors.sql.names")

---@class mirror.State
---@field commit_time? string The latest of any change that was applied
---@field journal? string
---@field former_journals? string[]
---@field took_over? true Release 0.1.0 filled the replica first
---@field keys_have_bounds? true Set once the tables with array keys have been asked for again
---@field wants_backfill? string Why every table needs one, until it begins
---@field verify_notes? string A table that `moontail verify` has made, quoted
---@field suspended? string[] The statements that bring back constraints

---@class mirror.Checkpoint
---@field tx mirror.Transaction
---@field name string Of the table, quoted
---@field sink string
---@field stream string Empty for the sink's own row; otherwise a Kafka partition
---@field version integer 0 until the row exists
---@field cursor? string Of the last change that was applied
---@field state mirror.State
local Checkpoint = {
    TABLE = "moontail_mirror",
    COLUMNS = "(sink text, stream text, version bigint NOT NULL, cursor text, state text, PRIMARY KEY (sink, stream))",
}
Checkpoint.__index = Checkpoint

--- A version other than the expected one makes the new version NULL, which the table refuses.
local COMPARE_AND_SET = [[
INSERT INTO $table AS stored VALUES ($sink, $stream, $first, $cursor, $state)
ON CONFLICT (sink, stream) DO UPDATE
SET version = CASE stored.version WHEN $seen THEN $seen + 1 END, cursor = excluded.cursor, state = excluded.state]]

--- Reads the checkpoints of several streams with one query.
---@param tx mirror.Transaction
---@param schema string?
---@param sink string
---@param streams table<string, true>
---@return table<string, mirror.Checkpoint>
function Checkpoint.load_each(tx, schema, sink, streams)
    local name, literals, loaded = names.quoted({ schema = schema, name = Checkpoint.TABLE }), {}, {}
    for stream in pairs(streams) do
        literals[#literals + 1] = tx.engine.literal(stream)
        local checkpoint = { tx = tx, name = name, sink = sink, stream = stream, version = 0, state = {} }
        loaded[stream] = setmetatable(checkpoint, Checkpoint)
    end
    local query = "SELECT stream, version, cursor, state FROM %s WHERE sink = $1 AND stream IN (%s)"
    for _, row in ipairs(tx:query(query:format(name, table.concat(literals, ", ")), { sink })) do
        local checkpoint = loaded[row.stream]
        checkpoint.version, checkpoint.cursor, checkpoint.state = row.version, row.cursor, json.decode(row.state)
    end
    return loaded
end

--- Reads the sink's own checkpoint.
---@param tx mirror.Transaction
---@param schema string?
---@param sink string
---@return mirror.Checkpoint
function Checkpoint.load(tx, schema, sink)
    return Checkpoint.load_each(tx, schema, sink, { [""] = true })[""]
end

--- Cursors can start again lower, as when a Kafka topic is made anew, so a change must also be old enough.
---@param change cdc.Change
---@return boolean
function Checkpoint:has_applied(change)
    return self.cursor ~= nil and change.cursor <= self.cursor and change.commit_time <= self.state.commit_time
end

--- Moves past changes that are being applied.
---@param changes cdc.Change[]
function Checkpoint:advance(changes)
    local latest, last, times = self.state.commit_time or "", nil, batch.pluck(changes, "commit_time")
    for i = 1, #times do
        local commit_time = times[i]
        if commit_time ~= last and commit_time > latest then
            latest = commit_time
        end
        last = commit_time
    end
    self.cursor, self.state.commit_time = batch.get(changes, #changes, "cursor"), latest
end

--- Queues the compare-and-set.
function Checkpoint:store()
    local literal = self.tx.engine.literal
    local sink, stream = literal(self.sink), literal(self.stream)
    local existing = ("(SELECT version FROM %s WHERE sink = %s AND stream = %s)"):format(self.name, sink, stream)
    self.tx:queue((COMPARE_AND_SET:gsub("%$(%a+)", {
        table = self.name,
        sink = sink,
        stream = stream,
        first = self.version == 0 and "1" or existing,
        seen = self.version,
        cursor = self.cursor and literal(self.cursor) or "NULL",
        state = literal(assert(json.encode(self.state))),
    })))
    self.version = self.version + 1
end

--- Queues a statement that fails as the compare-and-set does, but writes and locks nothing if it succeeds.
function Checkpoint:compare()
    local literal = self.tx.engine.literal
    self.tx:queue(("UPDATE %s SET version = NULL WHERE sink = %s AND stream = %s AND version <> %d")
        :format(self.name, literal(self.sink), literal(self.stream), self.version))
end

--- Whether the stored row still has the version that this sink last saw.
---@return boolean
function Checkpoint:is_current()
    local query = ("SELECT version FROM %s WHERE sink = $1 AND stream = $2"):format(self.name)
    return (self.tx:query(query, { self.sink, self.stream })[1] or { version = 0 }).version == self.version
end

--- Whether an error is that of a compare-and-set.
---@param err Error
---@return boolean
function Checkpoint.has_moved(err)
    return err:details().table == Checkpoint.TABLE or err:message():find("moontail_mirror.version", 1, true) ~= nil
end

return Checkpoint
