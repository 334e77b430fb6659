-- The query form: a target is the key of a row of a table that the engine makes.
---@type fun(name: string): any
local import = ...
local sql = require("sql")
local text = import("text") ---@type projection.Text

--- The columns `from` of a row, under the names `to`. NULL is `sql.NULL`.
---@param row sql.Row
---@param from string[]
---@param to string[]
---@return table renamed
---@return boolean has_null
local function rename(row, from, to)
    local renamed, has_null = {}, false
    for i, value in ipairs(sql.pick(row, from)) do
        renamed[to[i]], has_null = value, has_null or value == sql.NULL
    end
    return renamed, has_null
end

---@param settings projection.Settings
---@param dialect projection.Dialect
---@return projection.Form
return function(settings, dialect)
    local key, query = settings.key, assert(settings.query)
    local output, upsert ---@type string, projection.Upsert
    local vias = {} ---@type table<string, projection.Via>
    local form = { step = 250, per_transaction = 250, definition = query, clears = false }

    function form.set_up(tx, old_shape)
        local columns
        columns, upsert = dialect.compile_query(tx, settings)
        for name in pairs(settings.tables) do
            vias[name] = dialect.compile_via(tx, settings, name)
        end
        local shape = ("%s, PRIMARY KEY (%s)"):format(columns, text.list(key))
        local found = dialect.find_table(tx, settings.output)
        output = found and found.quoted or settings.output:gsub("[^.]+", sql.quote_ident)
        if found and old_shape and old_shape ~= shape then
            assert(tx:execute("DROP TABLE " .. output))
            found = nil
        end
        if not found then
            assert(tx:execute(("CREATE TABLE %s (%s)"):format(output, shape)))
            output = assert(dialect.find_table(tx, settings.output)).quoted
        end
        upsert(tx, output, {})
        return output, (old_shape or not found) and shape or nil, not found
    end

    function form.route_value(name, row)
        local columns = settings.tables[name].column
        return (rename(row, columns, columns))
    end

    function form.reads(name)
        return vias[name] ~= nil
    end

    function form.derive(db, routes)
        local name, rows = routes[1].table, {}
        for i, route in ipairs(routes) do
            rows[i] = route.value
        end
        local columns, targets = settings.tables[name].column, {}
        if vias[name] then
            rows, columns = vias[name](db, rows), key
        end
        for _, row in ipairs(rows) do
            local target, has_null = rename(row, columns, key)
            targets[#targets + 1] = not has_null and target or nil
        end
        return targets
    end

    function form.recompute(tx, targets)
        local values = {}
        for i, target in ipairs(targets) do
            values[i] = target.value
        end
        if not upsert(tx, output, values) then
            error("the query gave more than one row", 0)
        end
    end

    return form --[[@as projection.Form]]
end
