-- A site's webhooks.
local json = require("json")
local native = require("server.api.native")
local operations = require("server.api.operations")
local refuse = require("server.api.refuse")
local shared = require("server.api.shared")
local time = require("time")
local types = require("server.api.types")

local named, nullable, optional = types.named, types.nullable, types.optional

local ALL, ONE = "/api/v1/webhooks", "/api/v1/webhooks/{id}"
local MAX_PER_SITE = 50

local Headers = named("Headers", types.anything({
    maxProperties = 32,
    propertyNames = { pattern = "^[A-Za-z0-9_-]+$", maxLength = 4096 },
    additionalProperties = types.text({ minLength = 0, maxLength = 4096, pattern = "^[ -~]*$" }),
}))
local Url = types.text({ maxLength = 2048, examples = { "https://example.com/hooks/changes" } })
local OPTIONS = {
    secret = optional(nullable(types.text({ minLength = 0, maxLength = 1024 })),
        "It is never returned, and nothing is sent without one. Setting it ends a rotation."),
    headers = optional(Headers),
}

local Webhook = named("Webhook", types.object({
    id = types.string(),
    siteId = types.string(),
    name = types.string(),
    url = types.string(),
    headers = Headers,
    hasSecret = types.boolean(),
    overlapEndsAt = optional(types.time("Until then, requests are signed with the old secret too.")),
    createdAt = types.time(),
    updatedAt = types.time(),
}, { additionalProperties = false }))

---@param ms integer
---@return string
local function format_time(ms)
    return ("%s.%03dZ"):format(os.date("!%Y-%m-%dT%H:%M:%S", ms // 1000), ms % 1000)
end

---@param settings table
---@return boolean
local function has_secret(settings)
    return type(settings.secret) == "string" and settings.secret ~= ""
end

---@param settings table
---@return boolean
local function overlaps(settings)
    return (settings.overlap_ends_ms or 0) > time.now():unix_milli()
end

---@param id string
---@param settings table
---@return table
local function record_of(id, settings)
    return types.with(settings, {
        id = id,
        siteId = settings.site,
        hasSecret = has_secret(settings),
        overlapEndsAt = overlaps(settings) and format_time(settings.overlap_ends_ms) or nil,
    })
end

---@param request Request
---@return table settings
local function find(request)
    local webhook = native.webhooks(request.exchange, request.id)[1] or refuse("NOT_FOUND", "there is no such webhook")
    return webhook.settings
end

--- The subscriptions that post to it, by id.
---@param request Request
---@param site string
---@return table<string, table>
local function users_of(request, site)
    local users = {}
    for id, settings in pairs(native.subscribers(request.exchange, site)) do
        users[id] = settings.webhook_id == request.id and settings or nil
    end
    return users
end

---@param request Request
---@param settings? table Nil deletes it
---@return table
local function save(request, settings)
    if settings then
        settings.updated_at = format_time(time.now():unix_milli())
        settings.created_at = settings.created_at or settings.updated_at
    end
    operations.check(native.save_webhook(request.exchange, request.id, settings))
    native.log(request.exchange, ("%s %s the webhook %s"):format(request.actor, settings and "saved" or "deleted",
        request.id))
    return settings and record_of(request.id, settings) or { id = request.id, deleted = true }
end

--- Makes a route that saves what `change` makes of the webhook's settings, with no other change in between.
---@param change fun(request: Request, settings: table): table?
---@return fun(request: Request): table
local function changing(change)
    return function(request)
        local _ <close> = operations.lock(request, find(request).site)
        return save(request, change(request, find(request)))
    end
end

---@param request Request
---@return table
local function create(request)
    local site, count = request.key.site, 0
    local _ <close> = operations.lock(request, site)
    for _, webhook in ipairs(native.webhooks(request.exchange)) do
        count = count + (webhook.settings.site == site and 1 or 0)
    end
    if count >= MAX_PER_SITE then
        refuse("LIMIT_EXCEEDED", "a site has at most %d webhooks", MAX_PER_SITE)
    end
    request.id = native.new_id(request.exchange, "wh")
    return save(request, types.with({ site = site, headers = {} }, request.input))
end

---@param request Request
---@param settings table
---@return table
local function update(request, settings)
    local input = request.input
    -- Whoever changes the URL or the headers can divert the events, so the key must be allowed to read them.
    for _, user in pairs((input.url or input.headers) and users_of(request, settings.site) or {}) do
        native.check_reads(request.exchange, user.collections)
    end
    if input.secret then
        settings.old_secret, settings.overlap_ends_ms = nil, nil
    end
    return types.with(settings, input)
end

--- A rotation during an overlap keeps the oldest secret, which is the one that every receiver is known to have.
---@param request Request
---@param settings table
---@return table
local function rotate(request, settings)
    if not has_secret(settings) then
        refuse("WEBHOOK_SECRET_REQUIRED", "the webhook has no secret to rotate; give it one")
    end
    local overlap_ms = request.input.overlap_seconds * 1000
    settings.old_secret = overlap_ms > 0 and (overlaps(settings) and settings.old_secret or settings.secret) or nil
    settings.secret, settings.overlap_ends_ms = request.input.secret, time.now():unix_milli() + overlap_ms
    return settings
end

---@param request Request
---@param settings table
local function delete(request, settings)
    local user = next(users_of(request, settings.site))
    if user then
        refuse("WEBHOOK_IN_USE", "delete the subscription %s first", user)
    end
end

---@type Route[]
return {
    {
        method = "GET",
        path = ALL,
        id = "listWebhooks",
        summary = "List the site's webhooks, oldest first",
        access = "manager",
        data = types.list(Webhook),
        meta = shared.Total,
        large = true,
        run = function(request)
            local records = json.array()
            for index, webhook in ipairs(native.webhooks(request.exchange)) do
                records[index] = record_of(webhook.id, webhook.settings)
            end
            return records, { total = #records }
        end,
    },
    {
        method = "POST",
        path = ALL,
        id = "createWebhook",
        summary = "Create a webhook",
        access = "manager",
        body = named("NewWebhook", types.input(OPTIONS, { name = types.text(), url = Url })),
        status = 201,
        data = Webhook,
        run = create,
    },
    {
        method = "GET",
        path = ONE,
        id = "getWebhook",
        summary = "Read a webhook",
        access = "manager",
        data = Webhook,
        run = function(request) return record_of(request.id, find(request)) end,
    },
    {
        method = "PATCH",
        path = ONE,
        id = "updateWebhook",
        summary = "Change a webhook",
        description = "To set `url` or `headers`, the key must be able to read all that is sent to the webhook.",
        access = "manager",
        body = named("WebhookChanges", types.input(OPTIONS, { name = optional(types.text()), url = optional(Url) })),
        data = Webhook,
        run = changing(update),
    },
    {
        method = "POST",
        path = ONE .. "/rotate",
        id = "rotateWebhookSecret",
        summary = "Give a webhook a new secret, and sign with both for a while",
        access = "manager",
        body = named("SecretRotation", types.input({
            secret = types.text({ maxLength = 1024 }),
            overlap_seconds = optional(types.integer({ minimum = 0, maximum = 30 * 86400, default = 86400 })),
        })),
        data = Webhook,
        run = changing(rotate),
    },
    {
        method = "DELETE",
        path = ONE,
        id = "deleteWebhook",
        summary = "Delete a webhook that no subscription uses",
        access = "manager",
        data = shared.Deleted,
        refusals = { 409 },
        run = changing(delete),
    },
}
