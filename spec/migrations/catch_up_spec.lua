-- While a source catches up, the journal is flushed in the background. A table that joins then is looked up in it.
local rigs = require("spec.migrations.rig")
local wait = require("spec.support.wait")

it("tables that join while the source catches up leave the journal sound", function()
    local rig = rigs.new("publication")
    rig.app:manifest({ { name = "changes", kind = "db.cdc.postgres", url = rig.source.url, publication = "listed" } })
    rig:replay("CREATE TABLE t0 (c1 int PRIMARY KEY)\nALTER PUBLICATION listed ADD TABLE t0\n-- start\n-- stop")
    for i = 1, 300 do
        rig:play((([[CREATE TABLE t# (c1 int PRIMARY KEY, c2 text); ALTER PUBLICATION listed ADD TABLE t#;
            INSERT INTO t# SELECT i, md5(i::text) FROM generate_series(1, 200) AS i]]):gsub("#", i)))
    end
    for _, ending in ipairs({ "-- kill", "-- stop" }) do
        rig:play("-- start")
        local written = rig:ask("SELECT pg_current_wal_lsn()")
        wait.eventually(function()
            return rig:ask(("SELECT confirmed_flush_lsn >= '%s' FROM pg_replication_slots"):format(written)) == "t"
        end)
        assert.equal("running", rig.app:entry("app:changes").state)
        rig:play(ending)
    end
    assert.equal("ok", rig.app:sqlite(".moontail/journals/app:changes.db"):sql("PRAGMA integrity_check"))
end)
