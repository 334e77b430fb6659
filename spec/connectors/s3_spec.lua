local Rig = require("spec.connectors.rig")
local behind = require("spec.connectors.behind")
local conformance = require("spec.connectors.conformance")
local guide = require("spec.docs.guide")
local has = require("spec.support.has")
local process = require("spec.support.process")
local s3 = require("spec.support.s3")
local tcp = require("spec.support.tcp")
local wait = require("spec.support.wait")

local TABLE = "CREATE TABLE t (id int PRIMARY KEY, v text)"
local QUICK = { batch_wait = "20ms" }

describe("the s3 connector #conda", function()
    local server
    setup(function() server = s3.start() end)

    local function start()
        local destination, bucket = behind(server.port, "s3"), server:bucket()
        destination.config = process.merged(bucket.config, { url = destination.url .. bucket.url:match("/[^/]*$") })
        destination.bucket, destination.fields = bucket, QUICK
        function destination.events()
            local events, seen = bucket:events(), {}
            for _, event in ipairs(events) do
                assert(not seen[event.cursor], "a change is there twice")
                seen[event.cursor] = true
            end
            return events
        end
        return destination
    end

    local function insert(rig, from, to)
        rig.db:sql(("INSERT INTO t SELECT i, 'v' FROM generate_series(%d, %d) i"):format(from, to))
    end

    local function await_ids(rig, count, highest)
        wait.passes(function()
            assert.equal(0, rig.app:subscription("ext:out").lag.events)
            local ids = {}
            for i, event in ipairs(rig.destination:events()) do
                ids[i] = event.after.id
            end
            table.sort(ids)
            assert.same({ count, 1, highest or count }, { #ids, ids[1], ids[#ids] })
        end)
    end

    conformance.log(start, { 1 })

    it("gathers 200 commits into an object or two by default", function()
        local destination = start()
        destination.fields = nil
        local rig = Rig.new(destination, TABLE):start()
        rig.db:sql("DO $$ BEGIN FOR i IN 1..200 LOOP INSERT INTO t VALUES (i); COMMIT; END LOOP; END $$")
        wait.eventually(function() return destination.bucket:keys()[1] end)
        await_ids(rig, 200)
        assert.is_true(#destination.bucket:keys() <= 2)
    end)

    it("files objects by table and hour, whatever the table's name, for DuckDB to read", function()
        local rig = Rig.new(start(), [[CREATE TABLE "../a b=é" (id int PRIMARY KEY)]], {
            config = { prefix = "my lake/raw", compression = "zstd" },
        }):start()
        rig.db:sql([[INSERT INTO "../a b=é" SELECT generate_series(1, 3000)]])
        await_ids(rig, 3000)
        rig:command("replay", "out", "--since", "1h")
        await_ids(rig, 3000)
        local first = rig.destination:events()[1]
        local date, hour = first.commit_time:match("(.*)T(%d%d)")
        local name = "my lake/raw/public.%%2E%%2E%%2Fa%%20b%%3Dé/date=%s/hour=%s/%s.jsonl.zst"
        assert.equal(name:format(date, hour, first.cursor), first.filename)
        local query = "SELECT date, sum(after.id)::int AS total FROM read_json('**/*.zst') GROUP BY 1"
        assert.same({ { date = date, total = 4501500 } }, s3.duckdb(query, rig.destination.bucket:download()))
    end)

    it("stores nothing twice, and fills a hole, when events come again in other batches", function()
        local rig = Rig.new(start(), TABLE, { batch_size = 7 }):start()
        insert(rig, 1, 30)
        await_ids(rig, 30)
        local bucket = rig.destination.bucket
        process.output(s3.curl("-X", "DELETE", bucket.url .. "/" .. bucket:keys()[2]:gsub("=", "%%3D")))
        for round, size in ipairs({ 100, 3 }) do
            rig.host:stop():succeed()
            rig.app:write("moontail.yaml", (rig.app:read("moontail.yaml"):gsub('(batch_size"?: *)%d+', "%1" .. size)))
            insert(rig, 21 + 10 * round, 30 + 10 * round)
            rig:start():command("replay", "out", "--since", "1h")
            await_ids(rig, 30 + 10 * round)
        end
    end)

    it("stores nothing twice when the upload of a killed host lands late", function()
        -- Holds back each connection from its first upload on, and lets the test send those in any order.
        local held, destination = {}, start()
        local port = tcp.listen(function(client)
            client.on_data = function()
                client.is_upload = client.is_upload or client.received:find("^PUT") and #held < 2
                if client.is_upload and held[#held] ~= client then
                    held[#held + 1] = not client.closed and client or nil
                end
            end
            destination.clients[#destination.clients + 1] = client
        end)
        destination.clients = {}
        destination.capability = "http:fetch:127.0.0.1"
        destination.config.url = destination.config.url:gsub(":%d+", ":" .. port)
        local function relay(is_done)
            wait.eventually(function()
                for _, client in ipairs(destination.clients) do
                    if client.received ~= "" and (not client.is_upload or client.is_released) then
                        client.server = client.server or tcp.connect(server.port)
                        client.server.on_data = function(link)
                            local status = client.is_released and link.received:match("^HTTP/1.1 (%d+)")
                            client.answered = status or client.answered
                            client:send(link.received)
                            link.received = ""
                        end
                        client.server:send(client.received)
                        client.received = ""
                    end
                end
                return is_done()
            end)
        end
        local rig = Rig.new(destination, TABLE):start()
        insert(rig, 1, 10)
        relay(function() return held[1] end)
        insert(rig, 11, 20)
        wait.eventually(function() return rig.app:subscription("ext:out").lag.events == 20 end)
        rig.host = rig.host:restart()
        relay(function() return held[2] end)
        for i, status in ipairs({ "200", "412" }) do
            held[i].is_released = true
            relay(function() return held[i].answered == status end)
        end
        relay(function() return rig.app:subscription("ext:out").lag.events == 0 end)
        await_ids(rig, 20)
    end)

    it("waits, and blames no event, while its key or its bucket is wrong", function()
        local destination = start()
        for text, config in pairs({
            SignatureDoesNotMatch = { secret_access_key = "mistaken" },
            NoSuchBucket = { url = destination.url .. "/missing" },
            ["does not name a bucket"] = { url = destination.url },
        }) do
            local rig = Rig.new(destination, TABLE, { config = config }):start()
            insert(rig, 1, 2)
            assert.is_nil(rig:await_error(text).blocked_by)
        end
    end)

    it("stores a redriven dead letter, and names a field that a transform has lost", function()
        local rig = Rig.new(start(), TABLE, { transform = "shape.lua", dead_letter = true })
        rig.app:write("shape.lua", "return function(c) return c.after.id ~= 2 and c or c.after end")
        insert(rig:start(), 1, 3)
        wait.eventually(function() return rig.app:subscription("ext:out").dead_letters == 1 end)
        has(rig:command("dead-letters", "out").stdout, "a change has no `cursor`")
        await_ids(rig, 2, 3)
        rig.app:write("shape.lua", "return function(c) return c end")
        rig.host = rig.host:restart()
        rig:command("redrive", "out")
        await_ids(rig, 3)
        has(table.concat(rig.destination.bucket:keys()), ".late.jsonl.gz")
        rig:command("replay", "out", "--since", "1h")
        insert(rig, 4, 4)
        await_ids(rig, 4)
    end)

    it("does what its guide says", function()
        guide.follow("s3", { env = { BUCKET_URL = server:bucket().url, S3_KEY = s3.key, S3_SECRET = s3.secret } })
    end)

    it("has its config checked", function()
        local destination = start()
        for text, config in pairs({
            ["put a folder in `prefix`"] = { url = destination.url .. "/bucket/folder" },
            ["names of folders"] = { prefix = "a/../b" },
        }) do
            has(Rig.new(destination, TABLE, { config = config }).app:run({ "check" }).stderr, text)
        end
    end)
end)
