-- The bounds of Postgres's arrays, which JSON leaves out. Two arrays that differ only in those are different keys.
local json = require("json")

local arrays = {}

--- An array's first index less 1, or nil for what is not an array.
---@param value any
---@return integer?
local function shift_of(value)
    if type(value) ~= "table" or value.bytes then
        return nil
    end
    local metatable = getmetatable(value)
    return metatable and metatable.__array or 0
end

---@param value any
---@return boolean
local function is_shifted(value)
    local shift = shift_of(value)
    for i = 1, shift == 0 and #value or 0 do
        if is_shifted(value[i]) then
            return true
        end
    end
    return shift ~= nil and shift ~= 0
end

--- Such as `[0:1]=`, and empty for an array that starts at 1.
---@param array any[]
---@return string
function arrays.bounds(array)
    local shift = shift_of(array)
    return shift ~= 0 and ("[%d:%d]="):format(shift + 1, shift + #array) or ""
end

--- JSON with each element as `encode` gives it, and with the bounds of each array that does not start at 1.
---@param value any
---@param encode fun(element: any): string?
---@return string
function arrays.spell(value, encode)
    if not shift_of(value) then
        return (assert(encode(value)))
    end
    local parts = {}
    for i, element in ipairs(value) do
        parts[i] = arrays.spell(element, encode)
    end
    return arrays.bounds(value) .. "[" .. table.concat(parts, ",") .. "]"
end

--- JSON in which each array that does not start at 1 follows its bounds, as in `[0:1]=[7,8]`. It gives nil for a value
--- that has no such array.
---@param value any
---@param encode? fun(element: any): string? `json.encode` by default
---@return string?
function arrays.with_bounds(value, encode)
    return is_shifted(value) and arrays.spell(value, encode or json.encode) or nil
end

return arrays
