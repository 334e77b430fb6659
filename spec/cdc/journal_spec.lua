local files = require("spec.support.files")
local fixture = require("spec.cdc.fixture")
local has = require("spec.support.has")
local process = require("spec.support.process")
local random = require("spec.support.random")
local wait = require("spec.support.wait")

local JOURNAL = ".moontail/journals/app:src.db"

local function ids(changes)
    local found = {}
    for i, change in ipairs(changes) do
        found[i] = change.after.id
    end
    return found
end

describe("retention", function()
    it("expires old cursors, and names the earliest that skips nothing", function()
        local site = fixture.new("sqlite")
        local function run(retention, script, cursors)
            site.source.retention = retention
            site:save()
            return site:run(script, { args = cursors }):lines()
        end
        local cursors = run("1d", [[
            local changes = open()
            write("INSERT INTO users (id) VALUES (1), (2)")
            for _ = 1, 2 do print(changes:receive().cursor) end
        ]])
        local earliest = run("100ms", [[
            local function expire(cursor)
                while cdc.stream("app:src", { after = cursor }) do time.sleep("20ms") end
                return expect.fails(errors.NOT_FOUND, "retention", cdc.stream("app:src", { after = cursor })):details()
            end
            expect.same({ code = "CURSOR_EXPIRED", earliest_cursor = arg[2] }, expire(arg[1]))
            local behind = open({ after = arg[2] })
            write("INSERT INTO users (id) VALUES (3)")
            print(expire(arg[2]).earliest_cursor)
            expect.same("CURSOR_EXPIRED", behind:receive():details().code)
        ]], cursors)
        run("1d", [[
            local resumed = open({ after = arg[1] })
            write("INSERT INTO users (id) VALUES (4)")
            expect.same("insert users 4", take(resumed, 1))
        ]], earliest)
    end)

    local FILL = [[
        local changes = open()
        for id = 1, 40 do
            write(("INSERT INTO users (id, name) VALUES (%d, randomblob(100000))"):format(id))
            print(changes:receive().cursor)
        end
    ]]

    it("keeps the journal near max_journal_bytes, oldest first", function()
        local site = fixture.new("sqlite", { max_journal_bytes = "1MiB" })
        local cursors = site:run(FILL):lines()
        site.app:start_host()
        local status = wait.eventually(function()
            local now = site:status()
            return now.journal_bytes <= 1 << 20 and now
        end)
        assert.is_true(status.earliest_cursor > cursors[25] and status.earliest_cursor < cursors[35])
        assert.same({ 39, 40 }, ids(site:tail("--after", cursors[38]):wait_json(2)))
    end)

    it("keeps, past that size, what a subscription has not consumed", function()
        local sink = { name = "out", kind = "cdc.sink", from = "app:src", source = "sink.lua" }
        sink.capabilities = { "cdc:subscribe:*" }
        local site = fixture.new("sqlite", { max_journal_bytes = "1MiB" }, { sink })
        site.app:write("sink.lua", [[return { handler = function(events)
            for _, change in ipairs(events) do print(change.after.id) end
        end }]])
        site.app:start_host():stop()
        site:run(FILL .. "time.sleep('1500ms')")
        assert.equal("1", site.app:start_host():wait_lines(40)[1])
        wait.eventually(function()
            return site:status().journal_bytes <= 1 << 20
        end)
    end)
end)

describe("a journal whose disk is full #files", function()
    it("acknowledges nothing that it could not store, and resumes by itself", function()
        local site = fixture.new("postgres")
        local host = site.app:start_host()
        local tail = site:tail()
        local function limit_files(bytes)
            process.output({ "prlimit", "--pid", tostring(host.pid), "--fsize=" .. bytes .. ":" })
        end
        limit_files("1")
        local before = site:sql("SELECT pg_current_wal_insert_lsn()"):match("%S+")
        for id = 1, 3 do
            site:sql(("INSERT INTO users (id) VALUES (%d)"):format(id))
        end
        host:wait_for("app:src.db", 3)
        assert.is_true(site.db:value(("SELECT confirmed_flush_lsn <= '%s' FROM pg_replication_slots"):format(before)))
        assert.same({}, tail:lines())

        limit_files("unlimited")
        site:sql("INSERT INTO users (id) VALUES (4)")
        assert.same({ 1, 2, 3, 4 }, ids(tail:wait_json(4)))
    end)
end)

describe("a writer's context that is too large", function()
    it("leaves the changes after it with no actor, and not with the one before", function()
        local shop = require("spec.feed.fixture").start({ engine = "postgres" })
        local claim = [[SELECT pg_logical_emit_message(true, 'moontail', '{"actor":{"type":"user","id":"%s"}}');]]
        shop:sql("BEGIN;" .. claim:format("ada") .. "INSERT INTO posts VALUES (1);" .. claim:format(("x"):rep(5000))
            .. "INSERT INTO posts VALUES (2); COMMIT")
        local events = shop.api:events(2)
        assert.same({ { type = "user", id = "ada" }, { type = "system" } }, { events[1].actor, events[2].actor })
    end)
end)

