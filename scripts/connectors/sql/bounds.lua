-- The bounds of partitions, as a condition on a copy.
local sql = require("sql")

local bounds = {}

--- The kinds that compare in either engine as they do in the source. Of text, only equality does.
local COMPARABLE = { integer = true, boolean = true, text = true, date = true, timestamp = true, timestamptz = true }

---@param replica mirror.Replica
---@param value any
---@return string
local function literal(replica, value)
    return type(value) == "string" and replica.engine.literal(value) or tostring(value)
end

---@param replica mirror.Replica
---@param record mirror.Record
---@param bound cdc.Bound
---@return string?
local function test(replica, record, bound)
    local name
    for _, column in ipairs(record.columns) do
        local is_testable = COMPARABLE[column.kind] and column.source_type ~= "masked"
        name = is_testable and column.field == bound.column and sql.quote_ident(column.name) or name
    end
    if not name then
        return nil
    end
    local tests = {}
    for i, value in ipairs(bound.values or {}) do
        tests[i] = value == sql.NULL and name .. " IS NULL" or name .. " = " .. literal(replica, value)
    end
    if bound.values then
        return "(" .. table.concat(tests, " OR ") .. ")"
    end
    tests[1] = name .. " IS NOT NULL"
    tests[#tests + 1] = bound.from ~= nil and name .. " >= " .. literal(replica, bound.from) or nil
    tests[#tests + 1] = bound.to ~= nil and name .. " < " .. literal(replica, bound.to) or nil
    return table.concat(tests, " AND ")
end

--- A condition for the rows within any of the ranges, or nil if the copy cannot be tested for them.
---@param replica mirror.Replica
---@param record mirror.Record
---@param ranges cdc.Bound[][] A row is in a range if it is within all of its bounds
---@return string?
function bounds.condition(replica, record, ranges)
    local alternatives = {}
    for i, range in ipairs(ranges) do
        local tests = { "true" }
        for j, bound in ipairs(range) do
            tests[j] = test(replica, record, bound)
            if not tests[j] then
                return nil
            end
        end
        alternatives[i] = "(" .. table.concat(tests, " AND ") .. ")"
    end
    return "(" .. table.concat(alternatives, " OR ") .. ")"
end

return bounds
