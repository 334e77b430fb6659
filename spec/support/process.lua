-- Child processes. None outlives its test, and none outlives the run even if that is killed.
--
--   process.start(argv, [options])   a running Process
--   process.run(argv, [options])     a finished Process, whatever its exit code
--   process.output(argv, [options])  its stdout; raises unless it exits 0
--   process.argv(...)                joins words and lists of words into one list
--
-- Options: cwd; env (added to ours; false unsets); input (text for stdin, or true to keep stdin
-- open for :write); timeout (seconds for :wait); user; stop_signal (what ends it at clean-up);
-- on_exit(process) (may raise, to fail the test); name.
--
-- A Process has .pid, .started (see wait.now), .stdout and .stderr (so far), and .code once it has
-- ended (128 + N for signal N, so 137 after kill -9).
--
--   :wait([seconds])                    until it ends; returns itself, as do the next three
--   :succeed([seconds])                 the same, and raises unless the code is 0
--   :stop([signal])  :kill()            SIGTERM (or another) or SIGKILL, then wait
--   :signal("sighup")
--   :restart([options])                 kill -9 if it runs, then a new Process of the same command
--   :wait_for(text, [times], [seconds]) until stdout or stderr has held that plain text so often
--   :lines()  :json()                   the complete lines of stdout, as text or decoded
--   :wait_lines(count, [seconds])  :wait_json(count, [seconds])   the same, once there are so many
--   :write(text)  :close_input()  :close_output()  :pause_output()  :resume_output()
--   :peak_memory()  :cpu_time()         bytes of peak RSS; seconds of CPU. While it runs.
local uv = require("luv")
local cleanup = require("spec.support.cleanup")
local json = require("spec.support.json")
local wait = require("spec.support.wait")

local process = {}
local Process = {}

local function index(self, key)
    local chunks = self.chunks[key]
    if not chunks then
        return Process[key]
    elseif #chunks ~= 1 then
        chunks = { table.concat(chunks) }
        self.chunks[key] = chunks
    end
    return chunks[1]
end

