-- Incremental BLOB writes, which fire no trigger. Python makes them, since the sqlite3 shell cannot.
local fixture = require("spec.sqlite.fixture")
local process = require("spec.support.process")
local random = require("spec.support.random")
local vendor = require("spec.support.vendor")
local wait = require("spec.support.wait")
local workload = require("spec.sqlite.workload")

local function new_app(schema, mode, source)
    return fixture.new(("PRAGMA journal_mode = %s; %s"):format(mode or "wal", schema),
        process.merged({ capture = "triggers" }, source))
end

-- Runs Python statements in one transaction. `write(table, rowid, text)` writes to the start of the column v.
local function python(db, statements)
    process.run({ vendor.python("python"), "-c", [[
import sqlite3, sys
def write(table, rowid, text):
    with db.blobopen(table, "v", rowid) as blob:
        blob.write(text.encode())
with sqlite3.connect(sys.argv[1], timeout=30) as db:
    db.execute("BEGIN IMMEDIATE")
    ]] .. statements, db.path }):succeed()
end

-- Runs a host until it has the sums of all tables, which a snapshot waits for. Returns a cursor.
local function summed(app)
    fixture.run(app, "open({ snapshot = true }):receive()")
    return fixture.cursor(app)
end

local function watch_schema(app, cursor)
    return fixture.watch(app, { after = cursor, ops = { "schema" } })
end

-- An application that runs these scripts in turn until it is stopped, and prints a line after each time round.
local function start_repeating(db, ...)
    local application = process.start({ vendor.python("python"), "-u", "-c", [[
import sqlite3, sys, time
db = sqlite3.connect(sys.argv[1], timeout=30, isolation_level=None)
db.execute("PRAGMA synchronous = OFF")
while True:
    for script in sys.argv[2:]:
        db.executescript(script)
        time.sleep(0.003)
    print()]], db.path, ... })
    application:wait_lines(1)
    return application
end

-- A table t that takes many reads.
local function large_table(columns, value)
    return ("CREATE TABLE t %s; INSERT INTO t SELECT value, %s FROM generate_series(1, 200000);"):format(columns, value)
end

-- Starts a script that takes a snapshot of t, and then prints the reason of each schema event that is about BLOBs.
local function start_snapshot(app)
    return app:start_exec(fixture.script([[
        local changes = open({ snapshot = true, tables = { "t" }, ops = { "schema" } })
        assert(changes:receive().op == "snapshot")
        require("logger"):info("snapshot has begun")
        for change in changes.receive, changes do
            if tostring(change.reason):find("BLOB") then
                print(change.reason)
            end
        end
    ]])):wait_for("snapshot has begun")
end

local WRITTEN = "a BLOB or a text was written incrementally, which fires no trigger"
local UNCHECKED = "it could be read before it was checked for incremental BLOB writes"

describe("under constant DDL", function()
    for _, mode in ipairs({ "wal", "delete" }) do
        it("on other tables, a snapshot starts and a BLOB write is found, in mode " .. mode, function()
            local app, db = new_app(large_table("(k, v BLOB)", "x'61'"), mode)
            start_repeating(db, "CREATE TABLE scratch (a); INSERT INTO scratch VALUES (1)", "DROP TABLE scratch")
            local reader = start_snapshot(app)
            python(db, "write('t', 1, 'b')")
            assert.same({ WRITTEN }, reader:wait_lines(1))
        end)
    end

    -- The host cannot tell these two statements from a unique index that came and went, so it forgets the sums of t.
    it("that keeps a table from getting its sums, a snapshot starts, and a backfill is due later", function()
        local app, db = new_app(large_table("(k INTEGER PRIMARY KEY, v BLOB)", "x'61'"))
        local cursor = summed(app)
        local application = start_repeating(db,
            "BEGIN; CREATE TABLE scratch (a); DROP TABLE scratch; UPDATE t SET v = randomblob(1) WHERE k = 1; COMMIT")
        start_snapshot(app):kill()
        application:kill()
        assert.same({ "t" }, fixture.run(app, [[
            local changes = open({ after = arg[1], ops = { "schema" } })
            for change in changes.receive, changes do
                if change.reason == arg[2] then
                    return print(change.table)
                end
            end
        ]], { args = { cursor, UNCHECKED } }))
    end)

    it("that makes a table anew each time, a snapshot of it starts", function()
        local app, db = new_app(large_table("(k, v BLOB)", "x'61'") .. "CREATE TABLE model AS SELECT * FROM t")
        start_repeating(db,
            "BEGIN; DROP TABLE t; CREATE TABLE t (k, v BLOB); INSERT INTO t SELECT * FROM model; COMMIT")
        -- This returns once the snapshot has begun. That has no rows if t happens to lack its triggers just then.
        fixture.run(app, "open({ snapshot = true, tables = { 't' } })")
    end)
end)

