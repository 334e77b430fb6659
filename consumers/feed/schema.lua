local delivery_fields = require("consumers.subscription.delivery_fields")
local listed = require("pipeline.source.listed")
local schema = require("runtime.manifest.schema")
local shape = require("consumers.shape.fields")

local ALL_SITES = "*"

---@param mapped string|{ table: string }
---@return string
local function table_of(mapped)
    return type(mapped) == "table" and mapped.table or mapped --[[@as string]]
end

--- Whether two names, each bare or with its schema, can mean one table.
---@param a string
---@param b string
---@return boolean
local function same_table(a, b)
    return a == b or a:match("^[^.]*%.(.*)") == b or b:match("^[^.]*%.(.*)") == a
end

--- The name of a collection of `feed` that serves the table, other than `except`.
---@param feed Entry
---@param name string
---@param except? string
---@return string?
local function serving(feed, name, except)
    if not feed.collections then
        return name
    end
    for collection, mapped in pairs(feed.collections) do
        if collection ~= except and same_table(table_of(mapped), name) then
            return collection
        end
    end
end

---@param feed Entry
---@param context CheckContext
local function check_collections(feed, context)
    for name, mapped in pairs(feed.collections or {}) do
        local where, twin = { "collections", name }, serving(feed, table_of(mapped), name)
        if name:find("^moontail_") or name:find("^lumibase_") or name:find("^mat_") then
            context.problem(where, "a collection's name may not begin with moontail_, lumibase_ or mat_: "
                .. "map the table to another name", "RESERVED_NAME")
        elseif name == "" or name:find("[,*]") then
            context.problem(where, "a collection's name may not be empty, or hold a comma or *")
        elseif twin and twin < name then
            context.problem(where, ("its table is already the collection %q"):format(twin))
        end
    end
end

---@param feed Entry
---@param context CheckContext
local function check_tenant(feed, context)
    if feed.site == ALL_SITES and not feed.tenant_column then
        context.problem("site", 'the site "*" needs a tenant_column, whose values are the sites')
    end
    for name, columns in pairs(context.by_id[feed.from].mask or {}) do
        for _, column in ipairs(columns) do
            if column == feed.tenant_column and serving(feed, name) then
                context.problem("tenant_column", ("%s masks this column of %s: take it out of `mask`"):format(
                    feed.from, name))
            end
        end
    end
end

---@param a Entry
---@param b Entry
---@return boolean
local function share_a_table(a, b)
    for _, mapped in pairs(a.collections or {}) do
        if serving(b, table_of(mapped)) then
            return true
        end
    end
    return not a.collections
end

---@param feed Entry
---@param earlier Entry[] The feeds before it
---@param context CheckContext
local function check_sharing(feed, earlier, context)
    for _, other in ipairs(earlier) do
        if other.from == feed.from and other.site ~= feed.site and share_a_table(feed, other)
            and not (feed.tenant_column and other.tenant_column) then
            context.problem("site", ("%s serves the same table to another site: give both a tenant_column, "
                .. "or separate `collections`"):format(other.id))
        end
    end
end

---@param capability string
---@param feed Entry
---@param context CheckContext
---@return string? problem
local function check_capability(capability, feed, context)
    local collection = capability:match("^cdc:subscribe:(.+)")
    if collection then
        return (select(2, listed.named_by(collection, feed, context)))
    elseif capability ~= "admin" and capability ~= "cdc:manage" and capability ~= "cdc:subscribe" then
        return ("%q is none of cdc:subscribe, cdc:subscribe:<collection>, cdc:manage and admin"):format(capability)
    end
    return nil
end

