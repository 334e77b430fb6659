local crash = require("spec.support.crash")
local fixture = require("spec.sqlite.fixture")
local json = require("spec.support.json")
local process = require("spec.support.process")
local project = require("spec.support.project")
local random = require("spec.support.random")

-- The application's own triggers keep the record, in a table that is not captured.
local SCHEMA = [[
    CREATE TABLE t (id INTEGER PRIMARY KEY, n, padding);
    CREATE TABLE record (seq INTEGER PRIMARY KEY, line);
    CREATE VIEW fresh AS SELECT coalesce(max(seq), 0) + 1 AS n FROM record;
    CREATE TRIGGER inserted AFTER INSERT ON t BEGIN
        INSERT INTO record (line) VALUES ('insert ' || NEW.id || ' ' || NEW.n); END;
    CREATE TRIGGER updated AFTER UPDATE ON t BEGIN
        INSERT INTO record (line) VALUES ('update ' || NEW.id || ' ' || NEW.n); END;
    CREATE TRIGGER deleted AFTER DELETE ON t BEGIN
        INSERT INTO record (line) VALUES ('delete ' || OLD.id || ' ' || OLD.n); END]]

local WRITER = [[
    local db, transactions = require("sql").get("app:db"), require("json").decode(%q)
    coroutine.spawn(function()
        for i = (round or 0) * 17, round and math.maxinteger or -1 do
            assert(db:execute(transactions[i %% #transactions + 1]))
            require("time").sleep("1ms")
        end
    end)]]

-- A few are large enough to take several rows of the outbox.
local function transactions(rng, count)
    local list = {}
    for i = 1, count do
        local id = rng:int(1, 100)
        list[i] = table.concat({
            ("BEGIN IMMEDIATE; INSERT INTO t SELECT %d, n, zeroblob(%d) FROM fresh WHERE true"):format(
                id, rng:chance(0.01) and 300000 or 10),
            " ON CONFLICT DO UPDATE SET n = excluded.n, padding = excluded.padding;",
            rng:chance(0.2) and "SAVEPOINT s; DELETE FROM t WHERE id < 9; ROLLBACK TO s;" or "",
            rng:chance(0.3) and ("DELETE FROM t WHERE id BETWEEN %d + 1 AND %d + 3;"):format(id, id) or "",
            rng:chance(0.2) and "ROLLBACK;" or "COMMIT;",
        })
    end
    return list
end

local function follow(kills, capture, mode, faults)
    local rng = random.new()
    local app, db = fixture.new(("PRAGMA journal_mode = %s; %s"):format(mode, SCHEMA), {
        capture = capture,
        tables = { "t" },
    })
    local writer
    local function stop_writer()
        assert.equal("", writer and writer:kill().stderr or "")
    end
    local function restart_writer()
        stop_writer()
        if capture == "triggers" then
            writer = process.start(db.argv, { input = table.concat(transactions(rng, 100), "\n.system sleep 0.005\n") })
        end
    end
    local seen = crash.follow({
        app = app,
        source = "app:changes",
        rng = rng,
        kills = kills,
        faults = faults,
        prelude = capture == "hook" and WRITER:format(json.encode(transactions(rng, 500))) or nil,
        describe = [[function(change)
            local row = change.after or change.before
            return ("%s %d %d"):format(change.op, row.id, row.n)
        end]],
        start = restart_writer,
        disturb = restart_writer,
        finish = function()
            stop_writer()
            return db:try("SELECT line FROM record"):succeed():lines()
        end,
    })
    crash.assert_exact(seen)
    for _, point in ipairs(project.checked and faults or {}) do
        assert(seen.fault_kills[point], point .. " was never reached")
    end
end

local PRUNING = { "sqlite_before_prune", "sqlite_after_prune" }
local ALL = { "sqlite_before_outbox_write", "sqlite_after_outbox_write", table.unpack(PRUNING) }

describe("a SQLite source that is killed", function()
    for _, case in ipairs({
        { capture = "hook", mode = "wal", faults = ALL, kills = 42, soak = 1000 },
        { capture = "hook", mode = "delete", faults = ALL, kills = 28, soak = 200 },
        { capture = "triggers", mode = "wal", faults = PRUNING, kills = 30, soak = 1000 },
        { capture = "triggers", mode = "delete", faults = {}, kills = 12, soak = 200 },
    }) do
        local name = ("loses, repeats and invents nothing, by %s in mode %s"):format(case.capture, case.mode)
        it(name, function() follow(case.kills, case.capture, case.mode, case.faults) end)
        it(name .. " #soak", function() follow(case.soak, case.capture, case.mode, case.faults) end)
    end
end)
