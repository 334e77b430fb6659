-- The exact comparison of a table with a key.
--
-- The source's rows are stored in a temporary table with the copy's own types, so the replica converts them as it did
-- the copy's. Their keys are noted, as are those of live changes; a row that may differ and was not noted is extra.
local Pending = require("connectors.sql.pending")
local companions = require("connectors.sql.companions")
local json = require("json")
local keys = require("connectors.sql.keys")
local sql = require("sql")
local statements = require("connectors.sql.statements")
local values = require("connectors.sql.values")

local keyed = {}

local PLACE = { field = "moontail_place", quoted = "moontail_place", found = { base = "bigint", type = "bigint" } }

--- A row's score is NULL if the copy lacks it, 2 if it is equal, and 3 if an update would fix it. It is higher if the
--- copy has the key twice, or spelled otherwise. SQLite lets a key be NULL, and such a row can only match as a whole.
local SCORES = [[
SELECT * FROM (
    SELECT moontail_place AS place, CASE WHEN $lacks_key
        THEN (SELECT min(2) FROM $copy AS stored WHERE ($lacks_key) AND $same_row)
        ELSE (SELECT sum(CASE WHEN $same_row THEN 2 WHEN $same_key THEN 3 ELSE 4 END) FROM $copy AS stored WHERE $match)
    END AS score FROM moontail_given AS given
) AS scored WHERE coalesce(score, 0) <> 2 ORDER BY place]]

---@param columns mirror.Column[]
---@param prefix string
---@return string[]
local function qualified(columns, prefix)
    local quoted = {}
    for i, column in ipairs(columns) do
        quoted[i] = prefix .. column.quoted
    end
    return quoted
end

--- A condition that the rows of two tables are identical in those columns.
---@param engine mirror.Engine
---@param columns mirror.Column[]
---@param a string
---@param b string
---@return string
local function identical(engine, columns, a, b)
    return engine.fingerprint(qualified(columns, a .. ".")) .. " = " .. engine.fingerprint(qualified(columns, b .. "."))
end

---@param layout mirror.Layout
---@param a string
---@param b string
---@return string
local function match(layout, a, b)
    local tests = {}
    for i, column in ipairs(layout.key) do
        tests[i] = ("%s.%s = %s.%s"):format(a, column.quoted, b, column.quoted)
    end
    return table.concat(tests, " AND ")
end

--- A condition on the copy that holds for the rows whose key is not among those of `others` that meet a condition.
---@param engine mirror.Engine
---@param layout mirror.Layout
---@param others string
---@param condition string
---@return string
local function unlisted(engine, layout, others, condition)
    local absent = ("NOT EXISTS (SELECT 1 FROM %s AS listed WHERE %s AND "):format(others, condition)
    local test = absent .. match(layout, "listed", layout.name) .. ")"
    if not layout.record.from_sqlite then
        return test
    end
    local lacks_key = keys.lacking(layout.record)
    return ("%s AND (NOT (%s) OR %s(%s) AND %s))")
        :format(test, lacks_key, absent, lacks_key, identical(engine, layout.key, "listed", layout.name))
end

--- A condition on the copy that leaves out the rows which `on_drop: keep` holds on to.
---@param replica mirror.Replica
---@param layout mirror.Layout
---@return string
function keyed.not_kept(replica, layout)
    local spared = layout.record.has_spared and companions.name(replica, layout.record, "spared")
    return spared and unlisted(replica.engine, layout, spared, "moontail_kept = 1") or "true"
end

---@param layout mirror.Layout
---@param row sql.Row
---@return string
local function describe(layout, row)
    local parts = {}
    for i, value in ipairs(sql.pick(row, layout.key_fields)) do
        local text = values.as_text(values.as_key(value))
        parts[i] = layout.key_fields[i] .. "=" .. (json.encode(text) or tostring(text))
    end
    return "{" .. table.concat(parts, ", ") .. "}"
end

---@param verification verify.Verification
---@param layout mirror.Layout
---@param step verify.Step
function keyed.compare(verification, layout, step)
    local replica, rows = verification.replica, step.rows
    local tx, engine = replica.tx, replica.engine
    for place, row in ipairs(rows) do
        row.moontail_place = place
    end
    if engine.name == "postgres" then
        -- The planner takes so many lookups for a long query, and compiling it would cost more than running it.
        tx:queue("SET LOCAL jit = off")
    end
    tx:queue(("CREATE TEMPORARY TABLE moontail_given AS SELECT 0 AS moontail_place, %s FROM %s LIMIT 0")
        :format(table.concat(qualified(layout.columns, ""), ", "), layout.name))
    statements.note(replica, "moontail_given", { PLACE, table.unpack(layout.columns) }, rows)
    statements.note(replica, verification:notes(), layout.key, { query = "SELECT * FROM moontail_given" })
    local query = SCORES:gsub("%$([%a_]+)", {
        copy = layout.name,
        lacks_key = keys.lacking(layout.record),
        match = match(layout, "stored", "given"),
        same_key = identical(engine, layout.key, "stored", "given"),
        same_row = identical(engine, layout.columns, "stored", "given"),
    })
    local scores = tx:query(query)
    local write = Pending.no_work(layout) --[[@as mirror.Write]]
    for i, scored in ipairs(scores) do
        write.upsert[i], write.replaces = rows[scored.place], write.replaces or (scored.score or 0) > 3
    end
    if step.repairs and scores[1] then
        verification:write(write)
        local unrepaired = tx:query(query)[1]
        if unrepaired then
            error(("%s does not keep the row %s as it is written; a trigger or a generated column may change it")
                :format(layout.name, describe(layout, rows[unrepaired.place])), 0)
        end
    end
    tx:queue("DROP TABLE moontail_given")
    verification:commit()
    for _, scored in ipairs(scores) do
        step.found(scored.score and "changed" or "missing", 1, describe(layout, rows[scored.place]))
    end
end

--- Keys that were read from the copy are written back as they are, without the conversions that the source's get.
---@param layout mirror.Layout
---@param rows sql.Row[]
---@return mirror.Work
local function deletion_of(layout, rows)
    local key = {}
    for i, column in ipairs(layout.key) do
        key[i] = setmetatable({ is_loose = false }, { __index = column })
    end
    local work = Pending.no_work(setmetatable({ key = key, columns = key }, { __index = layout }))
    for _, row in ipairs(rows) do
        table.insert(values.key(layout.key_fields, row) == nil and work.delete_like or work.delete, row)
    end
    return work
end

--- Looks for extra rows in the next page, and says whether that was the last.
---@param verification verify.Verification
---@param layout mirror.Layout
---@param step verify.Step
---@return boolean
function keyed.finish(verification, layout, step)
    local replica, fields = verification.replica, {}
    if verification.is_shared then
        return true
    elseif not verification.pages then
        replica.tx:run(("CREATE INDEX moontail_verified_key_%s ON %s (%s)"):format(layout.record.tag,
            verification:notes(), table.concat(qualified(layout.key, ""), ", ")))
        verification:commit()
    end
    for i, column in ipairs(layout.key) do
        fields[i] = column.quoted .. " AS " .. sql.quote_ident(column.field)
    end
    local condition = unlisted(replica.engine, layout, verification:notes(), "true")
    local query, params, is_last = verification:next_page(layout, table.concat(fields, ", ") .. ", ", condition)
    local extra = assert(step.differing(replica.tx.db, query, params, #fields))
    if step.repairs and extra[1] then
        verification:write(deletion_of(layout, extra))
        verification:commit()
    end
    for _, row in ipairs(extra) do
        step.found("extra", 1, describe(layout, row))
    end
    return is_last
end

return keyed
