-- What the manifest alone says about the tables that a `cdc:subscribe:` capability names. Only the database knows a
-- table's exact spelling and a bare name's schema, so names are compared loosely here.
local Reader = require("runtime.manifest.reader")
local encode = require("runtime.manifest.encode")
local native = require("runtime.manifest.native")

local listed = {}

---@param pattern string
---@param name string A table as a source lists it, without quotes
---@return boolean
local function could_name(pattern, name)
    pattern, name = pattern:lower(), name:lower()
    local bare = name:match("^[^.]*%.(.*)")
    if native.matches(pattern, name) then
        return true
    elseif bare then
        return native.matches(pattern, bare)
    end
    local past_schema = pattern:match("^[^.]*%.(.*)") or pattern:match("%*.*")
    return past_schema ~= nil and native.matches(past_schema, name)
end

--- The tables that `from` lists and that `pattern` may name, and a problem when it surely names none. Neither is
--- given if `from` lists no tables, or if only a whole schema that it lists may hold them.
---@param pattern string
---@param from Entry A source, a feed or a Kafka input
---@param context CheckContext
---@return string[]? tables
---@return string? problem
function listed.named_by(pattern, from, context)
    local found, names, has_schema = encode.list({}), {}, false
    local source = from.kind == "cdc.feed" and context.by_id[from.from] or from
    if from.collections then
        names = encode.sorted_keys(from.collections)
        for _, name in ipairs(names) do
            local mapped = from.collections[name]
            found[#found + 1] = native.matches(pattern, name) and (mapped.table or mapped) or nil
        end
    elseif source.kind:find("^db%.cdc%.") and source.tables then
        for i, quoted in ipairs(source.tables) do
            local name = quoted:gsub('""', "\0"):gsub('"', ""):gsub("\0", '"')
            if quoted:find("%.%*$") then
                has_schema = true
            elseif could_name(pattern, name) then
                found[#found + 1] = name
            end
            names[i] = pattern:find(".", 1, true) and name or name:match("[^.]*$")
        end
    else
        return nil
    end
    if #found > 0 then
        return found
    elseif has_schema then
        return nil
    end
    local where = from.collections and "`collections` of " .. from.id or "`tables` of " .. source.id
    return found, ("cdc:subscribe:%s names none of the %s%s"):format(pattern, where, Reader.advice(pattern, names))
end

return listed
