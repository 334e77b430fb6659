local fixture = require("spec.postgres.fixture")
local migrations = require("spec.postgres.migrations")
local postgres = require("spec.support.postgres")
local projections = require("spec.projection.fixture")

local capture = migrations.capture
local follows = migrations.follows
local PLAIN = migrations.PLAIN
local summary = fixture.summary

describe("schema events", function()
    follows("tell of a time outside the publication", PLAIN .. [[;CREATE TABLE u (id int PRIMARY KEY);
        CREATE TABLE b (id int PRIMARY KEY); CREATE PUBLICATION p FOR TABLE t, u, mark]], {
        { "ALTER PUBLICATION p DROP TABLE t; DELETE FROM t; ALTER PUBLICATION p ADD TABLE t", "unknown t" },
        { "INSERT INTO b VALUES (1); ALTER PUBLICATION p ADD TABLE b", "added b" },
        { "ALTER PUBLICATION p DROP TABLE b", "uncaptured b" },
        { "CREATE TABLE c (id int PRIMARY KEY); ALTER PUBLICATION p ADD TABLE c; INSERT INTO c VALUES (1)",
            "added c", "insert 1" },
        { "DROP TABLE c; CREATE TABLE c (id int PRIMARY KEY); ALTER PUBLICATION p ADD TABLE c", "unknown c" },
        { "ALTER PUBLICATION p SET (publish = 'insert'); ALTER PUBLICATION p SET (publish = 'insert, update, delete')",
            "unknown t", "unknown u", "unknown c" },
        { "INSERT INTO u VALUES (1); TRUNCATE u", "insert 1", "removed u" },
    }, { publication = "p", tables = false })

    it("tell of a passing filter, column list or schema in the publication", function()
        local db = postgres.database()
        db:sql(PLAIN .. ";" .. fixture.MARK .. "CREATE SCHEMA other; CREATE PUBLICATION p FOR TABLE t, mark")
        local pg = fixture.new(db, { publication = "p", tables = false, status_interval = "20ms" }):start()
        local steps = db.server.version < 15 and { "ALTER PUBLICATION p SET TABLE mark" } or {
            "ALTER PUBLICATION p SET TABLE t WHERE (id > 5), mark",
            "ALTER PUBLICATION p SET TABLE t (id), mark",
        }
        for _, step in ipairs(steps) do
            db:sql(("BEGIN; %s; ALTER PUBLICATION p SET TABLE t, mark; COMMIT"):format(step))
            assert.same({ "unknown t" }, summary(pg:events()), step)
        end
        if db.server.version >= 15 then
            db:sql("ALTER PUBLICATION p ADD TABLES IN SCHEMA public")
            assert.same({}, summary(pg:events()))
            db:sql("ALTER PUBLICATION p DROP TABLE t")
            assert.same({}, summary(pg:events()))
            db:sql("BEGIN; ALTER TABLE t SET SCHEMA other; ALTER TABLE other.t SET SCHEMA public; COMMIT")
            assert.same({ "unknown t" }, summary(pg:events()))
        end
    end)

    it("wait for a transaction that wrote to a table before it was published", function()
        local pg, db = capture("CREATE TABLE t (id int PRIMARY KEY)", { tables = { "mark" } })
        local writer = db:session()
        writer:sql("BEGIN; INSERT INTO t VALUES (1)")
        pg:configure({ tables = { "mark", "t" } })
        pg.app:run({ "reload" }):succeed()
        pg:await("running")
        assert.same({ "added t" }, summary(pg:events()))
        writer:sql("COMMIT")
        assert.same({ "unknown t" }, summary(pg:events()))
    end)
end)

describe("a projection", function()
    it("is refused, with the fix, a publication that leaves out operations", function()
        local rig = projections.new("postgres", { source = { publication = "p" } })
        rig.db:sql("CREATE PUBLICATION p FOR ALL TABLES WITH (publish = 'insert, update')")
        local problem = 'does not send deletes. Run ALTER PUBLICATION "p" SET'
        local check = rig.app:run({ "check" })
        assert.equal(1, check.code)
        assert.matches(problem, check.stdout, 1, true)
        rig.app:start_host():wait_for(problem)
    end)
end)
