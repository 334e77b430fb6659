local mirror = require("spec.sql.mirror")
local wait = require("spec.support.wait")

local T = "CREATE TABLE t (id int PRIMARY KEY, v int); INSERT INTO t VALUES (1, 1);"

local function await_error(rig, pattern)
    wait.passes(function() assert.matches(pattern, rig.app:subscription("ext:mirror").error) end)
end

describe("a mirror into its source's own database", function()
    local function start(schema, options)
        options.sink = { config = { db = "app:source", schema = schema } }
        options.sink.capabilities = { "cdc:subscribe:*", "db:app:source" }
        local rig = mirror.new("postgres", "sqlite", options)
        rig.replica = rig.source
        return rig:start()
    end

    it("fills a schema that is not captured", function()
        local rig = start("copy", { sql = T, tables = { "public.*" } })
        rig.source:sql("INSERT INTO t VALUES (2, 2)")
        rig:await("SELECT sum(v) FROM copy.t", "3")
        rig:await_idle():assert_no_failure()
    end)

    it("never writes a table onto itself", function()
        local rig = start(nil, { sql = T, tables = { "public.*" } })
        await_error(rig, "public%.t is captured.*config%.schema")
        assert.equal("0", rig.source:sql("SELECT n_tup_upd FROM pg_stat_user_tables WHERE relname = 't'"))
    end)

    it("makes no copy of a copy", function()
        local rig = start("copy", { sql = T .. "CREATE SCHEMA copy", tables = { "public.*", "copy.*" } })
        await_error(rig, "copy%.%S+ is captured")
        assert.equal("", rig.source:sql("SELECT tablename FROM pg_tables WHERE tablename LIKE 't\\_%'"))
    end)
end)

describe("a mirror that a constraint of the replica blocks", function()
    it("says to drop one that the source has dropped", function()
        local rig = mirror.new("postgres", "postgres", { sql = T })
        rig.replica:sql("CREATE TABLE t (id int PRIMARY KEY, v int CONSTRAINT positive CHECK (v > 0))")
        rig:start_live().source:sql("UPDATE t SET v = -1")
        await_error(rig, "no longer has positive, drop it in the replica")
        rig.replica:sql("ALTER TABLE t DROP CONSTRAINT positive")
        rig:await_equal()
    end)
end)

describe("a mirror", function()
    it("gets its rows back when another sink's source truncates the table that both fill", function()
        local rig = mirror.new("postgres", "postgres", { sql = T }):start_live()
        local other = mirror.new("postgres", "postgres", {
            sql = "CREATE TABLE t (id int PRIMARY KEY, v int); INSERT INTO t VALUES (8, 8)",
            sink = { name = "other" },
            replica_url = function() return rig.replica.url end,
        }):start_live()
        other.source:sql("BEGIN; TRUNCATE t; INSERT INTO t VALUES (9, 9); COMMIT")
        rig:await("SELECT id FROM t ORDER BY id", "1\n9")
    end)

    for _, name in ipairs({ "public.*", "public.t" }) do
        it("is not healthy while a table of " .. name .. " has lost its key", function()
            local sql = T .. "CREATE TABLE u (id int PRIMARY KEY)"
            local rig = mirror.new("postgres", "sqlite", { sql = sql, tables = { name, "public.u" } }):start_live()
            local function needs() return rig.app:subscription("ext:mirror").needs_backfill end
            rig.source:sql("ALTER TABLE t DROP CONSTRAINT t_pkey")
            rig.host:wait_for("gets no more changes of public.t")
            rig.source:sql("UPDATE t SET v = 2")
            assert.equal("public.t", needs()[1].table)
            local verified = rig.app:run({ "verify", "mirror" })
            assert.equal(1, verified.code)
            assert.matches("no longer captured", verified.stderr)

            rig.source:sql("ALTER TABLE t ADD PRIMARY KEY (id)")
            rig:await_equal():await_idle()
            assert.same({}, needs())
        end)
    end
end)
