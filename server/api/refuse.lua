--- Ends the request with an error. runtime/base/codes.c gives each code its status.
---@param code string
---@param format string
---@param ... any
---@return any # It never returns, so a call can stand for a missing value
return function(code, format, ...)
    local kind = (code == "NOT_FOUND" or code == "CONFLICT") and code or "INVALID"
    error(errors.new({ kind = kind, message = format:format(...), details = { code = code } }))
end
