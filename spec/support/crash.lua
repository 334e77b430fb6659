-- The crash test, for any engine. A script follows a source by cursor while its host is killed again
-- and again, at random moments and, on the checked build, at each fault point in turn. What it
-- printed must be exactly the database's own record.
--
--   local seen = crash.follow(options)     raises if the source ever reports a gap
--       app, source   the project, and the source's id
--       rng, kills
--       faults        the engine's fault points, beside the journal's
--       fault         a setting that every round gets too, such as "name:fail:1+"
--       describe      Lua text of a function that gives one line for a change
--       prelude       Lua text that runs once the stream is attached, for a workload inside the host;
--                     `round` is the round's number, and nil in the last run, which must not write
--       start()       starts the workload; the first change after it must come by itself
--       disturb(n)    called during each round, to restart a server or cut a link
--       finish()      ends the workload, and returns the record: the line of every committed change
--   It returns { lost, repeated, invented, in_order, changes, kills, fault_kills = { [name] = count } }.
--   crash.assert_exact(seen)
local project = require("spec.support.project")
local wait = require("spec.support.wait")

local crash = {}

local JOURNAL_FAULTS = { "journal_before_insert", "journal_before_commit", "journal_after_commit" }

local SCRIPT = [[
local describe = %s
local after, round = arg[1] ~= "none" and arg[1] or nil, tonumber(arg[2])
local changes = assert(assert(require("cdc").stream(%q, { after = after })):channel())
require("logger"):info("attached")
do %s end
while true do
    local change = changes:receive()
    assert(change.op ~= "error", change.error)
    print(change.cursor .. " " .. describe(change))
end]]

local function compare(record, lines)
    local result, left = { lost = 0, repeated = 0, invented = 0, in_order = #record == #lines, changes = #record }, {}
    for _, line in ipairs(record) do
        left[line] = (left[line] or 0) + 1
    end
    for index, line in ipairs(lines) do
        result.in_order = result.in_order and record[index] == line
        if not left[line] then
            result.invented = result.invented + 1
        elseif left[line] == 0 then
            result.repeated = result.repeated + 1
        else
            left[line] = left[line] - 1
        end
    end
    for _, count in pairs(left) do
        result.lost = result.lost + count
    end
    return result
end

function crash.follow(options)
    local app, rng, lines, cursor = options.app, options.rng, {}, "none"
    local faults = table.move(options.faults, 1, #options.faults, #JOURNAL_FAULTS + 1, { table.unpack(JOURNAL_FAULTS) })
    app:write("follow.lua", SCRIPT:format(options.describe, options.source, options.prelude or ""))

    -- Runs the script until `hold` returns, kills it, and keeps the lines that it finished.
    local function run(round, fault, hold)
        local child = app:start({ "exec", "follow.lua", cursor, tostring(round) }, { fault = fault })
        hold(child)
        child:kill()
        assert(not child.stderr:find("there is a gap"), child.stderr)
        for _, line in ipairs(child:lines()) do
            cursor, lines[#lines + 1] = line:match("^(%S+) (.*)$")
        end
    end

    run(0, nil, function(child)
        child:wait_for("attached")
        options.start()
        child:wait_lines(1)
    end)

    local fault_kills = {}
    local missed = {} -- a run may take a path without its point, which then gets another round
    for round = 1, options.kills + #faults do
        local point = project.checked and round % 2 == 0 and faults[round // 2 % #faults + 1]
        if round > options.kills then
            point = table.remove(missed)
            if not point then
                break
            end
        end
        local settings = { options.fault }
        if point then
            table.insert(settings, ("%s:kill:%d"):format(point, rng:int(1, fault_kills[point] and 4 or 1)))
        end
        run(round, settings[1] and table.concat(settings, ","), function(child)
            local function until_ended(seconds, text)
                local deadline = wait.now() + seconds
                wait.eventually(function()
                    return child:ended() or wait.now() > deadline or text and child.stderr:find(text) ~= nil or false
                end)
            end
            until_ended(rng:chance(0.8) and wait.deadline / 2 or 0, "attached") -- or die while starting
            if options.disturb then
                options.disturb(round)
            end
            if point then
                until_ended(fault_kills[point] and 0.5 or wait.deadline / 3) -- each must be reached once
                fault_kills[point] = child.code == 137 and (fault_kills[point] or 0) + 1 or fault_kills[point]
                missed[#missed + 1] = not fault_kills[point] and point or nil
            else
                wait.sleep(rng:float() * 0.1)
            end
        end)
    end

    local record = options.finish()
    run(nil, nil, function(child)
        child:wait_for("attached")
        if lines[#lines] ~= record[#record] then
            child:wait_for(" " .. record[#record] .. "\n", 1, 5 * wait.deadline)
        end
    end)
    local result = compare(record, lines)
    result.kills, result.fault_kills = options.kills, fault_kills
    return result
end

function crash.assert_exact(seen)
    local summary = ("%d kills, %d changes: %d lost, %d repeated, %d invented"):format(
        seen.kills, seen.changes, seen.lost, seen.repeated, seen.invented)
    print(summary)
    assert(seen.in_order, summary .. ", or out of order")
end

return crash
