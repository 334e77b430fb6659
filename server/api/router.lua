-- Answers one request: finds its route, checks its key and its input, runs it, and writes what it gives.
local input = require("server.api.input")
local json = require("json")
local native = require("server.api.native")
local operations = require("server.api.operations")
local refuse = require("server.api.refuse")
local routes = require("server.api.routes")
local shape = require("server.api.output")
local types = require("server.api.types")

local NO_QUERY, NO_META = types.input(), types.object({})

---@class Request
---@field exchange Exchange
---@field route Route
---@field loopback boolean Whether the server listens on a loopback address
---@field input table<string, any> Its body, or else its query
---@field id string The parameters of its path are fields too
---@field [string] any
---@field actor string For the audit log
---@field operator? string The id of the operator's key
---@field read_only? boolean
---@field lacks_reading? Error Why a feed's key may not read the events of the subscription that it asks about
---@field key FeedKey On a feed's routes

---@param path string
---@return string pattern
---@return string[] names
local function compile(path)
    local names = {}
    local pattern = path:gsub("[.-]", "%%%0"):gsub("{(%w+)}", function(name)
        names[#names + 1] = name
        return name == "itemId" and "(.+)" or "([^/]+)" -- A row's key may hold a slash.
    end)
    return "^" .. pattern .. "()$", names
end

local patterns, parameters = {}, {}
for index, route in ipairs(routes) do
    patterns[index], parameters[index] = compile(route.path)
end

---@param method string
---@param path string
---@return Request
local function find_route(method, path)
    local allowed = {}
    for index, route in ipairs(routes) do
        local first, second = path:match(patterns[index])
        if first and route.method == (method == "HEAD" and "GET" or method) then
            local request, values = { route = route }, { first, second }
            for ordinal, name in ipairs(parameters[index]) do
                request[name] = values[ordinal]
            end
            return request
        end
        allowed[#allowed + 1] = first and route.method
    end
    if #allowed == 0 then
        refuse("NOT_FOUND", "there is no such path; /openapi.yaml lists them")
    end
    local methods = table.concat(allowed, ", ")
    error(errors.new({ message = "use " .. methods, details = { code = "METHOD_NOT_ALLOWED", allow = methods } }))
end

---@type table<Access, fun(request: Request)>
local admit = {}

function admit.token(request)
    request.operator, request.read_only = native.operator(request.exchange)
    request.actor = "operator:" .. (request.operator or "")
    if not request.operator and #native.keys(request.exchange) == 0 then
        native.check_manages_all(request.exchange) -- It tells a wrong token from one whose feed is being reloaded.
    end
end

function admit.observer(request)
    admit.token(request)
    if not request.operator then
        refuse("FORBIDDEN", "this needs the token of one of the server's operators")
    end
end

---@param request Request
local function check_may_act(request)
    if request.read_only then
        refuse("FORBIDDEN", "the key is read-only: it sees no events, and changes nothing")
    end
end

function admit.operator(request)
    admit.observer(request)
    check_may_act(request)
end

function admit.key(request)
    request.operator, request.read_only = native.operator(request.exchange)
    check_may_act(request)
    request.key = native.identify(request.exchange)
    request.actor = request.key.actor
end

function admit.reader(request)
    admit.key(request)
    if not request.key.reads then
        native.check_reads(request.exchange)
    end
end

function admit.manager(request)
    admit.key(request)
    if not request.key.manages then
        refuse("FORBIDDEN", "the key lacks the capability cdc:manage")
    end
end

---@param request Request
local function read_input(request)
    local route = request.route
    request.input = input.query(route.query or NO_QUERY, native.query(request.exchange))
    if route.body then
        request.input = input.body(route.body, native.body(request.exchange))
    end
    if route.large then
        operations.check(native.take_turn(request.exchange))
    end
end

---@param request Request
---@param data any
---@param meta? table
local function answer(request, data, meta)
    local route = request.route
    local text = type(data) == "string" and data or assert(json.encode(shape(route.data, data)))
    native.reply(request.exchange, route.status or 200, "application/json",
        ('{"data":%s,"meta":%s}'):format(text, json.encode(shape(route.meta or NO_META, meta or {}))))
end

---@param exchange Exchange
---@param method string
---@param path string
---@param loopback boolean
return function(exchange, method, path, loopback)
    local request = find_route(method, path)
    local route = request.route
    request.exchange, request.loopback = exchange, loopback
    if route.access ~= "anyone" then
        if not native.leads() then
            refuse("UNAVAILABLE", "this host is a standby; ask the one that leads")
        end
        admit[route.access](request)
        read_input(request)
    end
    local data, meta = route.run(request)
    if data then
        answer(request, data, meta)
    end
end
