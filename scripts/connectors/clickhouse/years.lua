-- Some versions of ClickHouse, such as 25.8, hold only the years 1900 to 2299. They store any other time as the nearest
-- that they have, and no setting makes that an error. So on those the connector refuses such a row itself.
local failure = require("connectors.shared.failure")
local json = require("json")

local years = {}

local TIMES = { date = true, timestamp = true, timestamptz = true }
local PROBE = "SELECT toString(toDate32('1899-12-31')) AS day, "
    .. "toString(toDateTime64('1899-12-31', 6, 'UTC')) AS time"

local has_all ---@type boolean? Whether the server holds every year; nil until it is asked

---@param text any
---@return boolean
local function is_beyond(text)
    local year = type(text) == "string" and tonumber(text:match("^%d%d%d%d"))
    return year and (year < 1900 or year > 2299) or false
end

--- A row's JSON is searched first, since that is cheaper than building the row.
---@param group copy.Group
---@param name string
---@return string?
local function find_beyond(group, name)
    local sign = json.encode(name) .. ':"'
    for i, found in ipairs(group.texts) do
        local text = found or ""
        local _, last = text:find(sign, 1, true)
        while last do
            if is_beyond(text:sub(last + 1, last + 4)) and is_beyond(group.rows[i][name]) then
                return group.rows[i][name]
            end
            _, last = text:find(sign, last, true)
        end
    end
    return nil
end

--- Raises a refusal if the server would store one of the group's times as another.
---@param database clickhouse.Database
---@param group copy.Group
function years.check(database, group)
    for _, column in ipairs(group.table.columns) do
        if TIMES[column.kind] and has_all == nil then
            local kept = database:rows(PROBE)[1]
            has_all = is_beyond(kept.day) and is_beyond(kept.time)
        end
        local value = TIMES[column.kind] and not has_all and find_beyond(group, column.name)
        if value then
            has_all = nil -- the server may be upgraded before the next try
            error(failure.refusal(("%s of %s is %s, and this ClickHouse holds only the years 1900 to 2299; upgrade it, "
                .. "or change that column with `tables` or `transform`"):format(column.name, group.table.name, value)))
        end
    end
end

return years
