-- A Postgres server whose slot holds a backlog, which every contender reads from its own copy.
--
--   local log = backlog.new(shape, changes, [prepare])
--   log.db  log.expected ({ count, checksum })  log.url, log.port (what readers connect to; may be changed)
--   log:copy_slot()            makes the slot "bench" anew, at the start of the backlog
--   log:skip_to_end()          empties the backlog; then only a project with no state can follow
--   log:project([entries])     a copy of the slot, and a project with the source app:pg and the state
--                              of a moontail that last ran just before the backlog
--   log.cursor                 the cursor of that moment: the marker row's
--   log:captured([entries])    the same project, once the backlog is in its journal
--   log:server_cpu()           the seconds of CPU that the server has used so far
--   log:write_at(rate, count)  starts single inserts at a steady rate, with the time as their id
--
-- prepare(log, app) runs before the backlog is written, and adds to the state that projects start from.
local cleanup = require("spec.support.cleanup")
local files = require("spec.support.files")
local json = require("spec.support.json")
local measure = require("spec.bench.measure")
local postgres = require("spec.support.postgres")
local process = require("spec.support.process")
local project = require("spec.support.project")
local wait = require("spec.support.wait")

local backlog = {}

local Backlog = {}
Backlog.__index = Backlog

-- The peers send no status while they drain, so the sender must not give up on them. A timeout of 0
-- would make it poll for a reply after every row, as no default server does.
local SETTINGS = {
    fsync = "on",
    shared_buffers = "256MB",
    max_wal_size = "20GB",
    autovacuum = "off",
    wal_sender_timeout = "2h",
}

-- A server logs its running transactions every 15 s, and decoding can restart only at such a record.
-- The backlog is written far faster than a real one, so checkpoints add them, as if it had been
-- written at about 1 MB of WAL a second.
local LOAD = [[
    SET synchronous_commit = off;
    CREATE PROCEDURE load(changes bigint, batch bigint, writes text[], INOUT total bigint, INOUT checksum bigint)
    LANGUAGE plpgsql AS $$
    DECLARE
        write text; counted bigint; summed bigint; logged pg_lsn = pg_current_wal_insert_lsn();
    BEGIN
        FOR n IN 0 .. (changes + batch - 1) / batch - 1 LOOP
            FOREACH write IN ARRAY writes LOOP
                EXECUTE format('WITH w AS (%%s RETURNING id + %%s AS v) SELECT count(*), coalesce(sum(v), 0) FROM w',
                    replace(write, '{n}', (n %% 1000)::text),
                    CASE WHEN write LIKE 'DELETE%%' THEN '0' ELSE 'length(note)' END)
                INTO counted, summed USING n * batch + 1, (n + 1) * batch;
                total := total + counted;
                checksum := checksum + summed;
            END LOOP;
            COMMIT;
            IF pg_current_wal_insert_lsn() - logged > 16e6 THEN
                CHECKPOINT;
                logged := pg_current_wal_insert_lsn();
            END IF;
        END LOOP;
    END $$;
    CALL load(%d, %d, ARRAY[$w$%s$w$], 0, 0);
    CHECKPOINT]]

function backlog.script(name)
    return files.read(files.root .. "/spec/bench/scripts/" .. name .. ".lua")
end

function Backlog:manifest(entries)
    local source = { name = "pg", kind = "db.cdc.postgres", url = self.url, slot_name = "bench", publication = "bench" }
    return { source, table.unpack(entries or {}) }
end

function Backlog:wait_for_slot(active)
    local query = "SELECT count(*) FROM pg_replication_slots WHERE slot_name LIKE '%bench' AND active"
    wait.eventually(function() return self.db:value(query) == (active and 1 or 0) end, "the slot")
end

function Backlog:copy_slot()
    self:wait_for_slot(false)
    self.db:sql([[
        SELECT pg_drop_replication_slot(slot_name) FROM pg_replication_slots WHERE slot_name = 'bench';
        SELECT pg_copy_logical_replication_slot('origin', 'bench')]])
