local fixture = require("spec.sink.fixture")
local postgres = require("spec.support.postgres")
local process = require("spec.support.process")
local wait = require("spec.support.wait")

local TABLE = "CREATE TABLE t (id int PRIMARY KEY, v text, last text); ALTER TABLE t ALTER v SET STORAGE EXTERNAL"
local DIGEST = "SELECT id, length(v), md5(v), last FROM t ORDER BY id"

-- Text that the journal can only halve, with characters that COPY and JSON escape.
local function value_of(megabytes, seed)
    return ([[repeat((SELECT string_agg(md5(%d || i::text), '') || E'\\\n"é\t' FROM generate_series(1, 31250) i), %d)]])
        :format(seed, megabytes)
end

local function assert_within(host, megabytes)
    local times = host:peak_memory() / (megabytes * 1e6)
    assert.is_true(times <= 3, ("%.2f times the value"):format(times))
end

for megabytes, tags in pairs({ [100] = "#release", [200] = "#soak #release" }) do
    local insert = ("INSERT INTO t VALUES (1, %s, 'after it')"):format(value_of(megabytes, 1))

    describe(("a value of %d MB takes at most three times its size %s"):format(megabytes, tags), function()
        it("on its way through jsonl, after a stop", function()
            local rig = fixture.new({
                sql = TABLE,
                entries = { { name = "out", kind = "fs.directory", directory = "out" } },
                sinks = { a = {
                    use = "jsonl",
                    config = { fs = "app:out", path = "changes.jsonl" },
                    capabilities = { "cdc:subscribe:*", "fs:app:out" },
                } },
            }):start():insert(0, 0)
            rig:await("a", { delivered = 1 })
            rig.host:stop():succeed()
            rig.db:sql(insert)
            rig:start():await("a", { delivered = 1 })
            rig:insert(2, 2):await("a", { delivered = 2 })
            assert_within(rig.host, megabytes)
            local written = [[sed -n 2p "$0" | cut -d '{' -f 3 | cut -d '}' -f 1 | md5sum]]
            assert.equal(rig.db:value([[SELECT md5(btrim(to_json(t)::text, '{}') || E'\n') FROM t WHERE id = 1]]),
                process.output({ "sh", "-c", written, rig.app:path("out/changes.jsonl") }):match("%x+"))
        end)

        it("on its way through sql: in the first copy, then in an update", function()
            local replica = postgres.database()
            replica:sql(TABLE)
            local rig = fixture.new({
                sql = TABLE .. ";" .. insert,
                entries = { { name = "replica", kind = "db.sql.postgres", url = replica.url } },
                sinks = { a = {
                    use = "sql",
                    snapshot = true,
                    config = { db = "app:replica" },
                    capabilities = { "cdc:subscribe:*", "db:app:replica" },
                } },
            }):start()
            rig.host:wait_for("is complete")
            assert.equal(rig.db:sql(DIGEST), replica:sql(DIGEST))
            assert_within(rig.host, megabytes)
            rig.db:sql(("UPDATE t SET v = %s, last = 'again'"):format(value_of(megabytes, 2)))
            wait.eventually(function() return replica:value("SELECT last FROM t") == "again" end, "the update")
            assert.equal(rig.db:sql(DIGEST), replica:sql(DIGEST))
            assert_within(rig.host, megabytes)
        end)
    end)
end
