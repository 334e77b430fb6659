-- SQL as text: quoting, and the little that the engine reads of users' statements.
local sql = require("sql")

---@class projection.Text
local text = {}

--- Joins `template` filled in for each name: `@` becomes the quoted name, and `#` its place.
---@param names string[]
---@param template? string "@" by default
---@param separator? string ", " by default
---@return string
function text.list(names, template, separator)
    local parts = {}
    for ordinal, name in ipairs(names) do
        parts[ordinal] = (template or "@"):gsub("[@#]", { ["@"] = sql.quote_ident(name), ["#"] = tostring(ordinal) })
    end
    return table.concat(parts, separator or ", ")
end

--- Replaces each `{name}` of a template.
---@param template string
---@param parts table<string, string>
---@return string
function text.fill(template, parts)
    return (template:gsub("{([%w_]+)}", parts))
end

--- The columns `from` of a row, under the names `to`. NULL is `sql.NULL`.
---@param row sql.Row
---@param from string[]
---@param to string[]
---@return table renamed
---@return boolean has_null
function text.rename(row, from, to)
    local renamed, has_null = {}, false
    for i, value in ipairs(sql.pick(row, from)) do
        renamed[to[i]], has_null = value, has_null or value == sql.NULL
    end
    return renamed, has_null
end

--- Where the comment that starts at `at` ends, if one does.
---@param statement string
---@param at integer
---@return integer? after
local function skip_comment(statement, at)
    return statement:match("^%-%-[^\n]*()", at) or statement:match("^/%*.-%*/()", at)
end

--- The same for a comment, a string, a quoted name or a word.
---@param statement string
---@param at integer
---@return integer? after
local function skip_token(statement, at)
    local dollars = statement:match("^%$%$", at) or statement:match("^%$[%a_][%w_]*%$", at)
    if dollars then
        return (select(2, statement:find(dollars, at + #dollars, true)) or #statement) + 1
    elseif statement:find("^[eE]'", at) then
        at = at + 2
        while at <= #statement and (statement:sub(at, at) ~= "'" or statement:find("^''", at)) do
            at = at + (statement:find("^['\\]", at) and 2 or 1)
        end
        return at + 1
    end
    return skip_comment(statement, at)
        or statement:match("^'[^']*'()", at)
        or statement:match('^"[^"]*"()', at)
        or statement:match("^[%w_\128-\255][%w_$\128-\255]*()", at)
end

--- A user's query, ready to stand inside another, with `template` for each placeholder: `#` becomes its number.
---@param query string
---@param count integer How many values it is given. It must use each.
---@param template string
---@param question_marks boolean Whether `?` is a placeholder too
---@return string
function text.embed(query, count, template, question_marks)
    local parts, used, unnumbered, at = {}, {}, 0, 1
    while at <= #query do
        local number, after = query:match(question_marks and "^[$?](%d+)()" or "^%$(%d+)()", at)
        if not number and question_marks and query:sub(at, at) == "?" then
            unnumbered = unnumbered + 1
            number, after = unnumbered, at + 1
        end
        after = after or skip_token(query, at) or at + 1
        local token = query:sub(at, after - 1)
        if number then
            used[tonumber(number) or 0], token = true, template:gsub("#", number)
        end
        parts[#parts + 1], at = token ~= ";" and token or " ", after
    end
    local fits = true
    for number = 1, count do
        fits, used[number] = fits and used[number], nil
    end
    if not fits or next(used) then
        local wanted = count == 1 and "$1" or "each of $1 to $" .. count
        error(errors.new({ kind = errors.INVALID, message = ("%q must use %s, and no other"):format(query, wanted) }))
    end
    return table.concat(parts) .. "\n"
end

--- Whether a statement may have `name` in it as a name. One that needs quoting is always taken to be there.
---@param statement string
---@param name string
---@return boolean
function text.mentions(statement, name)
    return not name:find("^[%w_]+$") or statement:lower():find("%f[%w_]" .. name:lower() .. "%f[^%w_]") ~= nil
end

--- Whether a statement may use columns without naming them, as `SELECT *` and a natural join do.
---@param statement string
---@return boolean
function text.has_star(statement)
    local rest = statement:gsub("%(%s*%*%s*%)", ""):lower():gsub("%*%s*from%f[^%w_]", "*,")
    return rest:find("%*%s*[,)/-]") ~= nil or text.mentions(statement, "natural")
end

--- A statement's first word, in capitals.
---@param statement string
---@return string
function text.verb(statement)
    local at = statement:match("^[%s(]*()")
    local after = skip_comment(statement, at)
    return after and text.verb(statement:sub(after)) or statement:match("^%a*", at):upper()
end

return text
