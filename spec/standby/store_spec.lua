local fixture = require("spec.standby.fixture")
local http = require("spec.support.http")
local json = require("spec.support.json")
local postgres = require("spec.support.postgres")
local process = require("spec.support.process")
local project = require("spec.support.project")
local tcp = require("spec.support.tcp")
local wait = require("spec.support.wait")

local function assert_refused(command, code, text)
    assert.equal(code, command.code, command:describe())
    assert.matches(text, command.stdout .. command.stderr, nil, true)
end

local function bare(fields)
    return project.new(process.merged({ entries = {} }, fields))
end

describe("a host with a state_url", function()
    it("shows its role, and as a standby runs only its server and names the leader", function()
        local pair = fixture.new({ lease = "12s" })
        local leader, standby = pair:start()
        local address = ("process %d"):format(leader.host.pid)
        assert.matches(", leader\n", leader.app:run({ "status" }):succeed().stdout)
        assert.matches(", standby\n.*" .. address, standby.app:run({ "status" }):succeed().stdout)
        local entries = standby:status().entries
        assert.same({ 1, "app:server", "running" }, { #entries, entries[1].id, entries[1].state })
        assert_refused(standby.app:run({ "subscription", "list" }), 1, address)
        assert_refused(standby.app:run({ "tail", "changes" }), 1, "this host is a standby")
        for _, node in ipairs({ leader, standby }) do
            assert.equal(200, http.get(node.url .. "/livez").status)
            assert.equal(node == leader and 200 or 503, http.get(node.url .. "/readyz").status)
            assert.equal(200, http.get(node.url .. "/healthz").status)
            local answer = http.get(node.url .. "/api/v1/cdc/events")
            assert.equal(node == standby, answer.status == 503 and answer.headers["retry-after"] ~= nil)
            assert.equal(node == standby, answer.body:find('"message":"this host is a standby') ~= nil)
            assert.matches("ok +state_url.*0 problems", node.app:run({ "check" }):succeed().stdout)
        end
    end)

    it("takes over with the manifest that it has reloaded as a standby", function()
        local pair = fixture.new({ lease = "1m" })
        local leader, standby = pair:start()
        table.insert(standby.manifest.entries, { name = "added", kind = "db.sql.sqlite", file = "added.db" })
        standby.app:manifest(standby.manifest)
        standby.app:run({ "reload" }):succeed()
        leader.host:stop():succeed()
        assert.equal("running", standby:await("leader").app:entry("app:added").state)
        standby.app:manifest(process.merged(standby.manifest, { state_url = pair.replica.url }))
        assert_refused(standby.app:run({ "reload" }), 2, "state_url cannot change")
    end)

    for _, capture in ipairs({ "triggers", "hook" }) do
        it("waits without a gap for a SQLite file that it lacks, and hands the lead back, under " .. capture, function()
            local pair = fixture.new({ entries = function()
                return {
                    { name = "db", kind = "db.sql.sqlite", file = "app.db" },
                    { name = "lite", kind = "db.cdc.sqlite", db_resource = "app:db", capture = capture },
                }
            end })
            local function await_source(node, field, text)
                wait.passes(function() assert.matches(text, tostring(node.app:entry("app:lite")[field]), 1, true) end)
            end
            local owner = pair:prepare()
            owner.app:sqlite("app.db"):sql("CREATE TABLE notes (id INTEGER PRIMARY KEY)")
            await_source(owner:start():await("leader"), "state", "running")
            local other = pair:add():await("standby")
            owner.host:stop():succeed()
            await_source(other:await("leader"), "error", "is missing or empty on this host")
            await_source(owner:start():await("leader"), "state", "running")
        end)
    end

    it("restarts with the manifest that it had, if the file has been spoiled since", function()
        local server = postgres.start()
        local pair = fixture.new({ store = function() return server:database() end })
        local node = pair:add():await("leader")
        table.insert(node.manifest.entries, { name = "added", kind = "db.sql.sqlite", file = "added.db" })
        node.app:manifest(node.manifest)
        node.app:run({ "reload" }):succeed()
        node.app:manifest(process.merged(node.manifest, { entries = { { name = "half" } } }))
        for _ = 1, 2 do
            server:stop("immediate")
            wait.passes(function() assert.equal("standby", node:role()) end)
            server:start()
            pair:await_delivery(node:await("leader"))
        end
        assert.equal("running", node.app:entry("app:added").state)
    end)

    it("acknowledges nothing while the store is down, and resumes by itself", function()
        local server = postgres.start()
        local pair = fixture.new({ store = function() return server:database() end })
        local node = pair:add():await("leader")
        pair:await_delivery(node)
        server:stop("immediate")
        local before = pair.source:sql("SELECT pg_current_wal_insert_lsn()")
        local id = pair:write(3)
        wait.eventually(function() return node:await("standby"):status().store.error end)
        assert.is_nil(pair.cursors[id])
        for probe, status in pairs({ livez = 200, readyz = 503, healthz = 503 }) do
            assert.equal(status, http.get(node.url .. "/" .. probe).status)
        end
        assert.is_true(pair.source:value(("SELECT confirmed_flush_lsn <= '%s' FROM pg_replication_slots")
            :format(before)))
        server:start()
        pair:verify()
    end)

    it("reports a gap when the store comes back without changes that it had committed", function()
        local server = postgres.start()
        local pair = fixture.new({ lease = "10m", store = function() return server:database() end })
        local node = pair:add():await("leader")
        pair:await_delivery(node)
        local older = server:basebackup({ port = server.port, start = false })
        local before = pair.source:sql("SELECT pg_current_wal_insert_lsn()")
        pair:await_delivery(node)
        wait.eventually(function()
            return pair.source:value(("SELECT confirmed_flush_lsn > '%s' FROM pg_replication_slots"):format(before))
        end)
        node.host:signal("sigstop")
        server:stop()
        older:start()
        node.host:signal("sigcont")
        pair:write(1)
        wait.eventually(function() return node.app:entry("app:changes").error_code == "GAP" end)
    end)

    it("notices a row of the store that was changed", function()
        local pair = fixture.new()
        local node = pair:add():await("leader")
        pair:await_delivery(node)
        node.host:stop():succeed()
        pair.store:sql("UPDATE moontail_state_subscriptions SET sequence = sequence + 1 WHERE id = 'ext:out'")
        node:start()
        wait.eventually(function() return node.app:subscription("ext:out").state == "stale" end)
        assert.equal("active", node.app:subscription("ext:mirror").state)
    end)

    it("neither captures nor feeds a store in the captured database, under a publication of all tables", function()
        local pair = fixture.new({
            lease = "10m",
            store = function(source) return source end,
            sql = "CREATE PUBLICATION everything FOR ALL TABLES",
            source = { publication = "everything", tables = json.null },
        })
        local node = pair:add():await("leader")
        local tail = node.app:start({ "tail", "changes" }):wait_for("listening")
        pair:write(2)
        pair:verify()
        local position = ("SELECT xmin::text FROM %sstate")
            :format(pair.store:value("SELECT prefix FROM moontail_state_journals"))
        local versions, count, started = {}, 0, wait.now()
        repeat
            local version = pair.store:sql(position)
            count, versions[version] = count + (versions[version] and 0 or 1), true
        until wait.now() > started + 2
        assert.is_true(count <= 3 + (wait.now() - started) // 5, "the position was stored again and again")
        assert.equal(4, #tail:wait_lines(4))
        assert.not_matches("moontail_", tail.stdout)
        assert.not_matches(" error ", node.host.stderr)
    end)

    it("finishes the backfill of a keyless table whose file was lost with the leader", function()
        local pair = fixture.new({
            sql = [[CREATE TABLE loose (v int); ALTER TABLE loose REPLICA IDENTITY FULL;
                INSERT INTO loose SELECT i % 500 FROM generate_series(1, 1000) i]],
            source = { tables = { "public.t", "public.log", "public.loose" }, backfill_rate = 300 },
        })
        local leader, standby = pair:start()
        local copied = wait.eventually(function()
            local count = pair.replica:value("SELECT count(*) FROM loose")
            return count > 0 and count
        end)
        assert.is_true(copied < 1000)
        fixture.faults["kill -9, with its directory deleted"](leader)
        pair.source:sql("DELETE FROM loose WHERE v < 10; INSERT INTO loose VALUES (7), (7)")
        pair:await_delivery(standby)
        pair:verify()
    end)

    it("lends the state to a command only while no host leads", function()
        local pair = fixture.new()
        local leader = pair:add():await("leader")
        pair:await_delivery(leader)
        local other = pair:prepare().app
        for _, command in ipairs({
            other:try_exec("print(1)"),
            other:run({ "source", "drop", "changes", "--yes" }),
            other:run({ "state", "copy", "--to", "directory" }),
        }) do
            assert_refused(command, 1, "in use by the leader")
        end
        leader.host:kill()
        local id = pair:write(1)
        local tail = other:start({ "tail", "changes", "--ops", "insert", "--after", pair.cursors[id - 1] })
        assert.equal(id, tail:wait_json(1)[1].after.id)
        tail:stop():succeed()
        leader:start()
        pair:verify()
    end)

    it("stands by while the store cannot be reached, which check reports", function()
        local app = bare({ state_url = ("postgres://postgres:hunter2@%s:%d/x"):format(tcp.host, tcp.free_port()) })
        local check = app:run({ "check" })
        assert_refused(check, 1, "cannot reach the store at state_url")
        local host = app:start_host()
        local status = app:run({ "status" }):succeed().stdout
        assert.matches("standby\n.*cannot reach the store", status)
        assert.not_matches("hunter2", status .. host.stderr .. check.stdout)
    end)

    it("refuses a malformed URL without repeating it, a role without rights, and another namespace", function()
        for url, code in pairs({ ["postgres://u:hun@ter2@h/d"] = 2, ["postgres://u:hunter2%zz@h/d"] = 1 }) do
            local command = bare({ state_url = url }):run({ "run" })
            assert_refused(command, code, "state_url")
            assert.not_matches("ter2", command.stderr)
        end
        local db = postgres.database()
        db:sql("CREATE ROLE store_guest LOGIN; REVOKE CREATE ON SCHEMA public FROM PUBLIC; CREATE SCHEMA own")
        local guest = bare({ state_url = db:url_with({ user = "store_guest" }) })
        assert_refused(guest:run({ "check" }), 1, "may not create tables")
        assert_refused(guest:run({ "run" }), 1, "permission denied")

        bare({ state_url = db.url }):start_host()
        assert_refused(bare({ state_url = db.url, namespace = "shop" }):run({ "run" }), 1, "the namespace app")
        db:sql("GRANT ALL ON SCHEMA own TO store_guest")
        local url = db:url_with({ user = "store_guest", query = "options=-csearch_path%3Down" })
        bare({ state_url = url, namespace = "shop" }):start_host():wait_for("this host leads")
    end)
end)
