-- ClickHouse's SQL: names, literals, the types of columns, and the bounds of partitions as a condition.
local json = require("json")

local sql = {}

local TIMESTAMP = "DateTime64(6, 'UTC')"
local TYPES = { boolean = "Bool", uuid = "UUID", date = "Date32", timestamp = TIMESTAMP, timestamptz = TIMESTAMP }
local MOST_DIGITS = 76
--- The kinds whose values compare as they do in the source. Of text, only equality does.
local COMPARABLE = { integer = true, boolean = true, text = true, date = true, timestamp = true, timestamptz = true }

---@param text string
---@param mark string
---@return string
local function quoted(text, mark)
    return mark .. text:gsub("[%c\\'`]", function(byte) return ("\\x%02X"):format(byte:byte()) end) .. mark
end

---@param name string
---@return string
function sql.name(name)
    return quoted(name, "`")
end

---@param value any
---@return string
function sql.literal(value)
    return type(value) == "string" and quoted(value, "'") or tostring(value)
end

--- A type that holds every value of the column, but for NULL. What has no such type is a String, as it is in JSON. That
--- includes arrays, since ClickHouse's cannot be NULL or vary in depth.
---@param column cdc.Column
---@return string
function sql.base_type(column)
    local kind, precision, scale = column.kind, column.precision, column.scale or 0
    if kind == "integer" or kind == "float" then
        return (kind == "float" and "Float" or "Int") .. (precision or 64)
    elseif kind == "decimal" and precision and precision <= MOST_DIGITS and scale >= 0 and scale <= precision then
        return ("Decimal(%d, %d)"):format(precision, scale)
    end
    return TYPES[kind] or "String"
end

---@param target copy.Table
---@param bound cdc.Bound
---@return string?
local function test(target, bound)
    local name, kind
    for _, column in ipairs(target.columns) do
        local is_testable = COMPARABLE[column.kind] and not column.masked and (bound.values or column.kind ~= "text")
        if is_testable and column.name == bound.column then
            name, kind = sql.name(column.name), column.kind
        end
    end
    if not name then
        return nil
    end
    -- The column is in UTC, and not every version of ClickHouse reads a zone in a literal.
    local function literal(value)
        return sql.literal(kind == "timestamptz" and value:gsub("Z$", "") or value)
    end
    local tests = {}
    for i, value in ipairs(bound.values or {}) do
        tests[i] = name .. (value == json.null and " IS NULL" or " = " .. literal(value))
    end
    if bound.values then
        return "(" .. table.concat(tests, " OR ") .. ")"
    end
    local from = bound.from ~= nil and (" AND %s >= %s"):format(name, literal(bound.from)) or ""
    local to = bound.to ~= nil and (" AND %s < %s"):format(name, literal(bound.to)) or ""
    return name .. " IS NOT NULL" .. from .. to
end

--- A condition for the rows within any of the ranges, or nil if ClickHouse cannot tell them as the source does.
---@param target copy.Table
---@param ranges cdc.Bound[][]
---@return string?
function sql.within(target, ranges)
    local condition = "false"
    for _, range in ipairs(ranges) do
        condition = condition .. " OR true"
        for _, bound in ipairs(range) do
            local part = test(target, bound)
            if not part then
                return nil
            end
            condition = condition .. " AND " .. part
        end
    end
    return condition
end

return sql
