-- A checkpoint is the cursor and commit time of a change that was applied. It shows whether a change is a repeat.
local time = require("time")

local checkpoint = {}

---@class copy.Checkpoint
---@field cursor string
---@field time string

--- Takes apart a source's cursor. Of one from Kafka, the journal is empty and the rank is all of it.
---@param cursor string
---@return string journal
---@return string rank Sorts in the order of delivery, where a backfill's row follows the change that it was read at
local function parse(cursor)
    local journal, kind, sequence, part = cursor:match("^(%x%x%x%x%x%x%x%x)%x*([s-])(%x+)%-?(%x*)$")
    return journal or "", journal and sequence .. kind .. part or cursor
end

--- The number of the last change at or before a source's cursor, as text that sorts.
---@param cursor string?
---@return string
function checkpoint.sequence(cursor)
    local _, rank = parse(cursor or "")
    return rank:match("^0*(%x+)") ~= "0" and rank:match("^%x*") or ""
end

---@param change cdc.Change
---@return copy.Checkpoint
function checkpoint.of(change)
    return { cursor = change.cursor, time = change.commit_time }
end

--- Whether a change is at that checkpoint or before it. A journal that was restored gives out its numbers again, so the
--- change must also be old enough.
---@param reached copy.Checkpoint?
---@param change cdc.Change
---@return boolean
function checkpoint.covers(reached, change)
    if not (reached and reached.cursor and change.cursor) then
        return false
    end
    local journal, rank = parse(change.cursor)
    local reached_journal, reached_rank = parse(reached.cursor)
    return journal == reached_journal and rank <= reached_rank
        and time.parse(change.commit_time) <= time.parse(reached.time)
end

return checkpoint
