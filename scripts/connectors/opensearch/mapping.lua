-- The fields of an index. They follow the columns' kinds, since OpenSearch would otherwise guess each from its first
-- value and then refuse the rows that differ. A value that a field cannot index, such as NaN, is still stored.
local mapping = {}

local TEXT = { type = "text", fields = { keyword = { type = "keyword", ignore_above = 256 } } }
local KEYWORD = { type = "keyword", ignore_above = 256 }
local DOUBLE = { type = "double", ignore_malformed = true }
local DATE = { type = "date", ignore_malformed = true }
--- It takes any JSON, and indexes none of it.
local STORED = { type = "object", enabled = false }

local BY_KIND = {
    boolean = { type = "boolean" },
    integer = { type = "long", ignore_malformed = true },
    float = DOUBLE,
    decimal = DOUBLE,
    date = DATE,
    timestamp = DATE,
    timestamptz = DATE,
    uuid = KEYWORD,
    bytes = STORED,
    json = STORED,
}

--- The fields that OpenSearch and Elasticsearch keep for themselves.
local RESERVED = {}
for name in ([[_id _index _source _type _version _routing _seq_no _primary_term _field_names _ignored _ignored_source
    _nested_path _doc_count _data_stream_timestamp _feature _tier _tsid _size _index_mode]]):gmatch("%S+") do
    RESERVED[name] = true
end

--- The columns whose field has another name, with that name. A dot would make an object of a column.
---@param target copy.Table
---@return table<string, string>
function mapping.renamed(target)
    local renamed, taken = {}, {}
    for _, column in ipairs(target.columns) do
        taken[column.name] = true
    end
    for _, column in ipairs(target.columns) do
        local name = column.name:find("%S") and column.name:gsub("%.", "_") or "_"
        if name ~= column.name or RESERVED[name] then
            while taken[name] or RESERVED[name] do
                name = name .. "_"
            end
            renamed[column.name], taken[name] = name, true
        end
    end
    return renamed
end

--- Each field's mapping, by name.
---@param target copy.Table
---@return table<string, table>
function mapping.fields(target)
    local fields, renamed = {}, mapping.renamed(target)
    for _, column in ipairs(target.columns) do
        local kind = column.element or column.kind
        -- SQLite's booleans are whatever was stored, usually 0 and 1.
        local is_loose = kind == "boolean" and target.schema == "main"
        fields[renamed[column.name] or column.name] = target.internal and STORED or is_loose and KEYWORD
            or BY_KIND[kind] or TEXT
    end
    return fields
end

return mapping
