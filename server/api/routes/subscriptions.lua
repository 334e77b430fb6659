-- A site's subscriptions.
local inspection = require("server.api.inspection")
local native = require("server.api.native")
local operations = require("server.api.operations")
local shared = require("server.api.shared")
local subscribers = require("server.api.subscribers")
local types = require("server.api.types")

local named, nullable, optional = types.named, types.nullable, types.optional

local ALL = "/api/v1/cdc/subscriptions"
local ONE = ALL .. "/{id}"

local Subscription = named("Subscription", types.object({
    id = types.string(),
    siteId = types.string(),
    name = types.string(),
    kind = types.enum({ "pull", "webhook", "extension" }),
    collections = types.list(types.string()),
    operations = types.list(shared.Operation),
    payloadMode = shared.PayloadMode,
    cursor = nullable(shared.Cursor),
    status = types.enum({ "active", "paused", "dead", "stale", "faulted" }, "Faulted is a sink that cannot start."),
    webhookId = nullable(types.string()),
    extensionName = nullable(types.string()),
    refresh = optional({ const = true }, "Absent when it is off."),
    concurrency = optional(types.integer("It and the next three are absent when the feed's setting applies.")),
    batchSize = optional(types.integer()),
    batchWaitMs = optional(types.integer()),
    deadLetter = optional(types.boolean()),
    deadLetters = optional(types.integer("How many it has. Absent if none.")),
    backfill = optional(types.object({
        collections = types.list(types.object({
            collection = types.string(),
            state = types.enum({ "due", "running", "copied" }),
            rows = nullable(types.integer("Null for a site that shares the table with others.")),
            estimatedRows = nullable(types.integer()),
        })),
    }), "Absent unless one is due or running."),
    needsBackfill = optional(types.list(types.object({
        collection = nullable(types.string("Null for one that has since been renamed or dropped.")),
        reason = types.string(),
    })), "The collections whose copy may be wrong, until they are backfilled or accepted. Absent if none."),
    consecutiveFailures = types.integer("Rounds of attempts that were exhausted in a row."),
    failedAttempts = types.integer("Attempts that failed in a row."),
    lastError = nullable(types.string("Why it is failing, dead, stale or faulted.")),
    lastDeliveredAt = nullable(types.time()),
    createdAt = nullable(types.time("Null only while it is faulted.")),
    updatedAt = nullable(types.time()),
    lag = types.with(shared.Lag, "It is counted through the filter, up to 100,000 events."),
}))

local SETTINGS = {
    collections = shared.collections,
    operations = shared.operations,
    payload_mode = optional(shared.PayloadMode),
    refresh = optional(types.boolean("Whether a collection is backfilled unaided when a migration changes its rows. "
        .. "It is on by default with the start snapshot.")),
}

---@param schema Schema
---@param description string
---@return Schema
local function for_webhooks(schema, description)
    return optional(nullable(schema), description .. " It is for the kind webhook. Null stands for the feed's setting.")
end

SETTINGS.concurrency = for_webhooks(types.integer({ minimum = 1, maximum = 64 }),
    "How many requests may be out at once. Each row's changes stay in order.")
SETTINGS.batch_size = for_webhooks(types.integer({ minimum = 1, maximum = 1000 }), "The most events in a request.")
SETTINGS.batch_wait = for_webhooks(types.text({ examples = { "200ms" } }), "How long a batch waits to fill, up to 1h.")
SETTINGS.dead_letter = for_webhooks(types.boolean(),
    "Whether an event that the receiver keeps refusing is set aside, so that other rows go on.")

local NewSubscription = named("NewSubscription", types.with(types.input(SETTINGS, {
    name = types.text("Unique within the site."),
    kind = types.enum({ "pull", "webhook" }, "How its events are delivered."),
    webhook_id = optional(nullable(types.text({ minLength = 0 })), "For the kind webhook, and only for it."),
    start = optional(types.enum({ "oldest", "now", "snapshot" }, { default = "oldest" }),
        "Where it begins. With snapshot, it gets the existing rows of each collection that it reads, now or later."),
}), { examples = { { name = "search", kind = "pull", collections = { "posts" } } } }))