function process.argv(...)
    local argv = {}
    for _, part in ipairs({ ... }) do
        for _, word in ipairs(type(part) == "table" and part or { part }) do
            argv[#argv + 1] = tostring(word)
        end
    end
    return argv
end

local function merged(base, changes)
    local result = {}
    for _, source in ipairs({ base, changes }) do
        for key, value in pairs(source) do
            result[key] = value
        end
    end
    return result
end
process.merged = merged

local function environment(changes)
    local list = {}
    for name, value in pairs(merged(uv.os_environ(), changes)) do
        list[#list + 1] = value and name .. "=" .. tostring(value) or nil
    end
    return list
end

local function close(handle)
    if not handle:is_closing() then
        handle:close()
    end
end

local function collect(self, name)
    self.pipes[name]:read_start(function(_, data)
        if data then
            table.insert(self.chunks[name], data)
        else
            close(self.pipes[name])
        end
    end)
end

local function release(self)
    if not self.code then
        self:signal("sigcont")
        self:signal(self.options.stop_signal or "sigkill")
    end
    local ended, problem = pcall(self.wait, self, wait.deadline)
    if not self.code then
        self:kill()
    end
    if cleanup.failed and self.options.name and not self.described then
        print(self:describe())
    end
    if not ended then
        error(problem, 0)
    end
end

local function spawn(argv, options)
    local pipes = { stdin = uv.new_pipe(), stdout = uv.new_pipe(), stderr = uv.new_pipe() }
    local self = setmetatable(
        { argv = argv, options = options, pipes = pipes, chunks = { stdout = {}, stderr = {} } },
        { __index = index }
    )
    local user = options.user and { "--reuid", options.user, "--regid", "nogroup", "--clear-groups" }
    local started = wait.now()
    local handle, pid
    handle, pid = uv.spawn("setpriv", {
        args = process.argv(user or {}, "--pdeathsig", "KILL", "--", argv),
        stdio = { pipes.stdin, pipes.stdout, pipes.stderr },
        cwd = options.cwd,
        env = options.env and environment(options.env),
        detached = true,
    }, function(code, signal)
        self.code = signal > 0 and 128 + signal or code
        uv.kill(-pid, "sigkill") -- what is left of its process group
        close(pipes.stdin)
        handle:close()
    end)
    self.pid, self.started = assert(handle and pid, pid), started
    collect(self, "stdout")
    collect(self, "stderr")
    if options.input ~= true then
        self:write(options.input or "")
        self:close_input()
    end
    return self
end

function process.start(argv, options)
    local self = spawn(argv, options or {})
    cleanup.defer(function() release(self) end)
    return self
end

function process.run(argv, options)
    local self = spawn(argv, options or {})
    local ended, problem = pcall(self.wait, self)
    if not ended then
        self:kill()
        error(problem, 0)
    end
    return self
end

function process.output(argv, options)
    return process.run(argv, options):succeed().stdout
end

local function last_part(text, limit)
    return #text > limit and "[...]" .. text:sub(-limit) or text
end

function Process:describe()
    self.described = true
    return ("`%s` (%s)\n--- stdout\n%s--- stderr\n%s"):format(
        self.options.name or table.concat(process.argv(self.argv), " "):sub(1, 300),
        self.code and "exit code " .. self.code or "running",
        last_part(self.stdout, 1000),
        last_part(self.stderr, 8000)
    )
end

function Process:ended()
    return self.code and self.pipes.stdout:is_closing() and self.pipes.stderr:is_closing()
end

function Process:wait(seconds)
    wait.event(function() return self:ended() end, function() return "the end of " .. self:describe() end,
        seconds or self.options.timeout)
    if self.options.on_exit and not self.judged then
        self.judged = true
        self.options.on_exit(self)
    end
    return self
end

function Process:succeed(seconds)
    if self:wait(seconds).code ~= 0 then
        error("failed: " .. self:describe(), 2)
    end
    return self
end

function Process:signal(name)
    if not self.code then
        uv.kill(self.pid, name:lower())
    end
end

function Process:stop(signal)
    self:signal(signal or "sigterm")
    return self:wait()
end

function Process:kill()
    return self:stop("sigkill")
end

function Process:restart(changes)
    self:kill()
    return (self.options.launch or process.start)(self.argv, merged(self.options, changes))
end

-- Waits until check() holds; fails at once if the process ends first.
function Process:wait_until(check, what, seconds)
    local function explain()
        return what .. " from " .. self:describe()
    end
    wait.event(function() return self:ended() or check() end, explain, seconds)
    if not check() then
        error("never got " .. explain(), 2)
    end
    return self
end

local function occurrences(text, part)
    local count, last = -1, 0
    repeat
        count, last = count + 1, select(2, text:find(part, last + 1, true))
    until not last
    return count
end

function Process:wait_for(text, times, seconds)
    return self:wait_until(function()
        return occurrences(self.stdout, text) + occurrences(self.stderr, text) >= (times or 1)
    end, ("%q"):format(text), seconds)
end

function Process:lines()
    local lines = {}
    for line in self.stdout:gmatch("([^\n]*)\n") do
        lines[#lines + 1] = line
    end
    return lines
end

function Process:json()
    return json.lines(self.stdout)
end

function Process:wait_lines(count, seconds)
    local seen, counted = occurrences(self.stdout, "\n"), 1
    return self:wait_until(function()
        local chunks = self.chunks.stdout
        while counted < #chunks do
            counted = counted + 1
            seen = seen + occurrences(chunks[counted], "\n")
        end
        return seen >= count
    end, count .. " lines", seconds):lines()
end

function Process:wait_json(count, seconds)
    self:wait_lines(count, seconds)
    return self:json()
end

function Process:write(text)
    self.pipes.stdin:write(text)
end

function Process:close_input()
    self.pipes.stdin:shutdown(function() close(self.pipes.stdin) end)
end

function Process:pause_output()
    self.pipes.stdout:read_stop()
end

function Process:resume_output()
    collect(self, "stdout")
end

function Process:close_output()
    close(self.pipes.stdout)
end

local function proc_file(self, name)
    local file <close> = assert(io.open(("/proc/%d/%s"):format(self.pid, name)))
    return file:read("a")
end

function Process:peak_memory()
    return tonumber(proc_file(self, "status"):match("VmHWM:%s*(%d+)")) * 1024
end

function Process:cpu_time()
    local user, system = proc_file(self, "stat"):match(".*%) " .. ("%S+ "):rep(11) .. "(%d+) (%d+)")
    return (tonumber(user) + tonumber(system)) / 100
end

return process
