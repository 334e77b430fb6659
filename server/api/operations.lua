-- How routes run the command line's requests and walk journals.
local json = require("json")
local native = require("server.api.native")
local refuse = require("server.api.refuse")

local operations = {}

--- Takes the results of a native function that waits.
---@generic T
---@param output T
---@param err? Error
---@return T
function operations.check(output, err)
    if err then
        error(err)
    end
    return output
end

--- The message of an error that is not the client's fault may name anything, so only an operator gets it.
---@param request Request
---@param name string
---@param params? table
---@return string output
function operations.control(request, name, params)
    local output, err = native.control(request.exchange, name, params or {}, request.actor)
    local kind = err and err:kind()
    if err and request.operator and kind ~= "INVALID" and kind ~= "NOT_FOUND" and kind ~= "CONFLICT" then
        refuse(err:retryable() and "UNAVAILABLE" or "CONFLICT", "%s", err:message())
    end
    return operations.check(output, err)
end

--- Runs `moontail subscription VERB` on the subscription that the path names.
---@param request Request
---@param verb string
---@param params? table
---@return string output
function operations.subscription(request, verb, params)
    params = params or {}
    params.id = request.id
    local output = operations.control(request, "subscription " .. verb, params)
    if request.route.method ~= "GET" then
        native.refresh_readers(request.id)
    end
    return output
end

--- Decodes JSON, with nil for null.
---@param text string
---@return any
function operations.decode(text)
    local function drop_nulls(value)
        for key, item in pairs(value) do
            if item == json.null then
                value[key] = nil
            elseif type(item) == "table" then
                drop_nulls(item)
            end
        end
        return value
    end
    return drop_nulls(assert(json.decode(text)))
end

---@class Walked
---@field count integer
---@field kept integer
---@field complete boolean
---@field reached_start boolean
---@field first string
---@field end string
---@field gap? string
---@field skipped? boolean Of `newest`: whether older items may have been passed over
---@field changes string A JSON list

---@param request Request
---@param options WalkOptions
---@return Walked
function operations.walk(request, options)
    local summary, changes = operations.check(native.walk(request.exchange, options)):match("^([^\n]*)\n?(.*)")
    local walked = operations.decode(summary)
    walked.changes = "[" .. changes:gsub("\n", ",") .. "]"
    return walked
end

--- Finds the last `options.keep` items. A filter may pass few events, so it looks ever further back from the head.
--- When that takes too long, it gives what the last whole walk found.
---@param request Request
---@param options WalkOptions
---@return Walked
function operations.newest(request, options)
    options.back = options.keep + 1
    local walked = operations.walk(request, options)
    while walked.complete and not walked.reached_start and walked.count < options.keep
        and not (walked.gap and request.key) do
        options.back, options.through = options.back * 16, walked["end"]
        local wider = operations.walk(request, options)
        if not wider.complete then
            break
        end
        walked = wider
    end
    walked.skipped = walked.count > walked.kept or not walked.reached_start
    return walked
end

local locks = {} ---@type table<string, { held: Channel, users: integer }>

--- Makes a check and the change that depends on it one step, among the requests for a site. Keep it in a <close>.
---@param request Request
---@param site string
---@return table
function operations.lock(request, site)
    local name = request.key.feed .. " " .. site
    local lock = locks[name] or { held = channel.new(1), users = 0 }
    locks[name], lock.users = lock, lock.users + 1
    lock.held:send(true)
    return setmetatable({}, {
        __close = function()
            lock.users = lock.users - 1
            locks[name] = lock.users > 0 and lock or nil
            lock.held:receive()
        end,
    })
end

return operations
