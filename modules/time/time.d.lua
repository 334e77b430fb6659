---@meta time

---@class time
local time = {}

--- Text such as "250ms" or "1h30m", or a number of seconds.
---@alias Duration string|number

--- Times can be compared, and `later - earlier` is in seconds.
---@class time.Time
---@operator sub(time.Time): number
local Time = {}

---@return integer
function Time:unix() end

---@return integer
function Time:unix_milli() end

---@return integer
function Time:unix_nano() end

--- In UTC, as in 2024-02-03T10:00:00.5Z.
---@return string
function Time:format_rfc3339() end

--- A channel of times. Ticks that nobody waited for are merged into one.
---@class time.Ticker: Channel
local Ticker = {}

--- The ticker itself.
---@return Channel
function Ticker:channel() end

--- The same as `close`.
---@return true
function Ticker:stop() end

--- With 0, lets the script's other tasks run.
---@param duration Duration
function time.sleep(duration) end

--- A channel that gives the time once, after `duration`, and then closes.
---@param duration Duration
---@return Channel
function time.after(duration) end

---@param period Duration
---@return time.Ticker
function time.ticker(period) end

---@return time.Time
function time.now() end

--- Reads an RFC 3339 time, such as a change's `commit_time`.
---@param text string
---@return time.Time? time
---@return Error? err
function time.parse(text) end

return time
