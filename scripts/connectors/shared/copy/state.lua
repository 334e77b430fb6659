-- What a sink knows of its copy. That is kept in the destination, as notes in a table of the connector's own, so it is
-- lost or restored together with the rows.
--
-- One note has the state. Each lane has another with its checkpoint, which goes with every write. The workers of
-- a Kafka group have no checkpoint or backfill to remember, so they store neither.
local Group = require("connectors.shared.copy.group")
local failure = require("connectors.shared.failure")
local json = require("json")
local names = require("connectors.shared.names")
local checkpoint = require("connectors.shared.copy.checkpoint")
local time = require("time")

--- The copy of one table.
---@class copy.Table
---@field name string In the destination
---@field schema string
---@field table string
---@field columns cdc.Column[] Absent until the table is defined, which it is before a store writes or sweeps it
---@field key cdc.Column[] Empty if it has none
---@field internal? true It holds the connector's notes, each with the text columns `id` and `value`
---@field counts_of? copy.Table The table without a key whose rows these notes count; see tally.lua
---@field floor? integer Rows of a lower version are ones that the source dropped, and that `on_drop` keeps
---@field backfill? {id: string, version: integer, marked?: boolean} `marked` is what the store's `mark` gave
---@field spares? true The rows that its next backfill does not bring are to be kept
---@field wants? string Why it needs a backfill, until that begins
---@field uncaptured? true
---@field witnesses table<string, integer> The versions of a few rows, by id; see watch.lua
---@field doubts? {since: integer, ids: table<string, true>} Rows that may lack a value; see batch.lua

---@class copy.Alteration: copy.Checkpoint
---@field version integer Above that of every write before it

---@class copy.Saved
---@field tables table<string, copy.Table> By `schema.table`
---@field altered table<string, copy.Alteration> The last schema event of each name, also of those that are gone
---@field lanes integer
---@field wants? string Why every table needs a backfill, until that begins
---@field journal? string

---@class copy.State
---@field store copy.Store
---@field ctx SinkContext Of the latest call
---@field saved copy.Saved
---@field is_dirty boolean Whether `saved` differs from its note
---@field notes copy.Table
---@field version integer The last that was given out
---@field sequence string The last change that was written
---@field written table<string, integer> The version of each note that the destination has acknowledged
---@field claimed table<string, string> What this sink last called itself in each claim, by the note's id
---@field contested table<string, true> The destination's tables that another sink was last seen to write, by name
---@field assignment? integer The last `ctx.assignment`
---@field provided table<string, true> The destination's tables that are known to be ready, by name
---@field unasked table<string|true, string> The backfills that the host has yet to hear of; `true` is for all tables
---@field turn Channel Holds a value while a lane changes the state
local State = {}
State.__index = State

local NOTE_COLUMNS = { { name = "id", kind = "text", not_null = true }, { name = "value", kind = "text" } }
--- After the clock was set back, versions go on this far above the last that was noted, in case later ones were used.
local MARGIN_US = 60 * 1000 * 1000

---@return integer
local function now_us()
    return time.now():unix_nano() // 1000
end

--- A table for notes.
---@param name string
---@return copy.Table
function State:internal_table(name)
    local target = { schema = "moontail", table = name, internal = true, witnesses = {} }
    target.name, target.columns, target.key = self.store:name("moontail", name), NOTE_COLUMNS, { NOTE_COLUMNS[1] }
    return target
end

--- A new version. Versions follow the clock and not the cursors, so they rise with every write, whether that is of a
--- change, a backfill's row, a replay or a dead letter, and whichever journal it is from.
---@return integer
function State:next_version()
    self.version = math.max(self.version + 1, now_us())
    return self.version
end

--- A table that cannot be made ready is no event's fault.
---@param target copy.Table
function State:provide(target)
    local provided = self.provided -- which another lane may replace meanwhile
    if not provided[target.name] then
        local altered = not target.internal and self.saved.altered[target.schema .. "." .. target.table]
        local ok, problem = pcall(self.store.provide, self.store, target, altered and altered.version or nil)
        if not ok then
            error(failure.outage(problem --[[@as Error]]))
        end
        provided[target.name] = true
    end
end

---@param target copy.Table
function State:drop(target)
    self.provided[target.name] = nil
    self.store:drop(target)
end

--- The notes that exist among those with these ids.
---@param target copy.Table
---@param ids string[]
---@return table<string, table>
function State:read_notes(target, ids)
    local notes = {}
    for id, found in pairs(self.store:get(target, ids)) do
        notes[id] = assert(json.decode(found.row.value))
    end
    return notes
end

--- The id of a note that all the destination's sinks know by that name.
---@param name string
---@return string
function State:shared_note_id(name)
    local id_of = names.identifier(self.notes.key, self.store.fits)
    return assert(id_of({ { id = name } }, 1))
end

---@param name string
---@return string
function State:note_id(name)
    return self:shared_note_id(self.ctx.id:match("[^:]*$") .. "-" .. name)
end

--- The highest version that any worker of a group has noted.
---@return integer
function State:read_shared_version()
    local id = self:shared_note_id("version")
    local note = self:read_notes(self.notes, { id })[id]
    return note and note.version or 0
end

