-- The four calls of the S3 API that the connector makes. They raise, always as an outage: S3 does not look inside an
-- object, so no event can be to blame.
local failure = require("connectors.shared.failure")
local http_client = require("http_client")
local names = require("connectors.shared.names")

--- It is below the sink's `timeout`, which each request starts anew.
local TIMEOUT = "50s"

---@class s3.Bucket
---@field url string Without a slash at its end
---@field aws AwsSigning
---@field heartbeat fun()
local Bucket = {}
Bucket.__index = Bucket

---@param config S3Config
---@param heartbeat fun()
---@return s3.Bucket
function Bucket.new(config, heartbeat)
    local aws = {
        service = "s3",
        region = config.region,
        access_key_id = config.access_key_id,
        secret_access_key = config.secret_access_key,
        session_token = config.session_token,
    }
    return setmetatable({ url = config.url:match("^(.-)/*$"), aws = aws, heartbeat = heartbeat }, Bucket)
end

--- Only S3's code and message are quoted, since the rest of its answer can repeat the session token.
---@param method string
---@param key string
---@param options HttpOptions
---@param tolerated? integer A status that is no failure
---@return HttpResponse
function Bucket:call(method, key, options, tolerated)
    local path = names.escape(key, "[^%w/._~-]")
    options.aws, options.timeout, options.max_redirects = self.aws, TIMEOUT, 0
    self.heartbeat()
    local response = failure.reached(http_client.request(method, self.url .. "/" .. path, options))
    if response.status_code // 100 ~= 2 and response.status_code ~= tolerated then
        local start = response.body:sub(1, 1000)
        local code, message = start:match("<Code>(%w*)") or "", start:match("<Message>([^<]*)") or "no reason given"
        local region = response.headers["x-amz-bucket-region"] or self.aws.region
        message = ("S3 answered %d %s to %s /%s: %s%s"):format(response.status_code, code, method, key, message,
            region ~= self.aws.region and "; the bucket's `region` is " .. region or "")
        error(failure.outage(message, { retry_after_ms = response.retry_after and response.retry_after * 1000 }))
    end
    return response
end

--- The last parts of the keys that begin with `folder` and then `start`, in order.
---@param folder string
---@param start string
---@return string[]
function Bucket:list(folder, start)
    local found = {}
    repeat
        local after = found[1] and folder .. found[#found]
        local query = { ["list-type"] = 2, prefix = folder .. start, ["start-after"] = after }
        local body = self:call("GET", "", { query = query }).body
        if not body:find("<ListBucketResult", 1, true) then
            error(failure.outage("`url` does not name a bucket"))
        end
        for name in body:gmatch("<Key>[^<]*/([^</]*)</Key>") do
            found[#found + 1] = name
        end
    until not body:find("<IsTruncated>true", 1, true)
    return found
end

---@param key string
---@return table<string, string>
function Bucket:headers(key)
    return self:call("HEAD", key, {}).headers
end

---@param key string
---@return string
function Bucket:read(key)
    return self:call("GET", key, {}).body
end

---@param key string
---@param body string
---@param headers table<string, string>
---@return boolean created False if the key is taken
function Bucket:create(key, body, headers)
    headers["If-None-Match"] = "*"
    return self:call("PUT", key, { body = body, headers = headers }, 412).status_code ~= 412
end

return Bucket
