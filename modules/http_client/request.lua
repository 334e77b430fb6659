-- The `http_client` API: options and redirects, over the single exchange of module.c.

--- Takes the headers' names and values in turn. Its third result is the URL that a redirect names.
---@alias HttpExchange
---| fun(method: string, url: string, body: string, ms: integer, aws?: AwsSigning, ...: string): any, Error?, string?

---@class HttpPrimitives
---@field exchange HttpExchange
---@field origin_of fun(url: string): string?, Error?
---@field sha256 fun(bytes: string): string
---@field to_seconds fun(duration: any): number?
---@field monotonic_seconds fun(): number
local host = ...

local OPTION_TYPES = {
    headers = { table = true },
    body = { string = true },
    query = { table = true, string = true },
    timeout = { string = true, number = true },
    max_redirects = { number = true },
    aws = { table = true },
}
local AWS_FIELDS = { "region", "service", "access_key_id", "secret_access_key" }
local SCALARS = { string = true, number = true, boolean = true }
local REDIRECTS = { [301] = true, [302] = true, [303] = true, [307] = true, [308] = true }
-- Any other header may be a credential, and stays with the origin that it was written for.
local PORTABLE_HEADERS = { accept = true, ["accept-language"] = true, ["content-type"] = true, ["user-agent"] = true }

local ANY_CASE = {
    ---@param headers table<string, string>
    ---@param name any
    __index = function(headers, name)
        return type(name) == "string" and rawget(headers, name:lower()) or nil
    end,
}

---@param format string
---@param ... any
---@return nil, Error
local function invalid(format, ...)
    return nil, errors.new({ kind = errors.INVALID, message = format:format(...) })
end

--- Names and values in turn, sorted by name. A list of values repeats its name.
---@param fields table<string, HttpValue|HttpValue[]>
---@param option string
---@return string[]?, Error?
local function flatten(fields, option)
    local names, flat = {}, {}
    for name in pairs(fields) do
        if type(name) ~= "string" then
            return invalid("the keys of `%s` must be strings", option)
        end
        names[#names + 1] = name
    end
    table.sort(names)
    for _, name in ipairs(names) do
        local values = fields[name]
        for _, value in pairs(type(values) == "table" and values or { values }) do
            if not SCALARS[type(value)] then
                return invalid("`%s.%s` must be a string, a number or a list of them", option, name)
            end
            table.move({ name, tostring(value) }, 1, 2, #flat + 1, flat)
        end
    end
    return flat
end

---@param text string
---@return string
local function escape(text)
    return (text:gsub("[^%w%-._~]", function(byte)
        return ("%%%02X"):format(byte:byte())
    end))
end

---@param url string
---@param query string|table<string, HttpValue|HttpValue[]>
---@return string?, Error?
local function with_query(url, query)
    if type(query) == "table" then
        local flat, err = flatten(query, "query")
        if not flat then
            return nil, err
        end
        local parts = {}
        for i = 1, #flat, 2 do
            parts[#parts + 1] = escape(flat[i]) .. "=" .. escape(flat[i + 1])
        end
        query = table.concat(parts, "&")
    end
    local base = url:match("^[^#]*")
    return query == "" and base or base .. (base:find("?", 1, true) and "&" or "?") .. query
end

---@param headers string[]
---@return string[]
local function portable(headers)
    local kept = {}
    for i = 1, #headers, 2 do
        if PORTABLE_HEADERS[headers[i]:lower()] then
            table.move(headers, i, i + 1, #kept + 1, kept)
        end
    end
    return kept
end

--- Adds the headers that go with libcurl's signature. S3 wants the body's hash in one, and libcurl signs that
--- without hashing the body again.
---@param headers string[]
---@param aws AwsSigning
---@param body string
---@return string[]
local function with_aws_headers(headers, aws, body)
    local all = { "x-amz-content-sha256", host.sha256(body), table.unpack(headers) }
    if aws.session_token then
        table.move({ "x-amz-security-token", aws.session_token }, 1, 2, #all + 1, all)
    end
    return all
end

--- Only a 303 turns a request into a GET. Were a 301 or 302 to do so, an undelivered body would look delivered.
---@param method string
---@param url string
---@param headers string[]
---@param options HttpOptions
---@param seconds number
---@return HttpResponse?, Error?
local function follow(method, url, headers, options, seconds)
    local body, most, aws = options.body or "", options.max_redirects or 10, options.aws
    local deadline = host.monotonic_seconds() + seconds
    for _ = 0, math.max(most, 0) do
        local ms = math.max(1, math.ceil((deadline - host.monotonic_seconds()) * 1000))
        local sent = aws and with_aws_headers(headers, aws, body) or headers
        local response, err, target = host.exchange(method, url, body, ms, aws, table.unpack(sent))
        if not response then
            return nil, err
        elseif not target or not REDIRECTS[response.status_code] or most <= 0 then
            setmetatable(response.headers, ANY_CASE)
            return response
        end
        if host.origin_of(target) ~= host.origin_of(url) then
            headers, aws = portable(headers), nil
        end
        if response.status_code == 303 and method ~= "HEAD" then
            method, body = "GET", ""
        end
        url = target
    end
    return invalid("more than %s redirects", most)
end

local http_client = {}

---@param method string
---@param url string
---@param options? HttpOptions
---@return HttpResponse?, Error?
function http_client.request(method, url, options)
    options = options or {}
    if type(method) ~= "string" or type(url) ~= "string" or type(options) ~= "table" then
        return invalid("a request needs a method and a URL as strings, and its options as a table")
    end
    for name, value in pairs(options) do
        if not OPTION_TYPES[name] then
            return invalid("unknown option `%s`; use headers, body, query, timeout, max_redirects or aws", name)
        elseif not OPTION_TYPES[name][type(value)] then
            return invalid("the option `%s` cannot be a %s", name, type(value))
        end
    end
    for _, name in ipairs(options.aws and AWS_FIELDS or {}) do
        if type(options.aws[name]) ~= "string" then
            return invalid("`aws.%s` must be a string", name)
        end
    end
    local seconds = host.to_seconds(options.timeout or 30)
    if not seconds or seconds <= 0 then
        return invalid('`timeout` must be a duration such as "5s", or a number of seconds')
    end
    local headers, headers_error = flatten(options.headers or {}, "headers")
    local full_url, query_error = with_query(url, options.query or "")
    if not headers or not full_url then
        return nil, headers_error or query_error
    end
    return follow(method:upper(), full_url, headers, options, seconds)
end

for _, method in ipairs({ "get", "head", "post", "put", "patch", "delete" }) do
    ---@param url string
    ---@param options? HttpOptions
    http_client[method] = function(url, options)
        return http_client.request(method, url, options)
    end
end

return http_client
