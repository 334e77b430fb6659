-- Gives ids to the rows of a table without a key. Equal rows are DIGEST-1, DIGEST-2 and so on.
--
-- A table of notes has the count for each digest, and the place of the last change that was counted. It is written
-- after the rows, so a change that comes again is either passed over, or does the same as the first time. A dead letter
-- that an equal row has overtaken cannot be told from one that was counted, so its table is backfilled.
local Group = require("connectors.shared.copy.group")
local crypto = require("crypto")
local json = require("json")
local checkpoint = require("connectors.shared.copy.checkpoint")

local tally = {}

---@param state copy.State
---@param target copy.Table
---@return copy.Table
function tally.table(state, target)
    local counts = state:internal_table(("counts_%s"):format(crypto.sha256(target.name):sub(1, 16)))
    counts.counts_of = target
    return counts
end

--- Turns changes into the writes of their rows, and gives the notes to write afterwards.
---@param state copy.State
---@param group copy.Group
---@param changes cdc.Change[]
---@param is_redriven boolean
---@return copy.Group
function tally.count(state, group, changes, is_redriven)
    local steps, digests, counts = {}, {}, {}
    local function add_step(change, row, by)
        local digest = crypto.sha256(assert(json.encode(row))):sub(1, 32)
        digests[#digests + 1] = not counts[digest] and digest or nil
        counts[digest] = {}
        table.insert(steps, { change = change, row = row, by = by, digest = digest })
    end
    for _, change in ipairs(changes) do
        if change.before then
            add_step(change, change.before, -1)
        end
        if change.after then
            add_step(change, change.after, 1)
        end
    end

    local notes = Group.new(tally.table(state, group.table))
    local stored = state:read_notes(notes.table, digests)
    for _, step in ipairs(steps) do
        local old, new = stored[step.digest] or { count = 0 }, counts[step.digest]
        if not checkpoint.covers(old.place, step.change) then
            local count = new.count or old.count
            if step.by > 0 then
                group:put_row(step.digest .. "-" .. count + 1, step.row)
            else
                group:put(step.digest .. "-" .. math.max(count, 1), false, step.row)
            end
            new.count, new.place = math.max(count + step.by, 0), checkpoint.of(step.change)
        elseif is_redriven and not group.table.wants then
            local _ <close> = state:take_turn()
            state:want(group.table, "a dead letter came after an equal row")
        end
    end
    for _, digest in ipairs(digests) do
        if counts[digest].count == 0 then
            notes:put(digest, false, { id = digest })
        elseif counts[digest].count then
            notes:put_note(digest, counts[digest])
        end
    end
    return notes
end

return tally
