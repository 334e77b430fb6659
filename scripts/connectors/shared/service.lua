-- A destination's HTTP API. A request that fails raises an outage or a refusal, as failure.lua tells them apart.
local crypto = require("crypto")
local failure = require("connectors.shared.failure")
local http_client = require("http_client")
local json = require("json")

---@class connectors.Service
---@field name string
---@field url string Without a slash at its end
---@field headers table<string, string>
---@field aws? AwsSigning
local Service = {}
Service.__index = Service

--- The sink's own `timeout` is what ends a request.
local NO_TIMEOUT = "24h"
--- A server's reason is usually at the start of its answer.
local QUOTED_BYTES = 400

---@param name string For messages
---@param url string
---@param headers table<string, string>
---@param aws? AwsSigning
---@return connectors.Service
function Service.new(name, url, headers, aws)
    return setmetatable({ name = name, url = url:gsub("/+$", ""), headers = headers, aws = aws }, Service)
end

--- The value of an Authorization header.
---@param user string
---@param password string?
---@return string
function Service.basic(user, password)
    return "Basic " .. crypto.base64.encode(user .. ":" .. (password or ""))
end

--- Gives the body of a 2xx answer, or nil for the status `tolerated`.
---@param method string
---@param path string
---@param body? string|table JSON Lines, or a value to send as JSON
---@param tolerated? integer
---@return string?
function Service:send(method, path, body, tolerated)
    local headers = { ["content-type"] = type(body) == "string" and "application/x-ndjson" or "application/json" }
    for name, value in pairs(self.headers) do
        headers[name] = value
    end
    local response = failure.reached(http_client.request(method, self.url .. path, {
        headers = headers,
        body = type(body) == "table" and assert(json.encode(body)) or body --[[@as string?]],
        aws = self.aws,
        timeout = NO_TIMEOUT,
        -- Following a redirect can turn a POST into a GET, whose success would lose the batch.
        max_redirects = 0,
    }))
    local status = response.status_code
    if status // 100 == 2 then
        return response.body
    elseif status == tolerated then
        return nil
    end
    -- A server that refuses a key may repeat it.
    local reason = (status == 401 or status == 403) and "it does not accept the credentials for this"
        or response.body:sub(1, QUOTED_BYTES)
    local message = ("%s answered %d to %s %s: %s"):format(self.name, status, method, path:match("^[^?]*"), reason)
    error(failure.of_status(status, message, response.retry_after))
end

--- As `send`, for an answer in JSON.
---@param method string
---@param path string
---@param body? string|table
---@param tolerated? integer
---@return any
function Service:call(method, path, body, tolerated)
    local text = self:send(method, path, body, tolerated)
    local answer = text and json.decode(text)
    if text and type(answer) ~= "table" then
        error(failure.outage(("the answer to %s is not %s's; check `url`"):format(path:match("^[^?]*"), self.name)))
    end
    return answer
end

return Service
