local backlog = require("spec.bench.backlog")
local feed = require("spec.bench.feed")
local measure = require("spec.bench.measure")
local project = require("spec.support.project")
local shapes = require("spec.bench.shapes")

local WAITERS = 1000

-- Returns a feed, its running host, and the cursor of its last event.
local function start(log)
    local api = feed.new()
    log:copy_slot()
    local host = project.new(log:manifest(api.entries)):start_host()
    log:wait_for_slot(true)
    log:write_at(1000, 1):succeed()
    return api, host, api:call("GET", "/cdc/events?wait=25").meta.nextCursor
end

local function waiting_after(cursor)
    return "/cdc/events?wait=25&cursor=" .. cursor:gsub("%W", function(byte) return ("%%%02X"):format(byte:byte()) end)
end

local function latency(log, count)
    local api, _, cursor = start(log)
    local micros = {}
    log:write_at(50, count)
    while #micros < count do
        local page = api:call("GET", waiting_after(cursor))
        for _, event in ipairs(page.data) do
            micros[#micros + 1] = measure.wall_micros() - tonumber(event.itemId)
        end
        cursor = page.meta.nextCursor
    end
    return measure.latency(micros)
end

local function idle(log, seconds)
    local api, host, cursor = start(log)
    local waiters = {}
    for index = 1, WAITERS do
        waiters[index] = api:start("GET", waiting_after(cursor))
    end
    local figures = measure.idle(host, seconds)
    log:write_at(1000, 1)
    for _, waiter in ipairs(waiters) do
        assert(#waiter:wait().json.data == 1, "a waiting client missed the event")
    end
    return figures
end

return {
    about = "Long polls on GET /events",
    run = function(bench)
        local log, count = backlog.new(shapes.orders(), 0), bench:size(500, 50)
        local function race(label, run, size)
            return bench:race(label, { { "moontail", function()
                log:skip_to_end()
                return run(log, size)
            end } }).moontail
        end
        local busy = race(count .. " commits, 50 a second", latency, count)
        bench:at_most("Median from commit to answer, ms", busy.p50, 5)
        local quiet = race("1,000 clients waiting", idle, bench:size(20, 2))
        bench:at_most("CPU with 1,000 waiting clients, % of a core", quiet.idle, 0.1)
    end,
}
