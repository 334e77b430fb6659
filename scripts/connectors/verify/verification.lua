-- The replica's side of `moontail verify`, for one table. The host calls it between batches, one step at a time:
--
--   begin     checks that the copy and its columns are there, and starts to note the keys of live changes
--   hash      takes the next page of the copy out of the host's sums of the source's rows
--   compare   gets rows that may differ, exactly as they stand after the last change that the mirror has applied
--   finish    looks for extra rows if the sums differed, and tidies up
--
-- A repair is an ordinary write of the mirror's, and leaves its cursor where it is.
local columns = require("connectors.sql.columns")
local companions = require("connectors.sql.companions")
local copies = require("connectors.sql.copies")
local keyed = require("connectors.verify.keyed")
local keyless = require("connectors.verify.keyless")
local layouts = require("connectors.sql.layout")
local names = require("connectors.sql.names")
local pages = require("connectors.verify.pages")
local sql = require("sql")

---@alias verify.Answer "more"|"done"|"again"|"backfill"

---@class verify.Step
---@field kind "begin"|"hash"|"compare"|"finish"
---@field repairs boolean
---@field differs boolean Whether the sums do
---@field table mirror.Definition To begin
---@field rows sql.Row[] To compare
---@field answer fun(answer: verify.Answer)
---@field found fun(kind: string, count: integer, key: string?)
---@field defect fun(text: string) Reports a difference in the definition
---@field note fun(text: string)
---@field hash fun(db: sql.Database, query: string, params: any[]?): true?, Error?
--- The first `kept` columns of the rows whose other columns hash to a sum that differs.
---@field differing fun(db: sql.Database, query: string, params: any[]?, kept: integer): sql.Row[]?, Error?
---@field is_running fun(): boolean Whether the command still is

---@class verify.Verification
---@field mirror mirror.Mirror
---@field replica mirror.Replica
---@field record mirror.Record
---@field source mirror.Definition
---@field key_types string
---@field is_shared boolean Whether another sink fills the copy too, so that no row of it can be called extra
---@field is_running fun(): boolean
---@field pages? verify.Pages
local Verification = {}
Verification.__index = Verification

---@param layout mirror.Layout
---@return string
local function key_types(layout)
    local parts = {}
    for i, column in ipairs(layout.key) do
        parts[i] = column.quoted .. " " .. column.found.type
    end
    return table.concat(parts, ", ")
end

--- The table of noted keys or rows, made when it is first needed. Its name is stored with the checkpoint, and the
--- replica drops it at the first commit after the verification, however that ended.
---@return string
function Verification:notes()
    local replica, record = self.replica, self.record
    local state = replica.checkpoint.state
    if not state.verify_notes then
        state.verify_notes = names.quoted({ schema = replica.schema, name = "moontail_verified_" .. record.tag })
        replica.tx:queue(("CREATE TABLE %s AS SELECT %s FROM %s LIMIT 0")
            :format(state.verify_notes, table.concat(companions.columns(record), ", "), names.quoted(record.target)))
    end
    return state.verify_notes
end

--- Where the keys of a live write are to be noted, if anywhere. A key that no longer fits ends the verification.
---@param layout mirror.Layout
---@return string?
function Verification:notes_for(layout)
    if layout.record ~= self.record or not layout.key[1] then
        return nil
    elseif key_types(layout) ~= self.key_types then
        self.replica.verification = nil
        return nil
    end
    return self:notes()
end

--- Rows that are yet to be repaired may violate a constraint, so this is written as a backfill's rows are.
---@param repair mirror.Work
function Verification:write(repair)
    self.mirror.lost_rows[self.record] = true
    self.mirror.writer:write({ repair }, false, true)
end

function Verification:commit()
    self.mirror:commit()
end

