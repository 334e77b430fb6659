-- Every consumer of the host, with what the command line can do to it.
local host_types = require("server.api.host_types")
local inspection = require("server.api.inspection")
local native = require("server.api.native")
local operations = require("server.api.operations")
local overview = require("server.api.overview")
local refuse = require("server.api.refuse")
local shared = require("server.api.shared")
local types = require("server.api.types")
local withhold = require("server.api.withhold")

local named, nullable, optional = types.named, types.nullable, types.optional

local ONE = "/api/v1/host/consumers/{id}"

local tables = optional(types.list(types.text(), { maxItems = 1000 }), "Only these tables; empty for all.")

---@param request Request
---@return string[]?
local function tables_of(request)
    return request.input.tables and request.input.tables[1] and request.input.tables
end

---@param request Request
---@return table
local function find(request)
    for _, consumer in ipairs(overview(request, request.id).consumers) do
        if consumer.id == request.id then
            return consumer
        end
    end
    return refuse("NOT_FOUND", "there is no such consumer")
end

--- A route that runs `moontail subscription VERB`, and answers with the consumer as that leaves it.
---@param verb string
---@param route table
---@param params_of? fun(input: table, request: Request): table
---@return Route
local function action(verb, route, params_of)
    return types.with({
        method = "POST",
        path = ONE .. "/" .. verb,
        id = verb .. "Consumer",
        access = "operator",
        data = host_types.Consumer,
        refusals = { 409, 410 },
        run = function(request)
            find(request)
            operations.subscription(request, verb, params_of and params_of(request.input, request))
            return find(request)
        end,
    }, route) --[[@as Route]]
end

--- A route whose `run` is also given the consumer.
---@param route table
---@param more? table
---@return Route
local function of_a_consumer(route, more)
    local whole = types.with(types.with({ method = "GET", access = "observer", refusals = { 409 } }, route), more)
    whole.run = function(request) return route.run(request, find(request)) end
    return whole --[[@as Route]]
end

--- An entry that has never started has no subscription, and so no logs.
---@param route table
---@return table
local function log_of(route)
    return types.with(route, {
        run = function(request, consumer)
            if consumer.id == consumer.owner then
                return {}
            end
            return route.run(request)
        end,
    })
end

---@param request Request
---@return string|table
local function read_audit(request)
    local text = operations.subscription(request, "audit", { json = true, limit = tostring(request.input.limit) })
    if not request.read_only then
        return text
    end
    local records = operations.decode(text)
    for _, record in ipairs(records) do
        record.event = nil
        withhold.text(record, "detail")
    end
    return records
end

