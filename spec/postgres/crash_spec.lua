local crash = require("spec.support.crash")
local fixture = require("spec.postgres.fixture")
local postgres = require("spec.support.postgres")
local project = require("spec.support.project")
local proxy = require("spec.support.proxy")
local random = require("spec.support.random")

local FAULTS = { "postgres_before_ack", "postgres_after_ack", "postgres_spool_write" }
local WINDOW_FAULTS = { "postgres_windows_opened", "postgres_window_read", "postgres_windows_closed" }

-- Every write has its own `n`. A few transactions are large enough to be streamed.
local SCHEMA = [[
    CREATE SEQUENCE n;
    CREATE TABLE t (id int PRIMARY KEY, n bigint DEFAULT nextval('n'), pad text);
    ALTER TABLE t REPLICA IDENTITY FULL;
    CREATE TABLE uncaptured (id int)]]

local WORKLOAD = [[
\set id :client_id * 1000 + random(1, 300)
\set choice random(1, 100)
BEGIN;
INSERT INTO t VALUES (:id) ON CONFLICT (id) DO UPDATE SET n = DEFAULT;
\if :choice <= 4
    INSERT INTO t (id, pad) SELECT :client_id * 1000 + i, repeat('x', 900) FROM generate_series(1, 80) i
        ON CONFLICT (id) DO UPDATE SET n = DEFAULT, pad = excluded.pad;
    SAVEPOINT s;
    UPDATE t SET n = DEFAULT WHERE id / 1000 = :client_id;
    ROLLBACK TO s;
\elif :choice <= 30
    DELETE FROM t WHERE id BETWEEN :id AND :id + 2;
\elif :choice <= 40
    INSERT INTO uncaptured VALUES (1);
\endif
\if :choice % 4 = 0
    ROLLBACK;
\else
    COMMIT;
\endif
]]

-- Postgres's own test_decoding plugin, on a slot of its own, is the record.
local RECORD = [[
    SELECT lower(found[1]) || ' ' || found[2] || ' ' || found[3]
    FROM pg_logical_slot_peek_changes('record', NULL, NULL),
        regexp_match(data, '^table public\.t: (\w+):.* id\[integer\]:(\d+) n\[bigint\]:(\d+)') found
    WHERE found IS NOT NULL]]

local function follow(kills, options)
    local rng = random.new()
    local server = postgres.start({ settings = { logical_decoding_work_mem = "64kB" } })
    local db, link = server:database(), proxy.start(server.port)
    db:sql(SCHEMA)
    local pg = fixture.new(db, { url = db:url_with({ port = link.port }), streaming = true, standby_interval = "30ms" })
    pg.app:write("workload.sql", WORKLOAD)
    -- Two segments of WAL are enough for windows.
    local start = pg.app.start
    local function start_behind(...)
        db:sql(("INSERT INTO t VALUES (10000 + nextval('n')); SELECT pg_switch_wal();"):rep(2) .. "CHECKPOINT")
        return start(...)
    end
    local writers
    local function write()
        local seed = "--random-seed=" .. rng:int(1, 1 << 30)
        writers = db:start_pgbench({ "-n", "-c3", "-R150", "-T3600", seed, "-f", pg.app:path("workload.sql") })
    end
    local function stop_writing()
        assert(not writers.code and not writers.stderr:find("error"), writers:describe())
        writers:kill()
    end
    return crash.follow({
        app = pg.app,
        source = "app:pg",
        rng = rng,
        kills = kills,
        faults = options.lags and WINDOW_FAULTS or FAULTS,
        fault = options.fault,
        describe = [[function(change)
            local row = change.after or change.before
            return ("%s %d %d"):format(change.op, row.id, row.n)
        end]],
        start = function()
            db:sql("SELECT pg_create_logical_replication_slot('record', 'test_decoding'); CHECKPOINT")
            write()
            pg.app.start = options.lags and start_behind or nil
        end,
        disturb = function(round)
            if round % options.restart_every == 0 then
                stop_writing()
                server:restart(rng:pick({ "fast", "immediate" }))
                write()
            elseif round % 10 == 3 then
                link:cut()
            end
        end,
        finish = function()
            stop_writing()
            server:restart()
            pg.app.start = nil
            db:sql("INSERT INTO t VALUES (0)")
            return db:try(RECORD, 600):succeed():lines()
        end,
    })
end

describe("a Postgres source that is killed", function()
    it("loses, repeats and invents nothing", function()
        local seen = follow(26, { restart_every = 11 })
        crash.assert_exact(seen)
        for _, point in ipairs(project.checked and FAULTS or {}) do
            assert(seen.fault_kills[point], point .. " was never reached")
        end
    end)

    it("does so through 1,000 kills #soak", function()
        crash.assert_exact(follow(1000, { restart_every = 51 }))
    end)

    it("does so when each run has a backlog to read in windows", function()
        local seen = follow(14, { restart_every = 9, lags = true })
        crash.assert_exact(seen)
        for _, point in ipairs(project.checked and WINDOW_FAULTS or {}) do
            assert(seen.fault_kills[point], point .. " was never reached")
        end
    end)

    it("does so through 300 kills with a backlog #soak", function()
        crash.assert_exact(follow(300, { restart_every = 51, lags = true }))
    end)

    it("would be caught if it acknowledged before the sync #faults", function()
        assert.error_matches(function()
            crash.assert_exact(follow(60, { restart_every = 1000, fault = "postgres_ack_before_sync:fail:1+" }))
        end, "past the captured position")
    end)

    it("goes on from a slot that it created just before #faults", function()
        local db = postgres.database()
        db:sql("CREATE TABLE t (id int PRIMARY KEY)")
        local pg = fixture.new(db)
        assert.equal(137, pg.app:run({ "run" }, { fault = "postgres_after_slot_created:kill" }).code)
        db:sql("INSERT INTO t VALUES (1)")
        assert.same({ "insert 1" }, fixture.summary(pg:start():journal(1)))
    end)
end)
