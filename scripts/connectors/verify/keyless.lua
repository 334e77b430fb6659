-- The exact comparison of a table without a key. The mirror stands still while all of the source's rows are noted in
-- the replica, which then counts how often each distinct row is on either side.
local companions = require("connectors.sql.companions")
local statements = require("connectors.sql.statements")

local keyless = {}

--- The first rows that differ, each with the totals of all.
local DIFFERENCES = [[
SELECT label, missing, extra, sum(missing) OVER () AS all_missing, sum(extra) OVER () AS all_extra FROM (
    SELECT min(label) AS label,
           CAST(CASE WHEN sum(wanted) > sum(held) THEN sum(wanted) - sum(held) ELSE 0 END AS integer) AS missing,
           CAST(CASE WHEN $judges_extra AND sum(held) > sum(allowed) THEN sum(held) - sum(allowed) ELSE 0 END
                AS integer) AS extra
    FROM (SELECT $print AS print, $label AS label, 1 AS wanted, 1 AS allowed, 0 AS held FROM $notes
          UNION ALL SELECT $print, $label, 0, 1, 0 FROM $kept AS kept
          UNION ALL SELECT $print, $label, 0, 0, 1 FROM $copy) AS sides
    GROUP BY print
) AS counted WHERE missing > 0 OR extra > 0 LIMIT 100]]

--- Kept rows cannot be told from their equals here, so a copy that has some takes the exact comparison.
---@return string
function keyless.not_kept()
    return "true"
end

---@param verification verify.Verification
---@param layout mirror.Layout
---@param step verify.Step
function keyless.compare(verification, layout, step)
    statements.note(verification.replica, verification:notes(), layout.columns, step.rows)
    verification:commit()
end

---@param verification verify.Verification
---@param layout mirror.Layout
---@param kept string
local function repair(verification, layout, kept)
    local replica, notes, quoted = verification.replica, verification:notes(), companions.columns(layout.record)
    verification.mirror.constraints:enter_unchecked(layout.record)
    if not verification.is_shared then
        local allowed = ("(SELECT * FROM %s UNION ALL SELECT * FROM %s AS kept)"):format(notes, kept)
        replica.tx:run(statements.match_rows(replica, layout.name, quoted, allowed, "keep", "true"))
    end
    replica.tx:run(statements.match_rows(replica, notes, quoted, layout.name, "delete", "true"))
    statements.insert(replica, layout.name, layout.columns, { query = "SELECT * FROM " .. notes })
    verification.mirror.lost_rows[layout.record] = true
end

---@param verification verify.Verification
---@param layout mirror.Layout
---@param step verify.Step
---@return true is_last
function keyless.finish(verification, layout, step)
    local replica, record = verification.replica, layout.record
    local quoted, notes = companions.columns(record), verification:notes()
    local print = replica.engine.fingerprint(quoted)
    local kept = ("(SELECT %s FROM %s)"):format(table.concat(quoted, ", "),
        record.has_spared and companions.name(replica, record, "spared") .. " WHERE moontail_kept = 1"
        or notes .. " WHERE false")
    local query = DIFFERENCES:gsub("%$([%a_]+)", {
        print = print,
        label = replica.engine.name == "postgres" and print
            or ("'(' || quote(%s) || ')'"):format(table.concat(quoted, ") || ',' || quote(")),
        notes = notes,
        kept = kept,
        copy = layout.name,
        judges_extra = tostring(not verification.is_shared),
    })
    local rows = replica.tx:without_timeout(function() return replica.tx:query(query) end)
    if step.repairs and rows[1] then
        repair(verification, layout, kept)
    end
    verification:commit()
    for _, kind in ipairs(rows[1] and { "missing", "extra" } or {}) do
        local unnamed = rows[1]["all_" .. kind]
        for _, row in ipairs(rows) do
            if row[kind] > 0 then
                step.found(kind, row[kind], row.label)
                unnamed = unnamed - row[kind]
            end
        end
        step.found(kind, unnamed)
    end
    return true
end

return keyless
