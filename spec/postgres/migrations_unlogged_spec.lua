local migrations = require("spec.postgres.migrations")

local follows = migrations.follows
local PLAIN = migrations.PLAIN
local PARTITIONED = migrations.PARTITIONED

local ALL = { publication = "p", tables = false }
local PUBLISH = ";CREATE PUBLICATION p FOR ALL TABLES WITH (publish_via_partition_root)"

local function unlogged(name, sql)
    return ("ALTER TABLE %s SET UNLOGGED; %s; ALTER TABLE %s SET LOGGED"):format(name, sql, name)
end

describe("schema events", function()
    follows("tell of a table without TOAST that was unlogged", "CREATE TABLE t (id int PRIMARY KEY)" .. PUBLISH, {
        { unlogged("t", "INSERT INTO t VALUES (1)"), "unknown t" },
        { "TRUNCATE t; INSERT INTO t VALUES (2)", "truncate t", "insert 2" },
        { "TRUNCATE t;" .. unlogged("t", "INSERT INTO t VALUES (3)"), "truncate t", "unknown t" },
    }, ALL)

    follows("tell of a table that was unlogged and also altered", PLAIN .. "; ALTER TABLE t ADD long text" .. PUBLISH, {
        { "VACUUM FULL t" },
        { unlogged("t", "INSERT INTO t VALUES (2)") .. "; ALTER TABLE t DROP at", "unknown t" },
        { unlogged("t", "DELETE FROM t") .. "; ALTER TABLE t ALTER v TYPE bigint", "rewritten t" },
    }, ALL)

    follows("tell of a partition that was empty or new, and was filled while unlogged", PARTITIONED
        .. ";CREATE TABLE next PARTITION OF t FOR VALUES FROM (30) TO (40)", {
        { unlogged("next", "SELECT") },
        { unlogged("next", "INSERT INTO t VALUES (31)"), "added t" },
        { "CREATE UNLOGGED TABLE last PARTITION OF t FOR VALUES FROM (40) TO (50); INSERT INTO t VALUES (41);"
            .. "ALTER TABLE last SET LOGGED", "added t" },
    }, { tables = { "t", "mark" } })
end)
