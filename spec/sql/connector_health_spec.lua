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
    local function sharing_a_table()
        local rig = mirror.new("postgres", "postgres", { sql = T }):start_live()
        local other = mirror.new("postgres", "postgres", {
            sql = "CREATE TABLE t (id int PRIMARY KEY, v int); INSERT INTO t VALUES (8, 8)",
            sink = { name = "other" },
            replica_url = function() return rig.replica.url end,
        }):start_live()
        return rig, other
    end

    it("gets its rows back when another sink's source truncates the table that both fill", function()
        local rig, other = sharing_a_table()
        other.source:sql("BEGIN; TRUNCATE t; INSERT INTO t VALUES (9, 9); COMMIT")
        rig:await("SELECT id FROM t ORDER BY id", "1\n9")
    end)

    it("gets its rows back when another sink's backfill sweeps the table that both fill", function()
        local rig, other = sharing_a_table()
        rig.replica:sql("INSERT INTO t VALUES (5, 5)")
        other.app:run({ "subscription", "snapshot", "other", "--wait" }):succeed()
        rig:await("SELECT id FROM t ORDER BY id", "1\n8")
        assert.same({}, rig:await_idle().app:subscription("ext:mirror").needs_backfill)
    end)

    it("is not healthy while a table that it shares may have rows that its source has lost", function()
        local rig = sharing_a_table()
        local function needs() return rig.app:subscription("ext:mirror").needs_backfill end
        rig.source:sql(("ALTER PUBLICATION moontail_%s DROP TABLE t; DELETE FROM t"):format(rig.source.name))
        wait.passes(function() assert.matches("another sink also fills", needs()[1].reason) end)
        assert.equal("public.t", rig:await_idle() and needs()[1].table)
        rig:backfill():await("SELECT id FROM t", "8")
        assert.same({}, needs())
    end)

    it("notices that its copy was emptied, although rows came meanwhile", function()
        local rig = mirror.new("postgres", "postgres", { sql = T }):start_live()
        local function insert(first)
            rig.source:sql(("INSERT INTO t SELECT generate_series(%d, %d)"):format(first, first + 9))
            rig:await("SELECT max(id) FROM t")
        end
        insert(10)
        local session = rig.replica:session()
        session:sql("BEGIN; DELETE FROM t")
        insert(20)
        session:sql("COMMIT")
        rig:await_equal()
    end)

    it("keeps apart SQLite's keys 16 and '16' in Postgres, for as long as it has both kinds", function()
        local sql = "CREATE TABLE t (id PRIMARY KEY, v int); INSERT INTO t VALUES (16, 1)"
        local rig = mirror.new("sqlite", "postgres", { sql = sql, tables = { "t" } }):start_live()
        local rows = "SELECT id, v FROM t ORDER BY v"
        rig.source:sql("INSERT INTO t VALUES ('16', 2), ('a', 3); UPDATE t SET v = v + 1")
        rig:await(rows, "16|2\n16\u{241B}|3\na|4")
        rig.app:run({ "verify", "mirror" }):succeed()
        rig.source:sql("DELETE FROM t WHERE id = 16")
        rig:await(rows, "16|3\na|4")
        rig:assert_no_failure()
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
