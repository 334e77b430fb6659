-- The whole host as one picture: what `moontail status` reports, how its parts connect, and a verdict.
local native = require("server.api.native")
local operations = require("server.api.operations")
local types = require("server.api.types")
local withhold = require("server.api.withhold")

local BEHIND_MS = 60000
local SEVERITY = { healthy = 0, degraded = 1, failing = 2 }

---@class Part
---@field id string
---@field health "healthy"|"degraded"|"failing"
---@field problems table[]
---@field [string] any

---@param part Part
---@param severity "degraded"|"failing"
---@param code string
---@param message string
local function report(part, severity, code, message)
    part.problems[#part.problems + 1] = { id = part.id, severity = severity, code = code, message = message }
    part.health = SEVERITY[severity] > SEVERITY[part.health] and severity or part.health
end

--- An entry keeps its error while it starts again.
---@param part Part
---@param entry table
local function judge_entry(part, entry)
    if entry.error then
        report(part, "failing", "FAULTED", entry.error)
    elseif entry.state ~= "running" and (entry.state ~= "stopped" or entry.engine) then
        report(part, "degraded", "NOT_RUNNING", entry.waiting or ("it is " .. entry.state))
    elseif entry.waiting then
        report(part, "degraded", "WAITING", entry.waiting)
    end
    for _, table_problem in ipairs(entry.table_problems or {}) do
        report(part, "failing", "TABLE", table_problem.problem)
    end
    for _, warning in ipairs(entry.kind == "cdc.feed" and entry.warnings or {}) do
        report(part, "failing", "TABLE", warning)
    end
end

---@param consumer Part
local function judge_subscription(consumer)
    if consumer.state == "dead" or consumer.state == "stale" then
        report(consumer, "failing", consumer.state:upper(), consumer.error or ("it is " .. consumer.state))
    elseif consumer.error then
        report(consumer, "failing", consumer.blocked_by and "BLOCKED" or "RETRYING", consumer.error)
    end
    for _, need in ipairs(consumer.needs_backfill or {}) do
        report(consumer, "failing", "NEEDS_BACKFILL", ("%s needs a backfill: %s"):format(need.table, need.reason))
    end
    if consumer.dead_letters > 0 then
        report(consumer, "degraded", "DEAD_LETTERS",
            ("it has %d dead letter%s"):format(consumer.dead_letters, consumer.dead_letters == 1 and "" or "s"))
    end
    if consumer.state == "paused" then
        report(consumer, "degraded", "PAUSED", "it is paused")
    elseif consumer.health == "healthy" and consumer.lag.behind_ms > BEHIND_MS then
        report(consumer, "degraded", "BEHIND",
            ("its oldest event has waited %d min"):format(consumer.lag.behind_ms // 60000))
    end
end

--- The actions of routes/consumers.lua that would do something just now.
---@param consumer Part
---@param has_journal boolean
---@return string[]
local function actions_of(consumer, has_journal)
    local state, is_open = consumer.state, consumer.is_open
    local is_halted = state == "dead" or state == "stale"
    local actions = {}
    for _, action in ipairs({
        { "pause", state == "active" },
        { "resume", state == "paused" },
        { "dispatch", state == "active" and consumer.kind ~= "pull" },
        { "revive", state == "dead" },
        { "replay", has_journal },
        { "backfill", has_journal },
        { "cancelBackfill", consumer.snapshot },
        { "accept", consumer.needs_backfill and consumer.needs_backfill[1] },
        { "skip", consumer.blocked_by and not is_halted },
        { "redrive", consumer.dead_letters > 0 },
        { "discard", consumer.dead_letters > 0 },
        { "verify", consumer.kind == "projection" or (consumer.connector == "sql" and has_journal) },
        { "rebuild", consumer.kind == "projection" },
    }) do
        actions[#actions + 1] = is_open and action[2] and action[1] or nil
    end
    return state == "orphaned" and { "delete" } or actions
end

---@param fields table
---@param ... table?
---@return Part
local function new_part(fields, ...)
    local part = types.with(fields, { health = "healthy", problems = {} })
    for index = 1, select("#", ...) do
        part = types.with(part, (select(index, ...)))
    end
    return part --[[@as Part]]
end

---@param topology table
---@param id string
---@return table
local function rates_of(topology, id)
    local rates = topology.rates[id] or {}
    return { rate = rates[#rates], recent_rates = rates }
end

--- What stands for the subscription of an entry that has never opened one.
---@param entry table
---@return table
local function stand_in(entry)
    local kind = entry.kind:gsub("^cdc%.", "")
    return { id = entry.id, owner = entry.id, kind = kind, lag = { events = 0, behind_ms = 0 }, delivered = 0 }
end

---@param subscription table
---@param entry? table Nil for a checkpoint whose entry has gone
---@param topology table
---@return Part
local function consumer_of(subscription, entry, topology)
    local own = entry and entry.kind ~= "cdc.feed" and topology.entries[entry.id] or nil
    local link = topology.subscriptions[subscription.id]
    local consumer = new_part(subscription, own, link, rates_of(topology, subscription.id))
    consumer.name, consumer.is_open = consumer.name or consumer.id, link ~= nil
    consumer.from = consumer.from or entry and entry.id
    consumer.rate, consumer.dead_letters = consumer.rate or 0, consumer.dead_letters or 0
    consumer.failures = consumer.failures or 0
    if link then
        judge_subscription(consumer)
    elseif entry then
        consumer.state = entry.error and "faulted" or "stopped"
    else
        consumer.state = "orphaned"
        report(consumer, "degraded", "ORPHANED", consumer.warnings[1])
    end
    if own and entry then
        judge_entry(consumer, entry)
        consumer.error = entry.error or consumer.error
    end
    consumer.actions = actions_of(consumer, consumer.source ~= nil)
    return consumer
end

--- The engine does not watch a subscription that pulls or is paused. Counting its lag also finds out whether it is
--- stale, and leaves out the events that its filter would.
---@param request Request
---@param only? string
---@return table
local function read_status(request, only)
    local status, lags = operations.decode(operations.control(request, "status")), {}
    for _, each in ipairs(status.subscriptions) do
        if (only or each.id) == each.id and each.lag.events > 0 and (each.kind == "pull" or each.state == "paused") then
            lags[each.id] = native.measure(request.exchange, each.id)
        end
    end
    status = next(lags) and operations.decode(operations.control(request, "status")) or status
    for _, each in ipairs(status.subscriptions) do
        each.lag = lags[each.id] and operations.decode(lags[each.id]) or each.lag
    end
    if request.read_only then
        withhold.status(status)
    end
    return status
end

---@param host table
---@return table
local function verdict_of(host)
    local verdict = { id = "host", health = "healthy", problems = {} }
    if not host.ready then
        report(verdict, "degraded", "NOT_READY", "the host is starting, reloading or stopping")
    end
    for _, severity in ipairs({ "failing", "degraded" }) do
        for _, parts in ipairs({ host.sources, host.feeds, host.consumers, host.others }) do
            for _, part in ipairs(parts) do
                for _, problem in ipairs(part.problems) do
                    if problem.severity == severity then
                        report(verdict, severity, problem.code, problem.message)
                        verdict.problems[#verdict.problems].id = part.id
                    end
                end
            end
        end
    end
    return verdict
end

---@param request Request
---@param only? string The one consumer that is of interest, which saves counting the others' lag
---@return table
return function(request, only)
    local host, topology = read_status(request, only), native.topology(request.exchange)
    local entries, is_read, has_subscription = {}, {}, {}
    host.sources, host.feeds, host.consumers, host.others = {}, {}, {}, {}
    for _, entry in ipairs(host.entries) do
        topology.entries[entry.id] = topology.entries[entry.id] or {} -- A reload may have come in between.
        entries[entry.id], is_read[topology.entries[entry.id].from or ""] = entry, true
    end
    for _, subscription in ipairs(host.subscriptions) do
        if not only or only == subscription.id then
            table.insert(host.consumers, consumer_of(subscription, entries[subscription.owner], topology))
        end
        has_subscription[subscription.owner] = true
    end
    for _, entry in ipairs(host.entries) do
        local part = new_part(entry, topology.entries[entry.id], rates_of(topology, entry.id))
        judge_entry(part, entry)
        if entry.kind == "cdc.feed" then
            table.insert(host.feeds, part)
        elseif not part.from then
            table.insert((entry.kind:find("^db%.cdc%.") or is_read[entry.id]) and host.sources or host.others, part)
        elseif not has_subscription[entry.id] then
            table.insert(host.consumers, consumer_of(stand_in(entry), entry, topology))
        end
    end
    host.verdict = verdict_of(host)
    return host
end
