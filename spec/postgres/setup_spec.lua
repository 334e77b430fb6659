local files = require("spec.support.files")
local fixture = require("spec.postgres.fixture")
local postgres = require("spec.support.postgres")
local process = require("spec.support.process")
local project = require("spec.support.project")

local SCHEMA = "CREATE TABLE t (id int PRIMARY KEY)"

-- Both `check` and a start must fail and give the fix.
local function explains(pg, fix)
    local checked, started = pg.app:run({ "check" }), pg.app:try_exec("")
    assert.same({ 1, 1 }, { checked.code, started.code })
    assert.matches(fix, checked.stdout)
    assert.matches(fix, started.stderr)
    return checked.stdout .. checked.stderr .. started.stderr
end

describe("a mistake in setting up Postgres gets its fix:", function()
    local server, db
    setup(function()
        server = postgres.start({
            hba = { "host all guarded 127.0.0.1/32 scram-sha-256" },
            settings = { max_replication_slots = 2 },
        })
        server:sql("CREATE ROLE guarded LOGIN REPLICATION PASSWORD 'right'; CREATE ROLE plain LOGIN")
    end)
    before_each(function()
        db = server:database()
        db:sql(SCHEMA)
        server:sql("SELECT pg_terminate_backend(active_pid, 5000) FROM pg_replication_slots;"
            .. "SELECT pg_drop_replication_slot(slot_name) FROM pg_replication_slots")
    end)

    it("wal_level", function()
        local other = postgres.start({ settings = { wal_level = "replica" } }):database()
        other:sql(SCHEMA)
        explains(fixture.new(other), "ALTER SYSTEM SET wal_level = logical")
    end)

    it("a wrong or missing password, which is never shown", function()
        local url = db:url_with({ user = "guarded", password = "hunter2" })
        assert.not_matches("hunter2", explains(fixture.new(db, { url = url }), "Check the user name and password"))
        explains(fixture.new(db, { url = db:url_with({ user = "guarded" }) }), "Set `password`")
    end)

    it("a password that breaks its URL", function()
        for _, password in ipairs({ "a@hunter2", "hunter2/x", "hunter2%zz" }) do
            local run = fixture.new(db, { url = db:url_with({ password = password }) }).app:try_exec("")
            assert.matches("percent%-encode", run.stderr)
            assert.not_matches("hunter2", run.stderr)
        end
    end)

    it("a role that may not replicate, or may not publish", function()
        explains(fixture.new(db, { url = db:url_with({ user = "plain" }) }), "ALTER ROLE ... REPLICATION")
        explains(fixture.new(db, { url = db:url_with({ user = "guarded", password = "right" }) }), "check %-%-sql")
    end)

    it("a missing database, table or publication", function()
        explains(fixture.new(db, { database = "absent" }), "Check the database's name")
        explains(fixture.new(db, { tables = { "public.absent" } }), "public.absent does not exist.*correct `tables`")
        explains(fixture.new(db, { publication = "absent" }), "CREATE PUBLICATION")
        db:sql("CREATE PUBLICATION empty")
        explains(fixture.new(db, { publication = "empty" }), "does not send public.t")
    end)

    it("a replica identity that is too narrow", function()
        db:sql("ALTER TABLE t REPLICA IDENTITY NOTHING")
        explains(fixture.new(db), "ALTER TABLE public.t REPLICA IDENTITY FULL")
    end)

    it("a slot that is in use, though not by the project's own host", function()
        local pg = fixture.new(db):start()
        pg.app:run({ "check" }):succeed()
        assert.matches("in use by Postgres process.*slot_name", fixture.new(db).app:run({ "check" }).stdout)
    end)

    it("another's slot, or no free one", function()
        server:sql([[SELECT pg_create_physical_replication_slot('a');
            SELECT pg_create_logical_replication_slot('b', 'pgoutput')]])
        explains(fixture.new(db), "raise max_replication_slots")
        local pg = fixture.new(db, { slot_name = "b" })
        explains(pg, "belongs to another database")
        pg.app:run({ "source", "drop", "app:pg", "--yes" })
        assert.equal("2", server:sql("SELECT count(*) FROM pg_replication_slots"))
    end)
end)

