-- Notices that another sink writes one of this sink's tables, so that each would overwrite and sweep the other's rows.
--
-- Each table has a note that names its sink. A sink takes that note over at first, as it must from one that was renamed
-- or removed. If the note then names another again, that other sink is running too.
local Group = require("connectors.shared.copy.group")

local claims = {}

local REASON = "another sink, %s, writes the same table of the destination; give each its own prefix or database"

--- Lists those of the tables that another sink has claimed, and claims them all. It must be this lane's turn.
---@param state copy.State
---@param targets copy.Table[]
function claims.renew(state, targets)
    local ctx = state.ctx
    -- Kafka's workers share their tables on purpose, and `moontail test` must not disturb the sink that it tries.
    if not (ctx.journal and targets[1]) then
        return
    end
    local sink, ids = ("%s of %s (journal %s)"):format(ctx.id, ctx.source, ctx.journal), {}
    for i, target in ipairs(targets) do
        ids[i] = state:shared_note_id("claim:" .. target.name)
    end
    local notes, group = state:read_notes(state.notes, ids), Group.new(state.notes)
    for i, target in ipairs(targets) do
        local holder, claimed_as = notes[ids[i]] and notes[ids[i]].sink, state.claimed[ids[i]]
        state.contested[target.name] = holder and claimed_as and holder ~= claimed_as or nil
        if state.contested[target.name] then
            ctx.needs_backfill(REASON:format(holder), target.schema .. "." .. target.table)
            -- A backfill for the rows that the other has swept would only sweep the other's in turn.
            target.witnesses = {}
        end
        if holder ~= sink then
            group:put_note(ids[i], { sink = sink })
        end
    end
    if group.ids[1] then
        state:provide(state.notes)
        state.store:write({ group }, state:next_version())
    end
    for _, id in ipairs(ids) do
        state.claimed[id] = sink
    end
end

return claims