end

-- An advance moves restart_lsn by one step, and until that is at the end, each reader's sender passes over the WAL.
function Backlog:skip_to_end()
    local is_at_end = ("SELECT restart_lsn >= '%s' FROM pg_replication_slots WHERE slot_name = 'origin'")
        :format(self.db:sql("SELECT pg_current_wal_lsn()"))
    wait.eventually(function()
        self.db:sql("CHECKPOINT; SELECT pg_replication_slot_advance('origin', pg_current_wal_lsn())")
        return self.db:value(is_at_end)
    end, "the slot's restart_lsn")
end

function Backlog:project(entries)
    self:copy_slot()
    local app = project.new(self:manifest(entries))
    process.output({ "cp", "-a", self.origin:path(".moontail"), app.dir })
    return app
end

-- `changes` are added to the configuration of scripts/stream.lua.
function Backlog:start_stream(app, changes)
    return backlog.start_stream(app, "app:pg", self.expected.count, process.merged({ after = self.cursor }, changes))
end

function backlog.start_stream(app, source, count, config)
    app:write("tally.lua", backlog.script("tally"))
    config = process.merged({ source = source, count = count }, config)
    return app:start_exec(backlog.script("stream"), { args = { json.encode(config) } })
end

function Backlog:captured(entries)
    local app = self:project()
    cleanup.scope(function() measure.verify(self:start_stream(app), self.expected) end)
    app:manifest(self:manifest(entries))
    return app
end

local function cpu_of_tree(pid)
    local stat = files.read(("/proc/%d/stat"):format(pid)) or ""
    local ticks = 0
    for field in (stat:match(".*%) " .. ("%S+ "):rep(11) .. "(%d+ %d+ %d+ %d+)") or ""):gmatch("%d+") do
        ticks = ticks + tonumber(field)
    end
    for child in (files.read(("/proc/%d/task/%d/children"):format(pid, pid)) or ""):gmatch("%d+") do
        ticks = ticks + cpu_of_tree(tonumber(child))
    end
    return ticks
end

function Backlog:server_cpu()
    return cpu_of_tree(self.db.server.process.pid) / 100
end

function Backlog:write_at(rate, count)
    local script = files.temporary_folder() .. "/insert.sql"
    files.write(script, "INSERT INTO orders (id, note) VALUES (extract(epoch FROM clock_timestamp()) * 1000000, 'x')")
    return self.db:start_pgbench({ "-n", "-M", "prepared", "-f", script, "-R", rate, "-t", count })
end

local function prime(self, first_table, prepare)
    local reader = self.origin:start_exec([[
        local changes = assert(require("cdc").stream("app:pg")):channel()
        print("attached")
        print(changes:receive().cursor)
    ]]):wait_for("attached")
    self.db:sql(("INSERT INTO %s (id, note) VALUES (0, '')"):format(first_table))
    self.cursor = reader:succeed():lines()[2]
    if prepare then
        cleanup.scope(prepare, self, self.origin)
    end
    self:wait_for_slot(false)
    self.db:sql("SELECT pg_copy_logical_replication_slot('bench', 'origin')")
end

function backlog.server()
    return postgres.start({ settings = SETTINGS })
end

function backlog.new(shape, changes, prepare)
    local db = backlog.server():database()
    local self = setmetatable({ db = db, url = db.url, port = db.port }, Backlog)
    db:sql(("%s; CREATE PUBLICATION bench FOR TABLE %s"):format(shape.setup, table.concat(shape.tables, ", ")))
    self.origin = project.new(self:manifest())
    prime(self, shape.tables[1], prepare)
    local count, checksum = db:sql(LOAD:format(changes, shape.batch, table.concat(shape.writes, "$w$, $w$")))
        :match("(%d+)|(%d+)")
    self.expected = { count = tonumber(count), checksum = tonumber(checksum) }
    self.last_lsn = db:sql("SELECT pg_current_wal_lsn()")
    return self
end

return backlog