local SubscriptionChanges = named("SubscriptionChanges", types.input(SETTINGS, {
    name = optional(types.text("The new name.")),
    status = optional(types.enum({ "active", "paused" }, "Resumes or pauses it.")),
}))

local SomeCollections = named("SomeCollections", types.input({ collections = shared.collections }))

--- One of inspection.lua's routes, for a subscription that the key sees.
---@param route table
---@param path string
---@param id string
---@param shows_events? boolean The key must then be able to read its collections
---@return Route
local function of_the_site(route, path, id, shows_events)
    return types.with(route, {
        path = ONE .. path,
        id = id,
        access = "manager",
        run = function(request)
            local settings = subscribers.find(request).settings
            request.lacks_reading = select(2,
                pcall(native.check_reads, request.exchange, settings and settings.collections))
            if shows_events and request.lacks_reading then
                error(request.lacks_reading)
            end
            return route.run(request)
        end,
    }) --[[@as Route]]
end

---@param verb "redrive"|"discard"
---@param summary string
---@return Route
local function for_dead_letters(verb, summary)
    return of_the_site({
        method = "POST",
        summary = summary,
        body = inspection.SomeDeadLetters,
        data = Subscription,
        refusals = { 409 },
        run = function(request)
            operations.subscription(request, verb, inspection.dead_letter_params(request.input))
            subscribers.answer(request)
        end,
    }, "/" .. verb, verb .. "CdcDeadLetters")
end

