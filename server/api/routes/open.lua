-- What needs no key: the probes, the API's description and the console's files. /metrics needs none on loopback.
local native = require("server.api.native")
local refuse = require("server.api.refuse")

local FILE_TYPES = {
    html = "text/html; charset=utf-8",
    css = "text/css; charset=utf-8",
    js = "text/javascript; charset=utf-8",
}

---@param path string
---@param id string
---@param summary string
---@param passes fun(): boolean
---@return Route
local function probe(path, id, summary, passes)
    local function response(status)
        local schema = { type = "object", required = { "status" }, properties = { status = { const = status } } }
        return { description = "It is " .. status .. ".", content = { ["application/json"] = { schema = schema } } }
    end
    return {
        method = "GET",
        path = path,
        id = id,
        summary = summary,
        access = "anyone",
        responses = { ["200"] = response("ok"), ["503"] = response("unavailable") },
        run = function(request)
            local is_ok = passes()
            native.reply(request.exchange, is_ok and 200 or 503, "application/json",
                ('{"status":"%s"}'):format(is_ok and "ok" or "unavailable"))
        end,
    }
end

---@param request Request
local function serve_metrics(request)
    local exchange = request.exchange
    -- A proxy makes a loopback server reachable from elsewhere.
    local is_local = request.loopback and not native.header(exchange, "X-Forwarded-For")
        and not native.header(exchange, "Forwarded")
    if not is_local and not native.operator(exchange) then
        native.check_manages_all(exchange)
    end
    native.reply(exchange, 200, "text/plain; version=0.0.4; charset=utf-8", native.metrics(exchange))
end

---@param format string
---@param id string
---@return Route
local function document(format, id)
    local media_type = "application/" .. format
    return {
        method = "GET",
        path = "/openapi." .. format,
        id = id,
        summary = "Read this document",
        access = "anyone",
        responses = { ["200"] = { description = "The document.", content = { [media_type] = {} } } },
        run = function(request) native.reply(request.exchange, 200, media_type, require("server.api.openapi")) end,
    }
end

---@param request Request
local function serve_file(request)
    local name = request.file or "index.html"
    local media_type, text = FILE_TYPES[name:match("%.(%w+)$")], native.embedded("server/api/console/" .. name)
    if not media_type or not text then
        refuse("NOT_FOUND", "there is no such path; /openapi.yaml lists them")
    end
    native.reply(request.exchange, 200, media_type, text --[[@as string]])
end

---@type Route[]
return {
    probe("/livez", "getLiveness", "Whether the process works", function() return true end),
    probe("/readyz", "getReadiness", "Whether this host leads, and has started",
        function() return (select(2, native.leads())) end),
    probe("/healthz", "getHealth", "Whether every source and consumer of the manifest is sound",
        function() return native.is_healthy() end),
    {
        method = "GET",
        path = "/metrics",
        id = "getMetrics",
        summary = "Read the Prometheus metrics",
        description = "Unless the server listens on loopback, it needs an operator's key, which may be read-only, or "
            .. "a token that manages every site of the server.",
        access = "anyone",
        responses = {
            ["200"] = { description = "The metrics.", content = { ["text/plain"] = { schema = { type = "string" } } } },
        },
        refusals = { 401, 403, 503 },
        run = serve_metrics,
    },
    document("yaml", "getOpenApi"),
    document("json", "getOpenApiJson"),
    { method = "GET", path = "/", access = "anyone", run = serve_file },
    { method = "GET", path = "/console/{file}", access = "anyone", run = serve_file },
}
