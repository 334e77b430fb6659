-- The query form: a target is the key of a row of a table that the engine makes.
---@type fun(name: string): any
local import = ...
local Worker = import("worker") ---@type projection.Worker
local sql = require("sql")
local text = import("text") ---@type projection.Text

--- The statements that bring the output's columns to those wanted, or nothing if that cannot keep their order.
---@param output string
---@param old projection.Column[]
---@param new projection.Column[]
---@param convert fun(ordinal: integer, column: projection.Column): string The value for a column of another type
---@return string?
local function alterations(output, old, new, convert)
    local statements, retyped, kept, is_wanted = {}, {}, 0, {}
    for _, column in ipairs(new) do
        is_wanted[column.name] = true
    end
    for _, column in ipairs(old) do
        local name, wanted = sql.quote_ident(column.name), new[kept + 1]
        if not is_wanted[column.name] then
            statements[#statements + 1] = "DROP COLUMN " .. name
        elseif wanted.name ~= column.name then
            return nil
        else
            kept = kept + 1
            if wanted.type ~= column.type then
                retyped[#retyped + 1] = ("ALTER %s TYPE %s USING %s"):format(name, wanted.type, convert(kept, wanted))
            end
        end
    end
    statements[#statements + 1] = retyped[1] and table.concat(retyped, ", ")
    for ordinal = kept + 1, #new do
        statements[#statements + 1] = ("ADD COLUMN %s %s"):format(sql.quote_ident(new[ordinal].name), new[ordinal].type)
    end
    local alter = "ALTER TABLE " .. output .. " "
    return statements[1] and alter .. table.concat(statements, "; " .. alter)
end

--- Alters the output in place, so that it keeps its rows, grants and indexes until the rebuild has come round. A value
--- that cannot be cast is NULL until then.
---@param tx sql.Transaction
---@param output string
---@param old projection.Column[]
---@param new projection.Column[]
---@param key_size integer
---@return boolean
local function reshape(tx, output, old, new, key_size)
    for _, casts in ipairs({ true, false }) do
        local statements = alterations(output, old, new, function(ordinal, column)
            local name = sql.quote_ident(column.name)
            local cast = casts and "::" or ordinal <= key_size and "::text::"
            return cast and name .. cast .. column.type or "NULL"
        end)
        assert(tx:savepoint("moontail_reshape"))
        if statements then
            local ok, err = tx:execute(statements)
            if ok then
                return true
            elseif Worker.is_lock_conflict(err) then
                error(err, 0)
            end
        end
        assert(tx:rollback_to("moontail_reshape"))
    end
    return false
end

---@param settings projection.Settings
---@param dialect projection.Dialect
---@return projection.Form
return function(settings, dialect)
    local key, query = settings.key, assert(settings.query)
    local output, upsert ---@type string, projection.Upsert
    local vias = {} ---@type table<string, projection.Via>
    local form = { step = 250, per_transaction = 250, definition = query, has_key = true }
    local mentions, used = "", {}

    function form.set_up(tx, old_shape)
        -- Compiling locks the source's tables, and altering a large output below can take long. The rollback to this
        -- savepoint releases those locks first.
        assert(tx:savepoint("moontail_compile"))
        local columns, wanted
        columns, upsert, wanted = dialect.compile_query(tx, settings)
        local found_used
        found_used, form.reads_whole_rows = dialect.inspect_query(tx, query, key)
        mentions = query
        for name, route in pairs(settings.tables) do
            vias[name] = dialect.compile_via(tx, settings, name)
            local more = route.via and dialect.inspect_query(tx, route.via, route.column) or {}
            table.move(more, 1, #more, #found_used + 1, found_used)
            mentions = ("%s %s %s"):format(mentions, route.via or "", table.concat(route.column, " "))
        end
        used = found_used
        assert(tx:rollback_to("moontail_compile"))
        local shape = ("%s, PRIMARY KEY (%s)"):format(columns, text.list(key))
        local found = dialect.find_table(tx, settings.output)
        output = found and found.quoted or settings.output:gsub("[^.]+", sql.quote_ident)
        if found and old_shape and old_shape ~= shape then
            local keeps_key = old_shape:match(".*(PRIMARY KEY.*)") == shape:match(".*(PRIMARY KEY.*)")
            if not (keeps_key and reshape(tx, output, dialect.columns(tx, output), wanted, #key)) then
                assert(tx:execute("DROP TABLE " .. output))
                found = nil
            end
        end
        if not found then
            assert(tx:execute(("CREATE TABLE %s (%s)"):format(output, shape)))
            output = assert(dialect.find_table(tx, settings.output)).quoted
        end
        upsert(tx, output, {})
        return output, (old_shape or not found) and shape or nil, not found
    end

    function form.describe_used(tx)
        return used[1] and dialect.describe_used(tx, used) or ""
    end

    -- A view or a function may hide columns that the query uses.
    function form.may_read(column)
        return #used > 0 or form.reads_whole_rows or text.mentions(mentions, column) or text.has_star(query)
    end

    function form.route_value(name, row)
        local columns = settings.tables[name].column
        return (text.rename(row, columns, columns))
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
            local target, has_null = text.rename(row, columns, key)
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
