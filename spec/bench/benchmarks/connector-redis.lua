local destinations = require("spec.bench.destinations")
local files = require("spec.support.files")
local measure = require("spec.bench.measure")
local redis = require("spec.support.redis")
local tcp = require("spec.support.tcp")

local function load(server, rows, folder)
    local commands = {}
    for i, row in ipairs(rows) do
        local key = "public.orders:" .. row.id
        commands[i] = ("*3\r\n$3\r\nSET\r\n$%d\r\n%s\r\n$%d\r\n%s\r\n"):format(#key, key, #row.json, row.json)
    end
    files.write(folder .. "/commands", table.concat(commands))
    return measure.command({ "sh", "-c", 'redis-cli -p "$0" --pipe <"$1"', server.port, folder .. "/commands" }, #rows)
end

-- Starting redis-cli for each look would take time from the race.
local function has(server, id)
    server.link = server.link or tcp.connect(server.port)
    server.link.received = ""
    server.link:send(("EXISTS public.orders:%d\r\n"):format(id))
    return server.link:wait_for("\r\n") == ":1\r\n"
end

return {
    about = "Rows into Redis, through the redis connector",
    run = function(bench)
        destinations.race(bench, bench:size(500000), {
            client = "redis-cli --pipe",
            start = function() return redis.start({}) end,
            load = load,
            has = has,
            count = function(server) return server:call("DBSIZE") - #server:call("KEYS", "moontail.*") end,
        })
    end,
}
