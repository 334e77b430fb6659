-- Posts each batch to a URL as {"events": [...]}. Only a 2xx answer counts as delivered.
local batch = require("cdc.batch")
local failure = require("connectors.shared.failure")
local http_client = require("http_client")

---@class HttpSinkConfig
---@field url string
---@field headers? table<string, string[]>

--- A receiver's reason is usually at the start of its answer.
local QUOTED_BYTES = 200
--- A shorter word is not taken for part of a secret.
local SECRET_BYTES = 4
--- The sink's own `timeout` is what ends a request.
local NO_TIMEOUT = "24h"

local headers = { ["content-type"] = "application/json" } ---@type table<string, string|string[]>
--- The URL and the headers' values, any of which may hold a secret.
local confidential = ""

---@param ctx SinkContext
local function init(ctx)
    local config = ctx.config --[[@as HttpSinkConfig]]
    confidential = config.url
    for name, values in pairs(config.headers or {}) do
        headers[name:lower()] = values
        confidential = confidential .. " " .. table.concat(values, " ")
    end
end

--- The start of an answer, for the log. Receivers often repeat the path or token that they refuse.
---@param body string
---@return string
local function quote(body)
    return (body:sub(1, QUOTED_BYTES):gsub("%w+", function(word)
        return #word >= SECRET_BYTES and confidential:find(word, 1, true) and "[hidden]" or word
    end))
end

---@param status integer
---@return ErrorKind
local function kind_of(status)
    if status == 429 then
        return errors.RATE_LIMITED
    end
    return (status >= 500 or status == 408) and errors.UNAVAILABLE or errors.INVALID
end

--- A receiver that answers 401, 429 or 503 takes nothing just now, so no event is to blame.
---@param response HttpResponse
---@return table
local function details_of(response)
    local details = { http_status = response.status_code }
    if response.status_code == 401 or response.status_code == 429 or response.status_code == 503 then
        details.code = "OUTAGE"
        details.retry_after_ms = response.retry_after and response.retry_after * 1000
    end
    return details
end

---@param events table[]
---@param ctx SinkContext
---@return true? delivered
---@return Error? err
local function handler(events, ctx)
    local layout = { columns = ctx.config.columns, open = '{"events":[', separator = ",", close = "]}" }
    local response, err = http_client.post(ctx.config.url, {
        headers = headers,
        body = batch.encode(events, layout),
        timeout = NO_TIMEOUT,
        -- Following a redirect can turn the POST into a GET, whose success would lose the batch.
        max_redirects = 0,
    })
    if not response then
        -- A connection that breaks may do so because of one event, but one that is never made cannot.
        return nil, err and err:details().code == "UNREACHABLE" and failure.outage(err) or err
    elseif response.status_code // 100 ~= 2 then
        return nil, errors.new({
            kind = kind_of(response.status_code),
            message = ("the receiver answered %d %s"):format(response.status_code, quote(response.body)),
            details = details_of(response),
        })
    end
    return true
end

return { lazy = true, init = init, handler = handler }
