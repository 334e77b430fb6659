-- Random migrations among random writes, played on a rig. Every statement is valid, so one that fails is a finding.
-- The generator keeps no model: it reads the schema back from the database, as a list of
--
--   { name, columns = { { name, type, not_null, key } }, key_name, is_full, is_listed,
--     partitions = { { name, from, is_full } } }
--
-- The kinds of migration that both engines have are in kinds.lua, and the others in postgres.lua and sqlite.lua.
-- MOONTAIL_KINDS=a,b runs only the kinds whose names begin so, and MOONTAIL_KINDS=-a,b all but those.
--
--   generator.run(rig, rng, { migrations = N, rounds = N, tables = N })   gives how often each kind has run
--   generator.PROJECTED   the tables that the rig must project
local cjson = require("cjson")
local common_kinds = require("spec.migrations.kinds")
local process = require("spec.support.process")

local generator = { PROJECTED = { "t1", "t2" } }

local COLUMN_NAMES = 8

local Generator = {}
Generator.__index = Generator

function Generator:write_sql(text, ...)
    self.rig:play(text:format(...))
end

function Generator:alter(text, ...)
    self:write_sql(text, ...)
    self.tables = nil
end

function Generator:schema()
    self.tables = self.tables or cjson.decode(self.rig:ask(self.engine.SCHEMA))
    return self.tables
end

