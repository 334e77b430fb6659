-- Random migrations among random writes. A model follows the events by identity, as a mirror does, and reads again
-- only the rows that an event tells it to. After each round it must equal the database.
local fixture = require("spec.postgres.fixture")
local json = require("spec.support.json")
local postgres = require("spec.support.postgres")
local random = require("spec.support.random")

local TABLE_NAMES, COLUMN_NAMES, PARTITIONS = { "a", "b", "c", "d" }, { "v", "w", "x", "y", "z" }, 4

local function pick(list)
    return list[math.random(#list)]
end

-- A name from `names` that `taken` has, or with `is_taken` false one that it lacks; nil if there is none.
local function pick_name(names, taken, is_taken)
    local found = {}
    for _, name in ipairs(names) do
        found[#found + 1] = (taken[name] ~= nil) == is_taken and name or nil
    end
    return found[1] and pick(found)
end

-- Each takes what the generator knows of the schema, a table's name and the table. It gives SQL, or nil if it does
-- not apply. A table is { columns = { name = true }, partitions = { number = name } or nil }.
local MIGRATIONS = {
    function(_, name, table)
        local column = pick_name(COLUMN_NAMES, table.columns, false)
        if not column then return nil end
        table.columns[column] = true
        return ("ALTER TABLE %s ADD %s int %s"):format(name, column, pick({ "", "", "DEFAULT 7" }))
    end,
    function(_, name, table)
        local column = pick_name(COLUMN_NAMES, table.columns, true)
        if not column then return nil end
        local again = math.random(2) == 1
        table.columns[column] = again or nil
        return ("ALTER TABLE %s DROP %s%s"):format(name, column, again and ", ADD " .. column .. " int" or "")
    end,
    function(_, name, table)
        local from, to = pick_name(COLUMN_NAMES, table.columns, true), pick_name(COLUMN_NAMES, table.columns, false)
        if not (from and to) then return nil end
        table.columns[from], table.columns[to] = nil, true
        return ("ALTER TABLE %s RENAME %s TO %s"):format(name, from, to)
    end,
    function(_, name, table)
        local column = pick_name(COLUMN_NAMES, table.columns, true)
        return column and ("ALTER TABLE %s ALTER %s TYPE %s USING %s + 1"):format(
            name, column, pick({ "int", "bigint" }), column)
    end,
    function(schema, name, table)
        local other = pick(TABLE_NAMES)
        if other == name then return nil end
        schema.tables[name], schema.tables[other] = schema.tables[other], table
        return (schema.tables[name] and "ALTER TABLE @ RENAME TO swap; ALTER TABLE # RENAME TO @; ALTER TABLE swap "
            .. "RENAME TO #" or "ALTER TABLE @ RENAME TO #"):gsub("[@#]", { ["@"] = name, ["#"] = other })
    end,
    function(schema, name)
        if math.random(3) > 1 then return "VACUUM FULL " .. name end
        schema.tables[name] = nil
        return "DROP TABLE " .. name
    end,
    function(_, name)
        return math.random(3) == 1 and "TRUNCATE " .. name or nil
    end,
    function(schema, name, table)
        if not table.partitions then return nil end
        local number = math.random(PARTITIONS)
        local partition = table.partitions[number]
        if partition then
            local truncates = math.random(2) == 1
            table.partitions[number] = truncates and partition or nil
            return (truncates and "TRUNCATE " or "DROP TABLE ") .. partition
        end
        schema.serial = schema.serial + 1
        table.partitions[number] = "parts.p" .. schema.serial
        local words = { P = table.partitions[number], T = name, K = number * 10 }
        return (pick({
            "CREATE TABLE $P PARTITION OF $T FOR VALUES FROM ($K) TO ($K + 10)",
            "CREATE TABLE $P (LIKE $T INCLUDING ALL); INSERT INTO $P VALUES ($K);"
                .. "ALTER TABLE $T ATTACH PARTITION $P FOR VALUES FROM ($K) TO ($K + 10)",
        }):gsub("%$(%u)", words))
    end,
}

local function write(name, table)
    local number = math.random(PARTITIONS)
    if table.partitions and not table.partitions[number] then return nil end
    local id, column = number * 10 + math.random(0, 2), pick_name(COLUMN_NAMES, table.columns, true)
    if math.random(5) == 1 then return ("DELETE FROM %s WHERE id = %d"):format(name, id) end
    return (column and "INSERT INTO $T (id, $C) VALUES ($K, $V) ON CONFLICT (id) DO UPDATE SET $C = $V"
        or "INSERT INTO $T VALUES ($K) ON CONFLICT DO NOTHING")
        :gsub("%$(%u)", { T = name, C = column, K = id, V = math.random(1000) })
end

local function statement(schema, migrates)
    local name = pick(TABLE_NAMES)
    local table = schema.tables[name]
    if table then
        return migrates and pick(MIGRATIONS)(schema, name, table) or write(name, table)
    end
    local partitions = math.random(3) == 1 and {} or nil
    schema.tables[name] = { columns = { v = true, w = true }, partitions = partitions }
    return ("CREATE TABLE %s (id int PRIMARY KEY, v int, w int) %s"):format(
        name, partitions and "PARTITION BY RANGE (id)" or "")
end

-- The model has each table by name: its `table_id`, `columns`, `rows` by key with values by column id, and the
-- `stale` ranges of keys.

local function stored(table, row)
    local values = {}
    for _, column in ipairs(table.columns) do
        values[column.id] = row[column.name] ~= json.null and row[column.name] or nil
    end
    return values
end

local function follow_schema(model, event)
    local old_name = (event.previous or event).table
    local table = model[old_name]
    assert((table ~= nil) == (event.previous ~= nil or event.dropped == true), "an event for the wrong table")
    model[old_name] = nil
    if event.dropped then return end
    assert(not model[event.table], "two tables share a name")
    table = table and table.table_id == event.table_id and table or { rows = {}, stale = {} }
    table.table_id, table.columns, model[event.table] = event.table_id, event.columns, table
    for key, values in pairs(table.rows) do
        local kept = {}
        for _, column in ipairs(event.columns) do
            kept[column.id] = values[column.id]
        end
        table.rows[key] = kept
    end
    if event.rows ~= "same" then
        local bound = event.bounds and event.bounds[1] or { from = 0, to = 1000 }
        table.stale[#table.stale + 1] = { bound.from, bound.to, sweeps = event.rows ~= "added" }
    end
end

local function follow(model, event)
    local table = model[event.table]
    if event.op == "schema" then
        return follow_schema(model, event)
    end
    assert.same(table.columns, event.columns)
    if event.op == "truncate" then
        table.rows = {}
    elseif event.op == "delete" then
        table.rows[event.before.id] = nil
    else
        table.rows[event.after.id] = stored(table, event.after)
    end
end

local function compare(model, schema, db)
    for _, name in ipairs(TABLE_NAMES) do
        local table = model[name]
        assert.equal(schema.tables[name] ~= nil, table ~= nil, name)
        local rows = {}
        for _, row in ipairs(table and db:query("SELECT * FROM " .. name) or {}) do
            rows[row.id] = stored(table, row)
        end
        for _, range in ipairs(table and table.stale or {}) do
            for key = range[1], range[2] - 1 do
                table.rows[key] = rows[key] or not range.sweeps and table.rows[key] or nil
            end
        end
        if table then
            table.stale = {}
            assert.same(rows, table.rows, name)
        end
    end
end

local function run(rounds, publication)
    local seed = random.new().seed
    math.randomseed(seed)
    local db = postgres.database()
    db:sql(fixture.MARK .. "CREATE SCHEMA parts; CREATE PUBLICATION p FOR ALL TABLES WITH (publish_via_partition_root)")
    local pg = fixture.new(db, { tables = { "public.*" }, publication = publication, status_interval = "20ms" }):start()
    local schema, model = { tables = {}, serial = 0 }, {}
    for round = 1, rounds do
        local statements, host = {}, pick({ "runs", "is down", "is killed" })
        for _ = 1, math.random(4, 16) do
            statements[#statements + 1] = statement(schema, math.random(3) == 1)
        end
        local sql = table.concat(statements, ";\n")
        if host == "is down" then pg:stop() end
        db:sql(sql)
        if host == "is killed" then pg.host:kill() end
        if host ~= "runs" then pg:start() end
        -- The first may come before a new table has been published.
        local events = pg:events()
        for _, event in ipairs(pg:events()) do
            events[#events + 1] = event
        end
        local ok, problem = pcall(function()
            for _, event in ipairs(events) do
                follow(model, event)
            end
            compare(model, schema, db)
        end)
        assert(ok, ("seed %d, round %d, in which the host %s:\n%s\n%s\n%s"):format(
            seed, round, host, sql, table.concat(fixture.summary(events), ", "), problem))
    end
end

describe("a copy that follows schema events equals its source after random migrations", function()
    for name, publication in pairs({ ["our own publication"] = false, ["one of all tables"] = "p" }) do
        it("under " .. name, function() run(8, publication) end)
        it("under " .. name .. ", at length #soak", function()
            run(tonumber(os.getenv("MOONTAIL_ROUNDS")) or 1000, publication)
        end)
    end
end)
