-- What a projection remembers in its own database, which is all that its workers share: what it was last filled for,
-- and the items that have failed.
---@type fun(name: string): any, projection.Host
local import, host = ...
local crypto = require("crypto")
local identity = import("identity") ---@type projection.Identity
local json = require("json")
local logger = require("logger")
local time = require("time")

local SHOWN, LOGGED, RETRIED_AT_ONCE, LONGEST_ERROR = 10, 20, 1000, 2000

local TABLES = {
    moontail_projections = "group_id text PRIMARY KEY, output text, shape text, filled_for text",
    moontail_projection_failures = [[group_id text, id text, kind text NOT NULL, source_table text NOT NULL,
        relation text, item text NOT NULL, error text NOT NULL, attempts integer NOT NULL, failed_at text NOT NULL,
        PRIMARY KEY (group_id, id)]],
    moontail_projection_rebuilds = "group_id text PRIMARY KEY, rebuild text NOT NULL",
    moontail_projection_work = "id {id} PRIMARY KEY, source_table text, item text",
}

local FORGET = "DELETE FROM moontail_projection_failures WHERE group_id = $1 AND id = $2"
local FAILED_AGAIN = [[UPDATE moontail_projection_failures SET error = $3, attempts = attempts + 1
                       WHERE group_id = $1 AND id = $2]]

---@class projection.Ledger
---@field group_id string
---@field failed integer As last counted
---@field shown table[] The first few, for status
local Ledger = {}
Ledger.__index = Ledger

---@param group_id string
---@return projection.Ledger
function Ledger.new(group_id)
    return setmetatable({ group_id = group_id, failed = 0, shown = json.decode("[]") }, Ledger)
end

---@param tx sql.Transaction
---@param dialect projection.Dialect
function Ledger:create_tables(tx, dialect)
    for name, columns in pairs(TABLES) do
        if not dialect.find_table(tx, name) then
            assert(tx:execute(("CREATE TABLE %s (%s)"):format(name, (columns:gsub("{id}", dialect.id_type)))))
        end
    end
    if not self:record(tx) then
        assert(tx:execute("INSERT INTO moontail_projections (group_id) VALUES ($1)", { self.group_id }))
    end
end

---@param tx sql.Runner
---@return {output: string?, shape: string?, filled_for: string?}
function Ledger:record(tx)
    return assert(tx:query("SELECT * FROM moontail_projections WHERE group_id = $1", { self.group_id }))[1]
end

---@param tx sql.Transaction
---@param column "output"|"shape"|"filled_for"
---@param value string?
function Ledger:set(tx, column, value)
    local update = ("UPDATE moontail_projections SET %s = $2 WHERE group_id = $1"):format(column)
    assert(tx:execute(update, { self.group_id, value }))
end

---@param item projection.Item
---@return string
local function id_of(item)
    item.key = item.key or identity.encode(item.value)
    return crypto.sha256(item.kind .. " " .. (item.relation and item.table .. " " .. item.relation or "") .. item.key)
end

