local fixture = require("spec.postgres.fixture")
local json = require("spec.support.json")
local mirror = require("spec.sql.mirror")
local postgres = require("spec.support.postgres")
local project = require("spec.support.project")
local wait = require("spec.support.wait")

local summary = fixture.summary
local SCHEMA = "CREATE TABLE t (id int PRIMARY KEY)"
local BY_HAND = "SELECT pg_create_logical_replication_slot('test', 'pgoutput', false, %s)"
local READ = [[SELECT count(*) FROM pg_logical_slot_get_binary_changes('test', NULL, NULL,
    'proto_version', '1', 'publication_names', 'mine')]]

local function await_idle_slot(db)
    wait.eventually(function() return db:sql("SELECT 1 FROM pg_replication_slots WHERE active") == "" end)
end

-- Starts a host with a new state directory, whose sink prints what it is told.
local function start_with_sink(db, settings)
    local pg = fixture.new(db, settings, { {
        name = "sink", kind = "cdc.sink", from = "app:pg", source = "sink.lua", capabilities = { "cdc:subscribe:*" },
    } })
    pg.app:write("sink.lua", [[return { handler = function(changes)
        for _, change in ipairs(changes) do print("got " .. change.op .. " " .. (change.after or change.before).id) end
    end }]])
    return pg:start()
end

