local fixture = require("spec.cdc.fixture")
local has = require("spec.support.has")
local json = require("spec.support.json")
local project = require("spec.support.project")
local wait = require("spec.support.wait")

local function summary(changes)
    local words = {}
    for i, change in ipairs(changes) do
        words[i] = ("%s %s %d"):format(change.op, change.table, (change.after or change.before).id)
    end
    return table.concat(words, ", ")
end

local function leftovers(site, engine)
    return site.db:value(
        engine == "sqlite" and "SELECT count(*) FROM sqlite_master WHERE name LIKE '%moontail%'"
            or "SELECT (SELECT count(*) FROM pg_publication) + (SELECT count(*) FROM pg_replication_slots)"
    )
end

for _, engine in ipairs(fixture.engines) do
    describe("tail on " .. engine, function()
        it("needs no manifest, and leaves nothing behind", function()
            local site = fixture.new(engine)
            site:sql("INSERT INTO users (id) VALUES (1)")
            local target = site.db.url or site.app:path("app.db")
            local tail = project.new():start({ "tail", target, "--tables", "users", "--snapshot", "--yes" })
            tail:wait_for("listening")
            site:sql("INSERT INTO orders VALUES (1, 1, 1); INSERT INTO users (id) VALUES (2)")
            assert.equal("snapshot users 1, insert users 2", summary(tail:wait_json(2)))
            assert.equal(0, tail:stop("sigint").code)
            if engine == "postgres" then -- which drops a temporary slot once it notices that its client has gone
                wait.eventually(function() return site:sql("SELECT 1 FROM pg_replication_slots") == "" end)
            end
            assert.equal(0, leftovers(site, engine))
        end)

        it("prints what json.encode gives a script", function()
            local site = fixture.new(engine)
            local seen = site:run([[
                local changes = open()
                write("INSERT INTO users VALUES (1, 'a\"\n€', NULL), (2, '', ''); UPDATE users SET id = 3 WHERE id = 1")
                write("DELETE FROM users WHERE id = 3")
                repeat
                    local change = changes:receive()
                    print(json.encode(change))
                until change.op == "delete" and change.before.id == 3
            ]]):json()
            local printed = site:tail("--since", "1h"):wait_json(#seen)
            for i = 1, #seen do
                printed[i].generation = seen[i].generation
            end
            assert.same(seen, printed)
        end)
    end)

    describe("the source commands on " .. engine, function()
        it("reset, which leaves a gap that each reader is told of", function()
            local site = fixture.external(engine)
            local host = site.app:start_host()
            local tail = site:tail()
            site:sql("INSERT INTO users (id) VALUES (1)")
            local cursor = tail:wait_json(1)[1].cursor
            assert.is_not.equal(0, site.app:run({ "source", "reset", "app:src" }).code)
            site.app:run({ "source", "reset", "app:src", "--yes" }):succeed()
            assert.equal(1, tail:wait().code)
            has(tail.stderr, "the source was reset")
            site:sql("INSERT INTO users (id) VALUES (2)")
            host:stop()
            site:run([[
                local changes = open({ after = arg[1] })
                local gap = changes:receive()
                expect.same({ "error", "GAP" }, { gap.op, gap:details().code })
                expect.same({ nil, false }, { changes:receive() })
                expect.same("insert users 2", take(open({ after = gap:details().cursor }), 1))
            ]], { args = { cursor } })
        end)

        it("drop, with or without a host", function()
            local site = fixture.external(engine)
            for _, beside_host in ipairs({ false, true }) do
                local host = site.app:start_host()
                assert.is_true(leftovers(site, engine) > 0)
                if not beside_host then
                    host:stop()
                end
                site.app:run({ "source", "drop", "src", "--yes" }):succeed()
                assert.equal(0, leftovers(site, engine))
            end
            assert.equal("stopped", site:status().state)
            site:sql("INSERT INTO users (id) VALUES (1)")
        end)
    end)
end

describe("tail of a source", function()
    it("ends on the first signal though its reader has stalled, with or without a host", function()
        local site = fixture.new("sqlite")
        site:sql("INSERT INTO users (id) SELECT value FROM generate_series(1, 20000)")
        for _, beside_host in ipairs({ false, true }) do
            if beside_host then
                site.app:start_host()
            end
            local tail = site:tail("--snapshot")
            tail:wait_lines(1)
            tail:pause_output()
            local rows
            wait.eventually(function()
                local before = rows
                rows = site:status().snapshots[1].rows
                return rows == before
            end, "the output to stall")
            tail:signal("sigterm")
            assert.equal(0, wait.eventually(function() return tail.code end, "an exit"))
            tail:resume_output()
        end
    end)

    it("starts after a cursor or at a time, beside a running host", function()
        local site = fixture.new("postgres")
        site.app:start_host()
        local live = site:tail()
        for id = 1, 3 do
            site:sql(("INSERT INTO users (id) VALUES (%d); INSERT INTO orders VALUES (1, %d, 1)"):format(id, id))
        end
        local changes = live:wait_json(6)
        local after = site:tail("--after", changes[2].cursor, "--tables", "absent, Orders")
        assert.equal("insert orders 2, insert orders 3", summary(after:wait_json(2)))
        assert.equal("app:src captures no table named absent at present\nlistening to app:src\n", after.stderr)
        local since = site:tail("--since", changes[5].commit_time)
        assert.equal("insert users 3, insert orders 3", summary(since:wait_json(2)))
    end)

    it("ends quietly when its pipe closes", function()
        local site = fixture.external("sqlite")
        site.app:start_host()
        local tail = site:tail()
        tail:close_output()
        assert.same({ 0, "listening to app:src\n" }, { tail:wait().code, tail.stderr })
        wait.eventually(function()
            return site:status().streams == 0
        end)
    end)

    it("is readable on a terminal, where values stay text", function()
        local site = fixture.new("sqlite")
        site:run([[
            local changes = open()
            write("INSERT INTO users VALUES (1, 'Ada', char(27) || '[2J'); UPDATE users SET name = 'Grace'")
            take(changes, 2)
        ]])
        local terminal = site.app:start_on_terminal("tail src --since 1h"):wait_for('[2J"', 2)
        terminal:write("\3")
        local shown = terminal:wait().stdout
        has(shown, "\27[33mupdate")
        has(shown:gsub("\27%[[%d;]*m", ""), [[update   main.users  id=1 name="Ada" → "Grace" email="\u001b[2J"]])
    end)

    it("tells a terminal how its snapshot is doing, while the rows go to a file", function()
        local site = fixture.new("postgres")
        site.app:start_host()
        local writer = site.db:session()
        writer:sql("BEGIN; INSERT INTO users (id) VALUES (1)")
        local terminal = site.app:start_on_terminal("tail src --snapshot > rows"):wait_for("open write transactions")
        has(terminal.stdout, "snapshot: 0 rows")
        writer:sql("COMMIT")
        wait.passes(function() assert.equal("snapshot users 1", summary(json.lines(site.app:read("rows")))) end)
        terminal:write("\3")
        terminal:succeed()
    end)

    it("names what is wrong with its arguments", function()
        local site = fixture.new("sqlite")
        for text, case in pairs({
            ["only one of"] = { 2, "src", "--snapshot", "--since", "1h" },
            ["--since takes"] = { 2, "src", "--since", "yesterday" },
            ["need a source"] = { 2, "app.db", "--after", "x" },
            ["malformed"] = { 1, "src", "--after", "x" },
            ["not a source"] = { 1, "db" },
            ["did you mean"] = { 1, "scr" },
            ["cannot open missing.db"] = { 1, "missing.db", "--yes" },
        }) do
            local run = site.app:run({ "tail", table.unpack(case, 2) })
            assert.equal(case[1], run.code, text)
            has(run.stderr, text)
        end
    end)
end)
