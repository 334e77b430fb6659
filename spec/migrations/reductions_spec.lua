-- Short histories that once left a copy wrong or stuck, most of them cut down from a random run.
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
