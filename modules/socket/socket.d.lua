---@meta socket

--- Each connection needs `socket.connect` on `tcp://HOST:PORT`.
---@class socket
local socket = {}

---@class TlsOptions
---@field ca? string Certificates in PEM, trusted in place of the system's authorities
---@field certificate? string The client's, in PEM, followed by its chain
---@field key? string The key of `certificate`, in PEM
---@field server_name? string The name that the server must prove; the host unless given
---@field verify? boolean With false, any certificate is accepted

---@class SocketOptions
---@field timeout? Duration For connecting, and for each later call; 30 s unless given
---@field tls? boolean|TlsOptions

--- Any failure closes it. One task may read while another writes.
---@class SocketConnection
local connection = {}

---@param host string
---@param port integer
---@param options? SocketOptions
---@return SocketConnection? connection
---@return Error? err
function socket.connect(host, port, options) end

---@param bytes string
---@return true? ok
---@return Error? err
function connection:write(bytes) end

--- Exactly `count` bytes, which may be up to 64 MiB.
---@param count integer
---@return string? bytes
---@return Error? err
function connection:read(count) end

--- The next line, without its LF or CRLF.
---@param limit? integer The longest line, in bytes; 64 KiB unless given
---@return string? line
---@return Error? err
function connection:read_line(limit) end

--- What has arrived, and at least one byte.
---@return string? bytes
---@return Error? err
function connection:read_some() end

--- Goes on under TLS, for protocols that begin in the clear.
---@param options? TlsOptions
---@return true? ok
---@return Error? err
function connection:start_tls(options) end

--- May be repeated, and also runs for `<close>`.
function connection:close() end

return socket
