local files = require("spec.support.files")
local project = require("spec.support.project")
local wait = require("spec.support.wait")

local function stored(name)
    return files.read(files.root .. "/spec/cdc/stored/0.1.0/mirror/" .. name)
end

describe("a replica that release 0.1.0 filled", function()
    local app, source, replica, host

    local function await(query, expected)
        wait.passes(function() assert.equal(expected, replica:sql(query)) end, query)
    end

    before_each(function()
        app = project.new(stored("moontail.yaml"), { ["journals/.keep"] = "" })
        source, replica = app:sqlite("app.db"), app:sqlite("replica.db")
        source:sql("PRAGMA journal_mode = WAL;" .. stored("app.sql"))
        replica:sql("PRAGMA journal_mode = WAL;" .. stored("replica.sql"))
        app:sqlite("state.db"):sql(stored("state.sql"))
        app:sqlite("journals/app:src.db"):sql(stored("journal.sql"))
    end)

    local function upgrade()
        host = app:start_host()
        await("SELECT count(*) FROM sqlite_schema WHERE name = 'moontail_mirror_log'", "0")
    end

    it("is taken over with no change lost or repeated, and no backfill", function()
        upgrade()
        await("SELECT n FROM log ORDER BY n", "1\n2\n3\n3\n4")
        assert.not_matches("backfill", host.stderr)
    end)

    it("loses what the source drops from now on, and not what it dropped before", function()
        upgrade()
        source:sql("ALTER TABLE t DROP COLUMN v; DROP TABLE log")
        await("SELECT * FROM t ORDER BY id", "1|b|c\n2|e|")
        await("SELECT count(*) FROM sqlite_schema WHERE name LIKE 'log%'", "0")
        source:sql("ALTER TABLE t ADD old TEXT")
        await("SELECT * FROM t ORDER BY id", "1|b|c|\n2|e||")
    end)

    it("is swept as the mirror's own", function()
        upgrade()
        source:sql([[BEGIN; CREATE TABLE n (id INTEGER PRIMARY KEY, v TEXT, w TEXT);
            INSERT INTO n SELECT * FROM t WHERE id = 2; DROP TABLE t; ALTER TABLE n RENAME TO t; COMMIT]])
        await("SELECT id FROM t", "2")
    end)

    it("is swept as the mirror's own when a gap's backfill is the first to touch it", function()
        for name in source:sql("SELECT name FROM sqlite_schema WHERE name GLOB '*moontail_outbox_*'"):gmatch("%S+") do
            source:sql("DELETE FROM t WHERE id = 1; DROP TABLE " .. name)
        end
        host = app:start_host()
        host:wait_for("gap")
        app:run({ "source", "reset", "app:src", "--yes" }):succeed()
        await("SELECT id FROM t", "2")
    end)
end)
