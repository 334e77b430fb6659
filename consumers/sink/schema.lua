local connectors = require("consumers.sink.connectors")
local delivery_fields = require("consumers.subscription.delivery_fields")
local encode = require("runtime.manifest.encode")
local listed = require("pipeline.source.listed")
local native = require("runtime.manifest.native")
local process_fields = require("runtime.process.fields")
local schema = require("runtime.manifest.schema")
local shape = require("consumers.shape.fields")

--- The capabilities that name an entry, and the kinds that fit.
local ENTRY_GRANTS = { db = "db.sql.*", fs = "fs.directory" }

--- Adds what a capability allows to the entry's `rules`, or the tables that it names to its `subscribes`; grants.c
--- reads both.
---@param entry Entry
---@param index integer
---@param context CheckContext
---@return string? problem
local function add_capability(entry, index, context)
    local function allow(action, resource)
        table.insert(entry.rules, { action = action, resource = resource })
    end
    local capability = entry.capabilities[index]
    local prefix, name = capability:match("^(%l+):(.+)$")
    local pattern, host = capability:match("^cdc:subscribe:(.+)"), capability:lower():match("^http:fetch:(.+)")
    if pattern then
        local tables, problem = listed.named_by(pattern, context.by_id[entry.from], context)
        local setting = context.locate({ "capabilities", index })
        table.insert(entry.subscribes, { pattern = pattern, listed = tables, setting = setting })
        return problem
    elseif ENTRY_GRANTS[prefix] then
        local target = context.by_id[name] or context.by_id[entry.id:match("^[^:]*:") .. name]
        local fits = target and native.matches(ENTRY_GRANTS[prefix], target.kind)
        if not fits and not name:find("*", 1, true) then
            return ("%q names no %s entry"):format(capability, ENTRY_GRANTS[prefix])
        end
        allow(prefix .. ".get", fits and target.id or name)
    elseif prefix == "env" then
        allow("env.get", name)
    elseif prefix == "tcp" then
        if not (name:find("^[^/@?#%s:]+:[%d*]+$") or name:find("^%[[%x:.]+%]:[%d*]+$")) then
            return ("%q must name a host and a port, as in tcp:cache.internal:6379"):format(capability)
        end
        allow("socket.connect", "tcp://" .. name:lower())
    elseif not (prefix and host) then
        return ("%q is none of cdc:subscribe:TABLE, http:fetch:HOST[:PORT], tcp:HOST:PORT, db:ID, fs:ID and env:NAME")
            :format(capability)
    elseif host:find("[/@?#%s]") then
        return ("%q must name a host and no URL, as in http:fetch:example.com:443"):format(capability)
    else
        local address = host:find(":[^%]]*$") and host or host .. ":*"
        allow("http_client.request", "http://" .. address)
        allow("http_client.request", "https://" .. address)
    end
    return nil
end

---@param entry Entry
---@param context CheckContext
local function check_capabilities(entry, context)
    entry.rules, entry.subscribes = encode.list({}), encode.list({})
    for index in ipairs(entry.capabilities) do
        local problem = add_capability(entry, index, context)
        if problem then
            context.problem({ "capabilities", index }, problem)
        end
    end
    if #entry.subscribes == 0 then
        context.problem("capabilities", "grants no table: add cdc:subscribe:TABLE, or cdc:subscribe:* for all")
    end
end

---@param patterns string[]
---@param text string
---@return boolean
local function any_matches(patterns, text)
    for _, pattern in ipairs(patterns) do
        if native.matches(pattern, text) then
            return true
        end
    end
    return false
end

--- Why the permission check would refuse what the connector needs, if it would.
---@param entry Entry
---@param need Need
---@param context CheckContext
---@return string?
local function refusal(entry, need, context)
    local allowed = false
    for _, rule in ipairs(entry.rules) do
        allowed = allowed or rule.action == need.action and native.matches(rule.resource, need.resource)
    end
    for _, id in ipairs(entry.security and entry.security.policies or {}) do
        local policy = context.by_id[id].policy
        if any_matches(policy.actions, need.action) and any_matches(policy.resources, need.resource) then
            if policy.effect == "deny" then
                return ("the %s connector needs %s, which the policy %s denies"):format(entry.use, need.resource, id)
            end
            allowed = true
        end
    end
    return not allowed and ('the %s connector needs the capability "%s"'):format(entry.use, need.capability) or nil
end

---@param entry Entry
---@param context CheckContext
local function check_connector(entry, context)
    local connector = connectors[entry.use]
    for field, value in pairs(connector.defaults and connector.defaults(entry, context.by_id[entry.from]) or {}) do
        if not context.given(field) then
            entry[field] = value
        end
    end
    if connector.serial and (entry.concurrency or 1) > 1 then
        context.problem("concurrency", ("the %s connector takes one batch at a time"):format(entry.use))
    end
    if connector.check then
        connector.check(entry, context)
    end
    local need, problem = connector.needs(entry.config[connector.reaches])
    local refused = need and refusal(entry, need, context)
    if refused then
        context.problem("capabilities", refused)
    elseif problem then
        context.problem({ "config", connector.reaches }, problem)
    end
    if connector.needs_changes and context.by_id[entry.from].kind == "cdc.feed" then
        context.problem("from", ("the %s connector needs changes: name the feed's source"):format(entry.use))
    end
