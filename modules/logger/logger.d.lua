---@meta logger

--- Writes to the host's log, under the id of the script's entry.
---@class Logger
local logger = {}

---@param message any
---@param fields? table<string, any>
function logger:debug(message, fields) end

---@param message any
---@param fields? table<string, any>
function logger:info(message, fields) end

---@param message any
---@param fields? table<string, any>
function logger:warn(message, fields) end

---@param message any
---@param fields? table<string, any>
function logger:error(message, fields) end

--- A logger that adds `fields` to each record.
---@param fields table<string, any>
---@return Logger
function logger:with(fields) end

return logger
