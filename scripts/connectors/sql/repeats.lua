-- Leaves out the changes that the replica has already, so that each is applied exactly once.
--
-- A journal's changes are in one order, and one position covers them. A row with a key can be written twice, so the
-- rest concerns rows without one: a backfill's are numbered, and Kafka's are in order within their partition.
local values = require("connectors.sql.values")

local repeats = {}

--- The last digits of a cursor count within a Kafka partition, or within one reading of a table.
---@param cursor string
---@return string
local function stream_of(cursor)
    return cursor:sub(1, -11)
end

--- Whether release 0.1.0 applied a change. For a row that moved to another key, it saved the large values, which the
--- old key may no longer have.
---@param replica mirror.Replica
---@param change cdc.Change
---@return boolean
local function is_in_old_log(replica, change)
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

---@param change cdc.Change
---@return boolean
local function lacks_key(change)
    return not (change.primary_key[1] and values.has_all(change.primary_key, change.after))
end

---@param replica mirror.Replica
---@param change cdc.Change
---@return boolean
local function is_repeated_row(replica, change)
    local record = lacks_key(change) and replica.records:find(change)
    local last = record and record.last_row
    return last and stream_of(last) == stream_of(change.cursor) and change.cursor <= last or false
end

---@param replica mirror.Replica
---@param change cdc.Change
---@return boolean
local function is_repeated_message(replica, change)
    if change.primary_key[1] then
        return false
    end
    local partition = replica:partition(stream_of(change.cursor))
    if partition:has_applied(change) then
        return true
    end
    partition:advance({ change })
    return false
end

--- A failure or a crash ends the Lua state. So a change that this state has known to be handled, and that comes again,
--- is being replayed, by an operator who wants the copy mended. Old changes cannot do that, but a backfill can.
---@param replica mirror.Replica
---@param change cdc.Change
---@return boolean
local function is_applied(replica, change)
    if not replica.position:has_applied(change) then
        return false
    end
    local record = change.cursor <= replica.handled and replica.records:find(change)
    if record and record.is_whole then
        replica:want_backfill(record, "changes that it has already were replayed")
    end
    return true
end

---@param changes cdc.Change[]
---@param is_repeat fun(replica: mirror.Replica, change: cdc.Change): boolean
---@param replica mirror.Replica
---@return cdc.Change[]
local function without(changes, is_repeat, replica)
    local rest = {}
    for i = 1, #changes do
        rest[#rest + 1] = not is_repeat(replica, changes[i]) and changes[i] or nil
    end
    return rest
end

--- The changes of a batch that are new to the replica. The position moves past them, to be stored with them.
---@param replica mirror.Replica
---@param changes cdc.Change[]
---@return cdc.Change[]
function repeats.remove(replica, changes)
    local position = replica.position
    if not replica.ctx.journal then
        changes = without(changes, is_repeated_message, replica)
    elseif changes[1].op == "snapshot" then
        return without(changes, is_repeated_row, replica)
    else
        if position:has_applied(changes[1]) then
            changes = without(changes, is_applied, replica)
        end
        if changes[1] then
            position:advance(changes)
            replica.state_changed, replica.handled = true, position.cursor
        end
    end
    return replica.old_log and without(changes, is_in_old_log, replica) or changes
end

--- Notes how far a backfill has come among rows without a key. By now their tables have records.
---@param replica mirror.Replica
---@param changes cdc.Change[]
function repeats.note(replica, changes)
    local version
    for i = replica.ctx.journal and changes[1] and changes[1].op == "snapshot" and #changes or 0, 1, -1 do
        local change = changes[i]
        if change.columns ~= version and lacks_key(change) then
            local record = assert(replica.records:find(change))
            version, record.last_row = change.columns, change.cursor
            replica.records:save(record)
        end
    end
end

return repeats
