-- Leaves out the changes that the replica has already, so that each is applied exactly once.
--
-- A journal's changes are in one order, and one checkpoint covers them. A row with a key can be written twice, so the
-- rest concerns rows without one: a backfill's are numbered, and Kafka's are in order within their partition.
local batch = require("cdc.batch")

local repeats = {}

--- The last digits of a cursor count within a Kafka partition, or within one reading of a table.
---@param cursor string
---@return string
local function stream_of(cursor)
    return cursor:sub(1, -11)
end

---@param changes cdc.Change[]
---@return table<string, true>
local function streams_of(changes)
    local streams = {}
    for _, cursor in ipairs(batch.pluck(changes, "cursor")) do
        streams[stream_of(cursor)] = true
    end
    return streams
end

--- Whether release 0.1.0 applied a change. For a row that moved to another key, it saved the large values, which the
--- old key may no longer have.
---@param replica mirror.Replica
---@param changes cdc.Change[]
---@param i integer
---@return boolean
local function is_in_old_log(replica, changes, i)
    local change = changes[i]
    local is_keyless = not change.primary_key[1]
    if change.op == "schema" or not (is_keyless or change.unchanged and change.before) then
        return false
    end
    local stream = replica.ctx.journal and replica.ctx.journal .. "-" or stream_of(change.cursor)
    local entries = replica.old_log:entries(stream, change)
    for _, entry in ipairs(is_keyless and {} or entries) do
        change.before[entry.name] = entry.value
    end
    return is_keyless and entries[1] ~= nil
end

---@param replica mirror.Replica
---@param changes cdc.Change[]
---@param i integer
---@return boolean
local function is_repeated_message(replica, changes, i)
    local change = batch.head(changes, i)
    if change.primary_key[1] then
        return false
    end
    local partition = replica.partitions[stream_of(change.cursor)]
    if partition:has_applied(change) then
        return true
    end
    partition:advance({ change })
    return false
end

--- A failure or a crash ends the Lua state. So a change that this state has known to be handled, and that comes again,
--- is being replayed, by an operator who wants the copy repaired. Old changes cannot do that, but a backfill can.
---@param replica mirror.Replica
---@param changes cdc.Change[]
---@param i integer
---@return boolean
local function is_applied(replica, changes, i)
    local change = batch.head(changes, i)
    if not replica.checkpoint:has_applied(change) then
        return false
    end
    local record = change.cursor <= replica.handled and replica.records:find(change)
    if record and record.is_whole then
        replica:want_backfill(record, "changes that it has already were replayed")
    end
    return true
end

---@param changes cdc.Change[]
---@param is_repeat fun(replica: mirror.Replica, changes: cdc.Change[], i: integer): boolean
---@param replica mirror.Replica
---@return cdc.Change[]
local function without(changes, is_repeat, replica)
    local rest = {}
    for i = 1, #changes do
        rest[#rest + 1] = not is_repeat(replica, changes, i) and i or nil
    end
    return batch.select(changes, rest)
end

--- The rows of a backfill that lack a key: the records of their tables, by their numbers.
--- Only SQLite lets a key be NULL.
---@param replica mirror.Replica
---@param changes cdc.Change[]
---@return table<integer, mirror.Record>
local function keyless_rows(replica, changes)
    local versions, rows, found = batch.pluck(changes, "columns"), batch.rows(changes, "after"), {}
    local version, key, record
    for i = 1, #versions do
        if versions[i] ~= version then
            local head = batch.head(changes, i)
            version, key, record = versions[i], head.primary_key, replica.records:find(head)
            record = record and (record.from_sqlite or not key[1]) and record
        end
        if record then
            local lacks_key = not key[1]
            for n = 1, #key do
                lacks_key = lacks_key or batch.get(rows, i, key[n]) == nil
            end
            found[i] = lacks_key and record or nil
        end
    end
    return found
end

---@param replica mirror.Replica
---@param changes cdc.Change[]
---@return cdc.Change[]
local function without_repeated_rows(replica, changes)
    local keyless = keyless_rows(replica, changes)
    return not next(keyless) and changes or without(changes, function(_, _, i)
        local last = keyless[i] and keyless[i].last_row
        local cursor = last and batch.get(changes, i, "cursor")
        return last and cursor <= last and stream_of(last) == stream_of(cursor) or false
    end, replica)
end

--- The changes of a batch that are new to the replica. The checkpoint moves past them, to be stored with them. Dead
--- letters come again behind the checkpoint, and leave it where it is.
---@param replica mirror.Replica
---@param changes cdc.Change[]
---@return cdc.Change[]
function repeats.remove(replica, changes)
    local checkpoint, first = replica.checkpoint, batch.head(changes, 1)
    if replica.ctx.redriven then
        return changes
    elseif not replica.ctx.journal then
        replica:load_partitions(streams_of(changes))
        changes = without(changes, is_repeated_message, replica)
    elseif first.op == "snapshot" then
        return without_repeated_rows(replica, changes)
    else
        if checkpoint:has_applied(first) then
            changes = without(changes, is_applied, replica)
        end
        if #changes > 0 then
            checkpoint:advance(changes)
            replica.state_changed, replica.handled = true, checkpoint.cursor
        end
    end
    return replica.old_log and without(changes, is_in_old_log, replica) or changes
end

--- Notes how far a backfill has come among rows without a key. By now their tables have records.
---@param replica mirror.Replica
---@param changes cdc.Change[] Its rows
function repeats.note(replica, changes)
    local last = {}
    for i, record in pairs(replica.ctx.journal and not replica.ctx.redriven and keyless_rows(replica, changes) or {}) do
        last[record] = math.max(last[record] or 0, i)
    end
    for record, i in pairs(last) do
        record.last_row = batch.get(changes, i, "cursor")
        replica.records:save(record)
    end
end

return repeats
