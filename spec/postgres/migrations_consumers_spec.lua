local fixture = require("spec.postgres.fixture")
local json = require("spec.support.json")
local migrations = require("spec.postgres.migrations")
local postgres = require("spec.support.postgres")
local wait = require("spec.support.wait")

local capture = migrations.capture
local PLAIN = migrations.PLAIN
local PARTITIONED = migrations.PARTITIONED
local summary = fixture.summary

describe("a stream", function()
    it("gets schema events as Lua tables, if it asks", function()
        local pg, db = capture(PLAIN)
        pg:stop()
        local reader = pg.app:start_exec([[
            local events = require("cdc").stream("app:pg", { ops = { "schema" } }):channel()
            print("attached")
            local event = events:receive()
            print(event.op, event.rows, event.previous.columns[2].name, event.columns[2].name, event.after)]])
        reader:wait_for("attached")
        db:sql("INSERT INTO t VALUES (2); ALTER TABLE t RENAME v TO w")
        reader:wait_for("schema\tsame\tv\tw\tnil")
    end)

    it("that does not ask ends only where its own table's changes were missed", function()
        local pg, db = capture(PLAIN .. ";CREATE TABLE u (id int PRIMARY KEY)")
        local of_t, of_u = pg:tail({ "--tables", "t" }), pg:tail({ "--tables", "u" })
        db:sql("ALTER TABLE u ALTER id TYPE bigint; BEGIN; DROP TABLE t; CREATE TABLE t (id int PRIMARY KEY); COMMIT")
        assert.matches("has a gap here.*public.t: it was created again", of_t:wait().stderr)
        db:sql("INSERT INTO u VALUES (1)")
        assert.same({ "insert 1" }, summary(of_u:wait_json(1)))
    end)
end)

describe("a sink that backfills", function()
    local function start(schema, status_interval)
        local db = postgres.database()
        db:sql(schema)
        local pg = fixture.new(db, { status_interval = status_interval }, { {
            name = "copy", kind = "cdc.sink", from = "app:pg", source = "copy.lua", snapshot = true,
            capabilities = { "cdc:subscribe:*" },
        } })
        pg.app:write("copy.lua", [[return { sweeps = true, snapshot_end = function() print("swept") end,
            handler = function(rows) for _, row in ipairs(rows) do print("row " .. row.after.id .. ".") end end }]])
        return pg:start().host:wait_for("swept"), db, pg.app
    end

    local function rows_seen(host)
        local seen = {}
        for id in host.stdout:gmatch("row (%d+)") do
            seen[#seen + 1] = id
        end
        return seen
    end

    local ATTACH = "ALTER TABLE t ATTACH PARTITION top FOR VALUES FROM (20) TO (30)"

    it("gets only the rows of a partition that is attached", function()
        local host, db = start(PARTITIONED, "20ms")
        db:sql(ATTACH)
        assert.same({ "1", "11", "21" }, rows_seen(host:wait_for("row 21.")))
    end)

    local keyless = PARTITIONED:gsub(" PRIMARY KEY", "")
        .. (";ALTER TABLE t#;ALTER TABLE low#;ALTER TABLE high#;ALTER TABLE top#"):gsub("#", " REPLICA IDENTITY FULL")
    for name, schema in pairs({ ["with a key"] = PARTITIONED, ["without a key"] = keyless }) do
        it("gets no row of a partition that comes and goes between two checks, in a table " .. name, function()
            local host, db, app = start(schema, "1h")
            db:sql(ATTACH)
            app:run({ "subscription", "snapshot", "ext:copy" }):succeed()
            wait.passes(function()
                assert.matches("a new partition", json.encode(app:subscription("ext:copy")))
            end, "the backfill to wait")
            db:sql("ALTER TABLE t DETACH PARTITION top")
            assert.same({ "1", "11", "1", "11" }, rows_seen(host:wait_for("swept", 2)))
        end)
    end
end)

describe("a masked table", function()
    it("is captured on through changes to its other columns", function()
        local pg, db = capture(PLAIN, { mask = { t = { "note" } } })
        db:sql("BEGIN; ALTER TABLE t DROP v; ALTER TABLE t RENAME at TO seen; INSERT INTO t VALUES (2, 'x'); COMMIT")
        local events = pg:events()
        assert.same({ { "same t", "insert 2" }, "[masked]" }, { summary(events), events[2].after.note })
        pg:stop()
        db:sql("ALTER TABLE t ALTER seen TYPE date")
        assert.same({ "rewritten t" }, summary(pg:start():events()))
    end)
end)
