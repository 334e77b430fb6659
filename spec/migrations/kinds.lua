-- The kinds of migration that Postgres and SQLite both have. Each takes the generator and a table, and gives false,
-- before it has done anything, if it does not apply.
local process = require("spec.support.process")

local kinds = {}

local function is_plain(column)
    return not column.key
end

local function add(g, table, name, with_default)
    local type = g.rng:pick(g.engine.TYPES)
    local default = with_default and g.rng:pick({ "", " NOT NULL" }) .. " DEFAULT " .. g.engine.constant(g.rng, type)
    g:alter("ALTER TABLE %s ADD %s %s%s", table.name, name, type, default or "")
    g:meanwhile(table.name)
end

kinds["add column"] = function(g, table)
    local name = g:column_name(table)
    return name ~= nil and add(g, table, name, false)
end

kinds["add column with default"] = function(g, table)
    local name = g:column_name(table)
    return name ~= nil and add(g, table, name, true)
end

kinds["drop column"] = function(g, table)
    local column = #table.columns > 2 and g:any(table.columns, is_plain)
    if not column then return false end
    g:alter("ALTER TABLE %s DROP %s", table.name, column.name)
    g:meanwhile(table.name)
end

kinds["readd column"] = function(g, table)
    local column = g:any(table.columns, is_plain)
    if not column then return false end
    g:alter("ALTER TABLE %s DROP %s", table.name, column.name)
    g:meanwhile(table.name)
    if g.rng:chance(0.5) then
        return add(g, table, column.name, g.rng:chance(0.5))
    end
    g:alter("ALTER TABLE %s ADD %s %s", table.name, column.name, column.type)
end

kinds["rename column"] = function(g, table)
    local name = g:column_name(table)
    if not name then return false end
    g:alter("ALTER TABLE %s RENAME %s TO %s", table.name, g.rng:pick(table.columns).name, name)
    g:meanwhile(table.name)
end

kinds["rename key"] = function(g, table)
    local name, column = g:column_name(table), g:any(table.columns, function(each) return each.key end)
    if not (name and column) then return false end
    g:alter("ALTER TABLE %s RENAME %s TO %s", table.name, column.name, name)
    g:meanwhile(table.name)
end

kinds["swap columns"] = function(g, table)
    local first = g.rng:pick(table.columns)
    local second = g:any(table.columns, function(column) return column ~= first end)
    for _, names in ipairs({ { first.name, "c0" }, { second.name, first.name }, { "c0", second.name } }) do
        g:alter("ALTER TABLE %s RENAME %s TO %s", table.name, names[1], names[2])
        g:meanwhile(table.name)
    end
end

kinds["create table"] = function(g)
    local name = g:table_name()
    return name ~= nil and g:create_random(name)
end

kinds["drop table"] = function(g, table)
    if #g:schema() < 4 then return false end
    g:alter("DROP TABLE %s", table.name)
end

kinds["recreate table"] = function(g, table)
    g:alter("DROP TABLE %s", table.name)
    g:meanwhile()
    g:create_random(table.name)
end

kinds["rename table"] = function(g, table)
    local name = g:table_name()
    if not name then return false end
    g:alter("ALTER TABLE %s RENAME TO %s", table.name, name)
    g:meanwhile(name)
end

kinds["swap tables"] = function(g, table)
    local other, aside = g:any(g:schema(), function(each) return each.name ~= table.name end), g:new_name("t")
    for _, names in ipairs({ { table.name, aside }, { other.name, table.name }, { aside, other.name } }) do
        g:alter("ALTER TABLE %s RENAME TO %s", names[1], names[2])
        g:meanwhile(names[2])
    end
end

-- What a rebuild does to the list of columns. It is SQLite's only way to change a type, a key or NOT NULL.
local REDEFINITIONS = {
    table = function() end,
    ["with another type"] = function(g, columns)
        local column = g.rng:pick(columns)
        column.type = g.rng:pick(column.key and g.engine.KEY_TYPES or g.engine.TYPES)
    end,
    ["with NOT NULL"] = function(g, columns)
        local column = g.rng:pick(columns)
        column.not_null = column.key or not column.not_null
    end,
    ["with another key"] = function(g, columns)
        for _, column in ipairs(columns) do
            column.key = g.engine.can_be_key(column) and g.rng:chance(0.5)
        end
    end,
    ["in another order"] = function(_, columns)
        table.insert(columns, table.remove(columns, 1))
    end,
}

local function rebuild(g, old, redefine)
    local columns, other = {}, g:new_name("t")
    for i, column in ipairs(old.columns) do
        columns[i] = process.merged(column, { was = column })
    end
    redefine(g, columns)
    local from, to = old.name, other
    if g.rng:chance(0.3) then
        from, to = other, old.name
        g:alter("ALTER TABLE %s RENAME TO %s", old.name, other)
    end
    g:create(to, columns, g.engine.table_options(g, columns))
    g:write_sql(g.engine.COPY, to, g:join(columns, function(column) return g.engine.converted(g, column) end), from,
        g.rng:chance(0.5) and "true" or "NOT (" .. g.engine.some_rows(g, process.merged(old, { name = from })) .. ")")
    g.engine.publish(g, to)
    g:meanwhile(to)
    g:alter("DROP TABLE %s", from)
    g:meanwhile()
    if to == other then
        g:alter("ALTER TABLE %s RENAME TO %s", other, old.name)
    end
    g:meanwhile(old.name)
end

for name, redefine in pairs(REDEFINITIONS) do
    kinds["rebuild " .. name] = function(g, table) return not table.partitions and rebuild(g, table, redefine) end
end

kinds.truncate = function(g, table)
    g:write_sql(g.engine.TRUNCATE, table.name)
    g:write(table)
end

kinds.vacuum = function(g, table)
    return not g.in_transaction and g:write_sql(g.engine.VACUUM, table.name)
end

return kinds