--- The query for the next page of the copy, its parameters, and whether that page is the last.
---@param layout mirror.Layout
---@param leading string What it selects before the columns
---@param condition string
---@return string, any[]?, boolean
function Verification:next_page(layout, leading, condition)
    self.pages = self.pages or pages(self.replica, self.record)
    local quoted, page, params, is_last = {}, self.pages()
    for i, column in ipairs(self.record.columns) do
        quoted[i] = sql.quote_ident(column.name)
    end
    self.pages = not is_last and self.pages or nil
    return ("SELECT %s%s FROM %s WHERE %s AND %s AND %s"):format(leading, table.concat(quoted, ", "), layout.name, page,
        condition, (layout.key[1] and keyed or keyless).not_kept(self.replica, layout)), params, is_last
end

--- What the copy lacks, in words.
---@param replica mirror.Replica
---@param record mirror.Record?
---@param source mirror.Definition
---@return string[]
local function find_defects(replica, record, source)
    local target, defects, copied = record and record.target or copies.target_for(replica, source), {}, {}
    if not (record and replica:shape(record)) then
        return { "missing table " .. names.quoted(target) }
    end
    for _, column in ipairs(record.columns) do
        copied[column.field] = replica:column(record, column.name)
    end
    for _, column in ipairs(source.columns) do
        defects[#defects + 1] = not copied[column.name] and "missing column " .. sql.quote_ident(column.name) or nil
    end
    return defects
end

--- A copy that has had no change since it was made by hand, or by release 0.1.0, is taken on as at its first change.
---@param mirror mirror.Mirror
---@param step verify.Step
---@return verify.Answer
local function begin(mirror, step)
    local replica, source = mirror.replica, step.table
    replica.verification = nil
    mirror:commit()
    if not replica.records:find(source) and replica:has_table(copies.target_for(replica, source)) then
        copies.provide(replica, { source }, true)
    end
    local record = replica.records:find(source)
    if record then
        replica:forget_shapes(record)
    end
    local defects = find_defects(replica, record, source)
    if defects[1] and step.repairs then
        replica:forget_shapes()
        copies.provide(replica, { source }, true)
        record = copies.align(replica, mirror.constraints, source)
        replica:want_backfill(record, "verify found its copy incomplete")
    elseif not defects[1] and record and not columns.match(replica, record, source) then
        copies.align(replica, mirror.constraints, source)
    end
    mirror:commit()
    for _, defect in ipairs(defects) do
        step.defect(step.repairs and defect .. ": made, and filled by a backfill" or defect)
    end
    if defects[1] or not record then
        return step.repairs and "backfill" or "done"
    end
    if record.has_spared and record.key[1] then
        companions.lists(replica, record, "spared")
        mirror:commit()
    end
    replica.verification = setmetatable({
        mirror = mirror,
        replica = replica,
        record = record,
        source = source,
        key_types = key_types(layouts.of(replica, record, source)),
        is_shared = replica.records:is_shared(record),
        is_running = step.is_running,
    }, Verification)
    if replica.verification.is_shared then
        step.note(("another sink also fills the copy of %s, so no row counts as extra"):format(source.relation))
    end
    return "more"
end

---@param step verify.Step
---@return verify.Answer
function Verification:take(step)
    local replica = self.replica
    local layout = layouts.of(replica, self.record, self.source)
    local method = layout.key[1] and keyed or keyless
    if key_types(layout) ~= self.key_types then
        return "again"
    elseif step.kind == "hash" then
        local query, params, is_last = self:next_page(layout, "", "true")
        assert(step.hash(replica.tx.db, query, params))
        return is_last and "done" or "more"
    elseif step.kind == "compare" then
        if step.repairs then
            layouts.fit(replica, layout, step.rows)
        end
        method.compare(self, layout, step)
        return "more"
    elseif step.differs and not method.finish(self, layout, step) then
        return "more"
    end
    replica.verification = nil
    self:commit()
    return "done"
end

--- Takes a step. If the replica has been opened again since the table began, what was noted is gone.
---@param mirror mirror.Mirror
---@param step verify.Step
function Verification.step(mirror, step)
    local verification = mirror.replica.verification
    mirror.has_snapshot_rows = false
    step.answer(step.kind == "begin" and begin(mirror, step) or verification and verification:take(step) or "again")
end

return Verification
