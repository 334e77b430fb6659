-- Backfills under random writes and kills. The database is the oracle for each one's result, and
-- the versions in the rows for its order.
local backfill_rig = require("spec.sink.backfill_rig")
local postgres = require("spec.support.postgres")
local project = require("spec.support.project")
local random = require("spec.support.random")
local wait = require("spec.support.wait")

local ROWS, KEYS, KILLS = 150, 300, 50

-- Each table's key, and the values of `j` and `k` for the number `#`.
local SHAPES = {
    postgres = {
        pair = { "j int, k int", "PRIMARY KEY (j, k)", "# % 7", "#" },
        words = { 'j int, k text COLLATE "en-x-icu"', "PRIMARY KEY (k)", "0", "translate(md5(#::text), 'a1c', 'Ä_C')" },
        uuids = { "j int, k uuid", "PRIMARY KEY (k)", "0", "md5(#::text)::uuid" },
        heap = { "j int, k int", nil, "0", "# / 2" },
    },
    sqlite = {
        pair = { "j int, k int", "PRIMARY KEY (j DESC, k)", "# % 7", "#", " WITHOUT ROWID" },
        words = { "j int, k text COLLATE NOCASE", "PRIMARY KEY (k)", "0", "char(65 + # % 2 * 32 + # % 26) || #" },
        uuids = { "j int, k", "PRIMARY KEY (k)", "0", "iif(# % 2, #, 'k' || #)" },
        heap = { "j int, k int", nil, "0", "# / 2" },
    },
}
local NAMES = { "pair", "words", "uuids", "heap" }

local Workload = {}
Workload.__index = Workload

-- On Postgres, a row's lock is held until its version is visible, so `n + 1` follows commit order.
local ENGINES = {
    postgres = {
        big = "repeat(md5(#::text), 66)",
        series = "generate_series(1, %d) value",
        guarded = "DO $$ BEGIN %s; EXCEPTION WHEN unique_violation OR deadlock_detected THEN END $$",
    },
    sqlite = { big = "'big ' || #", series = "generate_series(1, %d)", guarded = "BEGIN IMMEDIATE; %s; COMMIT" },
}

local function fill_in(template, number)
    return (template:gsub("#", "(" .. number .. ")"))
end

function Workload:values(name, number)
    local shape = self.shapes[name]
    return fill_in(shape[3], number), fill_in(shape[4], number)
end

function Workload:load(name)
    local j, k = self:values(name, "value * 2")
    return ("INSERT INTO %s (j, k, n, big) SELECT %s, %s, 0, %s FROM %s WHERE true ON CONFLICT DO NOTHING")
        :format(name, j, k, fill_in(self.engine.big, "value"), self.engine.series:format(ROWS))
end

function Workload:schema()
    local statements = {}
    for _, name in ipairs(NAMES) do
        local columns, key, _, _, suffix = table.unpack(self.shapes[name], 1, 5)
        table.insert(statements, ("CREATE TABLE %s (%s, n int, big text%s)%s")
            :format(name, columns, key and ", " .. key or "", suffix or ""))
        if self.is_postgres then
            table.insert(statements, ("ALTER TABLE %s ALTER big SET STORAGE EXTERNAL, REPLICA IDENTITY %s")
                :format(name, key and "DEFAULT" or "FULL"))
        end
        table.insert(statements, self:load(name))
    end
    return table.concat(statements, ";\n")
end

function Workload:write(name)
    local rng = self.rng
    local j, k = self:values(name, rng:int(1, KEYS))
    local row = ("WHERE j = %s AND k = %s"):format(j, k)
    local big = fill_in(self.engine.big, rng:int(1, 1 << 30))
    local kind = rng:int(1, 10)
    if kind <= 2 then
        return ("INSERT INTO %s (j, k, n, big) VALUES (%s, %s, 0, %s) ON CONFLICT DO NOTHING"):format(name, j, k, big)
    elseif kind == 3 then
        return ("DELETE FROM %s %s"):format(name, row)
    elseif kind == 4 then
        return ("UPDATE %s SET n = n + 1, big = %s %s"):format(name, big, row)
    elseif kind <= 7 then
        return ("UPDATE %s SET n = n + 1 %s"):format(name, row)
    end
    local new_j, new_k = self:values(name, rng:int(1, KEYS))
    return ("UPDATE %s%s SET j = %s, k = %s, n = n + 1 %s")
        :format(self.is_postgres and "" or "OR IGNORE ", name, new_j, new_k, row)
