-- Dumps what build/moontail stores into the folder of its version, which must hold the manifests already. Run it
-- once for each release, from the root: lua5.4 spec/cdc/stored/record.lua
--
-- Every consumer has had rows 1 to 3, and a renamed column between them. The sink `picky` has set row 2 aside, the
-- pull subscription has acked row 1, and row 4 is still in the outbox. store.sql is the same state in Postgres.
-- origin.sql is the journal of a Postgres source, with one insert.
local cleanup = require("spec.support.cleanup")
local files = require("spec.support.files")
local postgres = require("spec.support.postgres")
local process = require("spec.support.process")
local project = require("spec.support.project")
local release = require("spec.cdc.stored.release")
local wait = require("spec.support.wait")

local version = process.output({ project.binary, "--version" }):match("%d[%d.]*")

local function save(name, text)
    files.write(release.path(version, name), text)
end

-- Trigger capture compares the schema's version, which a plain dump would lose.
local function dump_sqlite(db)
    return ("%s\nPRAGMA schema_version = %s;\n"):format(db:sql(".dump"), db:sql("PRAGMA schema_version"))
end

local function dump_postgres(db)
    local text = process.output({ db.server:program("pg_dump"), "--no-owner", "--inserts", db.url })
    return (text:gsub("\n\\%a*restrict [^\n]*", ""):gsub("\n%-%-[^\n]*", ""):gsub("\n\n+", "\n"):gsub("^%-%-\n", ""))
end

local function insert(site, id)
    site.app:sqlite("app.db"):sql(("INSERT INTO t VALUES (%d, 'red', x'00ff')"):format(id))
    wait.eventually(function() return site.replica:value("SELECT count(*) FROM t") == id end)
end

local function record_consumers()
    local site = release.new(version)
    local db = site.app:sqlite("app.db")
    db:sql("PRAGMA journal_mode = WAL; CREATE TABLE t (id INTEGER PRIMARY KEY, team TEXT, picture BLOB)")
    local host = site:start(2)
    local reader = site:request("POST", "cdc/subscriptions", { name = "reader", kind = "pull" })
    site:request("POST", "webhooks", { name = "hook", url = "https://example.com/hook", secret = "whsec-stored" })
    wait.passes(function() assert(site.replica:value("SELECT count(*) FROM t") == 0) end)
    insert(site, 1)
    local first = site:request("GET", "cdc/events?subscription=" .. reader.id)[1]
    site:request("POST", "cdc/subscriptions/" .. reader.id .. "/ack", { cursor = first.cursor })
    insert(site, 2)
    db:sql("ALTER TABLE t RENAME picture TO photo")
    wait.passes(function() site.replica:sql("SELECT photo FROM t") end)
    insert(site, 3)
    site:await_rows(3)
    wait.eventually(function() return site.app:subscription("ext:picky").dead_letters == 1 end)
    host:stop():succeed()
    db:sql("INSERT INTO t VALUES (4, 'red', NULL)")
    for name, file in pairs(release.DATABASES) do
        save(name, dump_sqlite(site.app:sqlite(file)))
    end
    save("replica.postgres.sql", dump_postgres(site.replica))

    local store = postgres.database()
    site:use_store(store)
    site.app:run({ "state", "copy" }, { env = site.env }):succeed()
    save("store.sql", dump_postgres(store))
end

local function record_origin()
    local site = release.new(version, "postgres.yaml")
    site.replica:sql("CREATE TABLE origin (id int PRIMARY KEY, price numeric(5, 2))")
    local host = site:start()
    wait.eventually(function() return site.app:entry("app:origin").state == "running" end)
    site.replica:sql("INSERT INTO origin VALUES (1, 9.90)")
    site.app:start({ "tail", "app:origin", "--since", "1h" }, { env = site.env }):wait_json(1)
    host:stop():succeed()
    save("origin.sql", dump_sqlite(site.app:sqlite("journals/app:origin.db")))
end

cleanup.scope(record_consumers)
cleanup.scope(record_origin)
cleanup.leave()