describe("a snapshot that waits for a table's first sums", function()
    it("fails if the source faults meanwhile", function()
        local app, db = new_app("CREATE TABLE t (v BLOB); INSERT INTO t SELECT x'61' FROM generate_series(1, 3000000)")
        local reader = app:start_exec(fixture.script("open({ snapshot = true })"))
        wait.eventually(function()
            return app:run({ "status", "--json" }).stdout:find("the first reading of the table", 1, true)
        end, "the snapshot to wait")
        db:sql("CREATE TABLE refused (rowid, _rowid_, oid)")
        assert.equal(1, reader:wait().code)
        assert.matches("capture stopped during the first reading of t;", reader.stderr, 1, true)
    end)
end)

describe("an incremental BLOB write", function()
    for _, mode in ipairs({ "wal", "delete" }) do
        it("to an old value has its table backfilled, host down or up, in mode " .. mode, function()
            local app, db = new_app([[
                CREATE TABLE by_id (id INTEGER PRIMARY KEY, v BLOB); CREATE TABLE by_name (id TEXT PRIMARY KEY, v);
                CREATE TABLE keyless (v TEXT); CREATE TABLE words (v TEXT); CREATE TABLE untouched (v BLOB);
                INSERT INTO by_id VALUES (1, x'61'), (2, x'62'); INSERT INTO by_name VALUES ('a', x'61');
                INSERT INTO keyless VALUES (x'61'); INSERT INTO words VALUES ('a');
                INSERT INTO untouched VALUES (x'61')]], mode)
            local cursor = summed(app)
            python(db, "write('by_id', 1, 'b'); write('by_id', 2, 'a'); write('by_name', 1, 'b')")
            local watcher = watch_schema(app, cursor)
            watcher:wait_lines(2)
            python(db, "write('keyless', 1, 'b'); write('words', 1, 'b')")
            watcher:wait_lines(4)
            python(db, "write('by_id', 1, 'c')")
            local lines = watcher:wait_lines(5)
            table.sort(lines)
            assert.same({
                "schema by_id (id v) unknown", "schema by_id (id v) unknown", "schema by_name (id v) unknown",
                "schema keyless (v) unknown", "schema words (v) unknown",
            }, lines)
        end)
    end

    it("to text is found, whether the row is old or new, and the mirror is repaired", function()
        local app, db = new_app("CREATE TABLE t (id TEXT PRIMARY KEY, v TEXT); INSERT INTO t VALUES ('a', 'old')")
        local entries = fixture.manifest({ capture = "triggers" })
        table.insert(entries, { name = "replica", kind = "db.sql.sqlite", file = "replica.db" })
        table.insert(entries, {
            name = "mirror", kind = "cdc.sink", from = "app:changes", use = "sql", snapshot = true,
            config = { db = "app:replica" }, capabilities = { "cdc:subscribe:*", "db:app:replica" },
        })
        app:manifest(entries)
        app:start_host()
        local replica = app:sqlite("replica.db")
        local function await_replica(rows)
            wait.eventually(function() return replica:sql("SELECT v FROM t ORDER BY id") == rows end, rows)
        end
        await_replica("old")
        python(db, "write('t', 1, 'O')")
        await_replica("Old")
        python(db, [[db.execute("INSERT INTO t VALUES ('b', 'new')"); write('t', 2, 'N')]])
        await_replica("Old\nNew")
    end)

    it("is found behind migrations and VACUUM that ran while the host was down", function()
        local app, db = new_app("CREATE TABLE t (id TEXT PRIMARY KEY, gone BLOB, v BLOB);"
            .. "INSERT INTO t VALUES ('a', x'61', x'61')")
        local cursor = summed(app)
        python(db, "write('t', 1, 'b')")
        db:sql("ALTER TABLE t DROP gone; ALTER TABLE t RENAME TO u; VACUUM")
        assert.same({ "schema u<t (id v -gone) same", "schema u (id v) unknown" },
            watch_schema(app, cursor):wait_lines(2))
    end)

    it("to a masked value is of no concern, until the mask is taken off", function()
        local app, db = new_app([[CREATE TABLE t (id INTEGER PRIMARY KEY, v BLOB); CREATE TABLE u (v BLOB);
            INSERT INTO t VALUES (1, x'61'); INSERT INTO u VALUES (x'61')]])
        summed(app)
        app:manifest(fixture.manifest({ capture = "triggers", mask = { ["main.t"] = { "v" } } }))
        local cursor = fixture.cursor(app)
        python(db, "write('t', 1, 'b'); write('u', 1, 'b'); db.execute('INSERT INTO t VALUES (2, randomblob(9))')")
        watch_schema(app, cursor):wait_for("u (v) unknown"):stop()

        app:manifest(fixture.manifest({ capture = "triggers" }))
        summed(app)
        python(db, "write('t', 1, 'c')")
        local watcher = watch_schema(app, cursor)
        assert.same({ "schema u (v) unknown", "schema t (id v) rewritten", "schema t (id v) unknown" },
            watcher:wait_lines(3))
    end)
end)

