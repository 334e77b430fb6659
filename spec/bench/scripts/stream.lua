-- Reads `count` changes of `source` through ch:receive(), then waits to be stopped. Its argument
-- is JSON, which may also hold:
--   after, snapshot   the stream's options
--   latency           print each row's age
--   streams           read through so many streams, `count` changes in all
--   idle              keep so many more streams open whose filter matches nothing
local cdc, time = require("cdc"), require("time")
local config = require("json").decode(arg[1])
local tally = require("tally")(config.count)

local streams = config.streams or 1
local crowded = streams > 1 or config.idle

local function attach(ops)
    local stream = assert(cdc.stream(config.source, {
        after = config.after or nil,
        snapshot = config.snapshot,
        ops = ops,
        max_bytes = crowded and 128 * 1024 or nil, -- so that they fit the source's default budget
    }))
    return assert(stream:channel())
end

local function read_share()
    local changes = attach()
    for _ = 1, config.count // streams do
        tally((changes:receive()))
    end
end

local function read_timed()
    local changes, lines = attach(), {}
    print("attached")
    for index = 1, config.count do
        local id = changes:receive().after.id
        lines[index] = "latency " .. time.now():unix_nano() // 1000 - id
    end
    print(table.concat(lines, "\n") .. ("\ndone %d 0"):format(config.count))
end

for _ = 1, config.idle or 0 do
    coroutine.spawn(function() attach({ "truncate" }):receive() end)
end
if config.latency then
    read_timed()
elseif streams > 1 then
    for _ = 1, streams do
        coroutine.spawn(read_share)
    end
else
    local changes = attach()
    print("attached")
    repeat
    until tally((changes:receive()))
end
time.sleep("1h")
