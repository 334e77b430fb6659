local fixture = require("spec.projection.fixture")
local process = require("spec.support.process")
local proxy = require("spec.support.proxy")
local wait = require("spec.support.wait")

local POINTS = "SELECT * FROM mat_points ORDER BY 1"
local SCRIPTED = "SELECT * FROM mat_scripted ORDER BY 1"
local TOTALS = "SELECT count(*), sum(total) FROM mat_scripted"
local USERS = 300

local function add_users(rig, count)
    rig.db:sql(([[WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < %d)
                  INSERT INTO ledger SELECT i, i, 1 FROM n]]):format(count))
    return rig
end

-- While the table `brake` has a row, each target takes a while, so that a rebuild lasts until the test lets it end.
local function braked(engine)
    local rig = fixture.new(engine, {
        projections = {
            s = fixture.scripted({
                recompute = [[
                    print(user)
                    if #db:query("SELECT 1 FROM brake") > 0 then require("time").sleep("100ms") end
                ]],
            }),
        },
    })
    rig.db:sql("CREATE TABLE brake (id int); INSERT INTO brake VALUES (1)")
    return add_users(rig, USERS)
end

local PUT = [[CREATE FUNCTION put(int) RETURNS void LANGUAGE sql
              AS 'INSERT INTO public.mat_scripted VALUES ($1, 1) ON CONFLICT DO NOTHING']]

-- Each step of a rebuild ends by storing its progress. The table `committed` gets the size of the output at that time.
local function watch_commits(rig, engine)
    local NOTE = "INSERT INTO committed SELECT count(*) FROM mat_scripted;"
    local TRIGGER = "CREATE TRIGGER note AFTER UPDATE ON moontail_projection_rebuilds FOR EACH ROW "
    rig.db:sql("CREATE TABLE committed (n int)")
    rig.db:sql(
        engine == "sqlite" and TRIGGER .. "BEGIN " .. NOTE .. " END"
            or ("CREATE FUNCTION note() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN %s RETURN NULL; END $$; %s")
                :format(NOTE, TRIGGER .. "EXECUTE FUNCTION note()")
    )
end

local function await_progress(rig, rows)
    return wait.eventually(function()
        local found = rig:subscription()
        return found.snapshot == "running" and found.backfill.rows >= rows and found.backfill
    end, "progress")
end

