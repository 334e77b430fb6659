local files = require("spec.support.files")
local fixture = require("spec.sink.fixture")
local http = require("spec.support.http")
local json = require("spec.support.json")
local wait = require("spec.support.wait")

local function jsonl(config, batch_size)
    config.fs = "app:out"
    return fixture.new({
        entries = { { name = "out", kind = "fs.directory", directory = "out" } },
        sinks = { a = {
            use = "jsonl",
            config = config,
            batch_size = batch_size,
            capabilities = { "cdc:subscribe:*", "fs:app:out" },
        } },
    })
end

local function written(paths)
    local events = {}
    for _, path in ipairs(paths) do
        for line in files.read(path):gmatch("(.-)\n") do
            events[#events + 1] = json.decode(line)
        end
    end
    return events
end

describe("the jsonl connector", function()
    it("appends what tail prints, after cutting off a torn last line", function()
        local rig = jsonl({ path = "logs/changes.jsonl" }):start()
        local tail = rig.app:start({ "tail", "app:pg", "--after", rig:status("a").cursor })
        rig:insert(1, 2):await("a", { delivered = 2 })
        local path = rig.app:path("out/logs/changes.jsonl")
        assert.same(tail:wait_json(2), written({ path }))
        tail:stop()

        rig.host:stop():succeed()
        files.write(path, files.read(path) .. '{"op":"insert","after":{"v":"' .. ("x"):rep(200000))
        rig:start():insert(3, 3):await("a", { delivered = 1 })
        assert.same(fixture.lines("insert", 1, 3), fixture.brief(written({ path })))
    end)

    it("rotates into numbered files that sort in order, also across a restart", function()
        local rig = jsonl({ path = "changes.jsonl", rotate_bytes = 4000 }, 5):start()
        rig:insert(1, 30):await("a", { delivered = 30 })
        rig:restart():insert(31, 60):await("a", { delivered = 30 })
        local paths = files.list(rig.app:path("out"))
        assert.matches("/changes%.000001%.jsonl$", paths[1])
        assert.matches("/changes%.jsonl$", paths[#paths])
        assert.same(fixture.lines("insert", 1, 60), fixture.brief(written(paths)))
        for _, path in ipairs(paths) do
            assert.is_true(#files.read(path) <= 4000)
        end
    end)
end)

describe("the http connector", function()
    it("posts batches with its headers, and takes only a 2xx for success", function()
        local answers = {
            { status = 503, body = "who is t0ken?" },
            { status = 302, headers = { Location = "/elsewhere" } },
            204,
        }
        local receiver = http.receiver(function(_, number) return answers[number] end)
        local rig = fixture.new({ sinks = { a = {
            use = "http",
            config = { url = receiver.url .. "/changes", headers = { Authorization = "Bearer t0ken" } },
            capabilities = { "cdc:subscribe:*", "http:fetch:127.0.0.1" },
        } } }):start():insert(1, 1)
        for _, request in ipairs(receiver:wait_for(3)) do
            assert.same({ "POST", "/changes", "Bearer t0ken" },
                { request.method, request.path, request.headers.authorization })
            assert.same({ "insert t 1" }, fixture.brief(request.json.events))
        end
        wait.passes(function()
            local log = rig:json("deliveries", "a")
            assert.same({ "success", 302, 503 }, { log[1].status, log[2].httpStatus, log[3].httpStatus })
        end)
        assert.matches("503 who is [hidden]?", rig.host.stderr, 1, true)
        assert.is_nil(rig.host.stderr:find("t0ken"))
    end)
end)
