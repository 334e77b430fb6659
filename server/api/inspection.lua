-- The routes that a subscription has twice: under its feed, for its site's keys, and under the host, for operators.
local native = require("server.api.native")
local operations = require("server.api.operations")
local shared = require("server.api.shared")
local time = require("time")
local types = require("server.api.types")
local withhold = require("server.api.withhold")

local named, nullable, optional = types.named, types.nullable, types.optional

local LOGGED_DELIVERIES = 1000
local RESOLUTIONS = { ["10m"] = 0, ["2h"] = 1, ["24h"] = 2 }

--- Routes without their `path`, `id` and `access`, and parts of others.
---@type table<string, any>
local inspection = {}

inspection.history = {
    method = "GET",
    summary = "Read the recent rate and lag",
    description = "The host keeps them in memory, from when it starts. Lag counts the journal's events, before any "
        .. "filter.",
    query = types.input({ range = optional(types.enum({ "10m", "2h", "24h" }, { default = "10m" })) }),
    data = named("History", types.object({
        stepMs = types.integer("The time between two points."),
        endAt = types.time("The time of the last point."),
        rate = types.list(types.number(), "Events a second, oldest first."),
        lag = types.list(types.number(), "Events that wait; for a source, bytes that are yet to be captured."),
        behindMs = types.list(types.number()),
    })),
    run = function(request)
        return native.history(request.exchange, request.id, RESOLUTIONS[request.input.range])
    end,
}

local only_failed = optional(types.enum({ "failed" }, "Only the attempts that failed."))

--- Of the subscription that the path names, newest first.
---@param request Request
---@param limit integer
---@return table[]
local function read_deliveries(request, limit)
    local found = operations.decode(operations.subscription(request, "deliveries",
        { json = true, limit = tostring(limit), failed = request.input.status ~= nil }))
    -- A URL may hold a secret, and an answer may repeat an event.
    for _, delivery in ipairs((request.read_only or request.lacks_reading) and found or {}) do
        delivery.responseBody = nil
        if request.read_only then
            delivery.url = nil
            withhold.text(delivery, "errorMessage")
        end
    end
    return found
end

inspection.newest_deliveries = {
    method = "GET",
    summary = "List the newest attempts to deliver, newest first",
    query = types.input({ limit = shared.limit(50, LOGGED_DELIVERIES), status = only_failed }),
    data = types.list(shared.Delivery),
    large = true,
    run = function(request) return read_deliveries(request, request.input.limit) end,
}

inspection.deliveries = {
    method = "GET",
    summary = "List the attempts to deliver, newest first",
    description = "The last 1,000 are kept. With `status`, at least the last 100 failures are found, however old.",
    query = types.input({
        limit = shared.limit(50, 200),
        page = optional(types.integer({ minimum = 1, maximum = 1000000000, default = 1 })),
        status = only_failed,
    }),
    data = types.list(shared.Delivery),
    meta = shared.Total,
    large = true,
    run = function(request)
        local input, found = request.input, read_deliveries(request, LOGGED_DELIVERIES)
        local first = (input.page - 1) * input.limit + 1
        return table.move(found, first, first + input.limit - 1, 1, {}), { total = #found }
    end,
}

---@param request Request
---@return table
local function show(request)
    return operations.decode(operations.control(request, "subscription show", { id = request.id }))
end

---@param before table
---@param now table
---@return string?
local function outcome_of(before, now)
    if now.failures > before.failures then
        return "failed"
    elseif now.delivered > before.delivered or (now.failures < before.failures and not now.error) then
        return "succeeded"
    elseif now.state ~= "active" or now.kind == "pull" or not (now.lag.events > 0 or now.snapshot or now.error) then
        return "idle"
    end
    return nil
end

inspection.dispatch = {
    method = "POST",
    summary = "Try to deliver now, without waiting out the backoff",
    query = types.input({
        wait = optional(types.integer({ minimum = 0, maximum = 25 }), "Seconds to wait for the attempt's outcome."),
    }),
    status = 202,
    data = named("Dispatch", types.object({
        id = types.string(),
        dispatched = { const = true },
        outcome = optional(types.enum({ "succeeded", "failed", "idle", "pending" },
            "Only with `wait`. It is idle when there was nothing to try, and pending when the time ran out.")),
        error = optional(types.string("Why it failed.")),
    })),
    run = function(request)
        local before, answer = show(request), { id = request.id, dispatched = true }
        operations.subscription(request, "dispatch")
        local deadline = time.now():unix_milli() + (request.input.wait or 0) * 1000
        while request.input.wait and not answer.outcome do
            time.sleep("50ms")
            if request.key then
                native.subscription(request.exchange, request.id) -- It raises once the feed is stopping.
            end
            local now = show(request)
            answer.outcome = outcome_of(before, now) or (time.now():unix_milli() >= deadline and "pending" or nil)
            answer.error = answer.outcome == "failed" and now.error or nil
        end
        return answer
    end,
}

inspection.dead_letters = {
    method = "GET",
    summary = "List the events that kept failing and were set aside, oldest first",
    data = types.list(named("DeadLetter", types.object({
        number = types.integer(),
        description = types.string(),
        error = types.string(),
        attempts = types.integer(),
        failed_at = types.time(),
        waiting = types.integer("Later changes of its row, which wait behind it."),
        event = types.anything("The change, or the envelope."),
    }))),
    large = true,
    run = function(request) return operations.subscription(request, "dead-letters", { json = true }) end,
}

inspection.SomeDeadLetters = named("SomeDeadLetters", types.input({
    numbers = optional(types.list(types.integer({ minimum = 0, maximum = 1 << 53 }), { minItems = 1, maxItems = 1000 }),
        "Only these dead letters. Without it, all of them."),
}))

--- The parameters of `redrive` and `discard`.
---@param input table
---@return table
function inspection.dead_letter_params(input)
    return { numbers = input.numbers and table.concat(input.numbers, ",") }
end

inspection.replay_target = {
    cursor = optional(shared.Cursor, "Deliver what follows this cursor."),
    occurred_after = optional(shared.Time, "Deliver what was committed after this time, such as 2024-02-03T10:00:00Z."),
}

inspection.preview = {
    method = "GET",
    summary = "Count what a replay would skip or send again",
    description = "With neither parameter, it is a replay from the oldest retained event.",
    query = types.with(types.input(inspection.replay_target), { maxProperties = 1 }),
    data = named("ReplayPreview", types.object({
        cursor = types.with(shared.Cursor, "Where the replay would start."),
        skips = types.integer("Events that wait now, and would never be delivered."),
        resends = types.integer("Events that were delivered, and would come again."),
        exact = types.boolean("False when counting ran out of time, and there are at least so many."),
        cursorAfterGap = nullable(shared.Cursor, "Set when a gap lies ahead, where the subscription would go stale "
            .. "again. A backfill recovers it; so does a replay to this cursor, without the changes that were lost."),
    })),
    refusals = { 409, 410 },
    large = true,
    run = function(request)
        local id = request.id
        local bounds = operations.decode(operations.check(
            native.locate(request.exchange, types.with(request.input, { subscription = id }))))
        local after, through = bounds.checkpoint, bounds.target
        if bounds.goes_back then
            after, through = through, after
        end
        local between = operations.walk(request, { subscription = id, after = after, through = through })
        local gap = bounds.precedes_gap and operations.walk(request, { subscription = id, last_gap = true }).gap
        return {
            cursor = bounds.target,
            skips = bounds.goes_back and 0 or between.count,
            resends = bounds.goes_back and between.count or 0,
            exact = between.complete,
            cursorAfterGap = gap or nil,
        }
    end,
}

return inspection