for _, engine in ipairs(fixture.engines) do
    describe("a projection's rebuild on " .. engine, function()
        it("shows its progress, and lets migrations and live changes through", function()
            local rig = braked(engine):start()
            assert.equal(USERS, await_progress(rig, 1).estimated_rows)
            assert.matches("backfill: %d+ rows of about 300", rig.app:run({ "status" }).stdout)
            rig.db:sql("ALTER TABLE ledger ADD note text; INSERT INTO ledger VALUES (1000, 1000, 7, NULL)")
            rig:await("SELECT total FROM mat_scripted WHERE user_id = 1000", "7")
            assert.is_true(rig:subscription().backfill.rows < USERS)
            rig.db:sql("DELETE FROM brake")
            rig:await(TOTALS, "301|307")
            rig:await_healthy()
            assert.equal(1, rig:rebuilds())
        end)

        it("resumes after a kill", function()
            local rig = braked(engine):start()
            local done = await_progress(rig, 5).rows
            rig.host:signal("sigkill")
            rig.host:wait()
            rig.db:sql("DELETE FROM brake")
            rig:start():await(TOTALS, "300|300")
            rig:await_healthy()
            assert.is_true(#rig.host:stop():lines() <= USERS - done)
        end)

        it("resumes without a host", function()
            local rig = braked(engine)
            local first = rig.app:start({ "projection", "rebuild", "s" })
            rig:await("SELECT CAST(count(*) > 8 AS int) FROM mat_scripted", "1")
            first:signal("sigkill")
            first:wait()
            rig.db:sql("DELETE FROM brake")
            local second = rig:command("rebuild"):succeed()
            assert.matches("300 targets", second.stdout)
            assert.is_true(#second:lines() < USERS)
            assert.equal("300|300", rig.db:sql(TOTALS))
        end)

        it("lists its table when it is canceled, across a restart, until a rebuild has ended", function()
            local rig = braked(engine):start()
            await_progress(rig, 1)
            rig:snapshot("--cancel"):succeed()
            rig.host = rig.host:restart()
            wait.passes(function()
                local found = rig:subscription()
                assert.matches("canceled", found.needs_backfill[1].reason)
                assert.is_not_string(found.snapshot)
            end)
            rig.db:sql("DELETE FROM brake")
            rig:command("rebuild"):succeed()
            assert.equal("300|300", rig.db:sql(TOTALS))
            rig:await_healthy()
        end)

        it("needs nothing after one that was only asked for is canceled", function()
            local rig = braked(engine)
            rig.db:sql("DELETE FROM brake")
            rig:start_filled().db:sql("INSERT INTO brake VALUES (1)")
            rig.host = rig.host:restart()
            rig:await_healthy()
            rig:snapshot():succeed()
            await_progress(rig, 1)
            rig:snapshot("--cancel"):succeed()
            rig:await_healthy()
            assert.equal("300|300", rig.db:sql(TOTALS))
        end)

        it("recomputes the targets of some rows, or all, for `subscription snapshot`", function()
            local rig = add_users(fixture.new(engine, {}), 3):start_filled()
            rig.db:sql("UPDATE mat_points SET total = 0; INSERT INTO mat_points VALUES (9, 9)")
            rig:snapshot("--where", "id = 2", "--wait"):succeed()
            assert.equal("1|0\n2|1\n3|0\n9|9", rig.db:sql(POINTS))
            assert.not_equal(0, rig:snapshot("--where", "nothing = 2").code)
            rig:snapshot("--tables", "ledger", "--wait"):succeed()
            assert.equal("1|1\n2|1\n3|1", rig.db:sql(POINTS))
        end)

        local table_name = engine == "postgres" and "public.mat_scripted" or "main.mat_scripted"
        local writes = {
            ["deletes and inserts"] = "DELETE FROM mat_scripted WHERE user_id = @;"
                .. "INSERT INTO mat_scripted VALUES (@, 1)",
            ["leaves a right row alone"] = "INSERT INTO " .. table_name .. " VALUES (@, 1) ON CONFLICT DO NOTHING",
            ["replaces"] = engine == "sqlite" and "REPLACE INTO mat_scripted VALUES (@, 1)" or nil,
        }
        for style, write in pairs(writes) do
            it("sweeps only the rows without a target, for a script that " .. style, function()
                -- Each call reports how many of the right rows are there, which a view tells of the real output.
                local recompute = [[
                    print(db:query("SELECT n FROM right_rows")[1].n)
                    do return assert(db:execute((string.gsub(%q, "@", user)))) end
                ]]
                local rig = fixture.new(engine, {
                    projections = { s = fixture.scripted({ recompute = recompute:format(write) }) },
                })
                add_users(rig, 30).db:sql([[
                    CREATE VIEW right_rows AS SELECT count(*) AS n FROM mat_scripted WHERE user_id <= 30;
                    INSERT INTO mat_scripted SELECT id, 1 FROM ledger;
                    INSERT INTO mat_scripted SELECT id + 100, 1 FROM ledger]])
                assert.matches("30 of its rows belong to no target", rig:command("verify").stderr)
                rig:start_filled()
                assert.equal("30|30", rig.db:sql(TOTALS))
                rig:command("verify"):succeed()
                for _, count in ipairs(rig.host:stop():lines()) do
                    assert.equal("30", count)
                end
            end)
        end

        local hidden_writes = {
            ["through a view"] = "INSERT INTO mat_scripted SELECT @, 1 "
                .. "WHERE NOT EXISTS (SELECT 1 FROM stored WHERE user_id = @)",
            ["through a function"] = engine == "postgres" and "SELECT put(@)" or nil,
            ["a value that it never updates"] = "INSERT INTO mat_scripted VALUES (@, 2) ON CONFLICT DO NOTHING",
        }
        for style, write in pairs(hidden_writes) do
            it("never lacks a right row in a sweep, for a script that writes " .. style, function()
                local recompute = [[do return assert(db:execute((string.gsub(%q, "@", user)))) end]]
                local rig = fixture.new(engine, {
                    projections = { s = fixture.scripted({ recompute = recompute:format(write) }) },
                })
                rig:command("rebuild"):succeed()
                add_users(rig, 100).db:sql([[
                    CREATE VIEW stored AS SELECT * FROM mat_scripted;
                    INSERT INTO mat_scripted SELECT id, 1 FROM ledger;
                    INSERT INTO mat_scripted SELECT id + 100, 1 FROM ledger;]] .. (engine == "postgres" and PUT or ""))
                watch_commits(rig, engine)
                rig:command("rebuild"):succeed()
                assert.equal("100|100", rig.db:sql("SELECT count(*), max(user_id) FROM mat_scripted"))
                assert.equal("100", rig.db:sql("SELECT min(n) FROM committed"))
            end)
        end

        it("keeps a leftover row that a live change makes right before the sweep", function()
            local recompute = [[
                assert(user ~= 2 or #db:query("SELECT 1 FROM broken") == 0, "broken")
                do return db:execute("INSERT INTO mat_scripted VALUES ($1, 1) ON CONFLICT DO NOTHING", { user }) end
            ]]
            local rig = fixture.new(engine, { projections = { s = fixture.scripted({ recompute = recompute }) } })
            add_users(rig, 2).db:sql("CREATE TABLE broken AS SELECT 1 AS id")
            rig.db:sql("INSERT INTO mat_scripted VALUES (8, 1), (9, 1)")
            rig:start()
            wait.passes(function()
                assert.matches("failures", rig:subscription().backfill.waiting)
            end)
            rig.db:sql("INSERT INTO ledger VALUES (8, 8, 1), (10, 10, 1)")
            rig:await("SELECT count(*) FROM mat_scripted WHERE user_id = 10", "1")
            rig.db:sql("DELETE FROM broken")
            rig:await_healthy()
            assert.equal("1|1\n2|1\n8|1\n10|1", rig.db:sql(SCRIPTED))
        end)

        it("sweeps nothing while targets fail, and is not healthy meanwhile", function()
            local guard = [[assert(#db:query("SELECT 1 FROM broken") == 0, "broken")]]
            local script = fixture.scripted({ recompute = guard })
            local rig = add_users(fixture.new(engine, { projections = { s = script } }), 2)
            rig.db:sql("CREATE TABLE broken AS SELECT 1 AS id; INSERT INTO mat_scripted VALUES (1, 5), (9, 9)")
            rig:start()
            wait.passes(function()
                assert.matches("failures", rig:subscription().backfill.waiting)
                assert.matches("2 of its targets or rows fail", rig:subscription().error)
            end)
            assert.equal("1|5\n9|9", rig.db:sql(SCRIPTED))
            rig:snapshot("--where", "id = 1"):succeed()
            rig.host:wait_for("rebuilding", 2)
            rig.db:sql("DELETE FROM broken")
            rig:await(SCRIPTED, "1|1\n2|1")
            rig:await_healthy()
        end)

        it("finds every target, whatever the table's key", function()
            local shapes = { "", ", PRIMARY KEY (tag, id)" }
            for _, key in ipairs(shapes) do
                local suffix = engine == "sqlite" and key ~= "" and " WITHOUT ROWID" or ""
                local rig = fixture.new(engine, {
                    sql = ([[CREATE TABLE ledger (id int, user_id int, amount int, tag text %s)%s;
                             CREATE INDEX ledger_user ON ledger (user_id);
                             WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 3000)
                             INSERT INTO ledger SELECT i, i / 2, 1, 'it''s é' || (i %% 7) FROM n]]):format(key, suffix),
                })
                assert.matches("1501 targets", rig:command("rebuild"):succeed().stdout)
                assert.equal("3000", rig.db:sql("SELECT sum(total) FROM mat_points"))
                assert.equal("0", rig.db:sql("SELECT count(*) FROM moontail_projection_work"))
            end
        end)

        it("is not needed for what the first release filled", function()
            local rig = add_users(fixture.new(engine, {}), 2):start_filled()
            rig.host:stop():succeed()
            rig.db:sql("DROP TABLE moontail_projection_rebuilds; DROP TABLE moontail_projection_work")
            rig:start().db:sql("INSERT INTO ledger VALUES (3, 1, 1)")
            rig:await(POINTS, "1|2\n2|1")
            rig:await_healthy()
            assert.equal(0, rig:rebuilds())
        end)
    end)

    describe("`projection verify` on " .. engine, function()
        it("lets a migration through", function()
            local rig = braked(engine)
            rig.db:sql("INSERT INTO mat_scripted SELECT id, 1 FROM ledger")
            local verify = rig.app:start({ "projection", "verify", "s" })
            verify:wait_lines(1)
            rig.db:sql("ALTER TABLE ledger ADD note text")
            assert.is_nil(verify.code)
            rig.db:sql("DELETE FROM brake")
            verify:wait():succeed()
        end)

        it("recomputes only the targets that have drifted, with --repair", function()
            local rig = add_users(fixture.new(engine, {}), 100):start_filled()
            rig.db:sql("UPDATE mat_points SET total = 0 WHERE user_id <= 60; INSERT INTO mat_points VALUES (999, 9)")
            local run = rig.app:run({ "projection", "verify", "points", "--repair" }):succeed()
            assert.matches("61 of 101 targets were repaired", run.stdout)
            assert.equal("100|100", rig.db:sql("SELECT count(*), sum(total) FROM mat_points"))
            assert.equal(1, rig:rebuilds())
        end)
    end)
end

describe("a projection's rebuild", function()
    it("finds the rows whose keys differ only in an array's bounds", function()
        local rig = fixture.new("postgres", {
            sql = [=[CREATE TABLE ledger (id int[] PRIMARY KEY, user_id int, amount int);
                     INSERT INTO ledger VALUES ('[0:0]={7}', 1, 1), ('{7}', 2, 1), ('[2:2]={7}', 3, 1)]=],
        })
        assert.matches("3 targets", rig:command("rebuild"):succeed().stdout)
    end)

    it("resumes after its connection is cut, and after a reload", function()
        local rig = braked("postgres")
        local link = proxy.start(rig.db.port)
        local fields = fixture.scripted({}, { script = rig.app:read("s.lua") })
        rig.database.url = rig.db:url_with({ port = link.port })
        rig:configure({ s = fields }):start()
        local done = await_progress(rig, 3).rows
        link:refuse()
        wait.passes(function() assert.matches("cannot go on", rig:subscription().error) end)
        link:resume()
        await_progress(rig, done + 1)
        rig:configure({ s = process.merged(fields, { busy_limit = "9s" }) }).app:run({ "reload" }):succeed()
        rig.db:sql("DELETE FROM brake")
        rig:await(TOTALS, "300|300")
        rig:await_healthy()
        assert.equal(1, rig:rebuilds())
    end)

    it("takes many targets at once although each commit is slow", function()
        local rig = add_users(fixture.new("postgres", { projections = { s = fixture.scripted({}) } }), USERS)
        rig.db:sql([[
            CREATE FUNCTION delay() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
                PERFORM pg_sleep(0.15) WHERE current_setting('spec.slept', true) IS DISTINCT FROM 'yes';
                PERFORM set_config('spec.slept', 'yes', true);
                INSERT INTO commits VALUES (txid_current()) ON CONFLICT DO NOTHING;
                RETURN NULL;
            END $$;
            CREATE TABLE commits (xid bigint PRIMARY KEY);
            CREATE CONSTRAINT TRIGGER delay AFTER INSERT ON mat_scripted INITIALLY DEFERRED
                FOR EACH ROW EXECUTE FUNCTION delay()]])
        rig:command("rebuild"):succeed()
        assert.is_true(rig.db:value("SELECT count(*) FROM commits") < USERS / 2)
    end)

    it("waits for a migration's lock without blaming its targets", function()
        local rig = braked("postgres"):start()
        await_progress(rig, 1)
        local migration = rig.db:session()
        migration:sql("BEGIN; LOCK ledger; DELETE FROM brake;")
        wait.passes(function() assert.equal("for a lock", rig:subscription().backfill.waiting) end)
        migration:sql("COMMIT;")
        rig:await(TOTALS, "300|300")
        assert.not_matches("set aside", rig.host.stderr)
    end)
end)

describe("a projection with two migrations in its backlog", function()
    it("rebuilds for the first, though the second needs nothing", function()
        local rig = fixture.new("postgres", { sql = fixture.ledger .. "INSERT INTO ledger VALUES (1, 1, 10)" })
        local id = rig:start_filled():subscription().id
        rig.app:run({ "subscription", "pause", id }):succeed()
        for _, migration in ipairs({ "ALTER amount TYPE int USING amount * 100", "ADD extra int" }) do
            local events = rig:entry("changes").events
            rig.db:sql("ALTER TABLE ledger " .. migration)
            wait.eventually(function() return rig:entry("changes").events > events end, "the schema event")
        end
        rig.app:run({ "subscription", "resume", id }):succeed()
        rig:await("SELECT total FROM mat_points", "1000")
    end)
end)

describe("a projection's script", function()
    it("is rebuilt after an edit of a file that it requires", function()
        local script = fixture.scripted({ recompute = "sum.total = sum.total * require('rate')" })
        local rig = add_users(fixture.new("sqlite", { projections = { s = script } }), 2)
        rig.app:write("rate.lua", "return 2")
        rig:start():await(SCRIPTED, "1|2\n2|2")
        rig.app:write("rate.lua", "return 3")
        rig.app:run({ "reload" }):succeed()
        rig:await(SCRIPTED, "1|3\n2|3")
    end)

    it("begins an interrupted rebuild again after such an edit, when no host runs", function()
        local script = fixture.scripted({ recompute = [[
            sum.total = sum.total * require("rate")
            if require("rate") == 2 then require("time").sleep("100ms") end
        ]] })
        local rig = add_users(fixture.new("sqlite", { projections = { s = script } }), USERS)
        rig.app:write("rate.lua", "return 2")
        local first = rig.app:start({ "projection", "rebuild", "s" })
        rig:await("SELECT CAST(count(*) > 8 AS int) FROM mat_scripted", "1")
        first:kill()
        rig.app:write("rate.lua", "return 3")
        rig:command("rebuild"):succeed()
        assert.equal("300|900", rig.db:sql(TOTALS))
    end)
end)