-- The items of a list that pass a test.
function Generator.those(_, list, test)
    local found = {}
    for _, item in ipairs(list) do
        found[#found + 1] = test(item) and item or nil
    end
    return found
end

-- One of them, or nil.
function Generator:any(list, test)
    local found = test and self:those(list, test) or list
    return found[1] and self.rng:pick(found)
end

function Generator:named(list, name)
    return self:those(list, function(item) return item.name == name end)[1]
end

function Generator.join(_, list, spell)
    local parts = {}
    for i, item in ipairs(list) do
        parts[i] = spell and spell(item) or item.name
    end
    return table.concat(parts, ", ")
end

-- One of few names, so that a name soon comes back for another thing. Nil if all are taken.
function Generator:free_name(list, prefix, count)
    local free = {}
    for i = 1, count do
        free[#free + 1] = not self:named(list, prefix .. i) and prefix .. i or nil
    end
    return self:any(free)
end

function Generator:table_name()
    return self:free_name(self:schema(), "t", self.most_tables)
end

function Generator:column_name(table)
    return self:free_name(table.columns, "c", COLUMN_NAMES)
end

function Generator:new_name(prefix)
    self.serial = self.serial + 1
    return prefix .. self.serial
end

-- An expression for a value of the column. A table is partitioned in ranges of 100 keys.
function Generator:value(column, table)
    if column.key and table.partitions then
        return ("%d"):format(self.rng:pick(table.partitions).from + self.rng:int(0, 9))
    end
    return not column.not_null and self.rng:chance(0.15) and "NULL" or self.engine.value(self.rng, column.type)
end

function Generator:insert(table, count, form)
    local columns = self:those(table.columns, function(column)
        return column.not_null or column == table.columns[1] or self.rng:chance(0.85)
    end)
    local rows = {}
    for i = 1, count do
        local row = "(" .. self:join(columns, function(column) return self:value(column, table) end) .. ")"
        rows[i] = i > 1 and self.rng:chance(0.15) and rows[i - 1] or row
    end
    form = form or self.rng:pick(self.engine.INSERTS)
    self:write_sql(form, table.name, self:join(columns), self:join(rows, tostring))
end

-- A random write to a table, as it is now.
function Generator:write(table)
    table = type(table) == "string" and self:named(self:schema(), table) or table
    local choice, column = self.rng:int(1, 10), self.rng:pick(table.columns)
    if table.partitions and not table.partitions[1] then
        return
    elseif choice <= 5 then
        self:insert(table, self.rng:int(1, 3))
    elseif choice == 6 then
        self:write_sql("DELETE FROM %s WHERE %s", table.name, self.engine.some_rows(self, table))
    elseif column.key then
        local words = { T = table.name, C = column.name, V = self:value(column, table), N = self.rng:int(0, 3) }
        self:write_sql("%s", (("UPDATE $T SET $C = $V WHERE $C = (SELECT $C FROM $T ORDER BY 1 LIMIT 1 OFFSET $N) "
            .. "AND NOT EXISTS (SELECT 1 FROM $T WHERE $C = $V)"):gsub("%$(%u)", words)))
    else
        self:write_sql("UPDATE %s SET %s = %s WHERE %s", table.name, column.name, self:value(column, table),
            self.engine.some_rows(self, table))
    end
end

-- Between the statements of one migration, the application may write, and the host may look.
function Generator:meanwhile(table)
    if table and self.rng:chance(0.5) then
        self:write(table)
    end
    if self.rig.host and not self.in_transaction and self.rng:chance(0.03) then
        self.rig:play("-- pause")
    end
end

function Generator:create(name, columns, suffix)
    local key = self:those(columns, function(column) return column.key end)
    local definitions = self:join(columns, function(column)
        return ("%s %s%s"):format(column.name, column.type, (column.not_null or column.key) and " NOT NULL" or "")
    end)
    local constraint = key[1] and (", CONSTRAINT %s PRIMARY KEY (%s)"):format(self:new_name("k"), self:join(key))
    self:alter("CREATE TABLE %s (%s%s)%s", name, definitions, constraint or "", suffix or "")
end

function Generator:create_random(name)
    local columns = { { name = "c1", type = self.rng:pick(self.engine.KEY_TYPES), key = self.rng:chance(0.8) } }
    for i = 2, self.rng:int(3, 5) do
        columns[i] = { name = "c" .. i, type = self.rng:pick(i == 2 and self.engine.KEY_TYPES or self.engine.TYPES) }
    end
    columns[2].key = columns[1].key and self.rng:chance(0.2)
    self:create(name, columns)
    self:insert(self:named(self:schema(), name), 4)
    self.engine.publish(self, name)
end

-- Gives the projections what they read, which a migration may have taken away.
function Generator:restore_projected()
    for _, name in ipairs(generator.PROJECTED) do
        if not self:named(self:schema(), name) then
            self:create_random(name)
        end
        for _, column in ipairs({ "c2", "c3" }) do
            if not self:named(self:named(self:schema(), name).columns, column) then
                local type = self.engine.KEY_TYPES[1]
                self:alter("ALTER TABLE %s ADD %s %s DEFAULT %s", name, column, type, self.engine.value(self.rng, type))
            end
        end
        self.engine.make_routable(self, self:named(self:schema(), name))
    end
end

-- A kind takes a table, and gives false if it does not apply to that. The kinds that have run least come first.
function Generator:migrate()
    while true do
        local name, other = self.rng:pick(self.names), self.rng:pick(self.names)
        name = self.counts[other] < self.counts[name] and other or name
        local table = self.rng:pick(self:schema())
        if self.kinds[name](self, table) ~= false then
            self.counts[name] = self.counts[name] + 1
            return
        end
    end
end

-- One migration by itself, or several in a transaction, among writes. Gives the number of those that were committed.
function Generator:step()
    local count = self.rng:chance(0.25) and self.rng:int(1, 4)
    self.in_transaction = count
    if count then
        self:write_sql(self.engine.BEGIN)
    end
    for _ = 1, count or 1 do
        for _ = 1, self.rng:int(0, 3) do
            self:write(self.rng:pick(self:schema()))
        end
        self:migrate()
        if self.rng:chance(0.5) then
            self:restore_projected()
        end
        if self.rig.host and self.rng:chance(0.02) then
            self.rig:play(self.rng:pick({ "-- kill", "-- kill", "-- stop" }))
        end
    end
    self.in_transaction = false
    local commits = not count or self.rng:chance(0.9)
    if count then
        self:alter(commits and "COMMIT" or "ROLLBACK")
    end
    return commits and (count or 1) or 0
end

-- Some rounds end in two seconds of writes and a kill, which meets the backfills as they begin.
function Generator:round(migrations)
    if self.rng:chance(0.2) then
        self.rig:play(self.rng:pick({ "-- kill", "-- stop" }))
    end
    while migrations > 0 do
        migrations = migrations - self:step()
        if not self.rig.host and self.rng:chance(0.1) then
            self.rig:play("-- start")
        end
        local name = #self:schema() < self.most_tables * 0.7 and self:table_name()
        if name then
            self:create_random(name)
        end
    end
    self:restore_projected()
    for _, table in ipairs(self:schema()) do
        self.engine.rejoin(self, table)
    end
    if not self.rig.host then
        self.rig:play("-- start")
    elseif self.rng:chance(0.4) then
        for _ = 1, self.rng:int(15, 30) do
            self:write(self.rng:pick(self:schema()))
            self.rig:play("-- pause")
        end
        self.rig:replay("-- kill\n-- start")
    end
end

local function chosen_names(kinds)
    local choice, names = os.getenv("MOONTAIL_KINDS") or "-", {}
    for name in pairs(kinds) do
        local is_named = false
        for start in choice:gmatch("[^-,]+") do
            is_named = is_named or name:sub(1, #start) == start
        end
        names[#names + 1] = is_named ~= (choice:sub(1, 1) == "-") and name or nil
    end
    table.sort(names)
    return names
end

function generator.run(rig, rng, size)
    local engine = require("spec.migrations." .. rig.engine)
    local self = setmetatable({ rig = rig, rng = rng, engine = engine, most_tables = size.tables }, Generator)
    self.kinds, self.counts, self.serial = process.merged(common_kinds, engine.kinds), {}, 100
    self.names = chosen_names(self.kinds)
    for _, name in ipairs(self.names) do
        self.counts[name] = 0
    end
    engine.begin(self)
    for i = 1, size.tables * 3 // 4 do
        if not self:named(self:schema(), "t" .. i) then
            self:create_random("t" .. i)
        end
    end
    self:restore_projected()
    rig:replay("-- start\n-- check")
    for round = 1, size.rounds do
        self:round(size.migrations // size.rounds)
        rig:check(round == size.rounds)
    end
    return self.counts
end

return generator
