-- busted's output: a line for each test as it ends, each failure in full, and `N passed, N failed`.
-- A pending test counts as failed, since nothing is skipped in silence.
return function()
    local busted = require("busted")
    local handler = require("busted.outputHandlers.base")()
    local passed, failed, last_test = 0, 0, nil
    io.stdout:setvbuf("line")

    local function report_failure(element, _, message, trace)
        failed = failed + 1
        local name = element.descriptor == "after_each" and last_test and "the clean-up of " .. last_test
        print(("FAILED  %s\n%s"):format(name or handler.getFullName(element), message or ""))
        for line in (trace and trace.traceback or ""):gmatch("\tspec/[^\n]+") do
            print(line)
        end
        return nil, true
    end

    busted.subscribe({ "failure" }, report_failure)
    busted.subscribe({ "error" }, report_failure)
    busted.subscribe({ "test", "end" }, function(element, _, status)
        last_test = handler.getFullName(element)
        if status == "success" then
            passed = passed + 1
            print(("ok %4.1fs %s"):format(element.duration, last_test))
        elseif status == "pending" then
            report_failure(element, nil, "is pending")
        end
        return nil, true
    end)
    busted.subscribe({ "exit" }, function()
        print(("%d passed, %d failed"):format(passed, failed))
        return nil, true
    end)
    return handler
end
