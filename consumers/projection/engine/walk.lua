-- Finds every target a page at a time, each in a short transaction, from a storable bookmark. A row that moves
-- behind the walk is a change, and is routed as one.
---@type fun(name: string): any, projection.Host
local import, host = ...
local Pace = import("pace") ---@type projection.Pace
local handles = import("handles") ---@type projection.Handles
local identity = import("identity") ---@type projection.Identity
local sql = require("sql")
local text = import("text") ---@type projection.Text

local PAGE_ROWS, ROWS_IN_A_BLOCK = 5000, 100

--- Where a pass over a table stands. An empty one is at the start.
---@class projection.Bookmark
---@field version? string Of the table's order; in another order, the pass starts again
---@field after? any[] The last key that was read
---@field block? integer The first block that was not

--- Some rows of a listed table, or else the keys of the output or the script's `all_targets`.
---@class projection.Part
---@field table? string
---@field where? string
---@field prunes? boolean Whether `where` picks whole partitions, so that the database skips the other rows

---@class projection.Walk
---@field worker projection.Worker
---@field paces table<string, projection.Pace>
---@field listed? {bookmark: string, targets: any[]} What `all_targets` gave
local Walk = {}
Walk.__index = Walk

---@param worker projection.Worker
---@return projection.Walk
function Walk.new(worker)
    return setmetatable({ worker = worker, paces = {} }, Walk)
end

--- The parts that lead to every target that should exist, and to every one that does, as far as the form can tell.
---@return projection.Part[]
function Walk:all_parts()
    local form, parts = self.worker.form, {}
    for name in pairs(form.all_targets and {} or self.worker.settings.tables) do
        parts[#parts + 1] = { table = name }
    end
    table.sort(parts, function(a, b)
        return a.table < b.table
    end)
    parts[#parts + 1] = (form.all_targets or form.has_key) and {} or nil
    return parts
end

---@param order projection.Order
---@param operator string
---@param values any[]
---@param params any[] Gets the values
---@return string
local function compare(order, operator, values, params)
    local placeholders = {}
    for i, value in ipairs(values) do
        params[#params + 1] = value
        placeholders[i] = "$" .. #params
    end
    return ("(%s) %s (%s)"):format(text.list(order.key), operator, table.concat(placeholders, ", "))
end

--- The next range of about `size` rows of a table.
---@param tx sql.Transaction
---@param quoted string
---@param bookmark projection.Bookmark
---@param size integer
---@param among? string A condition on the rows that count
---@return string condition
---@return any[] params
---@return projection.Bookmark? rest None after the last range
function Walk:range(tx, quoted, bookmark, size, among)
    local order = self.worker.dialect.row_order(tx, quoted)
    bookmark = bookmark.version == order.version and bookmark or {}
    if not order.key[1] then
        local first = bookmark.block or 0
        local last = first + 1 + size // ROWS_IN_A_BLOCK
        local condition = order.blocks and "ctid >= $1::text::tid AND ctid < $2::text::tid"
        local params = condition and { ("(%d,0)"):format(first), ("(%d,0)"):format(last) } or {}
        local rest = last < (order.blocks or 0) and { version = order.version, block = last } or nil
        return condition or "true", params, rest
    end
    local params, names = {}, {}
    local condition = bookmark.after and compare(order, ">", bookmark.after, params) or "true"
    local last = assert(tx:query(
        ("SELECT %s FROM %s WHERE %s AND %s ORDER BY %s LIMIT 1 OFFSET $%d"):format(
            text.list(order.key, "@ AS moontail_#"),
            quoted,
            condition,
            among or "true",
            text.list(order.key),
            #params + 1
        ),
        table.move(params, 1, #params, 1, { [#params + 1] = size - 1 })
    ))[1]
    if not last then
        return condition, params, nil
    end
    for i in ipairs(order.key) do
        names[i] = "moontail_" .. i
    end
    local after = sql.pick(last, names)
    condition = condition .. " AND " .. compare(order, "<=", after, params)
    return condition, params, { version = order.version, after = after }
end

---@param part projection.Part
---@param bookmark projection.Bookmark
---@param size integer
---@return sql.Row[] rows The distinct values of the part's routing columns
---@return projection.Table
---@return projection.Bookmark? rest
function Walk:read(part, bookmark, size)
    local settings, dialect = self.worker.settings, self.worker.dialect
    local tx <close> = assert(host.db:begin({ read_only = true }))
    dialect.limit_lock_waits(tx, true)
    local name = part.table or settings.output
    local found = dialect.find_table(tx, name)
        or error(errors.new({ kind = errors.NOT_FOUND, message = name .. " is not a table of the projection's db" }))
    local columns = part.table and settings.tables[part.table].column or settings.key
    local where = part.where and "(\n" .. part.where .. "\n)" or "true"
    local range, params, rest = self:range(tx, found.quoted, bookmark, size, part.prunes and where or nil)
    -- The table's name keeps SQLite from taking a missing column for a string.
    local is_not_empty = text.list(columns, "{table}.@ IS NOT NULL", " OR "):gsub("{(table)}", { table = found.quoted })
    local query = "SELECT DISTINCT %s FROM %s WHERE %s AND (%s) AND %s"
    local rows = assert(tx:query(query:format(text.list(columns), found.quoted, range, is_not_empty, where), params))
    assert(tx:rollback())
    return rows, found, rest
end

--- Reads a page of what the script's `all_targets` gives. The list is kept only in memory, so after a restart it is
--- asked for again and read from its start.
---@param bookmark projection.Bookmark
---@param size integer
---@return any[] targets
---@return projection.Bookmark? rest
function Walk:read_list(bookmark, size)
    local listed, first = self.listed, bookmark.block or 1
    if not listed or listed.bookmark ~= identity.encode(bookmark) then
        listed, first = { bookmark = "", targets = {} }, 1
        handles.reading(self.worker.dialect, function(attempt)
            for _, target in pairs(select(2, assert(attempt(self.worker.form.all_targets)))) do
                listed.targets[#listed.targets + 1] = target
            end
        end)
    end
    local rest = first + size <= #listed.targets and { block = first + size } or nil
    listed.bookmark, self.listed = identity.encode(rest or {}), rest and listed
    return table.move(listed.targets, first, first + size - 1, 1, {}), rest
end

--- Reads the page after `bookmark`.
---@param part projection.Part
---@param bookmark projection.Bookmark
---@return projection.Item[] targets Distinct within the page
---@return projection.Item[] routes Those that failed have their `error`
---@return projection.Bookmark? rest None after the part's last page
function Walk:page(part, bookmark)
    local worker, targets, routes, rest = self.worker, { list = {}, seen = {} }, {}, nil
    local name = part.table or worker.settings.output
    self.paces[name] = self.paces[name] or Pace.new(PAGE_ROWS)
    self.paces[name]:run(function(size)
        local rows, found
        if not part.table and worker.form.all_targets then
            rows, rest = self:read_list(bookmark, PAGE_ROWS)
        else
            rows, found, rest = self:read(part, bookmark, size)
        end
        for i, row in ipairs(found and rows or {}) do
            if part.table then
                routes[i] = worker:route(name, found.relation, row)
            else
                rows[i] = text.rename(row, worker.settings.key, worker.settings.key)
            end
        end
        if part.table then
            worker:derive(routes, targets)
        else
            worker.add_targets(targets, rows, name)
        end
        return rest ~= nil
    end)
    return targets.list, routes, rest
end

return Walk
