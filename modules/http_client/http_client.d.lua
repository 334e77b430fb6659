---@meta http_client

--- Each request, and each redirect, needs `http_client.request` on its scheme, host and port.
---@class http_client
local http_client = {}

---@alias HttpValue string|number|boolean

---@class AwsSigning
---@field region string
---@field service string Such as "s3"
---@field access_key_id string
---@field secret_access_key string
---@field session_token? string Of temporary credentials

---@class HttpOptions
---@field aws? AwsSigning Signs the request by AWS Signature Version 4
---@field headers? table<string, HttpValue|HttpValue[]>
---@field body? string
---@field query? string|table<string, HttpValue|HttpValue[]> Added to the URL; a table is escaped
---@field timeout? Duration For everything, redirects included; 30 s unless given
---@field max_redirects? integer 10 unless given; with 0, a redirect is the response

---@class HttpResponse
---@field status_code integer
---@field headers table<string, string> Found by name in any case
---@field body string
---@field retry_after? integer The seconds to wait, if a Retry-After header names a delay or a later date

--- Any status is a response, and no error.
---@param method string
---@param url string
---@param options? HttpOptions
---@return HttpResponse? response
---@return Error? err
function http_client.request(method, url, options) end

---@param url string
---@param options? HttpOptions
---@return HttpResponse? response
---@return Error? err
function http_client.get(url, options) end

---@param url string
---@param options? HttpOptions
---@return HttpResponse? response
---@return Error? err
function http_client.head(url, options) end

---@param url string
---@param options? HttpOptions
---@return HttpResponse? response
---@return Error? err
function http_client.post(url, options) end

---@param url string
---@param options? HttpOptions
---@return HttpResponse? response
---@return Error? err
function http_client.put(url, options) end

---@param url string
---@param options? HttpOptions
---@return HttpResponse? response
---@return Error? err
function http_client.patch(url, options) end

---@param url string
---@param options? HttpOptions
---@return HttpResponse? response
---@return Error? err
function http_client.delete(url, options) end

return http_client
