-- Races the sql connector against a logical subscription. Each run fills a new database on `server`.
--
--   replicas.backlog(bench, log, shape, server, [url])   `url` is how that server reaches the source
--   replicas.first_copy(bench, log, shape, server, [url])
local measure = require("spec.bench.measure")
local project = require("spec.support.project")
local readers = require("spec.bench.readers")
local sinks = require("spec.bench.sinks")
local wait = require("spec.support.wait")

local replicas = {}

local NATIVE = "Postgres subscription"
local SUBSCRIBE = [[CREATE SUBSCRIPTION bench CONNECTION '%s' PUBLICATION bench
    WITH (create_slot = false, copy_data = %s, slot_name = 'bench')]]
local UNSUBSCRIBE = [[ALTER SUBSCRIPTION bench DISABLE; ALTER SUBSCRIPTION bench SET (slot_name = NONE)]]

local function digest(db, shape)
    local sums = {}
    for i, name in ipairs(shape.tables) do
        sums[i] = ("SELECT count(*), sum(hashtext(each::text)) FROM %s each WHERE id > 0"):format(name)
    end
    return db:sql(table.concat(sums, ";"))
end

local function await(replica, query)
    local session = replica:session()
    measure.poll(function() return session:sql(query) == "1" end)
end

-- A subscription's worker may be slow to start, so its time begins with `has_begun`.
local function subscribe(log, replica, url, copies, has_begun, has_ended)
    log:copy_slot()
    replica:sql(SUBSCRIBE:format(url or log.url, copies))
    await(replica, has_begun)
    local started = wait.now()
    await(replica, has_ended)
    local seconds = wait.now() - started
    await(replica, "SELECT 1 WHERE NOT EXISTS (SELECT FROM pg_subscription_rel WHERE srsubstate <> 'r')")
    replica:sql(UNSUBSCRIBE)
    replica:sql("DROP SUBSCRIPTION bench")
    return { seconds = seconds, rate = log.expected.count / seconds }
end

local function race(bench, label, log, shape, server, ours, theirs)
    local expected = digest(log.db, shape)
    local function contender(name, replicate)
        return { name, function()
            local replica = server:database()
            replica:sql(shape.setup .. "; CHECKPOINT")
            local figures = replicate(replica)
            assert(digest(replica, shape) == expected, "the replica differs")
            return figures
        end }
    end
    local results = bench:race(label, { contender("moontail", ours), contender(NATIVE, theirs) })
    return results.moontail.rate / results[NATIVE].rate
end

-- The row with the highest id in the last table comes with the last transaction.
function replicas.backlog(bench, log, shape, server, url)
    local last = shape.tables[#shape.tables]
    local has_ended = ("SELECT 1 FROM %s WHERE id = %d"):format(last, log.db:value("SELECT max(id) FROM " .. last))
    bench:at_least("Rate ÷ a logical subscription's", race(bench, readers.label(log), log, shape, server,
        function(replica)
            local host = log:project(sinks.sql(replica)):start_host()
            await(replica, has_ended)
            return measure.figures(host, log.expected.count)
        end,
        function(replica)
            local has_begun = "SELECT 1 FROM pg_stat_subscription WHERE received_lsn IS NOT NULL"
            return subscribe(log, replica, url, false, has_begun, has_ended)
        end), 1.5)
end

function replicas.first_copy(bench, log, shape, server, url)
    log.db:sql("VACUUM (FREEZE, ANALYZE)")
    log:skip_to_end()
    local label = log.expected.count .. " rows"
    bench:at_least("Rate ÷ a subscription's initial sync", race(bench, label, log, shape, server,
        function(replica)
            log:copy_slot()
            local host = project.new(log:manifest(sinks.sql(replica, true))):start_host()
            return measure.figures(host:wait_for("is complete"), log.expected.count)
        end,
        function(replica)
            local state = "SELECT 1 FROM pg_subscription_rel HAVING bool_%s"
            return subscribe(log, replica, url, true, state:format("or(srsubstate <> 'i')"),
                state:format("and(srsubstate NOT IN ('i', 'd'))"))
        end), 1)
end

return replicas
