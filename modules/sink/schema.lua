local schema = require("runtime.manifest.schema")

--- The capabilities that name an entry, and the kinds that fit.
local ENTRY_GRANTS = { db = "db.sql.", fs = "fs.directory" }

---@param capability string
---@param entry Entry
---@param context CheckContext
---@return string? problem
---@return string? full The capability with a full entry id
local function check_capability(capability, entry, context)
    local prefix, name = capability:match("^(%l+):(.+)$")
    local kind = ENTRY_GRANTS[prefix]
    if kind then
        local target = context.by_id[name] or context.by_id[entry.id:match("^[^:]*:") .. name]
        if target and target.kind:sub(1, #kind) == kind then
            return nil, prefix .. ":" .. target.id
        elseif not name:find("*", 1, true) then
            return ("%q names no %s entry"):format(capability, (kind:gsub("%.$", ".*")))
        end
    elseif capability:find("^http:fetch:.*[/@?#%s]") then
        return ("%q must name a host and no URL, as in http:fetch:example.com:443"):format(capability)
    elseif not (prefix == "env" or capability:find("^cdc:subscribe:.") or capability:find("^http:fetch:.")) then
        return ("%q is none of cdc:subscribe:TABLE, http:fetch:HOST[:PORT], db:ID, fs:ID and env:NAME")
            :format(capability)
    end
    return nil
end

---@param entry Entry
---@param context CheckContext
local function check_capabilities(entry, context)
    local subscribes = false
    for index, capability in ipairs(entry.capabilities) do
        local problem, full = check_capability(capability, entry, context)
        if problem then
            context.problem({ "capabilities", index }, problem)
        end
        entry.capabilities[index] = full or capability
        subscribes = subscribes or capability:find("^cdc:subscribe") ~= nil
    end
    if not subscribes then
        context.problem("capabilities", "grants no table: add cdc:subscribe:TABLE, or cdc:subscribe:* for all")
    end
end

---@param entry Entry
---@param context CheckContext
local function check(entry, context)
    if (entry.source == nil) == (entry.use == nil) then
        context.problem(entry.use and "use", "a sink needs either `source`, its script, or `use`, a shipped connector")
    end
    check_capabilities(entry, context)
    local from = context.by_id[entry.from]
    local reads_source = from.kind:find("^db%.cdc%.") ~= nil
    if entry.refresh == nil then
        entry.refresh = reads_source and entry.use == "sql" and (entry.snapshot or from.snapshot == true)
    elseif entry.refresh and not reads_source then
        context.problem("refresh", "only a sink that reads from a source can read its tables again")
    end
    if from.kind ~= "cdc.kafka.input" then
        if entry.group_id then
            context.problem("group_id", "only a sink that reads from a Kafka input has a consumer group")
        end
    elseif entry.snapshot then
        context.problem("snapshot", "a Kafka input has no snapshot: set `snapshot` on the output that feeds it")
    elseif entry.unchanged == "fetch" then
        context.problem("unchanged", "a Kafka input has no database to fetch from")
    end
end

return schema.entry({
    doc = "A Lua handler that gets batches of changes, in order and at least once.",
    check = check,
    fields = schema.fields(require("runtime.process.fields"), require("modules.subscription.fields"), {
        from = schema.reference({
            doc = "A source, a feed or a Kafka input.",
            kinds = { "db.cdc.*", "cdc.feed", "cdc.kafka.input" },
            required = true,
        }),
        source = schema.script({ doc = "The script's file." }),
        use = schema.enum({ doc = "A shipped connector, in place of a script.", values = { "http", "jsonl", "sql" } }),
        capabilities = schema.list({
            doc = "What it may read and reach: cdc:subscribe:TABLE, http:fetch:HOST[:PORT], db:ID, fs:ID, env:NAME.",
            of = schema.string(),
            single = true,
            required = true,
        }),
        snapshot = schema.boolean({ doc = "Whether it starts with the existing rows.", default = false }),
        refresh = schema.boolean({
            doc = "Whether a table's rows come again when it has new or retyped columns; on for a sql mirror.",
        }),
        enabled = schema.boolean({ doc = "False pauses it, and keeps its checkpoint.", default = true }),
        batch_size = schema.integer({ doc = "The most events in a batch.", default = 500, min = 1, max = 100000 }),
        timeout = schema.duration({ doc = "The longest that a call may take.", default = "5s", min = "1ms" }),
        unchanged = schema.enum({
            doc = "Whether columns that an update did not send are only listed, or read from the current row.",
            values = { "list", "fetch" },
            default = "list",
        }),
        group_id = schema.string({ doc = "Its Kafka consumer group; by default its id.", literal = true }),
    }),
})
