-- The schemas of what overview.lua makes.
local shared = require("server.api.shared")
local types = require("server.api.types")

local named, nullable = types.named, types.nullable

local Health = named("Health", types.enum({ "healthy", "degraded", "failing" }))

local Problem = named("Problem", types.object({
    id = types.string("The source, feed, consumer or other entry that has it."),
    severity = types.enum({ "degraded", "failing" }),
    code = types.enum({ "FAULTED", "TABLE", "DEAD", "STALE", "BLOCKED", "RETRYING", "NEEDS_BACKFILL", "NOT_READY",
        "NOT_RUNNING", "WAITING", "DEAD_LETTERS", "PAUSED", "BEHIND", "ORPHANED" }),
    message = types.string(),
}))

local PART = {
    id = types.string(),
    name = types.string(),
    health = Health,
    problems = types.list(Problem),
    error = nullable(types.string()),
    warnings = types.list(types.string()),
}

local ENTRY = types.with(PART, {
    kind = types.string("As in the manifest."),
    state = types.enum({ "unknown", "starting", "running", "faulted", "stopped" }),
    errorCode = nullable(types.string("Such as GAP, which `reset` recovers from.")),
    restarts = nullable(types.integer()),
    restartInMs = nullable(types.integer()),
})

local Source = named("Source", types.object(types.with(ENTRY, {
    engine = nullable(types.string("It and the figures are null for an input from Kafka.")),
    rate = nullable(types.number("Events a second.")),
    recentRates = shared.rates,
    events = nullable(types.integer()),
    lagBytes = nullable(types.integer("The database's log that is yet to be captured.")),
    walHeldBytes = nullable(types.integer()),
    journalBytes = nullable(types.integer()),
    journalLimitBytes = nullable(types.integer()),
    earliestCursor = nullable(shared.Cursor),
    latestCursor = nullable(shared.Cursor),
})))

local Feed = named("Feed", types.object(types.with(ENTRY, {
    from = types.string("Its source."),
    site = nullable(types.string()),
    payloadMode = nullable(shared.PayloadMode),
})))

local Backfill = named("Backfill", types.object({
    rows = nullable(types.integer()),
    estimatedRows = nullable(types.integer()),
    rate = nullable(types.integer("Rows a second.")),
    waiting = nullable(types.string()),
    tables = types.list(types.object({
        table = types.string(),
        state = types.string("It is due, running or copied."),
        where = nullable(types.string()),
        rows = nullable(types.integer()),
        estimatedRows = nullable(types.integer()),
        waiting = nullable(types.string()),
        error = nullable(types.string()),
    })),
}))

local Consumer = named("Consumer", types.object(types.with(PART, {
    kind = types.string("Such as sink, projection, webhook or pull."),
    connector = nullable(types.string("The `use` of a sink.")),
    owner = types.string("The entry that runs it."),
    from = nullable(types.string("The source or feed that it reads. Null when its entry has gone.")),
    siteId = nullable(types.string("For one that reads a feed.")),
    state = types.enum({ "active", "paused", "dead", "stale", "faulted", "stopped", "orphaned" },
        "Faulted and stopped are said of its entry. An orphaned one has a checkpoint, and no entry."),
    cursor = nullable(shared.Cursor),
    rate = types.number("Events a second."),
    recentRates = shared.rates,
    lag = shared.Lag,
    delivered = types.integer("Events since it was opened."),
    failures = types.integer("Attempts that failed in a row."),
    lastDeliveredAt = nullable(types.time()),
    blockedBy = nullable(types.object({ id = types.string(), event = types.string("A description of it.") })),
    deadLetters = types.integer(),
    backfill = nullable(Backfill),
    needsBackfill = types.list(types.object({ table = types.string(), reason = types.string() })),
    actions = types.list(types.enum({ "pause", "resume", "dispatch", "revive", "replay", "backfill", "cancelBackfill",
        "accept", "skip", "redrive", "discard", "verify", "rebuild", "delete" }), "Those that apply just now."),
})))

return {
    Consumer = Consumer,
    Host = named("Host", types.object({
        version = types.string(),
        role = nullable(types.string()),
        uptimeMs = types.integer(),
        verdict = named("Verdict", types.object({
            health = Health,
            problems = types.list(Problem, "Those of every part, the worst first."),
        })),
        sources = types.list(Source),
        feeds = types.list(Feed),
        consumers = types.list(Consumer),
        others = types.list(named("Entry", types.object(ENTRY)), "Databases, scripts, servers and policies."),
    })),
    Report = named("Report", types.object({ output = types.string("What the command prints.") })),
    Change = named("Change", types.anything("A change, as `moontail tail --json` prints it.")),
    Newest = named("Newest", types.object({
        nextCursor = shared.Cursor,
        skipped = types.boolean("Whether older ones may have been passed over."),
    })),
}
