---@meta crypto

---@class crypto
local crypto = {}

---@alias crypto.Encoding "hex"|"base64"|"binary"

---@param data string
---@param encoding? crypto.Encoding "hex" unless given
---@return string
function crypto.sha256(data, encoding) end

crypto.hmac = {}

---@param key string
---@param data string
---@param encoding? crypto.Encoding "hex" unless given
---@return string
function crypto.hmac.sha256(key, data, encoding) end

--- Whether two strings are equal, in a time that does not tell where they differ.
---@param a string
---@param b string
---@return boolean
function crypto.constant_time_compare(a, b) end

---@param count integer
---@return string
function crypto.random_bytes(count) end

crypto.base64 = {}

---@param bytes string
---@return string
function crypto.base64.encode(bytes) end

---@param text string
---@return string? bytes
---@return Error? err
function crypto.base64.decode(text) end

return crypto
