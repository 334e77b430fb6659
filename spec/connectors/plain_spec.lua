-- The conformance of the connectors that need no server of their own. spec/sql/ and spec/sink/ have their other tests.
local Rig = require("spec.connectors.rig")
local behind = require("spec.connectors.behind")
local conformance = require("spec.connectors.conformance")
local files = require("spec.support.files")
local http = require("spec.support.http")
local json = require("spec.support.json")
local postgres = require("spec.support.postgres")
local tcp = require("spec.support.tcp")
local wait = require("spec.support.wait")

describe("the sql connector", function()
    conformance.rows(function()
        local db = postgres.database()
        local destination = behind(db.port, "sql")
        local url = db:url_with({ port = destination.link.port })
        destination.entries = { { name = "replica", kind = "db.sql.postgres", url = url } }
        destination.config, destination.capability = { db = "app:replica" }, "db:app:replica"
        function destination.rows(_, _, name)
            return db:value(("SELECT to_regclass('%s') IS NULL"):format(name)) == true and {}
                or db:query("SELECT * FROM " .. name)
        end
        return destination
    end, { 1 })
end)

describe("the jsonl connector", function()
    conformance.log(function()
        local folder = files.temporary_folder()
        return {
            use = "jsonl",
            entries = { { name = "files", kind = "fs.directory", directory = folder } },
            config = { fs = "app:files", path = "log/changes.jsonl" },
            capability = "fs:app:files",
            -- A file takes the folder's place, or the connector would make the folder again.
            stop = function()
                assert(os.rename(folder .. "/log", folder .. "/away"))
                files.write(folder .. "/log", "")
            end,
            resume = function()
                assert(os.remove(folder .. "/log"))
                assert(os.rename(folder .. "/away", folder .. "/log"))
            end,
            events = function()
                local events = {}
                for line in io.lines(folder .. "/log/changes.jsonl") do
                    events[#events + 1] = json.decode(line)
                end
                return events
            end,
        }
    end, { 1 })
end)

describe("the http connector", function()
    conformance.log(function()
        local events, is_down = {}, false
        local receiver = http.receiver(function(request)
            table.move(request.json.events, 1, is_down and 0 or #request.json.events, #events + 1, events)
            return is_down and 503 or 200
        end)
        return {
            use = "http",
            config = { url = receiver.url },
            capability = "http:fetch:" .. tcp.host,
            stop = function() is_down = true end,
            resume = function() is_down = false end,
            events = function() return events end,
        }
    end)

    it("blames no event while the receiver is away or refuses the credentials", function()
        local port = tcp.free_port()
        local config = { url = ("http://%s:%d"):format(tcp.host, port) }
        local rig = Rig.new({ use = "http", config = config, capability = "http:fetch:" .. tcp.host },
            "CREATE TABLE t (id int PRIMARY KEY)"):start()
        local function await_failures(count)
            wait.eventually(function() return rig.app:subscription("ext:out").failures > count end)
            assert.is_nil(rig.app:subscription("ext:out").blocked_by)
        end
        rig:settle()
        rig.db:sql("INSERT INTO t VALUES (1)")
        await_failures(2)
        http.receiver(function() return 401 end, port)
        await_failures(rig:await_error("answered 401").failures + 1)
    end)
end)
