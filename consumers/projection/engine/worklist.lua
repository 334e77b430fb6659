-- The worklist is what a rebuild keeps in the database while it runs. It has three kinds of entry: each target that was
-- found, once; a mark for each row of a script's output that is known to belong to a target; and the owners, which are
-- the targets that may own unmarked rows (see rebuild.lua). An entry's id is the group, a letter for its kind, and a
-- name.
---@type fun(name: string): any, projection.Host
local import, host = ...
local crypto = require("crypto")
local identity = import("identity") ---@type projection.Identity

-- An index entry has a limited size, so a target whose key is longer than this is named by its hash.
local LONGEST_NAME = 1000

local ADD = [[INSERT INTO moontail_projection_work (id, source_table) SELECT $1 || value, $2 FROM %s WHERE true
              ON CONFLICT DO NOTHING]]
local ADD_LONG = "INSERT INTO moontail_projection_work VALUES ($1, $2, $3) ON CONFLICT DO NOTHING"
local NEXT = "FROM moontail_projection_work WHERE id > $1 AND id < $2 ORDER BY id LIMIT $3"

---@class projection.Worklist
---@field dialect projection.Dialect
---@field group string
---@field targets string The start of a target's id
---@field marks string The same for a mark
---@field owners string The same for an owner
local Worklist = {}
Worklist.__index = Worklist

---@param group_id string
---@param dialect projection.Dialect
---@return projection.Worklist
function Worklist.new(group_id, dialect)
    local self = { dialect = dialect, group = group_id .. " ", targets = group_id .. " t ", marks = group_id .. " m " }
    self.owners = group_id .. " o "
    return setmetatable(self, Worklist)
end

---@param prefix string It ends with a space
---@return string bound Above every id with that prefix, and below all others
local function past(prefix)
    return prefix:sub(1, -2) .. "!"
end

---@param tx sql.Transaction
---@param targets projection.Item[] Of one table
---@param kind? string `targets`, which is the default, or `owners`
---@return integer new
function Worklist:add(tx, targets, kind)
    local names, count, prefix = {}, 0, kind or self.targets
    for _, target in ipairs(targets) do
        if #target.key > LONGEST_NAME then
            local params = { prefix .. "#" .. crypto.sha256(target.key), target.table, target.key }
            count = count + assert(tx:execute(ADD_LONG, params)).rows_affected
        else
            names[#names + 1] = target.key
        end
    end
    local add = ADD:format(self.dialect.list_values)
    return count + (names[1] and assert(tx:execute(add, { prefix, targets[1].table, names })).rows_affected or 0)
end

---@param tx sql.Transaction
---@param digests string[]
function Worklist:mark(tx, digests)
    if digests[1] then
        assert(tx:execute(ADD:format(self.dialect.list_values), { self.marks, "", digests }))
    end
end

---@param tx sql.Transaction
---@param kind string `targets` or `owners`
---@param after string?
---@param count integer
---@return projection.Item[] targets
---@return string? last None if there are no more
function Worklist:page(tx, kind, after, count)
    self.dialect.limit_lock_waits(tx, true)
    local rows = assert(tx:query("SELECT * " .. NEXT, { after or kind, past(kind), count }))
    self.dialect.limit_lock_waits(tx, false)
    local targets = {}
    for i, row in ipairs(rows) do
        local key = row.item or row.id:sub(#kind + 1)
        targets[i] = { kind = "target", key = key, value = identity.decode(key), table = row.source_table }
    end
    return targets, rows[count] and rows[count].id
end

--- A page of the targets, in a transaction of its own.
---@param after string?
---@param count integer
---@return projection.Item[] targets
---@return string? last
function Worklist:read(after, count)
    local tx <close> = assert(host.db:begin({ read_only = true }))
    local targets, last = self:page(tx, self.targets, after, count)
    assert(tx:rollback())
    return targets, last
end

--- Removes up to `count` entries.
---@param tx sql.Transaction
---@param after string? Where the last call stopped, which spares a pass over the dead rows before it
---@param count integer
---@return string? last None if there are no more
function Worklist:clear(tx, after, count)
    local first, bound = after or self.group, past(self.group)
    local last = assert(tx:query("SELECT id " .. NEXT:gsub("LIMIT", "LIMIT 1 OFFSET"), { first, bound, count }))[1]
    local delete = "DELETE FROM moontail_projection_work WHERE id > $1 AND id <= $2"
    assert(tx:execute(delete, { first, last and last.id or bound }))
    return last and last.id
end

return Worklist