describe("a damaged journal #files", function()
    local function written()
        local site = fixture.new("sqlite")
        local cursors = site:run([[
            local changes = open()
            for id = 1, 20 do
                write(("INSERT INTO users (id, name) VALUES (%d, 'user %d')"):format(id, id))
                print(changes:receive().cursor)
            end
        ]]):lines()
        return site, cursors[1]
    end

    local REPLAY = fixture.script([[
        local changes = open({ after = arg[1] })
        for id = 2, 20 do
            local change = changes:receive()
            assert(not change.error, change.error)
            if change.relation ~= "main.users" or change.after.id ~= id or change.after.name ~= "user " .. id then
                print("a wrong event")
            end
        end
    ]])

    for what, damage in pairs({
        ["a changed chunk"] = "UPDATE chunks SET data = CAST(substr(data, 1, 20) || 'x' || substr(data, 22) AS BLOB)",
        ["a missing chunk"] = "DELETE FROM chunks WHERE last_sequence = 10",
        ["a missing last chunk"] = "DELETE FROM chunks WHERE last_sequence = 20",
        ["a chunk in another's place"] = "UPDATE chunks SET data = (SELECT data FROM chunks) WHERE last_sequence = 9",
        ["a changed table definition"] = "UPDATE relations SET data = substr(data, 1, length(data) - 1)",
        ["a missing table definition"] = "DELETE FROM relations WHERE name LIKE '%orders%'",
        ["a definition under another name"] = "UPDATE relations SET name = replace(name, 'orders', 'ordert')",
        ["a definition in another place"] = "UPDATE relations SET sequence = 64 WHERE name LIKE '%orders%'",
        ["a changed record of what has expired"] = "UPDATE pruned SET last_sequence = 1",
        ["a missing record of what has expired"] = "DELETE FROM pruned",
        ["a changed clock"] = "UPDATE clock SET time = time + (1 << 40)",
        ["a changed list of epochs"] = "UPDATE epochs SET data = x''",
        ["a changed position"] = "UPDATE state SET data = substr(data, 1, length(data) - 1)",
        ["a missing position"] = "DELETE FROM state",
    }) do
        it("is reported for " .. what, function()
            local site, cursor = written()
            site.app:sqlite(JOURNAL):sql(damage)
            local run = site.app:try_exec(REPLAY, { args = { cursor } })
            assert.same({ 1, "" }, { run.code, run.stdout })
            has(run.stderr, "app:src.db is damaged")
        end)
    end

    it("faults its source when retention comes upon the damage", function()
        local site = fixture.new("sqlite", { retention = "1s" })
        site.app:start_host()
        site.app:sqlite(JOURNAL):sql("DELETE FROM pruned")
        assert.equal("DAMAGED", site:await("faulted").error_code)
    end)

    it("never gives a wrong event, wherever a byte changes", function()
        local site, cursor = written()
        local whole, dice = site.app:read(JOURNAL), random.new()
        local used = {}
        for at in whole:gmatch("()[^%z]") do
            used[#used + 1] = at
        end
        for _ = 1, 25 do
            local at = dice:pick(used)
            site.app:write(JOURNAL, whole:sub(1, at - 1) .. string.char(whole:byte(at) ~ 0x10) .. whole:sub(at + 1))
            local run = site.app:try_exec(REPLAY, { args = { cursor } })
            assert.equal("", run.stdout)
            assert.is_true(run.code == 0 or run.code == 1)
        end
    end)

    for _, name in ipairs({ JOURNAL, ".moontail/state.db" }) do
        it("is left as it is when " .. name .. " is no database", function()
            local site = written()
            local garbage = ("not a database\n"):rep(500)
            site.app:write(name, garbage)
            local run = site.app:try_exec("print('ran')")
            assert.same({ 1, "" }, { run.code, run.stdout })
            has(run.stderr, "is damaged")
            assert.equal(garbage, site.app:read(name))
        end)

        it("is refused untouched when " .. name .. " has an unknown migration, unless forced", function()
            local site = written()
            site.app:sqlite(name):sql("INSERT INTO moontail_migrations VALUES ('999_future.sql', '0')")
            local before = site.app:read(name)
            has(site.app:try_exec("").stderr, "FORCE_MIGRATE")
            assert.is_true(before == site.app:read(name))
            site.app:exec("", { env = { FORCE_MIGRATE = "true" } })
        end)
    end

    it("is readable by its owner alone", function()
        local site = written()
        for _, path in ipairs(files.list(site.app:path(".moontail/journals"))) do
            assert.equal(0, require("luv").fs_stat(path).mode & 63)
        end
    end)
end)
