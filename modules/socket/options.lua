-- The calls of `socket` that take options, over the primitives of module.c.

---@class SocketPrimitives
---@field dial fun(host: string, port: integer, timeout: any): SocketConnection?, Error?
---@field start_tls fun(connection: SocketConnection, options: TlsOptions): true?, Error?

---@type SocketPrimitives, table<string, function>
local native, methods = ...

local CONNECT_OPTIONS = { timeout = "string number", tls = "boolean table" }
local TLS_OPTIONS = {
    ca = "string", certificate = "string", key = "string", server_name = "string", verify = "boolean",
}

--- A misspelt `tls` must not leave a connection in the clear, so unknown options are refused.
---@param options table
---@param types table<string, string>
---@return Error?
local function refusal(options, types)
    for name, value in pairs(options) do
        if not (types[name] and types[name]:find(type(value), 1, true)) then
            local format = types[name] and "the option `%s` cannot be a %s" or "unknown option `%s`"
            return errors.new({ kind = errors.INVALID, message = format:format(name, type(value)) })
        end
    end
    return nil
end

---@param connection SocketConnection
---@param options? TlsOptions
---@return true?, Error?
function methods.start_tls(connection, options)
    local err = refusal(options or {}, TLS_OPTIONS)
    if err then
        connection:close()
        return nil, err
    end
    return native.start_tls(connection, options or {})
end

local socket = {}

---@param host string
---@param port integer
---@param options? SocketOptions
---@return SocketConnection?, Error?
function socket.connect(host, port, options)
    options = options or {}
    local err = refusal(options, CONNECT_OPTIONS)
    if err then
        return nil, err
    end
    local tls = options.tls
    local connection, problem = native.dial(host, port, options.timeout)
    if connection and tls then
        problem = select(2, connection:start_tls(type(tls) == "table" and tls or nil))
    end
    return not problem and connection or nil, problem
end

return socket