-- The largest table, in which a real write shows that the host has compared the others as well.
local CANARY = "CREATE TABLE canary (v BLOB); INSERT INTO canary SELECT x'00' FROM generate_series(1, 60000);"

-- Writes to the canary, and returns the other tables that were reported for their BLOBs since `cursor`.
local function false_alarms(app, db, cursor, round)
    python(db, ("write('canary', 1, chr(%d))"):format(round))
    return fixture.run(app, [[
        local changes, canaries = open({ after = arg[1], ops = { "schema" } }), 0
        for change in changes.receive, changes do
            assert(change.op == "schema", change.error)
            if change.table == "canary" then
                canaries = canaries + 1
            elseif tostring(change.reason):find("BLOB") then
                print(change.table)
            end
            if canaries == tonumber(arg[2]) then
                return
            end
        end
    ]], { args = { cursor, tostring(round) } })
end

describe("with a rollback journal, the comparison", function()
    -- The row takes far longer to read than the host's other reads. The writer goes for it as soon as the host has
    -- begun on it, which it sees from the bytes that the host has read, and has no busy timeout.
    local WRITER = [[
import sqlite3, sys
def bytes_read():
    return int(open("/proc/%s/io" % sys.argv[2]).readline().split()[1])
db = sqlite3.connect(sys.argv[1], timeout=30, isolation_level=None)
db.execute("INSERT INTO marks DEFAULT VALUES")
db.execute("PRAGMA busy_timeout = 0")
start = bytes_read()
while bytes_read() < start + 5e6:
    pass
db.execute("BEGIN EXCLUSIVE")
db.execute("INSERT INTO t VALUES (?)", ["text"])
db.execute("COMMIT")]]

    -- Under a sanitizer, that row uses up a minute of the comparison's share of the CPU.
    it("lets a writer commit in the middle of its read, and raises no false alarm #release", function()
        local app, db = new_app(CANARY .. "CREATE TABLE t (v); INSERT INTO t VALUES (zeroblob(1e8))", "delete")
        local watcher = watch_schema(app, summed(app))
        process.run({ vendor.python("python"), "-c", WRITER, db.path, tostring(watcher.pid) }):succeed()
        python(db, "write('canary', 1, 'a')")
        assert.same({ "schema canary (v) unknown" }, watcher:wait_lines(1))
    end)
end)