describe("a role that is no superuser", function()
    it("captures over TLS with SCRAM, once a DBA has run the script of `check --sql`", function()
        local folder = files.temporary_folder()
        process.output({ "openssl", "req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:prime256v1",
            "-nodes", "-keyout", "key", "-out", "crt", "-subj", "/CN=test", "-addext", "subjectAltName=IP:127.0.0.1",
        }, { cwd = folder })
        local db = postgres.start({
            settings = { ssl = "on" },
            files = { ["server.crt"] = files.read(folder .. "/crt"), ["server.key"] = files.read(folder .. "/key") },
            hba = { "hostssl all capture 127.0.0.1/32 scram-sha-256", "host all capture all reject" },
        }):database()
        db:sql([[CREATE SCHEMA shop; CREATE TABLE shop.t (id int PRIMARY KEY, pad text); INSERT INTO shop.t VALUES (1);
            CREATE ROLE capture LOGIN PASSWORD 'p@ss/word']])
        local pg = fixture.new(db, {
            url = false, host = db.host, port = db.port, database = db.name,
            username = "capture", password = "p@ss/word",
            options = { sslmode = "verify-full", sslrootcert = folder .. "/crt", channel_binding = "require" },
            tables = { "shop.t" },
        })
        db:sql(pg.app:run({ "check", "--sql" }).stdout)
        db:sql(pg.app:run({ "check", "--sql" }).stdout)
        pg.app:run({ "check" }):succeed()
        assert.equal("", db:sql("SELECT slot_name FROM pg_replication_slots"))
        local tail = pg:start():tail({ "--snapshot" })
        tail:wait_lines(1)
        db:sql("INSERT INTO shop.t VALUES (2, repeat('x', 300000))")
        assert.same({ "snapshot 1", "insert 2" }, fixture.summary(tail:wait_json(2)))
    end)

    it("gets its grants from an admin who is none either, as on RDS", function()
        local db = postgres.start():database()
        db:sql(([[CREATE ROLE admin LOGIN CREATEROLE; ALTER DATABASE %s OWNER TO admin; SET ROLE admin;
            CREATE TABLE t (id int PRIMARY KEY); ALTER TABLE t ENABLE ROW LEVEL SECURITY;
            CREATE ROLE "o'dd$$" LOGIN]]):format(db.name))
        local pg = fixture.new(db, { username = "o'dd$$" })
        local script = "SET SESSION AUTHORIZATION admin;" .. pg.app:run({ "check", "--sql" }).stdout
        local run = db:try(script):succeed()
        assert.matches([[Have a superuser run: ALTER ROLE "o'dd$$" WITH REPLICATION]], run.stderr, 1, true)
        assert.equal("t|t", db:sql([[SELECT has_table_privilege('o''dd$$', 't', 'SELECT'),
            EXISTS (SELECT FROM pg_publication_tables)]]))

        db:sql("CREATE ROLE rds_replication; GRANT rds_replication TO admin WITH ADMIN OPTION")
        script = "SET SESSION AUTHORIZATION admin;" .. pg.app:run({ "check", "--sql" }).stdout
        assert.not_matches("REPLICATION", db:try(script):succeed().stderr)
        assert.equal("t", db:sql("SELECT pg_has_role('o''dd$$', 'rds_replication', 'MEMBER')"))
    end)

    it("is told what is left to a DBA by `tail` of a URL, and by `source drop`", function()
        local db = postgres.database()
        db:sql("CREATE TABLE t (id int PRIMARY KEY); CREATE ROLE guest LOGIN")
        local url = db:url_with({ user = "guest" })
        local app = project.new({ { name = "pg", kind = "db.cdc.postgres", url = url, tables = { "t" } } })
        db:sql(app:run({ "check", "--sql" }).stdout)
        assert.matches("must own the tables", app:run({ "tail", url, "--tables", "t" }).stderr)
        app:exec("")
        assert.matches("DROP PUBLICATION moontail_app_pg", app:run({ "source", "drop", "pg", "--yes" }).stderr)
        assert.equal("", db:sql("SELECT slot_name FROM pg_replication_slots WHERE database = current_database()"))
    end)
end)
