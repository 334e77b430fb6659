-- timed(count, fn) runs fn, which returns a checksum, reports as spec/bench/measure.lua describes,
-- and waits to be stopped.
local time = require("time")

return function(count, fn)
    local started = time.now():unix_nano()
    local checksum = fn() or 0
    print(("done %d %d %d"):format(count, checksum, (time.now():unix_nano() - started) // 1000))
    time.sleep("1h")
end