end

---@param entry Entry
---@return boolean?
local function connector_keeps_copy(entry)
    local keeps_copy = entry.use and connectors[entry.use].keeps_copy
    if type(keeps_copy) == "function" then
        return keeps_copy(entry.config)
    end
    return keeps_copy
end

---@param entry Entry
---@param from Entry
---@param context CheckContext
local function check_shaping(entry, from, context)
    shape.check(entry, context, from.kind == "cdc.feed" and from or nil)
    if entry.transform and not entry.use then
        context.problem("transform", "goes before a shipped connector; a script of your own can do that itself")
    end
    local ops = table.concat(entry.ops or {}, " ")
    if entry.ops and from.kind == "cdc.feed" then
        context.problem("ops", "a feed's envelopes have operations of their own")
    elseif entry.ops and connector_keeps_copy(entry) then
        context.problem("ops", ("the %s connector keeps a copy, so it needs every change"):format(entry.use))
    elseif ops:find("message") and from.kind ~= "db.cdc.postgres" then
        context.problem("ops", "only a Postgres source has messages")
    end
end

---@param entry Entry
---@param context CheckContext
local function check(entry, context)
    if (entry.source == nil) == (entry.use == nil) then
        context.problem(entry.use and "use", "a sink needs either `source`, its script, or `use`, a shipped connector")
    end
    check_capabilities(entry, context)
    if entry.use then
        check_connector(entry, context)
    end
    entry.batch_size = entry.batch_size or 500
    entry.concurrency = entry.concurrency or 1
    entry.keeps_copy = entry.refresh or connector_keeps_copy(entry)
    local from = context.by_id[entry.from]
    check_shaping(entry, from, context)
    if entry.use and connectors[entry.use].script then
        entry.use = connectors[entry.use].script(entry.config)
    end
    local reads_source = from.kind:find("^db%.cdc%.") ~= nil
    if entry.refresh and not reads_source and from.kind ~= "cdc.feed" then
        context.problem("refresh", "only a sink that reads from a source or a feed can read its tables again")
    end
    if from.kind ~= "cdc.kafka.input" then
        if entry.group_id then
            context.problem("group_id", "only a sink that reads from a Kafka input has a consumer group")
        end
    elseif entry.snapshot then
        context.problem("snapshot", "a Kafka input has no snapshot: set `snapshot` on the output that feeds it")
    elseif entry.dead_letter then
        context.problem("dead_letter", "a Kafka input's rows move between hosts, so none can hold a row's changes back")
    elseif entry.unchanged == "fetch" then
        context.problem("unchanged", "a Kafka input has no database to fetch from")
    end
end

local configs = {}
for name, connector in pairs(connectors) do
    local presets = connector.defaults and connector.defaults({ config = {} }, { kind = "db.cdc.postgres" })
    configs[name] = schema.record({ fields = connector.fields, presets = presets })
end

return schema.entry({
    doc = "A [sink](sinks.md): a script or a connector that gets batches of changes, at least once.",
    check = check,
    fields = schema.fields(process_fields, require("consumers.subscription.fields"), delivery_fields, {
        tables = shape.fields.tables,
        from = schema.reference({
            doc = "What it reads.",
            kinds = { "db.cdc.*", "cdc.feed", "cdc.kafka.input" },
            required = true,
        }),
        source = schema.script({ doc = "The script's file." }),
        use = schema.enum({ doc = "A shipped connector, in place of `source`.", values = encode.sorted_keys(configs) }),
        transform = schema.script({ doc = "A Lua file that reshapes or drops each change before the connector." }),
        ops = schema.list({
            doc = "The kinds of change that it gets.",
            implied = "all but `message`",
            of = schema.enum({ values = { "insert", "update", "delete", "truncate", "message" } }),
            single = true,
            min = 1,
        }),
        config = schema.config({ doc = "The script's or connector's options.", chosen_by = "use", variants = configs }),
        capabilities = schema.list({
            doc = "What it may read and reach, such as `cdc:subscribe:orders` or `db:app:replica`.",
            of = schema.string(),
            single = true,
            required = true,
        }),
        snapshot = schema.boolean({ doc = "Whether it starts with the existing rows.", default = false }),
        refresh = schema.boolean({
            doc = "Whether a table is backfilled when a migration changes its rows.",
            implied = "on with `snapshot`, if it sweeps",
        }),
        enabled = schema.boolean({ doc = "False pauses it, and keeps its checkpoint.", default = true }),
        timeout = schema.duration({ doc = "The longest that a call may take.", default = "5s", min = "1ms" }),
        unchanged = schema.enum({
            doc = "Whether columns that an update did not send are only listed, or read from the current row.",
            values = { "list", "fetch" },
            default = "list",
        }),
        group_id = schema.string({ doc = "Its Kafka consumer group.", implied = "its id", literal = true }),
    }),
})