end

function Workload:transaction()
    local statements = {}
    for index = 1, self.rng:int(1, 4) do
        statements[index] = self:write(self.rng:pick(NAMES))
    end
    return self.engine.guarded:format(table.concat(statements, "; "))
end

function Workload:alteration()
    local rng, name = self.rng, self.rng:pick(NAMES)
    if rng:chance(0.3) then
        return self.engine.guarded:format((self.is_postgres and "TRUNCATE " or "DELETE FROM ") .. name .. "; "
            .. self:load(name))
    elseif rng:chance(0.25) then
        return self.is_postgres and "VACUUM FULL " .. name or "VACUUM"
    end
    local old = self.added[name]
    self.columns = self.columns + 1
    self.added[name] = not (old and rng:chance(0.5)) and "c" .. self.columns or nil
    if not self.added[name] then
        return ("ALTER TABLE %s DROP COLUMN %s"):format(name, old)
    elseif old then
        return ("ALTER TABLE %s RENAME COLUMN %s TO %s"):format(name, old, self.added[name])
    end
    return ("ALTER TABLE %s ADD COLUMN %s int%s"):format(name, self.added[name], rng:pick({ "", " DEFAULT 1" }))
end

-- The commit is journalled at once, but others see it only when its wait is called off.
function Workload:stall()
    if self.is_stalled then
        wait.eventually(function()
            return self.db:value([[SELECT count(pg_cancel_backend(pid)) FILTER (WHERE wait_event = 'SyncRep') > 0
                OR bool_and(state = 'idle') FROM pg_stat_activity WHERE application_name = 'staller']]) == true
        end)
        self.staller:wait()
    else
        self.staller:send(self:transaction())
    end
    self.is_stalled = not self.is_stalled
end

function Workload:run(seconds)
    for _ = 1, math.ceil(seconds / 0.01) do
        for _, writer in ipairs(self.writers) do
            writer:send(self:transaction())
        end
        wait.sleep(0.01)
    end
    if self.staller and (self.is_stalled or self.rng:chance(0.4)) then
        self:stall()
    end
    if self.rng:chance(0.3) then
        self.writers[1]:send(self:alteration())
    end
end

function Workload:pause()
    if self.is_stalled then
        self:stall()
    end
    for _, writer in ipairs(self.writers) do
        writer:wait()
    end
end

function Workload:connect(db)
    self.db, self.writers = db, { db:session(), self.is_postgres and db:session() or nil }
    if self.is_postgres then
        self.writers[2]:sql("SET synchronous_commit = off")
        self.staller = db:session()
        self.staller:sql("SET synchronous_commit = on; SET application_name = staller")
    end
end

local function start(engine, rng)
    local workload = setmetatable({ rng = rng, is_postgres = engine == "postgres", added = {}, columns = 0 }, Workload)
    workload.engine, workload.shapes = ENGINES[engine], SHAPES[engine]
    local settings = { synchronous_standby_names = "absent", synchronous_commit = "local", deadlock_timeout = "20ms" }
    local rig = backfill_rig.new({
        engine = engine,
        db = workload.is_postgres and postgres.start({ settings = settings }):database() or nil,
        sql = workload:schema(),
        tables = NAMES,
        columns = { "j", "k", "n", "big" },
        source = { backfill_rate = 1000 },
        sink = { batch_size = 16, refresh = true },
    }):start()
    workload:connect(rig.db)
    return rig, workload
end

local function run(engine, kills)
    local rng = random.new()
    local rig, workload = start(engine, rng)
    repeat
        for _ = 1, rng:int(4, 9) do
            workload:run(rng:float() * 0.25)
            kills = kills - 1
            rig.host:kill()
            rig:start()
        end
        workload:run(0.2)
        workload:pause()
        rig:assert_equal()
        rig.app:run({ "subscription", "snapshot", "ext:sink" }):succeed()
    until kills <= 0
    for _ = 1, 4 do
        workload:run(0.2)
    end
    workload:pause()
    rig:assert_equal()
    assert.is_true(rig:count("end") > #NAMES)
end

describe("backfills under random writes, DDL and kills", function()
    for _, engine in ipairs({ "postgres", "sqlite" }) do
        it("end with an equal copy on " .. engine, function() run(engine, project.release and KILLS or 10) end)
        it("end with an equal copy on " .. engine .. ", for long #soak", function() run(engine, 20 * KILLS) end)
    end
end)
