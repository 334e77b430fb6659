-- Undoes what a spec set up, last first. What a test (or its before_each) creates goes when that
-- test ends; what setup() creates goes when its describe block ends.
--
--   cleanup.defer(fn)      run fn when the current test or block ends; an error in fn fails it
--   cleanup.at_exit(make)  call make() now, and keep what it creates until the spec file ends
--   cleanup.scope(fn, ...) call fn, then undo what it created: for loops of many rounds
--   cleanup.failed         whether the current test has failed
local cleanup = { failed = false }

local scopes = { {} }

function cleanup.defer(fn)
    table.insert(scopes[#scopes], fn)
end

function cleanup.enter()
    table.insert(scopes, {})
end

function cleanup.leave()
    local scope, problems = scopes[#scopes], {}
    while #scope > 0 do
        local ok, problem = pcall(table.remove(scope))
        if not ok then
            problems[#problems + 1] = tostring(problem)
        end
    end
    table.remove(scopes)
    if #problems > 0 then
        error(table.concat(problems, "\n"), 0)
    end
end

function cleanup.scope(fn, ...)
    cleanup.enter()
    local _ <close> = setmetatable({}, {
        __close = function(_, problem)
            cleanup.failed = cleanup.failed or problem ~= nil
            cleanup.leave()
        end,
    })
    return fn(...)
end

function cleanup.at_exit(make)
    table.insert(scopes, scopes[1])
    local _ <close> = setmetatable({}, { __close = function() table.remove(scopes) end })
    return make()
end

return cleanup
