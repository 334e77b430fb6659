-- JSON for specs, independent of moontail's own. Integers keep all 64 bits.
--
--   json.decode(text)   raises on invalid JSON; null becomes json.null
--   json.lines(text)    the list of values of JSON Lines; an unfinished last line is left out
--   json.encode(value)  an empty table is [], unless it is json.object()
local cjson = require("cjson")
local dkjson = require("dkjson")

local json = { null = cjson.null }

cjson.decode_invalid_numbers(false)

function json.decode(text)
    -- cjson is strict but rounds large integers; dkjson is exact but lenient.
    local valid, problem = pcall(cjson.decode, text)
    if not valid then
        error(("invalid JSON (%s): %s"):format(problem, text:sub(1, 500)), 2)
    end
    return (dkjson.decode(text, 1, json.null, nil))
end

function json.lines(text)
    local values = {}
    for line in text:gmatch("([^\n]*)\n") do
        values[#values + 1] = json.decode(line)
    end
    return values
end

function json.object(fields)
    return setmetatable(fields or {}, { __jsontype = "object" })
end

function json.encode(value)
    return dkjson.encode(value, { exception = function(_, other) return other == json.null and "null" end })
end

return json
