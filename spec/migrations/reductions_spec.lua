-- Short histories that once left a copy wrong or stuck, most of them cut down from a random run.
local postgres = require("spec.support.postgres")
local projections = require("spec.projection.fixture")
local rigs = require("spec.migrations.rig")

local PARTITIONED = [[
    CREATE TABLE t1 (c1 int PRIMARY KEY, c2 int) PARTITION BY RANGE (c1)
    CREATE TABLE t2 PARTITION OF t1 FOR VALUES FROM (0) TO (10)
    CREATE TABLE t3 PARTITION OF t1 FOR VALUES FROM (10) TO (20)
    INSERT INTO t1 VALUES (1, 1), (11, 11)
]]

local PLAIN = [[
    CREATE TABLE t1 (c1 int PRIMARY KEY, c2 int)
    INSERT INTO t1 VALUES (1, 1), (2, 2)
]]

-- The copies are filled after `before`, and `unseen` runs while the host is down.
local function follows(name, setup, before, unseen)
    it(name, function()
        rigs.new(setup):replay(before .. "\n-- start\n-- check\n-- stop\n" .. unseen .. "\n-- start\n-- check")
    end)
end

describe("the copies end equal when", function()
    follows("a partition is truncated, and a column with a default is added", "schema", PARTITIONED, [[
        TRUNCATE t2
        ALTER TABLE t1 ADD c3 int DEFAULT 7
    ]])

    follows("a partition is truncated, and a column is converted", "schema", PARTITIONED, [[
        TRUNCATE t2
        ALTER TABLE t1 ALTER c2 TYPE text
    ]])

    follows("a table is made again with a key on a column whose old values are too long for an index", "schema", [[
        CREATE TABLE t1 (c1 text, c2 int)
        ALTER TABLE t1 REPLICA IDENTITY FULL
        INSERT INTO t1 SELECT string_agg(md5(i::text), ''), 1 FROM generate_series(1, 200) i
    ]], [[
        DROP TABLE t1
        CREATE TABLE t1 (c1 text PRIMARY KEY, c2 int)
        INSERT INTO t1 VALUES ('a', 2)
    ]])

    follows("a new partition is filled, detached, thinned and attached again", "schema", PARTITIONED, [[
        CREATE TABLE t4 PARTITION OF t1 FOR VALUES FROM (20) TO (30)
        INSERT INTO t1 VALUES (21, 21), (22, 22)
        ALTER TABLE t1 DETACH PARTITION t4
        DELETE FROM t4 WHERE c1 = 21
        ALTER TABLE t1 ATTACH PARTITION t4 FOR VALUES FROM (20) TO (30)
    ]])

    it("a table that lost its key comes back under another name", function()
        rigs.new("schema"):replay(PLAIN .. [[
            -- start
            -- check
            ALTER TABLE t1 DROP CONSTRAINT t1_pkey
            SELECT pg_sleep(3)
            ALTER TABLE t1 RENAME TO t2
            ALTER TABLE t2 ADD PRIMARY KEY (c1)
            -- check
        ]])
    end)

    follows("a table is altered, written and dropped", "schema", PLAIN, [[
        ALTER TABLE t1 ADD c3 int
        INSERT INTO t1 VALUES (3, 3, 3)
        DROP TABLE t1
    ]])

    follows("a column holds NULL before it becomes the key", "schema", PLAIN, [[
        ALTER TABLE t1 REPLICA IDENTITY FULL, DROP CONSTRAINT t1_pkey
        UPDATE t1 SET c2 = NULL
        UPDATE t1 SET c2 = c1 + 10
        ALTER TABLE t1 ADD PRIMARY KEY (c2)
    ]])

    follows("a table is made again without its key", "triggers", "CREATE TABLE t1 (c1 TEXT NOT NULL PRIMARY KEY)", [[
        DROP TABLE t1
        CREATE TABLE t1 (c1 INT, c2 TEXT)
        INSERT INTO t1 VALUES (NULL, 'a')
    ]])

    follows("a table comes back into the publication under another name", "publication",
        PLAIN .. "ALTER PUBLICATION listed ADD TABLE t1", [[
        ALTER TABLE t1 RENAME TO t2
        ALTER PUBLICATION listed DROP TABLE t2
        -- start
        -- pause
        -- pause
        -- stop
        DELETE FROM t2 WHERE c1 = 1
        ALTER PUBLICATION listed ADD TABLE t2
    ]])
end)

-- After a migration of its routing column, a projection's old targets fail for good, and only a rebuild clears them.
it("a retry that is under way does not bring back a failure that a rebuild has forgotten", function()
    local points = projections.scripted({ recompute = [[
        assert(db:query("SELECT pg_advisory_xact_lock($1)", { user }))
        assert(not user, "invalid")]] })
    local rig = projections.new("postgres", { projections = { points = points } })
    local failures = "SELECT count(*) FROM moontail_projection_failures"
    local gate = rig:start_filled().db:session()
    rig.db:sql("BEGIN; INSERT INTO ledger VALUES (1, 7, 1); DELETE FROM ledger; COMMIT")
    rig:await(failures, "1")
    gate:sql("SELECT pg_advisory_lock(7)")
    rig:await("SELECT count(*) FROM pg_locks WHERE locktype = 'advisory' AND NOT granted", "1")
    rig:command("rebuild"):succeed()
    gate:close()
    -- Retries follow one another, so the first has ended once another target has been retried.
    rig.db:sql("INSERT INTO ledger VALUES (2, 8, 1)")
    rig:await(failures .. " WHERE item = '8' AND attempts > 1", "1")
    assert.equal("1", rig.db:sql(failures))
end)

-- Postgres 14 decides once for each connection whether a table's changes are sent, and under which name.
it("on Postgres 14, a partition that was written before it was attached is followed #conda", function()
    rigs.new("publication", { server = postgres.start({ version = 14 }) }):replay(PARTITIONED .. [[
        ALTER PUBLICATION listed ADD TABLE t1
        -- start
        -- check
        CREATE TABLE t4 (LIKE t1 INCLUDING ALL)
        INSERT INTO t4 VALUES (21, 1)
        ALTER TABLE t1 ATTACH PARTITION t4 FOR VALUES FROM (20) TO (30)
        UPDATE t1 SET c2 = 2
        -- check
        UPDATE t1 SET c2 = 3
        -- check
        ALTER TABLE t1 DETACH PARTITION t4
        ALTER TABLE t4 RENAME TO mat_detached
        -- check
        INSERT INTO mat_detached VALUES (22, 4)
        UPDATE t1 SET c2 = 4
        -- check
    ]])
end)
