-- A database shell that stays connected, to hold a transaction or a lock open. An error ends it.
--
--   session:sql(text)    runs statements, waits, and returns their output
--   session:send(text)   the same without waiting, for a statement that will block
--   session:wait()       waits for all that was sent, and returns its output
--   session:close()      disconnects, which rolls back
local process = require("spec.support.process")

local session = {}

local Session = {}
Session.__index = Session

local MARK = "end-of-output"

-- `echo` is the shell's command that prints a word.
function session.open(argv, echo, env)
    local shell = process.start(argv, { input = true, env = env })
    return setmetatable({ shell = shell, echo = echo, position = 1 }, Session)
end

function Session:send(text)
    self.shell:write(text .. "\n;\n")
end

function Session:wait()
    local shell, first, last = self.shell, nil, nil
    shell:write(("%s %s\n"):format(self.echo, MARK))
    shell:wait_until(function()
        first, last = shell.stdout:find(MARK .. "\n", self.position, true)
        return first
    end, "an answer")
    local output = shell.stdout:sub(self.position, first - 1)
    self.position = last + 1
    return (output:gsub("\n$", ""))
end

function Session:sql(text)
    self:send(text)
    return self:wait()
end

function Session:close()
    self.shell:close_input()
    self.shell:wait()
end

return session
