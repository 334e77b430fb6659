-- Cuts a copy into pages in the order in which it is stored, so that no statement on it takes long and no collation
-- matters. A row that the mirror writes meanwhile may be in two pages, or in none.
local names = require("connectors.sql.names")
local sql = require("sql")

local BLOCKS_PER_PAGE, ROWS_PER_PAGE = 256, 20000

--- Gives the condition for the next page with its parameters, and whether that page is the last.
---@alias verify.Pages fun(): string, any[]?, boolean

local SIZE = [[
SELECT max(pg_relation_size(relid)) / current_setting('block_size')::int AS blocks, count(*) AS parts
FROM (SELECT $1::regclass AS relid UNION SELECT relid FROM pg_partition_tree($1::regclass)) tree]]

--- A range of blocks applies to every partition, so it is shorter the more of them there are.
---@param tx mirror.Transaction
---@param record mirror.Record
---@return verify.Pages
local function by_blocks(tx, record)
    local size, from = tx:query(SIZE, { names.quoted(record.target) })[1], 0
    local length = math.max(BLOCKS_PER_PAGE // size.parts, 1)
    return function()
        local first = from
        from = from + length
        local params = { ("(%d,0)"):format(first), ("(%d,0)"):format(from) }
        return "ctid >= $1::tid AND ctid < $2::tid", params, from >= size.blocks
    end
end

--- The columns of the primary key if the table is stored by that, and otherwise none.
local STORED_ORDER = [[
SELECT c.name FROM pragma_table_list(?1) t, pragma_table_info(?1) c WHERE t.wr AND c.pk ORDER BY c.pk]]

---@param tx mirror.Transaction
---@param record mirror.Record
---@return verify.Pages
local function by_stored_key(tx, record)
    local order, literals, after = { "_rowid_" }, { "quote(_rowid_)" }, "true"
    for i, column in ipairs(tx:query(STORED_ORDER, { record.target.name })) do
        order[i] = sql.quote_ident(column.name)
        literals[i] = ("quote(%s)"):format(order[i])
    end
    local key = table.concat(order, ", ")
    return function()
        local condition = after
        local last = tx:query(("SELECT %s AS bound FROM %s WHERE %s ORDER BY %s LIMIT 1 OFFSET %d")
            :format(table.concat(literals, " || ',' || "), names.quoted(record.target), after, key, ROWS_PER_PAGE))[1]
        if last then
            after = ("(%s) > (%s)"):format(key, last.bound)
            condition = ("%s AND (%s) <= (%s)"):format(condition, key, last.bound)
        end
        return condition, nil, not last
    end
end

---@param replica mirror.Replica
---@param record mirror.Record
---@return verify.Pages
return function(replica, record)
    return (replica.engine.name == "postgres" and by_blocks or by_stored_key)(replica.tx, record)
end
