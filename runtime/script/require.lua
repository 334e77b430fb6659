-- `require`: the host's modules, then Lua files under the manifest's folder. A file may block while it loads, so
-- another task that asks for it meanwhile waits for that one run.
---@type fun(name: string): any, fun(path: string): function?, fun(): lightuserdata
local host_module, project_file, current_task = ...

local error, setmetatable, type, new_error, new_channel = error, setmetatable, type, errors.new, channel.new

---@class Loading
---@field name string
---@field task lightuserdata
---@field ended Channel

local loaded = {} ---@type table<string, any>
local loading = {} ---@type table<string, Loading>
local awaited = {} ---@type table<lightuserdata, Loading> What each task waits for

local Loading = {}

---@param run Loading
function Loading.__close(run)
    loading[run.name] = nil
    run.ended:close()
end

---@param name string
---@return function
local function find(name)
    local path = name:gsub("%.", "/")
    local chunk = project_file(path .. ".lua") or project_file(path .. "/init.lua")
    if not chunk then
        local message = "module '%s' not found: it is not built in, and the manifest's folder has no %s.lua"
        error(new_error({ kind = "NOT_FOUND", message = message:format(name, path) }))
    end
    return chunk
end

---@param run Loading
local function await(run)
    local task = current_task()
    local blocker = run ---@type Loading?
    while blocker and loading[blocker.name] == blocker do
        if blocker.task == task then
            error(new_error({ kind = "INVALID", message = ("module '%s' requires itself"):format(run.name) }))
        end
        blocker = awaited[blocker.task]
    end
    awaited[task] = run
    run.ended:receive()
    awaited[task] = nil
end

---@param name string
---@return any
return function(name)
    if type(name) ~= "string" then
        error("bad argument #1 to 'require' (string expected, got " .. type(name) .. ")", 2)
    end
    while loading[name] do
        await(loading[name])
    end
    if loaded[name] == nil then
        loaded[name] = host_module(name)
    end
    if loaded[name] == nil then
        local run <close> = setmetatable({ name = name, task = current_task(), ended = new_channel() }, Loading)
        loading[name] = run
        local value = find(name)(name)
        loaded[name] = value == nil or value
    end
    return loaded[name]
end
