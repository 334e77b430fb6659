-- The field `tables` of a sink, a feed or a Kafka output, and the checks of it that need no database.
local encode = require("runtime.manifest.encode")
local listed = require("pipeline.source.listed")
local schema = require("runtime.manifest.schema")

local shape = {}

local function names(doc)
    return schema.list({ doc = doc, of = schema.string({ min = 1 }), min = 1, single = true, unique = true })
end

shape.fields = {
    tables = schema.map({
        doc = "For a schema.table, the columns and rows that are delivered, and under which name.",
        of = schema.record({
            fields = {
                columns = names("The only columns to deliver."),
                exclude = names("The columns to leave out."),
                where = schema.string({ doc = "A Lua expression over `row` that picks the rows.", min = 1 }),
                as = schema.string({
                    doc = "The name to deliver it under.",
                    pattern = "^[^.]+%.?[^.]*%f[%z.]$",
                    expects = "a name such as members or crm.members",
                }),
            },
        }),
    }),
}

--- The position after the string or the comment that starts at `at`, or nil. The text is known to compile.
---@param text string
---@param at integer
---@return integer?
local function past_literal(text, at)
    local level, quote = text:match("^%[(=*)%[", at) or text:match("^%-%-%[(=*)%[", at), text:match("^['\"]", at)
    if level then
        return select(2, text:find("]" .. level .. "]", at, true)) + 1
    elseif not quote then
        return text:match("^%-%-[^\n]*()", at)
    end
    repeat
        at = at + (text:sub(at, at) == "\\" and 2 or 1)
    until text:sub(at, at) == quote
    return at + 1
end

--- The columns that an expression reads, or nil if it uses `row` in a way that does not show them.
---@param text string
---@return string[]?
local function columns_read(text)
    local found, at = {}, 1
    while at <= #text do
        local word = text:match("^[%w_]+", at) or text:match("^%.%.", at) or text:match("^[.:]%s*[%w_]+", at)
        if word == "row" then
            local name = text:match("^row%s*%.%s*([%a_][%w_]*)", at)
                or select(2, text:match("^row%s*%[%s*(['\"])([^\\]-)%1%s*%]", at))
            if not name then
                return nil
            end
            found[name] = true
        end
        at = past_literal(text, at) or at + (word and #word or 1)
    end
    return encode.list(encode.sorted_keys(found))
end

--- Adds `reads` to a rule that has `where`; rules.c reads it.
---@param rule table
---@return string? problem
local function check_where(rule)
    local compiled, problem = load("return " .. rule.where, "=where", "t")
    if not (compiled and load("return (" .. rule.where .. "\n)", "=where", "t")) then
        return ('is no Lua expression such as row.plan == "pro": %s'):format(problem or "it must be one value")
    end
    rule.reads = columns_read(rule.where)
    if not rule.reads then
        return 'may use `row` only as row.name or row["name"]'
    end
    return not rule.reads[1] and "reads no column: write row.name for one" or nil
end

---@param rule table
---@param column string
---@return boolean
local function leaves_out(rule, column)
    for _, name in ipairs(rule.columns or rule.exclude or {}) do
        if name == column then
            return rule.exclude ~= nil
        end
    end
    return rule.columns ~= nil
end

--- `feed` is the feed whose envelopes the entry delivers, if any.
---@param entry Entry
---@param context CheckContext
---@param feed? Entry
function shape.check(entry, context, feed)
    local source, renamed = context.by_id[(feed or entry).from], {}
    if entry.tables and not source.kind:find("^db%.cdc%.") then
        return context.problem("tables", "needs a source's own changes: set it on the Kafka output")
    end
    for _, name in ipairs(encode.sorted_keys(entry.tables or {})) do
        local rule = entry.tables[name]
        local function refuse(field, problem)
            return problem and context.problem({ "tables", name, field }, problem)
        end
        local tables, unlisted = listed.named_by(name, source, context)
        rule.is_listed = tables ~= nil
        refuse(nil, name:find("*", 1, true) and "must name one table")
        refuse(nil, unlisted and unlisted:sub(#"cdc:subscribe:" + 1))
        refuse("exclude", rule.columns and rule.exclude and "give either `columns` or `exclude`")
        refuse("where", rule.where and check_where(rule))
        if rule.as then
            local as = rule.as:find(".", 1, true) and rule.as or (name:match("^[^.]*%.") or "") .. rule.as
            refuse("as", feed and "a feed names its tables under `collections`"
                or renamed[as] and renamed[as] .. " has this name too, and two tables cannot share one")
            renamed[as] = name
        end
        if feed and feed.tenant_column and leaves_out(rule, feed.tenant_column) then
            refuse(nil, ("must keep %s, the feed's tenant_column"):format(feed.tenant_column))
        end
    end
end

return shape
