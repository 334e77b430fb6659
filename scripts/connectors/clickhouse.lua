-- Keeps a ReplacingMergeTree table for each of the source's. Every write is an insert with a higher version, and a
-- delete is a row that is marked so. `SELECT ... FINAL` therefore gives the source's rows, also after an insert that
-- timed out has arrived late.
local Database = require("connectors.clickhouse.database")
local copy = require("connectors.shared.copy")
local json = require("json")
local layout = require("connectors.clickhouse.layout")
local names = require("connectors.shared.names")
local sql = require("connectors.clickhouse.sql")
local years = require("connectors.clickhouse.years")

---@class ClickHouseConfig
---@field url string
---@field database string
---@field user? string
---@field password? string
---@field on_drop "keep"|"drop"

---@class clickhouse.Store: copy.Store
---@field database clickhouse.Database
---@field present table<string, clickhouse.Column[]> The columns that each table was last seen to have
local Store = { compares_versions = true }
Store.__index = Store

--- A table's name becomes a file's, and must leave room for what is added to it.
local NAMING = { separator = "_", forbidden = "[^%w_]", bytes = 160 }
--- So many ids of the most bytes stay within the default max_query_size, even if every byte is escaped.
local IDS_PER_QUERY, ID_BYTES = 250, 100
local FENCE = "ALTER TABLE %s DROP CONSTRAINT IF EXISTS moontail_fence, ADD CONSTRAINT moontail_fence "
    .. "CHECK _moontail_version >= %d OR _moontail_deleted OR _moontail_kept"
--- ClickHouse has no infinite times.
local INFINITIES = {
    date = { infinity = "9999-12-31", ["-infinity"] = "0001-01-01" },
    timestamp = { infinity = "9999-12-31T23:59:59.999999Z", ["-infinity"] = "0001-01-01T00:00:00Z" },
}
INFINITIES.timestamptz = INFINITIES.timestamp

--- The first `_` ends the schema, so a schema that has one needs the digest that a forbidden byte brings.
function Store.name(_, schema, table)
    return names.table(schema:find("_") and schema .. "." or schema, table, NAMING)
end

function Store.fits(id)
    return #id <= ID_BYTES
end

--- A table that has taken the name of another has no newer version of that one's rows, so a constraint refuses them.
function Store:provide(target, least)
    self.present[target.name] = nil
    layout.provide(self.database, target)
    if least then
        self.database:run(FENCE:format(self.database:table(target.name), least))
    end
end

function Store:drop(target)
    self.present[target.name] = nil
    self.database:run("DROP TABLE IF EXISTS " .. self.database:table(target.name), true)
end

---@param from string
---@param to string
function Store:rename(from, to)
    self.present[from], self.present[to] = nil, nil
    self.database:run(("RENAME TABLE %s TO %s"):format(self.database:table(from), self.database:table(to)), true)
end

function Store:set_aside(target)
    if self.database:rows("SELECT 1 FROM " .. self.database:table(target.name) .. " LIMIT 1")[1] then
        self:rename(target.name, target.name .. os.date("!_dropped_%Y%m%d_%H%M%S"))
    else
        self:drop(target)
    end
end

--- If the new name is taken, an earlier try has renamed the table, or the name is left from another sink.
function Store:alter(old, new)
    local is_taken = old.name ~= new.name and layout.read(self.database, new.name) ~= nil
    if is_taken then
        self:set_aside(old)
    elseif old.name ~= new.name then
        self:rename(old.name, new.name)
    end
    self.present[new.name] = nil
    return layout.provide(self.database, new) and not is_taken
end

