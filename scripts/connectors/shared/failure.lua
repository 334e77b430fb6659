-- Says who is to blame for a failure. After an outage the host sends the whole batch again and sets nothing aside.
-- After a refusal it halves the batch until the event is alone, which then blocks the sink or becomes a dead letter.
local failure = {}

--- The statuses by which a server objects to what a request carries. Any other says that the server is down, busy or
--- set up wrongly, or that the credentials are.
local REFUSALS = { [400] = true, [413] = true, [422] = true }

--- No event is to blame.
---@param cause string|Error
---@param details? table
---@return Error
function failure.outage(cause, details)
    details = details or type(cause) ~= "string" and cause:details() or {}
    details.code = "OUTAGE"
    return errors.new({ kind = errors.UNAVAILABLE, message = tostring(cause), details = details })
end

--- The destination will not take one of the events.
---@param message string
---@param details? table
---@return Error
function failure.refusal(message, details)
    return errors.new({ kind = errors.INVALID, message = message, details = details })
end

---@param status integer Of HTTP
---@param message string
---@param retry_after? number In seconds
---@return Error
function failure.of_status(status, message, retry_after)
    local details = { http_status = status, retry_after_ms = retry_after and retry_after * 1000 }
    return (REFUSALS[status] and failure.refusal or failure.outage)(message, details)
end

---@param problem any
---@return boolean
function failure.is_outage(problem)
    return errors.is(problem, errors.UNAVAILABLE) and problem:details().code == "OUTAGE"
end

--- Like `assert` for a call on a connection, whose failure is an outage.
---@generic T
---@param value T?
---@param err Error?
---@return T
function failure.reached(value, err)
    if value == nil then
        error(failure.outage(err --[[@as Error]]))
    end
    return value
end

return failure
