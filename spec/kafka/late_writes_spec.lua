-- A write of one worker that reaches a copy after the newer writes of the next.
local clickhouse = require("spec.support.clickhouse")
local fixture = require("spec.kafka.fixture")
local kafka = require("spec.support.kafka")
local meilisearch = require("spec.support.meilisearch")
local opensearch = require("spec.support.opensearch")
local postgres = require("spec.support.postgres")
local process = require("spec.support.process")
local project = require("spec.support.project")
local proxy = require("spec.support.proxy")
local redis = require("spec.support.redis")
local Rig = require("spec.connectors.rig")
local wait = require("spec.support.wait")

local KEYED = "CREATE TABLE t (id int PRIMARY KEY, v text); INSERT INTO t SELECT generate_series(1, 5), 'first'"
local KEYLESS = KEYED:gsub(" PRIMARY KEY", "") .. "; ALTER TABLE t REPLICA IDENTITY FULL"
-- A transform that sets its connector's clock an hour ahead. libfaketime would stall librdkafka's timers.
local AN_HOUR_AHEAD = [[
    local time = require("time")
    local now = time.now
    function time.now()
        return time.parse(os.date("!%Y-%m-%dT%H:%M:%SZ", now():unix() + 3600))
    end
    return function(change) return change end
]]

