-- The script form: the user's functions name the targets and write them.
---@type fun(name: string): any, projection.Host
local import, host = ...
local handles = import("handles") ---@type projection.Handles
local identity = import("identity") ---@type projection.Identity
local json = require("json")

local HOOKS = { "init", "close", "handler", "snapshot_begin", "snapshot_end" }

---@param message string
---@param ... any
local function refuse(message, ...)
    error(errors.new({ kind = errors.INVALID, message = message:format(...) }))
end

---@param settings projection.Settings
---@return table<string, function>
local function load_script(settings)
    local script = host.load(settings.source)(json.decode(settings.config or "{}"))
    local needed = { "derive_targets", "recompute_target", not settings.deletes and "derive_deleted" or nil }
    for _, name in ipairs(needed) do
        if type(script) ~= "table" or type(script[name]) ~= "function" then
            local other_way = name == "derive_deleted" and ", unless the entry says `deletes: ignore`" or ""
            refuse("%s must return a table with the function %s%s", settings.source, name, other_way)
        end
    end
    for _, name in ipairs(HOOKS) do
        if script[name] ~= nil then
            refuse("%s returns `%s`, but a projection has no lifecycle hooks", settings.source, name)
        end
    end
    return script
end

local STOPPED = { false, "the script was stopped for computing too long without a blocking call (busy_limit)" }

--- Calls a function of the script, where `nil, err` is a failure. No `pcall` catches the busy limit, which ends a whole
--- task, so the call gets a task of its own.
---@param action function
---@param ... any
---@return any
local function call(action, ...)
    local ended, outcome = channel.new(1), STOPPED ---@type any, any[]
    coroutine.spawn(function(...)
        local _ <close> = setmetatable({}, {
            __close = function()
                ended:close()
            end,
        })
        outcome = { pcall(action, ...) }
    end, ...)
    ended:receive()
    local ok, value, err = table.unpack(outcome, 1, 3)
    if not ok or not value and err ~= nil then
        error(ok and err or value, 0)
    end
    return value
end

---@param name string The function that gave it
---@param targets any
---@return any[]
local function check_targets(name, targets)
    if targets == nil then
        return {}
    elseif identity.is_scalar(targets) or (targets[1] == nil and next(targets) ~= nil) then
        refuse("%s must return a list of targets", name)
    end
    for ordinal, target in pairs(targets) do
        for _, field in pairs(identity.is_scalar(target) and { target } or target) do
            if not identity.is_scalar(field) then
                refuse("target %s from %s is nested; a target is a scalar or a flat table", ordinal, name)
            end
        end
    end
    return targets
end

---@param settings projection.Settings
---@param dialect projection.Dialect
---@return projection.Form
return function(settings, dialect)
    local script = load_script(settings)
    -- Postgres slows down for everyone once a transaction has more than 64 savepoints.
    local form = { step = 1, per_transaction = 60, has_key = false, reads_whole_rows = false }
    form.definition = host.source_text() .. (settings.config or "")

    function form.set_up(tx)
        local found = dialect.find_table(tx, settings.output)
        if not found then
            refuse("the output %s does not exist; create it", settings.output)
        end
        return assert(found).quoted, nil, false
    end

    function form.may_read()
        return true
    end

    function form.route_value(_, row)
        return row
    end

    function form.reads()
        return true
    end

    function form.derive(db, routes)
        local route = routes[1]
        if route.kind == "deleted" and settings.deletes then
            return {}
        end
        local name = route.kind == "deleted" and "derive_deleted" or "derive_targets"
        return check_targets(name, call(script[name], route.relation, route.value, db))
    end

    -- Rewrites a statement to use the empty temporary copy of the output. That copy hides the real table only where the
    -- name has no schema, so any schema is removed. The added comment keeps a cached statement, which still refers to
    -- the real table, from being reused.
    local qualified = '[%w_"]+%.("?' .. settings.output:match("[^.]*$"):gsub("%p", "%%%0") .. "%f[^%w_])"
    local function to_shadow(statement)
        return statement:gsub(qualified, "%1") .. "\n-- against an empty output"
    end

    function form.recompute(tx, targets, in_shadow)
        handles.writing(tx, function(db)
            call(script.recompute_target, targets[1].value, db)
        end, in_shadow and to_shadow or nil)
    end

    if script.all_targets then
        function form.all_targets(db)
            return check_targets("all_targets", call(script.all_targets, db))
        end
    end

    return form --[[@as projection.Form]]
end