describe("the comparison of BLOBs raises no false alarm", function()
    -- Each takes several reads, so that writes fall before, within and after the one at hand.
    local ROWS = 30000
    local LARGE = {
        by_id = "(k INTEGER PRIMARY KEY, v BLOB, secret, u UNIQUE)",
        by_name = "(k TEXT COLLATE NOCASE PRIMARY KEY, v, secret, u UNIQUE)",
        no_key = "(k, v BLOB, secret, u UNIQUE)",
    }

    local function large_change(rng)
        local sql = rng:pick({
            "REPLACE INTO $table (k, v, secret, u) VALUES (?, randomblob(9), randomblob(9), ?)",
            "REPLACE INTO $table (v, u) VALUES (zeroblob(9), ?)",
            "UPDATE $table SET v = $value, secret = $value WHERE u = ?",
            "UPDATE OR REPLACE $table SET k = ?, u = ? WHERE u = ?",
            "UPDATE OR REPLACE $table SET rowid = ? WHERE u = ?",
            "DELETE FROM $table WHERE u = ?",
        })
        local words = {
            table = rng:pick({ "by_id", "by_name", "no_key" }), value = rng:pick({ "randomblob(5)", "'text'", "NULL" }),
        }
        return (sql:gsub("%$(%l+)", words):gsub("%?", function() return rng:int(-10, ROWS + 1000) end))
    end

    local function migration(rng, round)
        return rng:pick({
            "VACUUM", workload.migration(rng), ("ALTER TABLE no_key ADD w%d BLOB"):format(round),
            ("ALTER TABLE by_name ADD w%d DEFAULT x'61'"):format(round),
            "ALTER TABLE by_id ADD brief BLOB; ALTER TABLE by_id DROP brief",
        })
    end

    -- Many of the workload's statements fail, as they are meant to, so this shell does not bail.
    local function start_writer(rng, db, round)
        local lines = { "PRAGMA synchronous = OFF" }
        for i = 1, 1200 do
            lines[#lines + 1] = i % 8 == 0 and table.concat(workload.transaction(rng), ";\n") or large_change(rng)
        end
        lines[#lines + 1] = migration(rng, round)
        return process.start({ "sqlite3", "-init", "/dev/null", "-batch", "-cmd", ".timeout 30000", db.path },
            { input = table.concat(lines, ";\n") .. ";" })
    end

    local function check(mode, rounds)
        local rng, schema = random.new(), CANARY .. workload.schema(true)
        for name, columns in pairs(LARGE) do
            schema = schema .. ("CREATE TABLE %s %s; INSERT INTO %s SELECT value, randomblob(9), x'61', value "
                .. "FROM generate_series(1, %d);"):format(name, columns, name, ROWS)
        end
        local app, db = new_app(schema, mode, { mask = { ["main.by_name"] = { "secret" } } })
        local cursor = summed(app)
        for round = 1, rounds do
            local writer, host = start_writer(rng, db, round), app:start_host()
            writer:wait()
            host:kill()
            assert.same({}, false_alarms(app, db, cursor, round))
        end
    end

    for _, mode in ipairs({ "wal", "delete" }) do
        it("under random writes, migrations and kills, in mode " .. mode, function() check(mode, 3) end)
        it("under random writes, migrations and kills, in mode " .. mode .. " #soak", function() check(mode, 60) end)
    end

    it("while VACUUM renumbers the rows of a table that is being read", function()
        local app, db = new_app(CANARY .. large_table("(k, v BLOB)", "randomblob(4)"))
        local cursor = summed(app)
        local host = app:start_host()
        local application = start_repeating(db, "DELETE FROM t WHERE rowid = 1; VACUUM")
        application:wait_lines(10)
        application:kill()
        host:stop():succeed()
        assert.same({}, false_alarms(app, db, cursor, 1))
    end)

    it("after restarts, whichever tables and columns have gained or lost their BLOBs", function()
        local app, db = new_app(CANARY .. "CREATE TABLE t (a, b); CREATE TABLE u (a, b); CREATE TABLE w (a, b)")
        local cursor = summed(app)
        for round, sql in ipairs({
            "INSERT INTO u VALUES (x'01', 1); INSERT INTO t VALUES (x'02', 1); UPDATE t SET a = x'03'",
            "UPDATE t SET b = x'04'; INSERT INTO w VALUES (1, x'05'); UPDATE u SET a = x'06'",
            "UPDATE t SET a = NULL; DELETE FROM u; UPDATE w SET b = x'07'",
        }) do
            db:sql(sql)
            fixture.cursor(app)
            assert.same({}, false_alarms(app, db, cursor, round))
        end
    end)

    it("after a kill in the middle of a backlog #faults", function()
        local app, db = new_app(CANARY .. "CREATE TABLE t (id INTEGER PRIMARY KEY, v BLOB)")
        local cursor = summed(app)
        db:sql("INSERT INTO t SELECT value, randomblob(3000) FROM generate_series(1, 2000)")
        app:start({ "run" }, { fault = "journal_after_commit:kill:2" }):wait()
        assert.same({}, false_alarms(app, db, cursor, 1))
    end)
end)