describe("a late write behind Kafka #release", function()
    local broker
    local groups = 0

    lazy_setup(function() broker = kafka.start() end)

    -- Publishes the table `t`, and gives a rig for its copy, and a function that starts a worker with a link of its own
    -- to the destination. The worker whose name sorts first gets the partition, if there is one.
    local function copy_in(destination, sql, partitions)
        groups = groups + 1
        local db, prefix = postgres.database(), "late" .. groups
        db:sql(sql)
        broker:create(prefix .. ".public.t", partitions or 1)
        local _, capture = fixture.publish({ fixture.postgres(db, { "public.t" }), fixture.output(broker, prefix) })
        local rig = setmetatable({ db = db, capture = capture, destination = destination, schema = "public" }, Rig)
        return rig, function(name, fields)
            local scheme, port = destination.config.url:match("^(%a+)://.*:(%d+)$")
            local link = proxy.start(tonumber(port))
            local config = { url = ("%s://127.0.0.1:%d"):format(scheme, link.port) }
            for key, value in pairs(destination.config) do
                config[key] = config[key] or value
            end
            local reaches = (scheme == "redis" and "tcp" or "http:fetch") .. ":127.0.0.1:" .. link.port
            rig.app = project.new({
                fixture.input(broker, prefix, { ["session.timeout.ms"] = 2000, ["client.id"] = name }),
                process.merged({
                    name = "out", kind = "cdc.sink", from = "app:bus", group_id = prefix, use = destination.use,
                    config = config, capabilities = { "cdc:subscribe:*", reaches }, retry = fixture.RETRY,
                    batch_wait = "20ms",
                }, fields),
            }, { ["ahead.lua"] = AN_HOUR_AHEAD })
            rig.host = rig.app:start_host():wait_for("this host reads")
            return rig.host, link
        end
    end

    local function hold_a_write(rig, link)
        link:hold("outdated")
        rig.db:sql("UPDATE t SET v = 'outdated' WHERE id IN (2, 3)")
        wait.eventually(function() return link.held end, "the write")
    end

    local function overtake(rig)
        rig.db:sql("UPDATE t SET v = 'last' WHERE id = 2; DELETE FROM t WHERE id = 3")
        rig:await_equal("t")
    end

    -- A destination that queues its writes has applied the late one once it shows the row that follows.
    local function release_and_compare(rig, link)
        link:release()
        rig.db:sql("INSERT INTO t VALUES (6, 'after')")
        rig:await_equal("t")
        assert.same({}, rig:settle().needs_backfill)
    end

    local function start_clickhouse()
        local server = clickhouse.start()
        local destination = { use = "clickhouse", config = { url = server.url, password = server.password } }
        function destination.rows()
            return server:query("SELECT id, v FROM public_t FINAL")
        end
        return destination
    end

    for name, start in pairs({
        ["Redis"] = redis.start,
        ["ClickHouse"] = start_clickhouse,
        ["Meilisearch #conda"] = meilisearch.start,
        ["OpenSearch #conda"] = opensearch.start,
    }) do
        it("of a killed worker whose clock was ahead leaves no old row in " .. name, function()
            local destination = start()
            local rig, start_worker = copy_in(destination, KEYED)
            local second, second_app = start_worker("b"), rig.app
            rig:await_equal("t")
            local first, link = start_worker("a", { transform = "ahead.lua" })
            first:wait_for("reads 1 partitions")
            rig.db:sql("UPDATE t SET v = 'second'")
            rig:await_equal("t")
            rig.host, rig.app = second, second_app
            hold_a_write(rig, link)
            first:kill()
            overtake(rig)
            if destination.forget_deletes then
                destination:forget_deletes("public.t")
            end
            release_and_compare(rig, link)
        end)
    end

    -- Two workers write at once, in several lanes each, and neither may have anything to warn of.
    local function write_side_by_side(destination, await_checked)
        local rig, start_worker = copy_in(destination, KEYED, 4)
        local fields = { concurrency = 2, batch_size = 10 }
        local hosts = { (start_worker("a", fields)) }
        -- An index cannot be read while another worker is creating it.
        rig:await_equal("t")
        hosts[2] = start_worker("b", fields)
        rig.db:sql("INSERT INTO t SELECT generate_series(6, 400), 'first'; DELETE FROM t WHERE id % 3 = 0")
        rig:await_equal("t")
        if await_checked then
            wait.eventually(await_checked, "the writes to be checked")
        end
        for _, host in ipairs(hosts) do
            assert.is_nil(host.stderr:match("[^\n]*app:out: [^\n]*"))
        end
    end

    it("is not what OpenSearch takes another worker's for #conda", function()
        write_side_by_side(opensearch.start())
    end)

    it("is not what Meilisearch's ledger takes another worker's for, and the ledger stays small #conda", function()
        local server = meilisearch.start()
        write_side_by_side(server, function()
            for name, index in pairs(server:call("GET", "/stats").indexes) do
                if name:find("ledger") then
                    return index.fieldDistribution.task == nil and index.fieldDistribution.offsets == nil
                end
            end
        end)
    end)

    it("can be repaired by a script, which may rewind only to offsets that it was given", function()
        broker:create("own.public.t", 1)
        broker:produce("own.public.t", { fixture.insert(1) })
        local host = project.new({ fixture.input(broker, "own"), fixture.printer("app:bus", { group_id = "own" }) }, {
            ["printer.lua"] = [[return { handler = function(events, ctx)
                print(ctx.group_id .. " " .. ctx.assignment .. " " .. events[1].after.id)
                assert(not ctx.rewind("own.public.t 0 -1\n") and not ctx.rewind("nonsense"))
                assert(ctx.assignment > 1 or ctx.rewind(ctx.offsets()))
            end }]],
        }):start_host()
        assert.same({ "own 1 1", "own 2 1" }, host:wait_for("own 2 1"):lines())
    end)

    it("that timed out is repaired in Meilisearch by the worker that has the partition by then #conda", function()
        local rig, start_worker = copy_in(meilisearch.start(), KEYED)
        local first, link = start_worker("b", { timeout = "2s" })
        rig:await_equal("t")
        hold_a_write(rig, link)
        overtake(rig)
        start_worker("a")
        assert.is_nil(first.stderr:find("again from offset"))
        release_and_compare(rig, link)
    end)

    it("is listed if Meilisearch took it for a table without a key, with steps that repair it #conda", function()
        local server = meilisearch.start()
        local rig, start_worker = copy_in(server, KEYLESS)
        local _, link = start_worker("a", { timeout = "2s" })
        rig:await_equal("t")
        hold_a_write(rig, link)
        overtake(rig)
        link:release()
        local function listed() return rig.app:subscription("ext:out").needs_backfill end
        wait.eventually(function() return listed()[1] end, "the listing")
        rig.host:stop():succeed()
        rig:start()
        local indexes = { listed()[1].reason:match("delete (%S+) and (%S+) there") }
        rig.capture:run({ "subscription", "snapshot", "kafka:out", "--tables", "public.t" }):succeed()
        fixture.wait_until_blocked(rig.app, "ext:out", "was truncated")
        for _, index in ipairs(indexes) do
            server:run("DELETE", "/indexes/" .. index)
        end
        rig:command("skip", "out")
        rig:await_equal("t")
        rig:command("accept", "out", "--tables", "public.t")
        assert.same({}, listed())
    end)

    it("is listed if no worker has announced it to Meilisearch #conda", function()
        local server = meilisearch.start()
        local rig, start_worker = copy_in(server, KEYED)
        start_worker("a")
        rig:await_equal("t")
        server:run("POST", "/indexes/public-t/documents", { { _moontail_id = "extra", id = 0 } })
        wait.passes(function() assert.equal("public.t", rig:settle().needs_backfill[1].table) end)
    end)
end)