---@type Route[]
return {
    {
        method = "POST",
        path = ONE .. "/ack",
        id = "ackCdcSubscription",
        summary = "Move a pull subscription's checkpoint forward",
        description = "The key must be able to read all its collections. The checkpoint is durable before the answer.",
        access = "key",
        body = named("Ack", types.input({ cursor = shared.Cursor })),
        data = Subscription,
        refusals = { 409, 410 },
        run = function(request)
            native.delegate(request.exchange, "ack", { id = request.id, cursor = request.input.cursor }, 200)
        end,
    },
    {
        method = "GET",
        path = ALL,
        id = "listCdcSubscriptions",
        summary = "List the site's subscriptions, and the feed's sinks",
        description = "The site `*` has those of every site.",
        access = "manager",
        data = types.list(Subscription),
        meta = shared.Total,
        large = true,
        tool = {
            name = "cdc_list_subscriptions",
            title = "List subscriptions",
            description = "Lists the site's subscriptions and sinks, each with its id, status, lag, backfill and "
                .. "needsBackfill. One with anything in needsBackfill is not healthy, whatever its status.",
            effect = "reads",
        },
        run = function(request) native.delegate(request.exchange, "records", {}, 200) end,
    },
    {
        method = "GET",
        path = "/api/v1/cdc/rates",
        id = "listCdcRates",
        summary = "Read the recent rate of each of the site's subscriptions and sinks",
        access = "manager",
        data = types.list(named("Rates", types.object({ id = types.string(), recentRates = shared.rates }))),
        run = function(request)
            local found = {}
            for id, rates in pairs(native.topology(request.exchange).rates) do
                local is_visible = pcall(native.subscription, request.exchange, id)
                found[#found + 1] = is_visible and { id = id, recentRates = rates } or nil
            end
            return found
        end,
    },
    {
        method = "GET",
        path = ONE,
        id = "getCdcSubscription",
        summary = "Read a subscription, with its lag",
        access = "manager",
        data = Subscription,
        tool = {
            name = "cdc_get_subscription_status",
            title = "Get a subscription's status",
            description = "Gives one subscription's status (active, paused, dead or stale), checkpoint, lag and last "
                .. "error, the progress of its backfill, and in needsBackfill the collections whose copy may be wrong.",
            effect = "reads",
        },
        run = subscribers.answer,
    },
    {
        method = "POST",
        path = ALL,
        id = "createCdcSubscription",
        summary = "Create a subscription",
        description = "The key must be able to read its collections. A site has at most 50.",
        access = "manager",
        body = NewSubscription,
        status = 201,
        data = Subscription,
        refusals = { 404, 409 },
        tool = {
            name = "cdc_create_subscription",
            title = "Create a subscription",
            description = "Creates a durable subscription: one that its consumer pulls, or one that is posted to an "
                .. "existing webhook.",
            effect = "adds",
        },
        run = subscribers.create,
    },
    {
        method = "PATCH",
        path = ONE,
        id = "updateCdcSubscription",
        summary = "Rename, refilter, pause or resume a subscription",
        description = "Of an extension, only `status` can be set.",
        access = "manager",
        body = SubscriptionChanges,
        data = Subscription,
        refusals = { 409 },
        tool = {
            name = "cdc_update_subscription",
            title = "Update a subscription",
            description = "Renames, refilters, pauses or resumes a subscription. What is left out stays as it is. A "
                .. "dead or stale one needs cdc_replay_subscription or cdc_backfill_subscription.",
            effect = "alters",
        },
        run = subscribers.update,
    },
    {
        method = "POST",
        path = ONE .. "/replay",
        id = "replayCdcSubscription",
        summary = "Move the checkpoint to a cursor or a time, and make the subscription active",
        access = "manager",
        body = named("Replay", types.with(types.input(inspection.replay_target),
            { minProperties = 1, maxProperties = 1 })),
        data = Subscription,
        refusals = { 409, 410 },
        tool = {
            name = "cdc_replay_subscription",
            title = "Replay a subscription",
            description = "Moves a subscription's checkpoint and makes it active. Events after that point are "
                .. "delivered again; undelivered events before it are skipped. Give exactly one of cursor and "
                .. "occurred_after.",
            effect = "alters",
        },
        run = subscribers.replay,
    },
    {
        method = "POST",
        path = ONE .. "/backfill",
        id = "backfillCdcSubscription",
        summary = "Send the existing rows again, and make the subscription active",
        description = "Each collection gets a truncate, and then its rows as `items.create`. The key must be able to "
            .. "read them. A stale subscription must take all its collections.",
        access = "manager",
        body = SomeCollections,
        status = 202,
        data = Subscription,
        refusals = { 409 },
        tool = {
            name = "cdc_backfill_subscription",
            title = "Backfill a subscription",
            description = "Sends a subscription a truncate and then the existing rows of its collections, and makes "
                .. "it active. This repairs a stale one, and the collections in needsBackfill.",
            effect = "alters",
        },
        run = subscribers.backfill,
    },
    {
        method = "DELETE",
        path = ONE .. "/backfill",
        id = "cancelCdcBackfill",
        summary = "Give up the backfills that are due or running",
        description = "A collection that this leaves incomplete is listed in `needsBackfill`.",
        access = "manager",
        data = Subscription,
        refusals = { 409 },
        tool = {
            name = "cdc_cancel_backfill",
            title = "Cancel a backfill",
            description = "Gives up a subscription's backfills. Collections that are left incomplete go to "
                .. "needsBackfill.",
            effect = "alters",
        },
        run = subscribers.cancel_backfill,
    },
    {
        method = "POST",
        path = ONE .. "/accept",
        id = "acceptCdcCollections",
        summary = "Take collections off `needsBackfill` without one",
        access = "manager",
        body = SomeCollections,
        data = Subscription,
        refusals = { 409 },
        tool = {
            name = "cdc_accept_subscription",
            title = "Accept a copy as it is",
            description = "Takes collections off a subscription's needsBackfill without repairing them. Its copy of "
                .. "them may stay wrong.",
            effect = "alters",
        },
        run = subscribers.accept,
    },
    {
        method = "DELETE",
        path = ONE,
        id = "deleteCdcSubscription",
        summary = "Delete a subscription, its checkpoint and its deliveries",
        access = "manager",
        data = shared.Deleted,
        tool = {
            name = "cdc_delete_subscription",
            title = "Delete a subscription",
            description = "Deletes a subscription with its checkpoint and delivery history. This cannot be undone.",
            effect = "deletes",
        },
        run = subscribers.delete,
    },
    of_the_site(inspection.preview, "/replay", "previewCdcReplay"),
    of_the_site(inspection.dispatch, "/dispatch", "dispatchCdcSubscription"),
    of_the_site(inspection.deliveries, "/deliveries", "listCdcDeliveries"),
    of_the_site(inspection.history, "/history", "getCdcHistory"),
    of_the_site(inspection.dead_letters, "/dead-letters", "listCdcDeadLetters", true),
    for_dead_letters("redrive", "Try dead letters again"),
    for_dead_letters("discard", "Give dead letters up"),
}
