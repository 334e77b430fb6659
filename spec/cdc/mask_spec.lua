local files = require("spec.support.files")
local fixture = require("spec.cdc.fixture")
local has = require("spec.support.has")
local process = require("spec.support.process")

local MASK = { mask = { users = { "email" } } }

for _, engine in ipairs(fixture.engines) do
    describe("a mask on " .. engine, function()
        it("hides values in both images and in snapshots, and leaves NULL", function()
            local site = fixture.new(engine, MASK)
            if engine == "postgres" then
                site:sql("ALTER TABLE users REPLICA IDENTITY FULL")
            end
            site:run([[
                write("INSERT INTO users VALUES (1, 'Ada', 'secret-1')")
                local changes = open({ snapshot = true })
                write("UPDATE users SET email = 'secret-2'; INSERT INTO users VALUES (2, 'Bo', NULL)")
                local hidden = { id = 1, name = "Ada", email = "[masked]" }
                expect.same(hidden, changes:receive().after)
                local update = changes:receive()
                expect.same({ hidden, hidden }, { update.before, update.after })
                expect.same({ id = 2, name = "Bo" }, changes:receive().after)
            ]])
            -- Chunks are compressed, so looking at the files would not be enough.
            local journal = site.app:sqlite(".moontail/journals/app:src.db")
            journal:sql(("SELECT writefile('%s/' || last_sequence || '.zst', data) FROM chunks")
                :format(site.app:path("out")))
            local stored = process.output(process.argv("zstd", "-dc", files.list(site.app:path("out"))))
            has(stored, "Ada")
            assert.is_nil(stored:find("secret"))
        end)

        it("covers a backlog when it is added to a source, and ends when it is taken off", function()
            local site = fixture.external(engine)
            site:run("")
            site:sql("INSERT INTO users VALUES (1, 'Ada', 'secret-1')")
            site.source.mask = MASK.mask
            site:save()
            site.app:start_host()
            assert.equal("[masked]", site:tail("--since", "1h"):wait_json(1)[1].after.email)
            site.source.mask = nil
            site:save()
            site.app:run({ "reload" }):succeed()
            local tail = site:tail()
            site:sql("INSERT INTO users VALUES (2, 'Bo', 'plain')")
            assert.equal("plain", tail:wait_json(1)[1].after.email)
        end)

        it("covers a backlog from before the table was renamed", function()
            local site = fixture.external(engine, MASK)
            site:run("")
            site:sql("INSERT INTO users VALUES (1, 'Ada', 'secret-1'); ALTER TABLE users RENAME TO people")
            site.source.mask = { people = { "email" } }
            site.source.tables = site.source.tables and { "public.people", "public.orders" }
            site:save()
            site.app:start_host()
            assert.equal("[masked]", site:tail("--since", "1h"):wait_json(1)[1].after.email)
        end)

        it("stores none of a large backlog while it is misspelt", function()
            local site = fixture.external(engine)
            site:run("")
            site:sql(([[WITH RECURSIVE n (i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 4000)
                INSERT INTO users SELECT i, '%s', 'secret' FROM n]]):format(("x"):rep(1000)))
            site.source.mask = { users = { "mail" } }
            site:save()
            assert.equal(1, site.app:try_exec("").code)
            assert.equal(0, site.app:sqlite(".moontail/journals/app:src.db"):value("SELECT count(*) FROM chunks"))
        end)

        it("is refused for a missing table, a missing column or a key", function()
            local site = fixture.new(engine)
            for problem, mask in pairs({
                ["table usres"] = { usres = { "email" } },
                ["column mail"] = { users = { "mail" } },
                ["key column"] = { users = { "id" } },
            }) do
                site.source.mask = mask
                site:save()
                for _, run in ipairs({ site.app:try_exec(""), site.app:run({ "check" }) }) do
                    assert.equal(1, run.code)
                    has(run.stderr .. run.stdout, problem)
                end
            end
        end)

        it("stops at a new table that is named after the masked one and has its column", function()
            local site = fixture.external(engine, process.merged(MASK, { tables = { fixture.schema[engine] .. ".*" } }))
            site.app:start_host()
            local tail = site:tail()
            site:sql([[CREATE TABLE contacts (id int PRIMARY KEY, email text);
                CREATE TABLE users_tags (id int PRIMARY KEY); INSERT INTO users VALUES (1, 'Ada', 'secret')]])
            tail:wait_json(1)
            assert.equal("running", site:status().state)
            site:sql("CREATE TABLE users_bak (id int PRIMARY KEY, email text);"
                .. "INSERT INTO users_bak SELECT id, email FROM users")
            has(site:await("faulted").error, "users_bak")
            assert.is_nil(tail.stdout:find("secret"))
        end)

        it("follows an added column, but waits for `source accept` when columns move", function()
            local site = fixture.external(engine, MASK)
            site.app:start_host()
            local tail = site:tail()
            site:sql("INSERT INTO users VALUES (1, 'Ada', 'secret-1')")
            local first = tail:wait_json(1)[1]
            has(site.app:run({ "source", "accept", "src", "--yes" }).stderr, "nothing waits")

            site:sql([[BEGIN;
                ALTER TABLE users RENAME COLUMN email TO swap;
                ALTER TABLE users RENAME COLUMN name TO email;
                ALTER TABLE users RENAME COLUMN swap TO name; COMMIT]])
            if engine == "sqlite" then -- a write before the triggers follow would be a gap
                site:await("faulted")
            end
            site:sql("INSERT INTO users VALUES (2, 'Bo', 'secret-2')")
            has(site:await("faulted").error, "moontail source accept app:src")

            site.source.mask = { users = { "name" } }
            site:save()
            site.app:run({ "reload" })
            site:await("faulted")
            site.app:run({ "source", "accept", "src", "--yes" }):succeed()
            site:sql("INSERT INTO users VALUES (3, 'Cy', 'secret-3')")
            local later = site:tail("--after", first.cursor)
            assert.same({ id = 3, email = "Cy", name = "[masked]" }, later:wait_json(2)[2].after)
            assert.is_nil((tail.stdout .. later.stdout):find("secret"))
        end)
    end)
end

describe("a mask", function()
    it("goes on over an appended column", function()
        fixture.new("postgres", MASK):run([[
            local changes = open()
            write("ALTER TABLE users ADD COLUMN age int; INSERT INTO users VALUES (1, 'Ada', 'secret', 36)")
            expect.same({ id = 1, name = "Ada", email = "[masked]", age = 36 }, changes:receive().after)
        ]])
    end)

    for _, engine in ipairs(fixture.engines) do
        it("holds when its table is renamed on " .. engine, function()
            fixture.new(engine, MASK):run([[
                local changes = open()
                write("ALTER TABLE users RENAME TO people; INSERT INTO people VALUES (1, 'Ada', 'secret')")
                local chosen
                repeat
                    chosen = channel.select({ changes:case_receive(), time.after("20ms"):case_receive() })
                until chosen.channel == changes or cdc.source("app:src").faulted
                assert(chosen.channel ~= changes or chosen.value.after.email == "[masked]")
            ]])
        end)
    end

    it("cannot name a reserved table", function()
        local run = fixture.new("sqlite", { mask = { ["main.moontail_outbox"] = { "data" } } }).app:run({ "check" })
        assert.equal(2, run.code)
        has(run.stderr .. run.stdout, "RESERVED_NAME")
    end)
end)
