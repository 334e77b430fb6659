local backlog = require("spec.bench.backlog")
local cleanup = require("spec.support.cleanup")
local fixture = require("spec.standby.fixture")
local measure = require("spec.bench.measure")
local shapes = require("spec.bench.shapes")
local wait = require("spec.support.wait")

local DEFAULT_LEASE = "6s"
local IDLE_SECONDS = 15

local function drain(log, store_server)
    local app = log:project()
    if store_server then
        app:manifest({ state_url = store_server:database().url, entries = log:manifest() })
        app:run({ "state", "copy" }):succeed()
    end
    return measure.consumer(log:start_stream(app), log.expected)
end

local function race_backlog(bench)
    local log, store_server = backlog.new(shapes.orders(), bench:size(500000)), backlog.server()
    local results = bench:race(("%d changes in a backlog"):format(log.expected.count), {
        { "local journal", function() return drain(log) end },
        { "journal in Postgres", function() return drain(log, store_server) end },
    })
    local ratio = results["journal in Postgres"].rate / results["local journal"].rate
    bench:at_least("Rate ÷ the local journal's", ratio, 0.7)
end

local function takeover(fault)
    return { fault, function()
        local pair = fixture.new({ lease = DEFAULT_LEASE, direct = true })
        local leader, standby = pair:start()
        pair:verify()
        local started = wait.now()
        fixture.faults[fault](leader)
        pair:await_delivery(standby)
        return { seconds = wait.now() - started }
    end }
end

-- The store is in the captured database, where each write to it moves the position on.
local function idle_megabytes_a_minute()
    local pair = fixture.new({ lease = DEFAULT_LEASE, direct = true, store = function(source) return source end })
    pair:start()
    pair:verify()
    local before, started = pair.source:sql("SELECT pg_current_wal_insert_lsn()"), wait.now()
    wait.sleep(IDLE_SECONDS)
    local bytes = pair.source:value(("SELECT pg_current_wal_insert_lsn() - '%s'"):format(before))
    return bytes / 1e6 * 60 / (wait.now() - started)
end

return {
    about = "Hosts that keep their state in Postgres",
    run = function(bench)
        cleanup.scope(race_backlog, bench)
        local crash, stop = "kill -9, with its directory deleted", "a clean stop"
        local results = bench:race("Until the standby delivers", { takeover(crash), takeover(stop) })
        bench:at_most("Seconds after a crash", results[crash].seconds, 10)
        bench:at_most("Seconds after a clean stop", results[stop].seconds, 1)
        if bench:wants("idle") then
            bench:at_most("MB of WAL a minute from an idle pair", cleanup.scope(idle_megabytes_a_minute), 1)
        end
    end,
}