--- Texts that a row's JSON has if the row may need `adjusted`. Looking for them is cheaper than building the row.
---@param target copy.Table
---@return string[]
local function warning_signs(target)
    local signs, has_times = {}, false
    for _, column in ipairs(target.columns) do
        has_times = has_times or INFINITIES[column.kind] ~= nil
        if column.kind == "json" then
            local name = json.encode(column.name)
            table.move({ name .. ':"', name .. ":null" }, 1, 2, #signs + 1, signs)
        end
    end
    signs[#signs + 1] = has_times and 'infinity"' or nil
    return signs
end

--- A row's JSON, without the values that ClickHouse would refuse or change. It takes a `json` column as it stands,
--- except that it reads a string without its quotes and `null` as NULL, so those are quoted once more. Only a row with
--- a metatable holds such a column as text.
---@param row table
---@param columns cdc.Column[]
---@return string
local function adjusted(row, columns)
    local twin = setmetatable({}, getmetatable(row))
    for name, value in pairs(row) do
        twin[name] = value
    end
    for _, column in ipairs(columns) do
        local value = row[column.name]
        if INFINITIES[column.kind] then
            twin[column.name] = INFINITIES[column.kind][value] or value
        elseif column.kind == "json" and type(value) == "string" and getmetatable(row) and value:find('^%s*["n]') then
            twin[column.name] = json.encode(value)
        end
    end
    return assert(json.encode(twin))
end

function Store:write(groups, version)
    for _, group in ipairs(groups) do
        years.check(self.database, group)
        local target, texts = group.table, group.texts
        local signs, lead = warning_signs(target), layout.lead(target)
        local start = ('\n{"_moontail_version":%d,"_moontail_id":"'):format(version)
        local parts, count = { ("INSERT INTO %s FORMAT JSONEachRow"):format(self.database:table(target.name)) }, 1
        for i, id in ipairs(group.ids) do
            local text = texts[i]
            for sign = 1, text and #signs or 0 do
                if text:find(signs[sign], 1, true) then
                    text = adjusted(group.rows[i], target.columns)
                    break
                end
            end
            text = text or lead and json.encode({ _moontail_deleted = 1, [lead] = group.gone[i][lead] })
                or '{"_moontail_deleted":1}'
            parts[count + 1], parts[count + 2] = start, id:find('[%c"\\]') and json.encode(id):sub(2, -2) or id
            parts[count + 3], parts[count + 4], count = #text > 2 and '",' or '"', text:sub(2), count + 4
        end
        self.database:run(table.concat(parts))
    end
end

--- A condition for the rows with these ids. An id begins with the leading column's value, which narrows the search.
---@param ids string[]
---@param lead? clickhouse.Column
---@return string
local function among(ids, lead)
    local literals, leads = {}, {}
    local pattern = lead and lead.type == "UUID" and "^(%x+%-%x+%-%x+%-%x+%-%x+)%f[:\0]" or "^(%-?%d+)%f[:\0]"
    for i, id in ipairs(ids) do
        literals[i], leads[#leads + 1] = sql.literal(id), id:match(pattern)
    end
    local quote = lead and lead.type == "UUID" and "'" or ""
    local list = quote .. table.concat(leads, quote .. "," .. quote) .. quote
    local narrowed = lead and #leads == #ids and ("%s IN (%s) AND "):format(sql.name(lead.name), list)
    return (narrowed or "") .. "_moontail_id IN (" .. table.concat(literals, ",") .. ")"
end

--- It goes by the table as it is, which after a crash may be ahead of `target`. Only text can be too large for an
--- update to send, so other values are left out.
function Store:get(target, ids)
    local present = self.present[target.name] or layout.read(self.database, target.name)
    self.present[target.name] = present
    local found, selected, lead = {}, { "_moontail_id", "_moontail_version" }, nil
    for _, column in ipairs(present or {}) do
        lead = column.leads and column or lead
        selected[#selected + 1] = column.type:find("String") and sql.name(column.name) or nil
    end
    for first = 1, present and #ids or 0, IDS_PER_QUERY do
        local query = ("SELECT %s FROM %s FINAL WHERE %s"):format(table.concat(selected, ", "),
            self.database:table(target.name), among(table.move(ids, first, first + IDS_PER_QUERY - 1, 1, {}), lead))
        for _, row in ipairs(self.database:rows(query)) do
            found[row._moontail_id] = { row = row, version = row._moontail_version }
        end
    end
    return found
end

--- Writes a new version, with a flag set, of each row that is older than `before` and that `on_drop` does not keep.
---@param target copy.Table
---@param before integer
---@param flag string
---@param columns string What else the new version needs
---@param condition string
function Store:flag(target, before, flag, columns, condition)
    local name = self.database:table(target.name)
    self.database:run(("INSERT INTO %s (%s, _moontail_version, %s) SELECT %s, %d, 1 FROM %s FINAL "
        .. "WHERE _moontail_version >= %d AND _moontail_version < %d AND NOT _moontail_kept AND (%s)")
        :format(name, columns, flag, columns, before, name, target.floor or 0, before, condition))
end

---@param target copy.Table
---@param bounds? cdc.Bound[][]
---@return string?
function Store:within(target, bounds)
    local condition = sql.within(target, bounds or { {} })
    if not condition then
        local relation = target.schema .. "." .. target.table
        self.ctx.backfill("its copy cannot be tested for the bounds of a partition", relation)
    end
    return condition
end

function Store:sweep(target, before, bounds)
    local lead = layout.lead(target)
    local columns = (lead and sql.name(lead) .. ", " or "") .. "_moontail_id"
    self:flag(target, before, "_moontail_deleted", columns, self:within(target, bounds) or "false")
end

--- If the bounds cannot be tested, all rows are flagged, and the backfill that follows writes the source's anew.
function Store:spare(target, before, bounds)
    if bounds then
        local columns = { "_moontail_id" }
        for i, column in ipairs(layout.read(self.database, target.name) or {}) do
            columns[i + 1] = sql.name(column.name)
        end
        self:flag(target, before, "_moontail_kept", table.concat(columns, ", "), self:within(target, bounds) or "true")
    end
end

return copy.sink(function(config)
    local store = setmetatable({ present = {} }, Store)
    store.database = Database.new(config, function() store.ctx.heartbeat() end)
    return store
end, { sweeps_bounds = true })