--- A new version that is above every one that other workers have used, whatever their clocks say. It is noted before it
--- is used, so that this also holds for a write that has yet to arrive.
---@return integer
function State:next_shared_version()
    local noted = self:read_shared_version()
    self.version = math.max(self.version, noted)
    local version, group = self:next_version(), Group.new(self.notes)
    group:put_note(self:shared_note_id("version"), { version = version })
    local ok, problem = pcall(self.store.write, self.store, { group }, version)
    -- A store may refuse the note because another worker has just noted a higher version, which serves as well.
    if not ok and self:read_shared_version() < version then
        error(failure.outage(problem --[[@as Error]]))
    end
    return version
end

---@param groups copy.Group[]
---@return integer version
function State:write_as_worker(groups)
    local version = self.store.compares_versions and self:next_shared_version() or self:next_version()
    self.store:write(groups, version)
    return version
end

--- Writes rows and one note, which gains their version, the sink's checkpoint and the version of the stored state.
---@param groups copy.Group[]
---@param name string
---@param note table
---@param sequence string
---@return integer version
function State:write(groups, name, note, sequence)
    if self.ctx.group_id then
        return groups[1] and self:write_as_worker(groups) or self.version
    end
    local id, version = self:note_id(name), self:next_version()
    sequence = sequence > self.sequence and sequence or self.sequence
    groups[#groups + 1] = Group.new(self.notes)
    groups[#groups]:put_note(id, {
        version = version,
        journal = self.ctx.journal,
        sequence = sequence,
        state_version = self.written[self:note_id("state")],
        note = note,
    })
    self.store:write(groups, version)
    self.written[id], self.sequence = version, sequence > self.sequence and sequence or self.sequence
    return version
end

--- Stores the state if it has changed. It must be this lane's turn.
function State:save()
    if self.is_dirty then
        self:provide(self.notes)
        self:write({}, "state", self.saved, "")
        self.is_dirty = false
    end
end

--- Waits until no other lane is changing the state. Closing the result ends the turn.
---@return table
function State:take_turn()
    self.turn:send(true)
    return setmetatable({}, { __close = function() self.turn:receive() end })
end

--- Notes that a table needs a backfill.
---@param target copy.Table
---@param reason string
function State:want(target, reason)
    target.wants, target.witnesses, target.doubts, self.is_dirty = reason, {}, nil, true
    self.unasked[target.schema .. "." .. target.table] = reason
end

--- Notes that the destination has lost writes, so that nothing is known of any table.
function State:lose()
    for _, target in pairs(self.saved.tables) do
        target.backfill, target.witnesses = nil, {}
    end
    self.saved.wants = "the destination was emptied, or has lost its latest writes"
    self.unasked[true], self.is_dirty = self.saved.wants, true
    self.written, self.claimed, self.provided = {}, {}, {}
end

--- Tells the host of the backfills that are wanted.
---@param ctx SinkContext
function State:ask(ctx)
    for relation, reason in pairs(self.unasked) do
        ctx.backfill(reason, relation ~= true and relation --[[@as string]] or nil)
    end
    self.unasked = {}
end

--- The tables that the last journal had may be gone, and the host backfills those that the new one has.
---@param ctx SinkContext
function State:follow(ctx)
    self.ctx, self.store.ctx = ctx, ctx
    local saved, lanes = self.saved, ctx.concurrency or 1
    if saved.journal ~= ctx.journal then
        saved.journal, saved.altered, self.sequence, self.is_dirty = ctx.journal, {}, "", true
    end
    -- Providing the tables again fences the writes of the worker that had the partitions before.
    if self.assignment ~= ctx.assignment then
        self.assignment, self.provided = ctx.assignment, {}
    end
    if saved.lanes < lanes then
        saved.lanes, self.is_dirty = lanes, true
    end
end

--- Reads the notes, and compares their checkpoint with the sink's.
---@param store copy.Store
---@param ctx SinkContext
---@return copy.State
function State.load(store, ctx)
    local self = setmetatable({ store = store, ctx = ctx, version = 0, sequence = "", turn = channel.new(1) }, State)
    self.written, self.claimed, self.provided, self.unasked, self.is_dirty = {}, {}, {}, {}, false
    self.contested = {}
    self.notes, store.ctx = self:internal_table("sinks"), ctx
    local ids = { self:note_id("state") }
    local stored = self:read_notes(self.notes, ids)[ids[1]]
    self.saved = stored and stored.note or { tables = {}, altered = {}, lanes = 0 }
    for lane = 1, self.saved.lanes do
        table.insert(ids, self:note_id("lane-" .. lane))
    end
    self:follow(ctx)
    local is_set_back = false -- by a write of the state that arrived late
    for id, note in pairs(self:read_notes(self.notes, ids)) do
        self.written[id], self.version = note.version, math.max(self.version, note.version)
        is_set_back = is_set_back or stored and (note.state_version or 0) > stored.version
        if note.journal == ctx.journal and note.sequence > self.sequence then
            self.sequence = note.sequence
        end
    end
    self.version = self.version + (self.version > now_us() and MARGIN_US or 0)
    self.version = math.max(self.version, store.compares_versions and self:read_shared_version() or 0)
    self.unasked[true] = self.saved.wants
    for relation, target in pairs(self.saved.tables) do
        self.unasked[relation] = target.wants
    end
    if is_set_back or ctx.last_cursor and (not stored or self.sequence < checkpoint.sequence(ctx.last_cursor)) then
        self:lose()
    end
    return self
end

return State