---@param request Request
---@return table[]
local function read_all_deliveries(request)
    local newest = {}
    for _, subscription in ipairs(operations.decode(operations.control(request, "status")).subscriptions) do
        request.id = subscription.id
        local is_read, found = pcall(inspection.newest_deliveries.run, request)
        if not is_read and not (type(found) == "table" and found:kind() == "NOT_FOUND") then -- It was just deleted.
            error(found)
        end
        local oldest = newest[request.input.limit]
        for _, delivery in ipairs(is_read and found or {}) do
            delivery.consumerId = subscription.id
            newest[#newest + 1] = (not oldest or delivery.createdAt > oldest.createdAt) and delivery or nil
        end
        table.sort(newest, function(a, b) return a.createdAt > b.createdAt end)
        newest = table.move(newest, 1, request.input.limit, 1, {})
    end
    return newest
end

--- Rows that differ are a finding of the command, which has printed them, and not a failure to run it.
---@param request Request
---@param consumer table
---@return table
local function verify(request, consumer)
    local names = tables_of(request)
    local params = { id = consumer.owner, repair = request.input.repair, tables = names and table.concat(names, ",") }
    local output, err = native.control(request.exchange, "verify", params, request.actor)
    if err and output == "" then
        refuse(err:retryable() and "UNAVAILABLE" or "CONFLICT", "%s", err:message())
    end
    return { passed = not err, output = err and output .. err:message() .. "\n" or output }
end

---@type Route[]
return {
    of_a_consumer({
        path = ONE,
        id = "getConsumer",
        summary = "Read a consumer",
        data = host_types.Consumer,
        run = function(_, consumer) return consumer end,
    }),
    of_a_consumer(inspection.history, { path = ONE .. "/history", id = "getConsumerHistory" }),
    of_a_consumer(log_of(inspection.newest_deliveries), { path = ONE .. "/deliveries", id = "listConsumerDeliveries" }),
    types.with(inspection.newest_deliveries, {
        path = "/api/v1/host/deliveries",
        id = "listHostDeliveries",
        summary = "List the newest attempts of all consumers, newest first",
        access = "observer",
        data = types.list(named("HostDelivery", types.object(types.with(shared.Delivery.properties,
            { consumerId = types.string() })))),
        run = read_all_deliveries,
    }) --[[@as Route]],
    of_a_consumer(log_of({
        path = ONE .. "/audit",
        id = "listConsumerAudit",
        summary = "List what was done to a consumer, newest first",
        query = types.input({ limit = shared.limit(50, 200) }),
        data = types.list(named("AuditRecord", types.object({
            action = types.string(),
            actor = types.string(),
            detail = nullable(types.string()),
            event = optional(types.anything("The event that was skipped. A read-only key does not get it.")),
            createdAt = types.time(),
        }))),
        large = true,
        run = read_audit,
    })),
    of_a_consumer({
        path = ONE .. "/schema-changes",
        id = "listConsumerSchemaChanges",
        summary = "List the newest schema changes that the journal has of a consumer's tables, oldest first",
        query = types.input({
            limit = shared.limit(20, 200),
            cursor = optional(shared.Cursor, "Only those after it."),
        }),
        data = types.list(host_types.Change),
        meta = host_types.Newest,
        large = true,
        run = function(request, consumer)
            local found = operations.newest(request, {
                subscription = request.id,
                source = consumer.source,
                after = request.input.cursor,
                keep = request.input.limit,
                schema = true,
                changes = true,
            })
            return found.changes, { nextCursor = found["end"], skipped = found.skipped }
        end,
    }),
    action("pause", { summary = "Stop delivering, and keep the checkpoint" }),
    action("resume", { summary = "Deliver again, from the checkpoint" }),
    action("skip", { summary = "Set aside the one event that blocks a consumer" }),
    of_a_consumer(log_of(inspection.dead_letters),
        { path = ONE .. "/dead-letters", id = "listConsumerDeadLetters", access = "operator" }),
    action("redrive", { summary = "Try dead letters again", body = inspection.SomeDeadLetters },
        inspection.dead_letter_params),
    action("discard", { summary = "Give dead letters up, and keep them in the audit log",
        body = inspection.SomeDeadLetters }, inspection.dead_letter_params),
    of_a_consumer(inspection.dispatch, { path = ONE .. "/dispatch", id = "dispatchConsumer", access = "operator" }),
    of_a_consumer(inspection.preview, { path = ONE .. "/replay", id = "previewConsumerReplay" }),
    action("replay", {
        summary = "Move the checkpoint, and make the consumer active",
        description = "With no field it goes on from where it is, which revives a dead one.",
        body = named("ConsumerReplay", types.with(types.input(inspection.replay_target), { maxProperties = 1 })),
    }, function(input) return { after = input.cursor, since = input.occurred_after } end),
    action("snapshot", {
        path = ONE .. "/backfill",
        id = "backfillConsumer",
        summary = "Send the tables' rows again, while live changes flow",
        status = 202,
        body = named("BackfillRequest", types.input({
            tables = tables,
            where = optional(types.text({ maxLength = 10000 }), "Only the rows that meet this condition in SQL."),
            discard_backlog = optional(types.boolean("Leave out the changes that wait.")),
        })),
    }, function(input, request)
        return { tables = tables_of(request), where = input.where, ["discard-backlog"] = input.discard_backlog }
    end),
    action("snapshot", {
        method = "DELETE",
        path = ONE .. "/backfill",
        id = "cancelConsumerBackfill",
        summary = "Give up the backfill that is due or running",
    }, function() return { cancel = true } end),
    action("accept", {
        summary = "Accept that tables which need a backfill stay as they are",
        body = named("SomeTables", types.input({ tables = tables })),
    }, function(_, request) return { tables = tables_of(request) } end),
    of_a_consumer({
        method = "POST",
        path = ONE .. "/verify",
        id = "verifyConsumer",
        summary = "Compare a mirror or a projection with its source",
        description = "It answers when the comparison has ended.",
        access = "operator",
        body = named("VerifyRequest", types.input({
            tables = tables,
            repair = optional(types.boolean("Mend the rows that differ.")),
        })),
        data = named("Verification", types.object({ passed = types.boolean(), output = types.string() })),
        run = verify,
    }),
    of_a_consumer({
        method = "POST",
        path = ONE .. "/rebuild",
        id = "rebuildConsumer",
        summary = "Recompute all of a projection",
        description = "It answers when the rebuild has ended.",
        access = "operator",
        data = host_types.Report,
        run = function(request, consumer)
            return { output = operations.control(request, "projection rebuild", { id = consumer.owner }) }
        end,
    }),
    of_a_consumer({
        method = "DELETE",
        path = ONE,
        id = "deleteConsumer",
        summary = "Forget the checkpoint of an entry that was removed",
        access = "operator",
        data = shared.Deleted,
        run = function(request)
            operations.subscription(request, "delete")
            return { id = request.id, deleted = true }
        end,
    }),
}