--- A token and a site must lead to one key of one feed.
---@param feed Entry
---@param earlier Entry[]
---@param context CheckContext
local function check_keys(feed, earlier, context)
    local holders, ids = {}, {}
    local function slot(owner, key)
        return (owner.site == ALL_SITES and key.site or owner.site) .. "\0" .. key.token
    end
    for _, other in ipairs(earlier) do
        for _, key in ipairs(other.server == feed.server and other.api_keys or {}) do
            holders[slot(other, key)] = ("the key %q of %s"):format(key.id, other.id)
        end
    end
    for index, key in ipairs(feed.api_keys) do
        local where = { "api_keys", index }
        if feed.site == ALL_SITES and not key.site then
            context.problem(where, 'under the site "*" each key states its `site`, or "*" for the operator')
        elseif feed.site ~= ALL_SITES and key.site and key.site ~= feed.site and key.site ~= ALL_SITES then
            context.problem(where, ("this feed serves only the site %q"):format(feed.site))
        elseif not key.token:find("^[!-~]+$") then
            context.problem(where, "a token is one or more ASCII characters, with no spaces")
        elseif ids[key.id] then
            context.problem(where, ("there is already a key %q"):format(key.id))
        elseif holders[slot(feed, key)] then
            context.problem(where, holders[slot(feed, key)] .. " has the same token and site")
        end
        for ordinal, capability in ipairs(key.capabilities) do
            local problem = check_capability(capability, feed, context)
            if problem then
                context.problem({ "api_keys", index, "capabilities", ordinal }, problem)
            end
        end
        ids[key.id], holders[slot(feed, key)] = true, ("the key %q"):format(key.id)
    end
end

---@param feed Entry
---@param context CheckContext
local function check(feed, context)
    local earlier = {}
    for _, other in ipairs(context.entries) do
        if other.id == feed.id then
            break
        elseif other.kind == feed.kind then
            earlier[#earlier + 1] = other
        end
    end
    check_collections(feed, context)
    check_tenant(feed, context)
    shape.check(feed, context, feed)
    check_sharing(feed, earlier, context)
    check_keys(feed, earlier, context)
    if feed.notify and feed.notify.secret == "" then
        context.problem({ "notify", "secret" }, "a webhook needs a secret to sign with")
    end
end

return schema.entry({
    doc = "A [feed](feed.md), which serves a source's changes over HTTP and by signed webhooks.",
    fields = schema.fields(require("consumers.subscription.fields"), delivery_fields, {
        tables = shape.fields.tables,
        from = schema.reference({ doc = "The source.", kinds = { "db.cdc.*" }, required = true }),
        server = schema.reference({ doc = "The server to serve on.", kinds = { "http.server" }, required = true }),
        site = schema.string({
            doc = 'The site that it serves, or "*" for each value of `tenant_column`.',
            required = true,
            pattern = ".",
            expects = "a site's name",
        }),
        collections = schema.map({
            doc = "The table of each collection, as its name or as a map.",
            implied = "every table, by its bare name",
            min = 1,
            of = schema.one_of({
                choices = {
                    schema.string(),
                    schema.record({
                        fields = {
                            table = schema.string({ doc = "The table.", required = true }),
                            columns = schema.list({ doc = "The only columns to show.", of = schema.string(), min = 1 }),
                        },
                    }),
                },
            }),
        }),
        tenant_column = schema.string({ doc = "The column that says which site a row belongs to." }),
        payload_mode = schema.enum({
            doc = "Whether envelopes may carry rows (`snapshot`), or only their keys (`reference`).",
            values = { "reference", "snapshot" },
            default = "reference",
        }),
        api_keys = schema.list({
            doc = "Who may use the HTTP API.",
            default = {},
            of = schema.record({
                fields = {
                    id = schema.string({ doc = "The key's name in the audit log.", required = true }),
                    token = schema.secret({ doc = "The bearer token.", required = true }),
                    site = schema.string({ doc = 'Under the site "*": its site, or "*" for all.' }),
                    capabilities = schema.list({
                        doc = "Of `cdc:subscribe`, `cdc:subscribe:COLLECTION`, `cdc:manage` and `admin`.",
                        of = schema.string(),
                        single = true,
                        required = true,
                    }),
                },
            }),
        }),
        allow_private = schema.list({
            doc = "Private address ranges that webhooks may reach, such as 10.0.0.0/8.",
            of = schema.string({ pattern = "^[%x.:]+/?%d*$", expects = "an address range such as 10.0.0.0/8" }),
            single = true,
        }),
        notify = schema.record({
            doc = "A webhook that is told when a subscription goes dead or stale.",
            fields = {
                url = schema.secret({ doc = "Where to post.", required = true }),
                secret = schema.secret({ doc = "What to sign with.", required = true }),
                headers = schema.map({ doc = "More headers to send.", of = schema.secret() }),
            },
        }),
    }),
    check = check,
})