describe("a slot that a new state directory adopts", function()
    local function lose_state(db, settings)
        local first = fixture.new(db, settings):start()
        db:sql("INSERT INTO t VALUES (1)")
        first:catch_up()
        first:stop()
        await_idle_slot(db)
        db:sql("INSERT INTO t VALUES (2)")
        return first
    end

    local function reports_loss(db, settings, warning)
        local second = start_with_sink(db, settings)
        second:warned(warning or "was read by another state directory")
        second.host:wait_for("got insert 2")
        wait.passes(function()
            assert.matches("public.t", json.encode(second.app:subscription("ext:sink").needs_backfill), 1, true)
        end)
        second:stop()
    end

    it("is reported to its consumers, and to the first host when that comes back", function()
        local db = postgres.database()
        db:sql(SCHEMA .. "; CREATE PUBLICATION mine FOR TABLE t")
        local first = lose_state(db, { publication = "mine" })
        reports_loss(db, { publication = "mine" })
        await_idle_slot(db)
        first:start_faulted("a host with another state directory")
    end)

    it("is reported after Postgres has lost its statistics", function()
        local db = postgres.database()
        db:sql(SCHEMA)
        lose_state(db)
        db:sql("SELECT pg_stat_reset_replication_slot('test')")
        reports_loss(db)
    end)

    for how, lose_statistics in pairs({
        crash = function(db) db.server:restart("immediate") end,
        reset = function(db) db:sql("SELECT pg_stat_reset_replication_slot('test')") end,
    }) do
        it("is reported after a " .. how .. " has taken the statistics, with no publication to mark", function()
            local db = postgres.start():database()
            db:sql(SCHEMA .. "; CREATE PUBLICATION mine FOR TABLE t; CREATE ROLE reader LOGIN REPLICATION")
            local settings = { publication = "mine", url = db:url_with({ user = "reader" }) }
            lose_state(db, settings)
            lose_statistics(db)
            reports_loss(db, settings, "may have had another reader")
        end)
    end

    -- A slot's start follows its reader to a record of the running transactions, which making another slot logs.
    for how, reader in pairs({ ["without its start"] = {}, ["with its start"] = { moves_start = true } }) do
        it("is reported if its reader saw no transaction after a crash, and moved it " .. how, function()
            local db = postgres.start({ settings = { autovacuum = "off" } }):database()
            db:sql(SCHEMA .. "; CREATE PUBLICATION mine FOR TABLE t; CREATE ROLE reader LOGIN REPLICATION")
            db:sql(BY_HAND:format("false"))
            db:sql("INSERT INTO t VALUES (1)")
            db:sql(READ)
            db:sql("SELECT pg_replication_slot_advance('test', pg_current_wal_lsn()); CHECKPOINT")
            db.server:restart("immediate")
            local is_past = ("SELECT %s > redo_lsn FROM pg_replication_slots, pg_control_checkpoint()")
                :format(reader.moves_start and "restart_lsn" or "confirmed_flush_lsn")
            wait.eventually(function()
                if reader.moves_start then
                    db:sql("SELECT FROM pg_create_logical_replication_slot('other', 'pgoutput')")
                    db:sql("SELECT FROM pg_drop_replication_slot('other')")
                end
                db:sql(READ)
                return db:value(is_past) == true
            end)
            assert.equal("0", db:sql("SELECT total_txns FROM pg_stat_replication_slots"))
            db:sql("INSERT INTO t VALUES (2)")
            local settings = { publication = "mine", url = db:url_with({ user = "reader" }) }
            reports_loss(db, settings, "may have had another reader")
        end)
    end

    it("leaves a mirror equal with no command", function()
        local rig = mirror.new("postgres", "postgres", { sql = SCHEMA .. "; INSERT INTO t VALUES (1), (2), (3)" })
        rig:start():await("SELECT id FROM t ORDER BY id")
        rig.app:run({ "subscription", "pause", "ext:mirror" }):succeed()
        rig.source:sql("DELETE FROM t WHERE id = 1")
        local query = "SELECT confirmed_flush_lsn >= '%s' FROM pg_replication_slots WHERE database = current_database()"
        query = query:format(rig.source:sql("SELECT pg_current_wal_lsn()"))
        wait.eventually(function() return rig.source:value(query) == true end, "the delete to be acknowledged")
        rig.host:stop():succeed()
        rig.source:sql("DELETE FROM t WHERE id = 2; INSERT INTO t VALUES (4)")
        project.new(rig.app:read("moontail.yaml")):start_host()
        rig:await("SELECT id FROM t ORDER BY id", "3\n4")
    end)

    it("has lost nothing if it was made by hand", function()
        local db = postgres.database()
        db:sql(SCHEMA)
        db:sql(fixture.new(db).app:run({ "check", "--sql" }).stdout)
        db:sql(BY_HAND:format("false") .. "; INSERT INTO t VALUES (1)")
        local pg = start_with_sink(db)
        pg.host:wait_for("got insert 1")
        assert.same({}, pg:status().warnings or {})
        assert.same({}, pg.app:subscription("ext:sink").needs_backfill)
    end)

    it("is refused if it has two_phase, with a fix that keeps its place", function()
        local db = postgres.database()
        db:sql(SCHEMA .. "; CREATE PUBLICATION mine FOR TABLE t")
        db:sql(BY_HAND:format("true"))
        db:sql("BEGIN; INSERT INTO t VALUES (1); PREPARE TRANSACTION 'p'; COMMIT PREPARED 'p'")
        local pg = fixture.new(db, { publication = "mine" })
        assert.matches("has two_phase", pg.app:try_exec("").stderr)
        db:sql((assert(pg.app:run({ "check" }).stdout:match("has two_phase.-(SELECT [^\n]*)"))))
        assert.same({ "insert 1" }, summary(pg:start():journal(1)))
    end)
end)

describe("an invalidated slot", function()
    it("is explained by the server's own reason #conda", function()
        local server = postgres.start({ version = 18, settings = { idle_replication_slot_timeout = "1s" } })
        local db = server:database()
        db:sql(SCHEMA)
        local pg = fixture.new(db):start()
        pg:stop()
        wait.eventually(function()
            return db:sql("CHECKPOINT; SELECT invalidation_reason FROM pg_replication_slots") == "idle_timeout"
        end)
        assert.matches("idle_replication_slot_timeout", pg.app:run({ "check" }).stdout)
        assert.not_matches("max_slot_wal_keep_size", pg:start_faulted("idle_replication_slot_timeout"))
    end)
end)
