-- Notices that a partition has left a listed table after targets have counted its rows. One that was attached and
-- removed again between two of the source's checks makes no schema event, and an input carries none at all.
--
-- Each transaction that writes targets ends by reading which partitions are attached, and those are added to `counted`
-- in the projection's jobs. The transaction's locks keep a partition that it has read from leaving before then.
---@type fun(name: string): any
local import = ...
local jobs = import("jobs")

---@class projection.Partitions
---@field dialect projection.Dialect
---@field settings projection.Settings
---@field parents string[] The listed tables that are partitioned, as the last set-up found them
---@field counted string Partitions that are known to be in the stored `counted`
local Partitions = {}
Partitions.__index = Partitions

--- The words of a list that are not in another.
---@param list string?
---@param other string?
---@return string
local function without(list, other)
    local is_in_other = {}
    for word in (other or ""):gmatch("%S+ ") do
        is_in_other[word] = ""
    end
    return ((list or ""):gsub("%S+ ", is_in_other))
end

---@param settings projection.Settings
---@param dialect projection.Dialect
---@return projection.Partitions
function Partitions.new(settings, dialect)
    return setmetatable({ settings = settings, dialect = dialect, parents = {}, counted = "" }, Partitions)
end

---@param tx sql.Transaction
function Partitions:set_up(tx)
    local parents = {}
    for name in pairs(self.dialect.attachments and self.settings.tables or {}) do
        local found = self.dialect.find_table(tx, name)
        parents[#parents + 1] = found and found.is_partitioned and found.quoted or nil
    end
    self.parents = parents
end

---@param tx sql.Runner
---@return string
function Partitions:attached(tx)
    return self.parents[1] and self.dialect.attachments(tx, self.parents) or ""
end

---@param state projection.Jobs
---@param attached string
function Partitions.add(state, attached)
    state.counted = attached ~= "" and without(state.counted, attached) .. attached or state.counted
end

--- Commits a transaction that has written targets.
---@param tx sql.Transaction
---@return boolean? ok
---@return Error? err
function Partitions:commit(tx)
    local attached = self:attached(tx)
    if attached ~= "" and attached ~= self.counted then
        jobs.change(tx, self.settings.group_id, function(state)
            Partitions.add(state, attached)
        end)
    end
    local ok, err = tx:commit()
    self.counted = ok and attached or self.counted
    return ok, err
end

---@param tx sql.Runner
---@param state projection.Jobs
---@return string
function Partitions:gone(tx, state)
    return state.counted and without(state.counted, self:attached(tx)) or ""
end

--- Adds a rebuild if a partition that was counted has gone.
---@param tx sql.Transaction
---@param state projection.Jobs
function Partitions:follow(tx, state)
    local gone = self:gone(tx, state)
    if gone ~= "" then
        state.counted = without(state.counted, gone)
        jobs.add(state, { reason = "a partition has gone", needed = true, waits = true, settles = true })
    end
end

return Partitions