--- Stores the items that have an `error`, and removes the others if they had failed before. No lock covers a route, so
--- a stored route is removed only by its own retry, and only if it has not failed again since: the newer failure
--- belongs to a later change. A retry that fails updates the stored item but never inserts it, because a rebuild may
--- just have removed it as one that a migration has made invalid.
---@param tx sql.Transaction
---@param items projection.Item[]
function Ledger:settle(tx, items)
    local known = {}
    if self.failed > 0 and self.failed < #items then
        local ids = "SELECT id FROM moontail_projection_failures WHERE group_id = $1"
        for _, row in ipairs(assert(tx:query(ids, { self.group_id }))) do
            known[row.id] = true
        end
    end
    for _, item in ipairs(items) do
        local problem = item.error and identity.printable(tostring(item.error):sub(1, LONGEST_ERROR))
        if problem and item.attempts then
            assert(tx:execute(FAILED_AGAIN, { self.group_id, id_of(item), problem }))
        elseif problem then
            assert(tx:execute(
                [[INSERT INTO moontail_projection_failures AS old VALUES ($1, $2, $3, $4, $5, $6, $7, 1, $8)
                  ON CONFLICT (group_id, id) DO UPDATE SET error = excluded.error, attempts = old.attempts + 1]],
                {
                    self.group_id,
                    id_of(item),
                    item.kind,
                    item.table,
                    item.relation,
                    item.key,
                    problem,
                    time.now():format_rfc3339(),
                }
            ))
        elseif item.attempts and item.kind ~= "target" then
            assert(tx:execute(FORGET .. " AND attempts = $3", { self.group_id, id_of(item), item.attempts }))
        elseif item.kind == "target" and (self.failed >= #items or next(known) and known[id_of(item)]) then
            assert(tx:execute(FORGET, { self.group_id, id_of(item) }))
        end
    end
end

--- Logs the failures among items that are settled.
---@param items projection.Item[]
---@return boolean any_failed
function Ledger:log(items)
    local count = 0
    for _, item in ipairs(items) do
        count = count + (item.error and 1 or 0)
        if item.error and count <= LOGGED then
            local fields = { group_id = self.group_id, table = item.table ~= "" and item.table or nil }
            fields[item.kind] = item.kind ~= "message" and item.key or nil
            logger:error("set aside: " .. tostring(item.error), fields)
        end
    end
    if count > LOGGED then
        logger:error(("and %d more were set aside"):format(count - LOGGED), { group_id = self.group_id })
    end
    return count > 0
end

---@param tx sql.Transaction
---@param count integer
---@return boolean has_more
function Ledger:forget_some(tx, count)
    local some = "SELECT id FROM moontail_projection_failures WHERE group_id = $1 LIMIT $2"
    local forget = "DELETE FROM moontail_projection_failures WHERE group_id = $1 AND id IN (" .. some .. ")"
    return assert(tx:execute(forget, { self.group_id, count })).rows_affected == count
end

--- The failures that are next to be tried again. A message that could not be read has nothing to try.
---@return projection.Item[]
function Ledger:due()
    local rows = assert(host.db:query(
        [[SELECT kind, source_table, relation, item, attempts FROM moontail_projection_failures
          WHERE group_id = $1 AND kind <> 'message' ORDER BY attempts LIMIT $2]],
        { self.group_id, RETRIED_AT_ONCE }
    ))
    local items = {}
    for i, row in ipairs(rows) do
        items[i] = { kind = row.kind, table = row.source_table, relation = row.relation, key = row.item }
        items[i].value, items[i].attempts = identity.decode(row.item), row.attempts
    end
    return items
end

---@return string[]
function Ledger:warnings()
    local warnings = json.decode("[]")
    for i, failure in ipairs(self.shown) do
        warnings[i] = failure.kind == "message"
                and failure.error .. "; `moontail projection rebuild` makes up for this message"
            or ("%s %s of %s fails: %s"):format(failure.kind, failure.item, failure.table, failure.error)
    end
    if self.failed > #self.shown then
        warnings[#warnings + 1] = ("%d more are in moontail_projection_failures"):format(self.failed - #self.shown)
    end
    return warnings
end

--- Reads the failures, other workers' too, for status.
function Ledger:refresh()
    local rows = assert(host.db:query(
        [[SELECT kind, source_table AS "table", substr(item, 1, 200) AS item, error, attempts, failed_at,
                 count(*) OVER () AS total
          FROM moontail_projection_failures WHERE group_id = $1 ORDER BY failed_at, id LIMIT $2]],
        { self.group_id, SHOWN }
    ))
    self.failed, self.shown = rows[1] and rows[1].total or 0, rows
    for _, row in ipairs(rows) do
        setmetatable(row, nil).total = nil
    end
end

return Ledger
