-- Waiting. Child processes' output, receivers and proxies are served only while a spec is inside
-- one of the support functions, so never use os.execute or io.popen.
--
--   wait.eventually(check, [what], [seconds])
--       Calls check() until it returns a true value, and returns that. A check that raises, or
--       that returns nothing, is tried again until the deadline, and then the wait fails.
--   wait.passes(assertions, [what], [seconds])
--       Calls assertions() until it no longer raises. It must return nothing, so that a condition
--       is never taken for an assertion.
--   wait.event(check, what, [seconds])
--       Like eventually, for state that I/O callbacks change: no polling delay, and errors are not
--       caught. `what` may be a function that gives the text.
--   wait.sleep(seconds)    only to pick a moment, as for a random kill
--   wait.now()             seconds on a monotonic clock
local uv = require("luv")
local cleanup = require("spec.support.cleanup")

local wait = { deadline = tonumber(os.getenv("MOONTAIL_DEADLINE")) or 60 }

-- A write to a closed pipe or socket must not end the run.
local sigpipe = uv.new_signal()
sigpipe:start("sigpipe", function() end)
sigpipe:unref()

-- luv crashes if Lua ends while handles are closing.
cleanup.at_exit(function()
    cleanup.defer(function()
        uv.walk(function(handle) return handle:is_closing() or handle:close() end)
        uv.run()
    end)
end)

function wait.now()
    return uv.hrtime() / 1e9
end

local function run_until(check, seconds)
    local result, expired = check(), false
    if result then
        return result
    end
    local timer = uv.new_timer()
    uv.update_time()
    -- It repeats because a timer that is due before the loop polls would not end that poll.
    timer:start(math.ceil(seconds * 1000), 1, function() expired = true end)
    local _ <close> = setmetatable({}, { __close = function() timer:close() end })
    repeat
        uv.run("once")
        result = check()
    until result or expired
    return result
end

local function time_out(what, seconds)
    error(("waited %g s for %s"):format(seconds, type(what) == "function" and what() or what), 3)
end

function wait.event(check, what, seconds)
    seconds = seconds or wait.deadline
    return run_until(check, seconds) or time_out(what, seconds)
end

function wait.sleep(seconds)
    run_until(function() end, seconds)
end

function wait.eventually(check, what, seconds)
    seconds = seconds or wait.deadline
    local deadline, pause = wait.now() + seconds, 0.005
    while true do
        local outcome = table.pack(pcall(check))
        if outcome[1] and outcome[2] then
            return table.unpack(outcome, 2, outcome.n)
        elseif wait.now() > deadline then
            local last = outcome.n == 1 and "the check returned nothing" or outcome[1] and outcome[3] or outcome[2]
            time_out((what or "a condition") .. (last and ": " .. tostring(last) or ""), seconds)
        end
        wait.sleep(pause)
        pause = math.min(pause * 1.5, 0.2)
    end
end

function wait.passes(assertions, what, seconds)
    local function check() return select("#", assertions()) end
    local returned = wait.eventually(check, what or "assertions to pass", seconds)
    assert(returned == 0, "wait.passes takes assertions; for a check that returns a value, use wait.eventually")
end

return wait
