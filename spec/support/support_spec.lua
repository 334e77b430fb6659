-- The helpers that other specs trust to notice a failure.
local cleanup = require("spec.support.cleanup")
local http = require("spec.support.http")
local json = require("spec.support.json")
local postgres = require("spec.support.postgres")
local process = require("spec.support.process")
local project = require("spec.support.project")
local proxy = require("spec.support.proxy")
local wait = require("spec.support.wait")

describe("spec support #release", function()
    it("decodes 64-bit integers exactly, and refuses invalid JSON", function()
        assert.same({ { math.maxinteger, json.null } }, json.lines("[9223372036854775807,null]\n[1"))
        assert.has_error(function() json.decode("[1,]") end)
        assert.equal("[null]", json.encode({ json.null }))
    end)

    it("fails a wait that never comes true, with the last error", function()
        assert.error_matches(function()
            wait.eventually(function() error("not yet") end, "nothing", 0.02)
        end, "not yet")
        assert.has_error(function() wait.eventually(function() return nil end, "nothing", 0.02) end)
    end)

    it("fails a wait whose check returns nothing", function()
        assert.error_matches(function() wait.eventually(function() end, "nothing", 0.02) end, "returned nothing")
    end)

    it("waits for assertions to pass, and takes no condition for one", function()
        local calls = 0
        wait.passes(function()
            calls = calls + 1
            assert.equal(3, calls)
        end)
        assert.equal(3, calls)
        assert.error_matches(function() wait.passes(function() assert.equal(1, 2) end, nil, 0.02) end, "equal")
        assert.error_matches(function() wait.passes(function() return false end) end, "use wait.eventually")
    end)

    it("ends a process with its scope", function()
        local child = cleanup.scope(function()
            local cat = process.start({ "cat" }, { input = true })
            cat:write("1\n2\n")
            assert.same({ 1, 2 }, cat:wait_json(2))
            assert.is_true(cat:peak_memory() > 0 and cat:cpu_time() < 1)
            return cat
        end)
        assert.equal(137, child.code)
    end)

    it("stops waiting for output when the process ends", function()
        assert.error_matches(function() process.start({ "echo", "no" }):wait_for("yes") end, "never got")
    end)

    it("passes HTTP through a proxy that stalls and cuts", function()
        local receiver = http.receiver(function(request) return { status = 201, body = request.json.word } end)
        local link = proxy.start(receiver.port)
        local url = "http://127.0.0.1:" .. link.port .. "/a"
        link:delay(0.01)
        link:stall()
        local pending = http.start("POST", url, { json = { word = "hello" } })
        wait.sleep(0.05)
        assert.equal(0, #receiver.requests)
        link:resume()
        assert.same({ 201, "hello" }, { pending:wait().status, pending:wait().body })
        link:refuse()
        assert.error_matches(function() http.get(url) end, "no answer")
    end)

    for engine, open in pairs({
        Postgres = postgres.database,
        SQLite = function() return project.new():sqlite("a.db") end,
    }) do
        it("holds a transaction open on " .. engine, function()
            local db = open()
            db:sql("CREATE TABLE t (a bigint, b text)")
            local writer = db:session()
            assert.equal("1", writer:sql("BEGIN; INSERT INTO t VALUES (9007199254740993, NULL); SELECT 1"))
            assert.equal(0, db:value("SELECT count(*) FROM t"))
            writer:sql("COMMIT")
            assert.same({ { a = 9007199254740993, b = json.null } }, db:query("SELECT * FROM t"))
        end)
    end

    it("restarts, copies and promotes a Postgres server", function()
        local server = postgres.start()
        local db = server:database()
        db:sql("CREATE TABLE t AS SELECT 7 AS a")
        server:restart("immediate"):configure({ work_mem = "7MB" })
        local standby = server:basebackup({ standby = true, slot = "standby" })
        standby:promote()
        assert.equal("7|7MB", standby:connect(db.name):sql("SELECT a, current_setting('work_mem') FROM t"))
    end)
end)
