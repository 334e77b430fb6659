---@meta _
-- The globals that every script has, beyond Lua's own.

---@alias ErrorKind
---| "UNKNOWN"
---| "INVALID"
---| "NOT_FOUND"
---| "UNAVAILABLE"
---| "PERMISSION_DENIED"
---| "INTERNAL"
---| "TIMEOUT"
---| "CONFLICT"
---| "CANCELED"
---| "ALREADY_EXISTS"
---| "RATE_LIMITED"

--- A failure. `tostring` and `..` give its message.
---@class Error
---@operator concat(any): string
local Error = {}

---@return ErrorKind
function Error:kind() end

---@return string
function Error:message() end

--- Whether the same call may succeed later.
---@return boolean
function Error:retryable() end

--- Facts about the failure, such as `code`. Empty if there are none.
---@return table<string, any>
function Error:details() end

--- What `errors.wrap` was given.
---@return any
function Error:cause() end

---@class ErrorFields
---@field message string
---@field kind? ErrorKind UNKNOWN unless given
---@field retryable? boolean Unless given, true for UNAVAILABLE, TIMEOUT and RATE_LIMITED
---@field details? table<string, any>
---@field cause? any

errors = {}

errors.UNKNOWN = "UNKNOWN"
errors.INVALID = "INVALID"
errors.NOT_FOUND = "NOT_FOUND"
errors.UNAVAILABLE = "UNAVAILABLE"
errors.PERMISSION_DENIED = "PERMISSION_DENIED"
errors.INTERNAL = "INTERNAL"
errors.TIMEOUT = "TIMEOUT"
errors.CONFLICT = "CONFLICT"
errors.CANCELED = "CANCELED"
errors.ALREADY_EXISTS = "ALREADY_EXISTS"
errors.RATE_LIMITED = "RATE_LIMITED"

---@param description string|ErrorFields
---@return Error
function errors.new(description) end

--- An error of the same kind, whose message starts with `context`. `nil` stays `nil`.
---@param err any
---@param context string
---@return Error
function errors.wrap(err, context) end

--- False for anything that is no error value.
---@param err any
---@param kind ErrorKind
---@return boolean
function errors.is(err, kind) end

--- Carries values between the tasks of one script.
---@class Channel
local Channel = {}

--- Waits until a task takes the value, or the channel has room. Raises if the channel is closed.
---@param value any
---@return true
function Channel:send(value) end

--- Waits for a value. Gives `nil, false` once the channel is closed and empty.
---@return any value
---@return boolean ok
function Channel:receive() end

---@return true
function Channel:close() end

---@return ChannelCase
function Channel:case_receive() end

---@param value any
---@return ChannelCase
function Channel:case_send(value) end

---@class ChannelCase

---@class Selected
---@field channel? Channel
---@field value? any
---@field ok? boolean False if the channel is closed
---@field default? true

channel = {}

---@param size? integer How many values it holds; with 0, the default, a send waits for a receiver
---@return Channel
function channel.new(size) end

--- Waits until one of the cases can go ahead, and carries out that one. With `default`, it never waits.
---@param cases {[integer]: ChannelCase, default?: boolean}
---@return Selected
function channel.select(cases) end

--- Runs `fn(...)` as a new task, once the calling task waits.
---@param fn function
---@param ... any
function coroutine.spawn(fn, ...) end
