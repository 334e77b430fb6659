-- What a database holds, read through its own shell, and how a copy differs from it. It shares no code with moontail.
--
--   contents.read(db)                    { engine, tables = { name = { columns = { {name, type, key} }, rows } } }
--   contents.differences(source, copy)   { table's name = what differs }
--
-- moontail's own tables and the outputs of projections are left out.
local json = require("spec.support.json")

local contents = {}

-- A domain counts as its base type and an enum as text, since the copy has neither.
local POSTGRES = [[
WITH RECURSIVE base AS (
    SELECT oid, oid AS base, typtype FROM pg_type WHERE typtype <> 'd'
    UNION ALL SELECT t.oid, base, base.typtype FROM pg_type t JOIN base ON t.typbasetype = base.oid)
SELECT format('SELECT json_build_array(%L::text, %L::json, coalesce(jsonb_agg(ARRAY[%s]), ''[]'')) FROM %s', relname,
    json_agg(json_build_object('name', attname, 'key', EXISTS (
            SELECT FROM pg_constraint WHERE conrelid = c.oid AND contype = 'p' AND attnum = ANY (conkey)),
        'type', CASE WHEN base.typtype = 'e' THEN 'text'
            WHEN EXISTS (SELECT FROM pg_type WHERE typarray = base AND typtype = 'e') THEN 'text[]'
            ELSE format_type(base, atttypmod) END) ORDER BY attnum),
    string_agg(format('to_jsonb(%I) #>> ''{}''', attname), ', ' ORDER BY attnum), c.oid::regclass)
FROM pg_class c JOIN pg_attribute ON attrelid = c.oid AND attnum > 0 JOIN base ON base.oid = atttypid
WHERE relnamespace = 'public'::regnamespace AND relkind IN ('r', 'p') AND NOT relispartition
    AND relname !~ '^(moontail|mat)_'
GROUP BY c.oid, relname \gexec
]]

local SQLITE = [[
SELECT format('SELECT json_array(%Q, json(%Q), json_group_array(json_array(%s))) FROM "%w";', t.name,
    json_group_array(json_object('name', c.name, 'type', c.type, 'key', json(iif(pk, 'true', 'false')))),
    group_concat(format('quote("%w")', c.name)), t.name)
FROM sqlite_schema t, pragma_table_info(t.name) c
WHERE t.type = 'table' AND t.name NOT GLOB '*moontail_*' AND t.name NOT GLOB 'mat_*' AND t.name NOT GLOB 'sqlite_*'
GROUP BY t.name;
]]

function contents.read(db)
    local tables = {}
    for _, found in ipairs(json.lines((db:sql(db.url and POSTGRES or db:sql(SQLITE)) .. "\n"):gsub("^\n", ""))) do
        tables[found[1]] = { columns = found[2], rows = found[3] }
    end
    return { engine = db.url and "postgres" or "sqlite", tables = tables }
end

-- An SQL literal of SQLite's, as Postgres would print that value. A bytea holds a text as its bytes.
local function unquote(literal, is_bytes)
    if literal == "NULL" then
        return json.null
    elseif literal:find("^X'") then
        return "\\x" .. literal:sub(3, -2):lower()
    end
    local text = literal:find("^'") and literal:sub(2, -2):gsub("''", "'") or literal
    return is_bytes and "\\x" .. text:gsub(".", function(byte) return ("%02x"):format(byte:byte()) end) or text
end

local function number(text)
    return tonumber(text) and ("%.17g"):format(tonumber(text)) or text
end

local function instant(text)
    return (text:gsub("[T ]", " "):gsub("Z$", ""):gsub("%+00:?0?0?$", ""):gsub("(%.%d-)0+$", "%1"):gsub("%.$", ""))
end

local function spell(value)
    if type(value) ~= "table" then
        return json.encode(value)
    end
    local parts = {}
    for key, item in pairs(value) do
        parts[#parts + 1] = key .. ":" .. spell(item)
    end
    table.sort(parts)
    return "{" .. table.concat(parts, ",") .. "}"
end

-- The engines print these types' values differently, so each gets one spelling. The keys are patterns.
local SPELLINGS = {
    ["^boolean"] = function(text) return ({ ["true"] = "1", ["false"] = "0" })[text] or text end,
    ["^real"] = function(text) return number(("f"):unpack(("f"):pack(tonumber(text) or math.huge)) .. "") end,
    ["^double"] = number,
    ["^timestamp"] = instant,
    ["^json"] = function(text) return text:find("^[%[{]") and spell(json.decode(text)) or text end,
    ["%[%]$"] = function(text) return text:find("^%[") and spell(json.decode(text)) or text end,
}

local function across_engines(value, column, source_engine)
    if value == json.null then
        return value
    elseif source_engine == "sqlite" then
        return number(value)
    end
    for pattern, spelling in pairs(SPELLINGS) do
        value = column.type:find(pattern) and spelling(value) or value
    end
    return value
end

local function places_of(columns)
    local places = {}
    for place, column in ipairs(columns) do
        places[column.name] = place
    end
    return places
end

local function definition(columns, with_types)
    local parts = {}
    for i, column in ipairs(columns) do
        parts[i] = column.name .. (with_types and " " .. column.type:lower() or "") .. (column.key and " (key)" or "")
    end
    table.sort(parts)
    return table.concat(parts, ", ")
end

-- Counts each row of `side` that many times, as a line of the source's columns.
local function tally(counts, times, side, name, source, copy)
    local places, copy_places = places_of(side.tables[name].columns), places_of(copy.tables[name].columns)
    for _, row in ipairs(side.tables[name].rows) do
        local parts = {}
        for i, column in ipairs(source.tables[name].columns) do
            local value = row[places[column.name]]
            if source.engine ~= copy.engine then
                local is_bytes = copy.tables[name].columns[copy_places[column.name]].type == "bytea"
                value = side.engine == "sqlite" and unquote(value, is_bytes) or value
                value = across_engines(value, column, source.engine)
            end
            parts[i] = column.name .. "=" .. json.encode(value)
        end
        local line = table.concat(parts, " ")
        counts[line] = (counts[line] or 0) + times
    end
end

local function difference(source, copy, name)
    local same_engine = source.engine == copy.engine
    local wanted = definition(source.tables[name].columns, same_engine)
    local found = definition(copy.tables[name].columns, same_engine)
    if wanted ~= found then
        return ("has the columns %s, not %s"):format(found, wanted)
    end
    local counts, lines = {}, {}
    tally(counts, 1, source, name, source, copy)
    tally(counts, -1, copy, name, source, copy)
    for line, count in pairs(counts) do
        local short = line:gsub(("%x"):rep(40) .. "%x+", "...")
        lines[#lines + 1] = count ~= 0 and short .. (count > 0 and " is missing" or " is extra") or nil
    end
    table.sort(lines)
    local shown = table.concat(lines, "\n    ", 1, math.min(#lines, 6))
    return lines[1] and ("has %d wrong rows:\n    %s"):format(#lines, shown)
end

function contents.differences(source, copy)
    local found = {}
    for name in pairs(copy.tables) do
        found[name] = not source.tables[name] and "is not in the source" or nil
    end
    for name in pairs(source.tables) do
        found[name] = not copy.tables[name] and "is missing" or difference(source, copy, name)
    end
    return found
end

return contents
