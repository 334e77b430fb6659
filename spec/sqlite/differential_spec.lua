-- Random statements, with the tables themselves as the judge of the changes.
local fixture = require("spec.sqlite.fixture")
local json = require("spec.support.json")
local process = require("spec.support.process")
local random = require("spec.support.random")
local wait = require("spec.support.wait")
local workload = require("spec.sqlite.workload")

local function check_hook(rounds, database)
    local rng = random.new()
    local plan = {}
    for i = 1, rounds do
        local statements = { workload.setting(rng) }
        for _ = 1, 10 do
            local transaction = workload.transaction(rng)
            table.move(transaction, 1, #transaction, #statements + 1, statements)
        end
        plan[i] = { statements = statements, migration = rng:chance(40 / rounds) and workload.migration(rng) or nil }
    end
    local app = fixture.new("PRAGMA journal_mode = WAL", nil, database)
    app:write("plan.lua", ("return { %q, %q }"):format(json.encode(plan), workload.schema()))
    local applied = fixture.run(app, [[
        local model, plan = require("model"), require("plan")
        run("PRAGMA synchronous = OFF; CREATE TABLE IF NOT EXISTS marks (id INTEGER PRIMARY KEY);" .. plan[2])
        local changes = open()
        local function runs(runner, sql)
            local _, err = runner:execute(sql)
            assert(not tostring(err):find("captured"), err)
        end
        for _, round in ipairs(require("json").decode(plan[1])) do
            local tx
            for _, sql in ipairs(round.statements) do
                if not tx and (sql:find("^BEGIN") or sql:find("^SAVEPOINT")) then
                    tx = assert(db:begin())
                    runs(tx, sql)
                elseif tx and (sql == "COMMIT" or sql == "ROLLBACK") then
                    local _, err = tx[sql:lower()](tx)
                    assert(not tostring(err):find("captured"), err)
                    tx = nil
                else
                    runs(tx or db, sql)
                end
            end
            local ok, problem = pcall(model.verify, changes)
            assert(ok, tostring(problem) .. " after\n" .. table.concat(round.statements, ";\n"))
            if round.migration then
                runs(db, round.migration)
                model.load()
            end
        end
        print(model.applied)
    ]], { timeout = 1200 })[1]
    assert.is_true(tonumber(applied) > rounds * 10)
end

local function start_shell(db, lines)
    local argv = { "sqlite3", "-init", "/dev/null", "-batch", "-cmd", ".timeout 30000", db.path }
    local settings = "PRAGMA synchronous = OFF; PRAGMA trusted_schema = OFF;\n"
    return process.start(argv, { input = settings .. table.concat(lines, ";\n") .. ";" })
end

local function start_writer(rng, db, transactions)
    local lines = {}
    for _ = 1, transactions do
        lines[#lines + 1] = rng:chance(0.05) and workload.setting(rng) or nil
        lines[#lines + 1] = table.concat(workload.transaction(rng), ";\n")
    end
    return start_shell(db, lines)
end

local function finish(writer)
    writer:wait()
    assert.is_nil(writer.stderr:match("[^\n]*moontail[^\n]*"))
end

-- Returns how many changes there were.
local function verify(app, cursor)
    return tonumber(fixture.run(app, [[
        local model = require("model")
        model.verify(open({ after = arg[1], ops = prelude.ALL_OPS }))
        for name in pairs(model.unknown) do
            assert(name:find("tree") or name == "orphans" or name == "stamped", name .. " has no nested writes")
        end
        print(model.applied)
    ]], { args = { cursor }, timeout = 600 })[1])
end

-- After each statement the changes give the tables exactly, or else say that they may not.
local function check_nested(statements)
    local rng = random.new()
    local app = fixture.new("PRAGMA journal_mode = WAL;" .. workload.schema(true), { capture = "triggers" })
    local lines = {}
    for i = 1, statements do
        lines[i] = rng:chance(0.02) and "PRAGMA recursive_triggers = " .. rng:int(0, 1) or workload.nested(rng)
    end
    app:write("plan.lua", ("return %q"):format(json.encode(lines)))
    local applied, doubted = table.unpack(fixture.run(app, [[
        local model, changes, doubted = require("model"), open({ ops = prelude.ALL_OPS }), 0
        run("PRAGMA synchronous = OFF; PRAGMA foreign_keys = ON")
        for _, sql in ipairs(require("json").decode((require("plan")))) do
            local _, err = db:execute(sql)
            assert(not tostring(err):find("moontail"), err)
            local ok, problem = pcall(model.verify, changes)
            assert(ok, tostring(problem) .. " after " .. sql)
            if next(model.unknown) then
                doubted = doubted + 1
                model.load()
            end
        end
        print(model.applied)
        print(doubted)
    ]], { timeout = 1200 }))
    assert.is_true(tonumber(applied) > statements / 4)
    assert.is_true(tonumber(doubted) < statements / 20, doubted)
end

local function check_triggers(mode, rounds)
    local rng = random.new()
    local app, db = fixture.new(("PRAGMA journal_mode = %s;"):format(mode) .. workload.schema(true), {
        capture = "triggers",
    })
    local cursor = fixture.cursor(app)
    for _ = 1, rounds do
        local host = app:start_host()
        local first, second = start_writer(rng, db, 150), start_writer(rng, db, 150)
        wait.sleep(rng:float() * 0.2)
        host:kill()
        wait.sleep(rng:float() * 0.05)
        first:kill()
        finish(second)
    end
    assert.is_true(verify(app, cursor) > rounds * 100)
    assert.equal(mode, db:value("PRAGMA journal_mode"))
end

describe("changes from random statements", function()
    it("give the tables, with the hook", function() check_hook(150) end)
    it("give the tables, with the hook in memory", function() check_hook(60, { file = ":memory:" }) end)
    it("give the tables, with the hook #soak", function() check_hook(3000) end)

    it("give the tables, with triggers and nested writes", function() check_nested(400) end)
    it("give the tables, with triggers and nested writes #soak", function() check_nested(10000) end)

    for _, mode in ipairs({ "wal", "delete" }) do
        it("give the tables, with triggers, two writers and kills, in mode " .. mode, function()
            check_triggers(mode, 4)
        end)
        it("give the tables, with triggers, two writers and kills, in mode " .. mode .. " #soak", function()
            check_triggers(mode, 100)
        end)
    end
end)
