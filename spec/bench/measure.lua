-- Taking figures from processes.
--
-- Every consumer reads each row's id and note. It ignores the marker row, whose id is 0. Once it has
-- the rows that it was told to expect it prints `done COUNT CHECKSUM [MICROSECONDS]`, where the
-- checksum adds up the ids and the notes' lengths, and the time, if given, leaves out its start-up.
-- When latency is measured, an id is the time of its insert in microseconds, and the consumer also
-- prints `latency MICROSECONDS` for each row.
local uv = require("luv")
local files = require("spec.support.files")
local process = require("spec.support.process")
local wait = require("spec.support.wait")

local measure = {}

function measure.percentile(values, percent)
    table.sort(values)
    return values[math.max(1, math.ceil(#values * percent / 100))]
end

function measure.wall_micros()
    local seconds, micros = uv.gettimeofday()
    return seconds * 1000000 + micros
end

-- Polls at a steady pace, so that the moment is known closely.
function measure.poll(check, seconds)
    local deadline = wait.now() + wait.deadline
    while not check() do
        assert(wait.now() < deadline, "the work never finished")
        wait.sleep(seconds or 0.02)
    end
end

-- Waits for a consumer's report and checks it. Returns the seconds that it states, if any.
function measure.verify(consumer, expected)
    local count, checksum, micros
    consumer:wait_until(function()
        count, checksum, micros = consumer.stdout:match("done (%d+) (%-?%d+) ?(%d*)\n")
        return count
    end, "a report")
    if tonumber(count) ~= expected.count or expected.checksum and tonumber(checksum) ~= expected.checksum then
        error(("read %s rows with checksum %s, not %d with %s"):format(count, checksum, expected.count,
            expected.checksum), 0)
    end
    return tonumber(micros) and tonumber(micros) / 1e6
end

-- The figures of a running process that has just handled `count` events.
function measure.figures(child, count, seconds)
    seconds = seconds or wait.now() - child.started
    return { seconds = seconds, rate = count / seconds, cpu = child:cpu_time(), memory = child:peak_memory() }
end

-- The figures of `worker` (by default the consumer itself) when the consumer has reported.
function measure.consumer(consumer, expected, worker)
    return measure.figures(worker or consumer, expected.count, measure.verify(consumer, expected))
end

local function cpu_of_ended_children()
    local user, system = files.read("/proc/self/stat"):match(".*%) " .. ("%S+ "):rep(13) .. "(%d+) (%d+)")
    return (tonumber(user) + tonumber(system)) / 100
end

-- The figures of a command that handles `count` events and exits.
function measure.command(argv, count, options)
    local cpu, started = cpu_of_ended_children(), wait.now()
    process.run(argv, options):succeed()
    local seconds = wait.now() - started
    return { seconds = seconds, rate = count / seconds, cpu = cpu_of_ended_children() - cpu }
end

-- Percentiles of a list of microseconds. The first fifth is warm-up.
function measure.latency(micros)
    local warm = table.move(micros, #micros // 5 + 1, #micros, 1, {})
    return { p50 = measure.percentile(warm, 50) / 1000, p99 = measure.percentile(warm, 99) / 1000 }
end

function measure.consumer_latency(consumer, count)
    measure.verify(consumer, { count = count })
    local micros = {}
    for value in consumer.stdout:gmatch("latency (%-?%d+)") do
        micros[#micros + 1] = tonumber(value)
    end
    return measure.latency(micros)
end

-- Seconds, to the nanosecond: cpu_time counts hundredths, and one of those in ten seconds is already 0.1%.
local function cpu_of_threads(child)
    local tasks, total = ("/proc/%d/task/"):format(child.pid), 0
    for thread in uv.fs_scandir_next, assert(uv.fs_scandir(tasks)) do
        total = total + tonumber(files.read(tasks .. thread .. "/schedstat"):match("%d+"))
    end
    return total / 1e9
end

-- The share of one core that a process uses while nothing happens.
function measure.idle(child, seconds)
    wait.sleep(1)
    local before = cpu_of_threads(child)
    wait.sleep(seconds)
    return { idle = (cpu_of_threads(child) - before) / seconds * 100, memory = child:peak_memory() }
end

return measure
