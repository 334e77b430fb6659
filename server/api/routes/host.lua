-- The host as a whole, and its sources.
local encode = require("runtime.manifest.encode")
local host_types = require("server.api.host_types")
local inspection = require("server.api.inspection")
local native = require("server.api.native")
local operations = require("server.api.operations")
local overview = require("server.api.overview")
local refuse = require("server.api.refuse")
local shared = require("server.api.shared")
local types = require("server.api.types")

local named, optional = types.named, types.optional

local SOURCE = "/api/v1/host/sources/{id}"

local Site = named("Site", types.object({
    id = types.string("What to send as X-Lumi-Site."),
    feed = types.string("What to send as X-Moontail-Feed, if two feeds serve the site."),
    capabilities = types.list(types.string()),
}))

---@param request Request
---@return table[]
local function sites_of(request)
    local sites = {}
    for _, key in ipairs(native.keys(request.exchange)) do
        local names = {}
        for _, name in ipairs(key.sites) do
            names[name] = true
        end
        for _, name in ipairs(encode.sorted_keys(names)) do
            sites[#sites + 1] = { id = name, feed = key.feed, capabilities = key.capabilities }
        end
    end
    return sites
end

--- Makes a route of a source, which refuses any other id.
---@param route table
---@param more? table
---@return Route
local function of_a_source(route, more)
    local whole = types.with(route, more)
    whole.run = function(request)
        for _, entry in ipairs(operations.decode(operations.control(request, "status")).entries) do
            if entry.id == request.id and entry.kind:find("^db%.cdc%.") then
                return route.run(request)
            end
        end
        refuse("NOT_FOUND", "there is no such source")
    end
    return whole --[[@as Route]]
end

--- `operation` is its number in `enum source_operation`.
---@param verb string
---@param operation integer
---@param summary string
---@return Route
local function source_command(verb, operation, summary)
    return of_a_source({
        method = "POST",
        path = SOURCE .. "/" .. verb,
        id = verb .. "Source",
        summary = summary,
        description = ("It does what `moontail source %s --yes` does."):format(verb),
        access = "operator",
        data = host_types.Report,
        refusals = { 409 },
        run = function(request)
            return { output = operations.control(request, "source", { id = request.id, operation = operation }) }
        end,
    })
end

---@type Route[]
return {
    {
        method = "GET",
        path = "/api/v1/session",
        id = "getSession",
        summary = "Read what the token is, and the sites that it may name",
        description = 'Under the site "*", a site is listed once it has a key, a subscription or a webhook.',
        access = "token",
        data = named("Session", types.object({
            keyId = types.string(),
            role = types.enum({ "operator", "read_only", "feed" }),
            sites = types.list(Site),
        })),
        run = function(request)
            return {
                keyId = request.operator or native.keys(request.exchange)[1].id,
                role = request.read_only and "read_only" or request.operator and "operator" or "feed",
                sites = sites_of(request),
            }
        end,
    },
    {
        method = "GET",
        path = "/api/v1/host",
        id = "getHost",
        summary = "Read the verdict, and every source, feed and consumer",
        access = "observer",
        data = host_types.Host,
        large = true,
        run = overview,
    },
    {
        method = "POST",
        path = "/api/v1/host/reload",
        id = "reloadHost",
        summary = "Apply the manifest again",
        description = "If that replaces this server, the answer is a 503.",
        access = "operator",
        data = host_types.Report,
        refusals = { 409 },
        run = function(request) return { output = operations.control(request, "reload") } end,
    },
    of_a_source(inspection.history, { path = SOURCE .. "/history", id = "getSourceHistory", access = "observer" }),
    of_a_source({
        method = "GET",
        path = SOURCE .. "/changes",
        id = "tailSource",
        summary = "Read a source's newest changes, oldest first",
        access = "operator",
        query = types.input({
            limit = shared.limit(100, 500),
            cursor = optional(shared.Cursor, "Only those after it."),
        }),
        data = types.list(host_types.Change),
        meta = host_types.Newest,
        refusals = { 409 },
        large = true,
        run = function(request)
            local found = operations.newest(request,
                { source = request.id, after = request.input.cursor, keep = request.input.limit, changes = true })
            return found.changes, { nextCursor = found["end"], skipped = found.skipped }
        end,
    }),
    source_command("reset", 0, "Capture again after a gap"),
    source_command("accept", 1, "Confirm the new columns of a masked table"),
    source_command("drop", 2, "Remove what a source created in its database"),
}
