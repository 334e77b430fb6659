-- Making, changing and operating a feed's subscriptions, within what a key may do.
local json = require("json")
local native = require("server.api.native")
local operations = require("server.api.operations")
local refuse = require("server.api.refuse")
local time = require("time")
local types = require("server.api.types")

local MAX_PER_SITE = 50
local HOUR_MS, STARTS_AN_HOUR = 3600000, 20

local subscribers = {}

--- Answers with the record of the subscription that the request is about.
---@param request Request
function subscribers.answer(request)
    native.delegate(request.exchange, "record", { id = request.id }, request.route.status or 200)
end

---@param request Request
---@return FeedSubscription
function subscribers.find(request)
    return native.subscription(request.exchange, request.id)
end

--- For each feed and site: when the backfills that it has started are back within its limit.
---@type table<string, integer>
local throttled_until_ms = {}

--- Counts a backfill against the site's hourly limit. A backfill reads every site's rows, so without a limit one site
--- could keep the database busy for all.
---@param request Request
local function charge(request)
    if request.key.operates_source then
        return
    end
    local client, now_ms = request.key.feed .. " " .. request.key.site, time.now():unix_milli()
    local until_ms = math.max(throttled_until_ms[client] or 0, now_ms) + HOUR_MS // STARTS_AN_HOUR
    if until_ms > now_ms + HOUR_MS then
        refuse("LIMIT_EXCEEDED", "a site may start or restart %d backfills an hour: try again in %d s", STARTS_AN_HOUR,
            (until_ms - now_ms - HOUR_MS) // 1000 + 1)
    end
    throttled_until_ms[client] = until_ms
end

---@param settings table
---@return boolean
local function keeps_copy(settings)
    return settings.start == "snapshot" or settings.refresh == true
end

--- Counts a request that restarts a running backfill, since that can cost the database as much as a new one. With
--- `may_start`, the request also counts if the subscription keeps a copy, for which it may start a backfill.
---@param request Request
---@param subscription FeedSubscription
---@param may_start any
local function charge_restart(request, subscription, may_start)
    if subscription.backfills or (may_start and (not subscription.settings or keeps_copy(subscription.settings))) then
        charge(request)
    end
end

---@param request Request
local function check_complete(request)
    local is_complete, err = pcall(native.check_complete, request.exchange)
    if not is_complete and request.key.operates_source then
        error(err)
    elseif not is_complete then
        refuse("VALIDATION_ERROR", "the source leaves out some changes, so a copy would be wrong")
    end
end

--- The settings with the request's fields, in the form in which subscriber.c reads them.
---@param settings table
---@param input table
---@return table
local function merged(settings, input)
    local all = types.with(settings, input)
    for _, name in ipairs({ "concurrency", "batch_size", "batch_wait", "dead_letter" }) do
        if all[name] == json.null then
            all[name] = nil
        elseif all[name] ~= nil and all.kind ~= "webhook" then
            refuse("VALIDATION_ERROR", "%s is for a webhook subscription", name)
        end
    end
    if type(all.batch_wait) == "string" then
        all.batch_wait = native.milliseconds(all.batch_wait) or -1
        if all.batch_wait < 0 or all.batch_wait > HOUR_MS then
            refuse("VALIDATION_ERROR", "batch_wait takes a duration of up to 1h, such as 200ms")
        end
    end
    return all
end

--- The checks of the fields that a new subscription and a change have in common.
---@param request Request
---@param site string
local function check_fields(request, site)
    local input = request.input
    if input.payload_mode == "snapshot" and not request.key.with_rows then
        refuse("VALIDATION_ERROR", "payload_mode: this feed allows only reference")
    elseif input.name and input.name:find("^ext:") then
        refuse("NAME_CONFLICT", "names that begin with ext: belong to sinks")
    end
    for id, other in pairs(native.subscribers(request.exchange, site)) do
        if other.name == input.name and id ~= request.id then
            refuse("NAME_CONFLICT", 'there is already a subscription named "%s"', input.name)
        end
    end
    if keeps_copy(input) then
        check_complete(request)
    end
end

--- A key for every site sees each site's webhooks, but must not send one site's events to another's.
---@param request Request
local function check_webhook(request)
    local id = request.input.webhook_id
    local is_given = id ~= nil and id ~= json.null
    if is_given ~= (request.input.kind == "webhook") then
        refuse("VALIDATION_ERROR", is_given and "a pull subscription takes no webhook_id"
            or "a webhook subscription needs a webhook_id")
    elseif not is_given then
        return
    end
    local webhook = native.webhooks(request.exchange, id)[1]
    if not webhook or webhook.settings.site ~= request.key.site then
        refuse("NOT_FOUND", "there is no such webhook")
    elseif type(webhook.settings.secret) ~= "string" or webhook.settings.secret == "" then
        refuse("WEBHOOK_SECRET_REQUIRED", "give the webhook a secret first")
    end
end

---@param request Request
local function begin_create(request)
    local input, key = request.input, request.key
    local settings = merged({
        site = key.site,
        collections = json.array(),
        operations = json.array(),
        payload_mode = key.with_rows and "snapshot" or "reference",
        refresh = input.start == "snapshot",
    }, input)
    local _ <close> = operations.lock(request, key.site)
    native.check_reads(request.exchange, input.collections)
    check_webhook(request)
    check_fields(request, key.site)
    local count = 0
    for _ in pairs(native.subscribers(request.exchange, key.site)) do
        count = count + 1
    end
    if count >= MAX_PER_SITE then
        refuse("LIMIT_EXCEEDED", "a site has at most %d subscriptions", MAX_PER_SITE)
    elseif keeps_copy(input) then
        charge(request)
    end
    request.id = native.new_id(request.exchange, "sub")
    native.begin_create(request.exchange, request.id, settings, input.start)
end

---@param request Request
function subscribers.create(request)
    begin_create(request)
    operations.check(native.await(request.exchange))
    subscribers.answer(request)
end

---@param subscription FeedSubscription
---@return table
local function settings_of(subscription)
    return subscription.settings
        or refuse("VALIDATION_ERROR", "the manifest defines an extension: change or remove it there")
end

---@param request Request
---@param subscription FeedSubscription
---@return table settings As they will be
local function check_changes(request, subscription)
    local input, settings = request.input, settings_of(subscription)
    if input.collections or input.operations or input.payload_mode or input.refresh ~= nil then
        native.check_reads(request.exchange, input.collections or settings.collections)
    end
    check_fields(request, subscription.site)
    return merged(settings, input)
end

--- The caller may have waited for a change of status since it checked the request, and other requests ran meanwhile. So
--- this checks everything again, under the site's lock.
---@param request Request
---@param site string
local function begin_change(request, site)
    local _ <close> = operations.lock(request, site)
    local subscription = subscribers.find(request)
    local settings = check_changes(request, subscription)
    charge_restart(request, subscription, request.input.collections)
    native.begin_change(request.exchange, request.id, settings)
end

---@param request Request
function subscribers.update(request)
    local subscription, status = subscribers.find(request), request.input.status
    request.input.status = nil
    local has_changes = next(request.input) ~= nil
    if has_changes then
        check_changes(request, subscription)
    end
    if status == "active" and subscription.state == "paused" then
        charge_restart(request, subscription, false)
    end
    if status then
        operations.subscription(request, status == "paused" and "pause" or "resume")
    end
    if has_changes then
        begin_change(request, subscription.site)
        operations.check(native.await(request.exchange))
        native.refresh_readers(request.id)
    end
    subscribers.answer(request)
end

---@param request Request
---@return table
function subscribers.delete(request)
    settings_of(subscribers.find(request))
    native.begin_change(request.exchange, request.id)
    operations.check(native.await(request.exchange))
    return { id = request.id, deleted = true }
end

---@param request Request
function subscribers.replay(request)
    charge_restart(request, subscribers.find(request), true)
    operations.subscription(request, "replay", { after = request.input.cursor, since = request.input.occurred_after })
    subscribers.answer(request)
end

--- The engine also knows tables by their own names, and its refusals would tell of hidden ones. So it gets only names
--- that are the subscription's collections. Nil stands for them all.
---@param request Request
---@param subscription FeedSubscription
---@return string[]?
local function named_collections(request, subscription)
    local names = request.input.collections or {}
    for _, name in ipairs(names) do
        if not subscription.collections[name] then
            refuse("VALIDATION_ERROR", 'the subscription has no collection "%s"', name)
        end
    end
    return names[1] and names
end

---@param request Request
function subscribers.backfill(request)
    local subscription = subscribers.find(request)
    local names = named_collections(request, subscription)
    native.check_reads(request.exchange, names or subscription.settings and subscription.settings.collections)
    check_complete(request)
    charge(request)
    operations.subscription(request, "snapshot", { tables = names })
    subscribers.answer(request)
end

---@param request Request
function subscribers.cancel_backfill(request)
    subscribers.find(request)
    operations.subscription(request, "snapshot", { cancel = true })
    subscribers.answer(request)
end

---@param request Request
function subscribers.accept(request)
    operations.subscription(request, "accept", { tables = named_collections(request, subscribers.find(request)) })
    subscribers.answer(request)
end

return subscribers
