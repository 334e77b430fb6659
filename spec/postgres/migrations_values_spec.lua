local migrations = require("spec.postgres.migrations")

local follows = migrations.follows
local PLAIN = migrations.PLAIN

describe("schema events", function()
    follows("are not made for upkeep", PLAIN .. "; CREATE TABLE small (id int PRIMARY KEY)", {
        { "VACUUM FULL t, small" },
        { "CLUSTER t USING t_pkey; CREATE INDEX ON t (v); GRANT SELECT ON t TO PUBLIC; ANALYZE" },
        { "TRUNCATE t", "truncate t" },
        { "ALTER TABLE t ADD d int DEFAULT 1; ALTER TABLE t ADD long text", "rewritten t" },
        { "VACUUM FULL t" },
    })

    follows("tell of values that were rewritten", PLAIN, {
        { "ALTER TABLE t ALTER v TYPE int USING v * 100", "rewritten t" },
        { "ALTER TABLE t ALTER note TYPE varchar(5) USING lower(note)", "rewritten t" },
        { "SET TimeZone = 'UTC'; ALTER TABLE t ALTER at TYPE timestamptz", "rewritten t" },
        { "ALTER TABLE t ADD a int DEFAULT 1; ALTER TABLE t ALTER a DROP DEFAULT", "rewritten t" },
        { "ALTER TABLE t ADD b float8 DEFAULT random()", "rewritten t" },
        { "ALTER TABLE t ALTER v TYPE text; INSERT INTO t VALUES (2)", "rewritten t", "insert 2" },
    })
end)
