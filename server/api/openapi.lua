-- The OpenAPI document, made from the routes. It is JSON, and so YAML too.
local encode = require("runtime.manifest.encode")
local export = require("server.api.json_schema")
local native = require("server.api.native")
local routes = require("server.api.routes")
local shared = require("server.api.shared")
local types = require("server.api.types")

local REFUSALS = {
    [400] = "Invalid", [401] = "Unauthorized", [403] = "Forbidden", [404] = "NotFound", [409] = "Conflict",
    [410] = "Gone", [413] = "TooLarge", [503] = "Unavailable",
}

local NEEDS = {
    token = "It takes any key.",
    observer = "It needs an operator's key, which may be read-only.",
    operator = "It needs an operator's key that is not read-only.",
    key = "It takes any key for the site.",
    reader = "It needs `cdc:subscribe`.",
    manager = "It needs `cdc:manage`.",
}
local OF_A_SITE = { key = true, reader = true, manager = true }

local schemas, responses = {}, {}

---@param schema Schema
---@return table
local function content(schema)
    return { ["application/json"] = { schema = export(schema, schemas) } }
end

for status, name in pairs(REFUSALS) do
    local lines = {}
    for _, code in ipairs(native.error_codes()) do
        lines[#lines + 1] = code.http_status == status and ("- %s: %s"):format(code.name, code.meaning) or nil
    end
    responses[name] = { description = table.concat(lines, "\n"), content = content(shared.Errors) }
end

---@param route Route
---@return table[]
local function parameters_of(route)
    local parameters = encode.list({})
    if OF_A_SITE[route.access] then
        parameters[1] = { ["$ref"] = "#/components/parameters/Site" }
    end
    for name in route.path:gmatch("{(%w+)}") do
        parameters[#parameters + 1] = { name = name, ["in"] = "path", required = true, schema = { type = "string" } }
    end
    local fields = route.query and route.query.properties or {}
    for _, name in ipairs(encode.sorted_keys(fields)) do
        local field = fields[name]
        local parameter = { name = name, ["in"] = "query", required = not field.optional }
        parameter.description, parameter.schema = field.description, export(field, schemas)
        if field.items then
            parameter.explode = false
        end
        parameters[#parameters + 1] = parameter
    end
    return parameters
end

--- An id that an answer gives leads to the operations on that id.
---@param route Route
---@return table?
local function links_of(route)
    local links = {}
    for _, other in ipairs(route.status == 201 and routes or {}) do
        if other.path:find(route.path .. "/{id}", 1, true) == 1 then
            links[other.id] = { operationId = other.id, parameters = { id = "$response.body#/data/id" } }
        end
    end
    return next(links) and links
end

---@param route Route
---@return table
local function responses_of(route)
    local statuses, all = { table.unpack(route.refusals or {}) }, types.with(route.responses or {})
    if route.data then
        table.move({ 400, 401, 403, 503 }, 1, 4, #statuses + 1, statuses)
        statuses[#statuses + 1] = route.path:find("{") and 404 or nil
        statuses[#statuses + 1] = route.body and 413 or nil
        all[tostring(route.status or 200)] = {
            description = "It succeeded.",
            content = content(types.object({ data = route.data, meta = route.meta or types.anything() })),
            links = links_of(route),
        }
    end
    all["414"] = route.query and { description = "The request line and headers do not fit in 32 KiB." }
    for _, status in ipairs(statuses) do
        all[tostring(status)] = { ["$ref"] = "#/components/responses/" .. REFUSALS[status] }
    end
    return all
end

---@param route Route
---@return table
local function operation_of(route)
    local sentences = { NEEDS[route.access] }
    sentences[#sentences + 1] = route.description
    local needs_body = route.body and (route.body.minProperties or #export(route.body).required) > 0
    return {
        operationId = route.id,
        summary = route.summary,
        description = sentences[1] and table.concat(sentences, " "),
        tags = { OF_A_SITE[route.access] and "feed" or "host" },
        security = route.access == "anyone" and { {}, route.refusals and { token = encode.list({}) } } or nil,
        parameters = parameters_of(route),
        requestBody = route.body and { required = needs_body, content = content(route.body) },
        responses = responses_of(route),
    }
end

local paths = {}
for _, route in ipairs(routes) do
    if route.id then
        paths[route.path] = paths[route.path] or {}
        paths[route.path][route.method:lower()] = operation_of(route)
    end
end

local SIGNATURE = "`t=<unix seconds>,v1=<hex HMAC-SHA256 of '<t>.<body>' under the secret>`"

---@param name string
---@param required boolean
---@param description string
---@return table
local function header(name, required, description)
    local schema = { type = "string", minLength = 1, maxLength = 255 }
    return { name = name, ["in"] = "header", required = required, description = description, schema = schema }
end

local receive = {
    operationId = "receiveEvents",
    summary = "A batch of events, sent to a subscription's webhook",
    security = { {} },
    parameters = {
        header("X-LumiBase-Signature", true, SIGNATURE),
        header("X-LumiBase-Signature-Next", false, "The same under the new secret, while a rotation overlaps."),
    },
    requestBody = {
        content = content(types.named("WebhookBatch", types.object({
            events = types.list(shared.Envelope, { minItems = 1 }),
            subscription = types.object({ id = types.string(), name = types.string() }),
        }))),
    },
    responses = { ["2XX"] = { description = "Within 30 seconds, this accepts the batch. Anything else is retried." } },
}

return encode.json(encode.ordered({
    openapi = "3.1.0",
    info = {
        title = "moontail",
        version = "1",
        description = "The committed changes of a database, in commit order and at least once, and the host that "
            .. "captures them. A success is `{data, meta}` and a failure is `{errors}`. Unknown fields and query "
            .. "parameters are refused.",
    },
    security = { { token = encode.list({}) } },
    paths = paths,
    webhooks = { events = { post = receive } },
    components = {
        securitySchemes = {
            token = { type = "http", scheme = "bearer", description = "One of `api_keys` or `operators`." },
        },
        parameters = {
            Site = header("X-Lumi-Site", true, "The site. A key for every site may name any, or `*` for all at once."),
        },
        responses = responses,
        schemas = schemas,
    },
}, { "openapi", "info", "security", "paths", "webhooks", "components" }))
