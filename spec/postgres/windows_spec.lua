local uv = require("luv")
local cleanup = require("spec.support.cleanup")
local fixture = require("spec.postgres.fixture")
local postgres = require("spec.support.postgres")
local proxy = require("spec.support.proxy")
local wait = require("spec.support.wait")

local COPY = "moontail_catch_up_test"
local ROWS = 3000 -- in each segment of a backlog
local STANDBY_VERSION = math.max(tonumber(os.getenv("MOONTAIL_POSTGRES")) or 17, 16)

local function new_database(settings, version)
    local server = postgres.start({ version = version, settings = settings })
    local db = server:database()
    db:sql("CREATE TABLE t (id serial PRIMARY KEY, note text); CREATE PUBLICATION mine FOR TABLE t")
    return db
end

-- A source that has run once, and is stopped.
local function new_source(db, settings)
    local pg = fixture.new(db, settings):start()
    pg:stop()
    return pg
end

-- The rest of a segment counts as WAL, so this is a long backlog that is quick to write and read.
local function write_backlog(db, segments)
    local insert = ("INSERT INTO t (note) SELECT md5(i::text) FROM generate_series(1, %d) i;"):format(ROWS // 10)
    db:sql((insert:rep(10) .. "SELECT pg_switch_wal(); CHECKPOINT;"):rep(segments))
end

local function slots(db)
    return db:sql("SELECT string_agg(slot_name, ' ' ORDER BY slot_name) FROM pg_replication_slots")
end

local function used_windows(db)
    return db.server.process.stderr:find("pg_logical_slot_get_binary_changes('" .. COPY, 1, true) ~= nil
end

-- The journal has each row once and in order, a live one too, and the source streams.
local function assert_caught_up(pg, writable)
    local count = tonumber((writable or pg.db):sql("INSERT INTO t DEFAULT VALUES RETURNING id"))
    local tail = pg:tail({ "--since", "2000-01-01" })
    tail:wait_lines(count)
    local changes = tail:stop():json()
    assert.equal(count, #changes)
    for id, change in ipairs(changes) do
        assert(change.after.id == id, "the change " .. id .. " is out of place")
    end
    wait.eventually(function()
        return pg.db:value("SELECT active FROM pg_replication_slots WHERE slot_name = 'test'")
            and not slots(pg.db):find(COPY)
    end, "the source to stream")
end

-- Starts a source behind a link, and stalls that while windows are being read.
local function stall_in_windows(db)
    local link = proxy.start(db.port)
    local pg = new_source(db, { url = db:url_with({ port = link.port }), publication = "mine" })
    write_backlog(db, 7)
    link:stall_after(50000)
    pg.host = pg.app:start_host()
    wait.eventually(function() return link.stalled end, "the first window")
    assert.matches(COPY, slots(db))
    return pg, link
end

describe("a Postgres source with a backlog", function()
    it("reads it in windows, then streams, and leaves no slot behind", function()
        local db = new_database({ log_statement = "all" })
        local pg = new_source(db)
        write_backlog(db, 3)
        assert_caught_up(pg:start())
        assert.is_true(used_windows(db))
        assert.equal("test", slots(db))
    end)

    it("has Postgres keep a usual window in memory", function()
        local db = new_database({ log_statement = "all", work_mem = "200kB", log_temp_files = 0 })
        local pg = new_source(db)
        write_backlog(db, 2)
        assert_caught_up(pg:start())
        assert.is_true(used_windows(db))
        assert.is_nil(db.server.process.stderr:find("temporary file:[^\n]*\n[^\n]*binary_changes"))
    end)

    it("gives the changes that a stream gives, through migrations and a transaction that spans windows", function()
        local db = new_database({ log_statement = "all", max_replication_slots = 4 })
        local windows, stream = new_source(db), new_source(db, { slot_name = "other" })
        local long = db:session()
        long:sql("BEGIN; INSERT INTO t VALUES (-1, 'early')")
        write_backlog(db, 2)
        long:sql("INSERT INTO t VALUES (-2, 'late'); COMMIT")
        db:sql("ALTER TABLE t ADD extra int; UPDATE t SET extra = 1 WHERE id < 5")
        write_backlog(db, 1)
        db:sql("ALTER TABLE t DROP note; DELETE FROM t WHERE id < 3; TRUNCATE t; INSERT INTO t VALUES (0, 2)")
        db:sql("SELECT pg_switch_wal()")
        local function read(pg)
            local changes = pg:start():journal(3 * ROWS + 10)
            for _, change in ipairs(changes) do
                change.cursor, change.generation, change.transaction = nil, nil, nil
            end
            return changes
        end
        local got = read(windows)
        assert.is_true(used_windows(db))
        db:sql("SELECT pg_create_physical_replication_slot('taken')")
        assert.same(read(stream), got)
        assert.is_nil(db.server.process.stderr:find("moontail_catch_up_other', true"))
    end)

    it("goes back to streaming while more is written during each round trip", function()
        local db = new_database()
        local link = proxy.start(db.port)
        local pg = new_source(db, { url = db:url_with({ port = link.port }), publication = "mine" })
        write_backlog(db, 2)
        db:sql("CREATE TABLE other (pad text); ALTER TABLE other ALTER pad SET STORAGE EXTERNAL")
        pg.app:write("write.sql", "INSERT INTO other VALUES (repeat('x', 500000))")
        local writer = db:start_pgbench({ "-n", "-R40", "-T3600", "-f", pg.app:path("write.sql") })
        link:delay(0.05)
        pg.host = pg.app:start_host()
        local streams = "SELECT count(*) > 0 FROM pg_stat_replication WHERE state <> 'startup'"
        wait.eventually(function() return db:value(streams) end, "the source to stream")
        writer:kill()
        link:delay(0)
        assert_caught_up(pg)
    end)

    it("does not take the last free slot", function()
        local db = new_database({ log_statement = "all", max_replication_slots = 2 })
        local pg = new_source(db)
        write_backlog(db, 2)
        assert_caught_up(pg:start())
        assert.is_nil(db.server.process.stderr:find("pg_copy_logical_replication_slot"))
    end)

    for refusal, sql in pairs({
        ["temp_file_limit"] = "ALTER ROLE reader SET work_mem = '64kB'; ALTER ROLE reader SET temp_file_limit = '64kB'",
        ["function pg_copy_logical"] =
            "REVOKE ALL ON FUNCTION pg_copy_logical_replication_slot(name, name, bool) FROM public",
        ["function pg_logical_slot_get"] = "REVOKE ALL ON FUNCTION pg_logical_slot_get_binary_changes FROM public",
    }) do
        it("streams it when Postgres objects with: " .. refusal, function()
            local db = new_database()
            db:sql("CREATE ROLE reader LOGIN REPLICATION; GRANT SELECT ON t TO reader;" .. sql)
            local pg = new_source(db, { url = db:url_with({ user = "reader" }), publication = "mine" })
            write_backlog(db, 2)
            assert_caught_up(pg:start())
            assert.matches("streaming the backlog.*" .. refusal, pg.host.stderr)
            assert.is_nil(pg.host.stderr:find("retry"))
        end)
    end

    it("needs no superuser for windows, and is not held to the role's statement_timeout", function()
        local db = new_database({ log_statement = "all" })
        db:sql("CREATE ROLE reader LOGIN REPLICATION; GRANT SELECT ON t TO reader")
        local pg = new_source(db, { url = db:url_with({ user = "reader" }), publication = "mine" })
        write_backlog(db, 2)
        db:sql("ALTER ROLE reader SET statement_timeout = '200ms'")
        assert_caught_up(pg:start())
        assert.is_true(used_windows(db))
        assert.is_nil(pg.host.stderr:find("streaming the backlog"))
    end)

    it("reads it in windows from a standby #conda", function()
        local primary = new_database({ log_statement = "all", hot_standby_feedback = "on" }, STANDBY_VERSION)
        local db = primary.server:basebackup({ standby = true, slot = "standby" }):connect(primary.name)
        local pg = fixture.new(db, { publication = "mine" })
        pg.host = pg.app:start_host()
        wait.eventually(function()
            primary:sql("SELECT pg_log_standby_snapshot()")
            return pg:status().state == "running"
        end)
        pg:stop()
        write_backlog(primary, 2)
        local written = primary:sql("SELECT pg_current_wal_flush_lsn()")
        wait.eventually(function() return db:value(("SELECT pg_last_wal_replay_lsn() >= '%s'"):format(written)) end)
        assert_caught_up(pg:start(), primary)
        assert.is_true(used_windows(db))
    end)

    it("lets a host with another state directory see that the slot was read", function()
        local db = new_database({ log_statement = "all" })
        local pg = new_source(db, { publication = "mine" })
        write_backlog(db, 2)
        local written = db:sql("SELECT pg_current_wal_flush_lsn()")
        pg:start()
        wait.eventually(function()
            return db:value(("SELECT confirmed_flush_lsn >= '%s' AND total_txns > 0 FROM pg_replication_slots"
                .. " JOIN pg_stat_replication_slots USING (slot_name) WHERE slot_name = 'test'"):format(written))
        end)
        pg:stop()
        assert.is_true(used_windows(db))
        fixture.new(db, { publication = "mine" }):start():warned("was read by another state directory")
    end)
end)

describe("logical messages in a backlog", function()
    -- The first window ends after 100 messages, which here is among those that are in no transaction.
    local function write_messages(db, segments)
        db:sql(([[
            SELECT count(pg_logical_emit_message(false, 'lone', i::text)) FROM generate_series(1, 150) i;
            BEGIN; SELECT pg_logical_emit_message(true, 'moontail', '{"actor": {"type": "job"}}');
            INSERT INTO t DEFAULT VALUES; SELECT pg_logical_emit_message(true, 'kept', '\x00ff'::bytea);
            SAVEPOINT s; SELECT pg_logical_emit_message(true, 'undone', ''); ROLLBACK TO s;
            SELECT pg_switch_wal(); SELECT pg_logical_emit_message(false, 'overtakes', ''); COMMIT;
            CHECKPOINT;]]):rep(segments) .. "INSERT INTO t (note) VALUES ('last')")
    end

    local function events(pg)
        local tail = pg:tail({ "--since", "2000-01-01", "--ops", "insert,message" }):wait_for('"note":"last"')
        local lines = {}
        for index, event in ipairs(tail:stop():json()) do
            lines[index] = ("%s %s %s %s"):format(event.lsn, event.prefix or event.after.id, event.content_base64,
                event.actor and event.actor.type)
        end
        return lines
    end

    -- Gives a stopped source with such a backlog, what one that streamed it has, and the source's link.
    local function new_backlog(segments)
        local db = new_database({ log_statement = "all", max_replication_slots = 3 })
        local link = proxy.start(db.port)
        local pg = new_source(db, { url = db:url_with({ port = link.port }), standby_interval = "10ms" })
        local stream = new_source(db, { slot_name = "other" })
        write_messages(db, segments)
        local streamed = events(stream:start())
        assert.equal(153 * segments + 1, #streamed)
        assert.is_nil(db.server.process.stderr:find("pg_copy_logical_replication_slot"))
        stream:stop()
        wait.passes(function() db:sql("SELECT pg_drop_replication_slot('other')") end)
        return pg, streamed, link
    end

    it("come through windows as they do through a stream", function()
        local pg, streamed = new_backlog(4)
        assert.same(streamed, events(pg:start()))
        assert.is_true(used_windows(pg.db))
    end)

    it("come once each although the host is killed at every step of its windows #faults", function()
        local pg, streamed, link = new_backlog(20)
        link:delay(0.03) -- so that no machine reads the whole backlog into one commit of the journal
        for _, fault in ipairs({ "postgres_windows_opened:kill", "postgres_window_read:kill",
            "journal_after_commit:kill:2", "postgres_before_ack:kill", "postgres_after_ack:kill",
            "postgres_window_read:kill:2", "postgres_windows_closed:kill" }) do
            assert.equal(137, pg.app:run({ "run" }, { fault = fault }).code, fault)
        end
        assert.is_nil(pg.db.server.process.stderr:find('START_REPLICATION SLOT "test" LOGICAL 0/[^0]'))
        link:delay(0)
        assert.same(streamed, events(pg:start()))
    end)
end)

describe("a Postgres source in the middle of its windows", function()
    it("keeps its slot from another host", function()
        local db = new_database()
        local pg, link = stall_in_windows(db)
        fixture.new(db, { publication = "mine" }):start_faulted("the slot test is in use")
        link:resume()
        assert_caught_up(pg)
    end)

    it("gives its copy up when the last free slot is taken", function()
        local db = new_database({ log_statement = "all", max_replication_slots = 3 })
        local pg, link = stall_in_windows(db)
        db:sql("SELECT pg_create_physical_replication_slot('taken')")
        link:resume()
        assert_caught_up(pg)
        local log = db.server.process.stderr
        local high, low = log:match(".*START_REPLICATION SLOT \"test\" LOGICAL (%x+)/(%x+)")
        assert.is_true(db:value(("SELECT pg_current_wal_lsn() - '%s/%s' > 16e6"):format(high, low)))
    end)

    it("reports a gap if another client moves its slot past the journal", function()
        local db = new_database()
        local pg, link = stall_in_windows(db)
        db:sql("INSERT INTO t DEFAULT VALUES")
        wait.passes(function() db:sql("SELECT pg_replication_slot_advance('test', pg_current_wal_lsn())") end)
        link:resume()
        pg.host:wait_for("past the captured position")
    end)

    it("leaves no slot behind when it is killed", function()
        local db = new_database()
        local pg, link = stall_in_windows(db)
        pg.host:kill()
        link:resume()
        wait.eventually(function() return slots(db) == "test" end, "the copy to go")
        assert_caught_up(pg:start())
    end)
end)

describe("a Postgres source that falls behind while it streams", function()
    local function fall_behind(pg)
        local walsender = pg.db:value("SELECT active_pid FROM pg_replication_slots WHERE slot_name = 'test'")
        uv.kill(walsender, "sigstop")
        cleanup.scope(function()
            cleanup.defer(function() uv.kill(walsender, "sigcont") end)
            write_backlog(pg.db, 4)
            wait.eventually(function() return pg:status().lag_bytes > 40e6 end, "the backlog to be seen")
        end)
    end

    it("goes over to windows and back", function()
        local db = new_database({ log_statement = "all" })
        local pg = fixture.new(db, { status_interval = "50ms" }):start()
        fall_behind(pg)
        assert_caught_up(pg)
        assert.is_true(used_windows(db))
    end)

    it("loses nothing if it is killed as it leaves the stream #faults", function()
        local pg = fixture.new(new_database(), { status_interval = "50ms" })
        fall_behind(pg:start({ fault = "postgres_stream_left:kill" }))
        assert.equal(137, pg.host:wait().code)
        assert_caught_up(pg:start())
    end)
end)
