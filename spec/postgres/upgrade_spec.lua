-- The journal is a dump of one that 0.1.0 filled from these tables: a row for each, and then the drop of `gone`. Its
-- state names a server, so the spec writes that one row as 0.1.0 would have for the server at hand.
local files = require("spec.support.files")
local fixture = require("spec.postgres.fixture")
local postgres = require("spec.support.postgres")
local process = require("spec.support.process")

local SCHEMA = fixture.MARK .. [[CREATE TABLE t (id int PRIMARY KEY, v text); CREATE TABLE late (id int PRIMARY KEY);
    CREATE TABLE parted (id int PRIMARY KEY) PARTITION BY RANGE (id);
    CREATE TABLE low PARTITION OF parted FOR VALUES FROM (0) TO (10);
    CREATE PUBLICATION p FOR ALL TABLES WITH (publish_via_partition_root);
    INSERT INTO t VALUES (1, 'a'); INSERT INTO late VALUES (3); INSERT INTO parted VALUES (4);
    -- The dump's positions are in the first two segments of the WAL.
    SELECT pg_switch_wal()]]

local NOTE = [[SELECT format('%s 1 %s 0 344844741 0 %s 0 %s', system_identifier, (SELECT oid FROM pg_publication),
    (SELECT confirmed_flush_lsn - '0/0' FROM pg_replication_slots), (
        SELECT json_strip_nulls(json_agg(member ORDER BY root)) FROM (
            SELECT root::regclass::oid AS root, 'public' AS schema, root AS "table", leaf::regclass::oid AS leaf,
                CASE WHEN leaf <> root THEN 'public.' || leaf END AS partition,
                CASE WHEN leaf <> root THEN pg_relation_filenode(leaf::regclass) END AS file
            FROM (VALUES ('mark', 'mark'), ('t', 't'), ('late', 'late'), ('parted', 'low')) names(root, leaf)) member))
    FROM pg_control_system()]]

-- The journal's identity, its last sequence and that event's time.
local HEAD = "\x98\xec\xf9\xc6\x0e\x05\xd2\xc2\xb5\xab\xc7\x86\xb2\x06"

local function varint(number)
    return number < 128 and string.char(number) or string.char(number & 127 | 128) .. varint(number >> 7)
end

local function stopped_at_0_1_0()
    local db = postgres.database()
    db:sql(SCHEMA)
    db:sql("SELECT pg_logical_emit_message(true, 'spec', ''); SELECT pg_switch_wal()")
    local position = db:value("SELECT lsn - '0/0' FROM pg_create_logical_replication_slot('test', 'pgoutput')")
    local note = db:value(NOTE)
    local plain = HEAD .. varint(position) .. varint(#note) .. note .. "\0\0\0"
    local state = process.output({ "zstd", "-c" }, { input = plain })
    local pg = fixture.new(db, { publication = "p", tables = false, status_interval = "20ms" })
    pg.app:write(".moontail/journals/.keep", "")
    pg.app:sqlite(".moontail/journals/app:pg.db"):sql(
        files.read(files.root .. "/spec/cdc/stored/0.1.0/postgres/journal.sql")
        .. ("INSERT INTO state VALUES (1, X'%s');"):format(state:gsub(".", function(byte)
            return ("%02x"):format(byte:byte())
        end)))
    return pg, db
end

describe("the first start on a journal of 0.1.0", function()
    local STORED = { "insert 1", "insert 2", "insert 3", "insert 4", "dropped gone" }

    local function news(pg)
        local lines = fixture.summary(pg:start():events())
        assert.same(STORED, { table.unpack(lines, 1, #STORED) })
        return { table.unpack(lines, #STORED + 1) }
    end

    it("misses no change, and announces no drop from before it, but any later one", function()
        local pg, db = stopped_at_0_1_0()
        db:sql([[INSERT INTO t VALUES (5); INSERT INTO late VALUES (6); DROP TABLE late; DELETE FROM t WHERE id = 1;
            INSERT INTO parted VALUES (7)]])
        assert.same({ "insert 5", "insert 6", "delete 1", "insert 7" }, news(pg))
        pg:stop()
        db:sql("DROP TABLE t")
        assert.same({ "dropped t" }, fixture.summary(pg:start():events()))
    end)

    it("tells of the migrations that ran since 0.1.0 stopped", function()
        local pg, db = stopped_at_0_1_0()
        db:sql([[ALTER TABLE t ADD a int DEFAULT 1; DROP TABLE late; TRUNCATE low;
            CREATE TABLE new (id int PRIMARY KEY); INSERT INTO new VALUES (8)]])
        assert.same({ "added new", "insert 8", "rewritten t", "removed parted" }, news(pg))
    end)
end)
