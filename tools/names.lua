-- lua5.4 tools/names.lua FILE...: checks the names that code writes as text, where no compiler sees a slip.
--   * A setting that C reads with config_* must be one that a schema declares.
--   * An error's code, in C or Lua, must be in runtime/base/codes.c.
--   * The manual's table of HTTP statuses must be that list's.
local CODE_LIST, STATUS_PAGE = "runtime/base/codes.c", "docs/reference/feed.md"
local failed = false

---@param path string
---@return string
local function read(path)
    local file <close> = assert(io.open(path))
    return file:read("a")
end

---@param path string
---@param text string
---@param at integer
---@param message string
local function report(path, text, at, message)
    print(("%s:%d: %s"):format(path, select(2, text:sub(1, at):gsub("\n", "")) + 1, message))
    failed = true
end

--- The fields of the manifest's schemas, and those that their checks and the loader add. A connector's options never
--- reach C.
---@return table<string, true>
local function declared_settings()
    local names = {}
    local paths <close> = assert(io.popen([[grep -rl --include='*.lua' --exclude-dir=connectors \
        'require("runtime.manifest.schema")' runtime data pipeline modules consumers]]))
    for path in paths:lines() do
        local text = read(path):gsub("%-%-[^\n]*", ""):gsub('"[^"\n]*"', '""'):gsub("local [%w_, ]+=", "")
        for targets in text:gmatch("([%w_., ]+) =[^=]") do
            for name in targets:gmatch("([%w_]+)%f[,\0]") do
                names[name] = true
            end
        end
    end
    return names
end

--- The arguments of the call whose opening parenthesis is at `at`.
---@param text string
---@param at integer
---@return string[]
local function arguments_at(text, at)
    local arguments, depth, start = {}, 0, at + 1
    repeat
        at = assert(text:find("[][(){},\"]", at))
        local mark = text:sub(at, at)
        if mark == '"' then
            at = assert(text:find('"', at + 1))
        end
        depth = depth + (mark:find("[[({]") and 1 or mark:find("[])}]") and -1 or 0)
        if depth == 0 or (depth == 1 and mark == ",") then
            arguments[#arguments + 1], start = text:sub(start, at - 1):match("^%s*(.-)%s*$"), at + 1
        end
        at = at + 1
    until depth == 0
    return arguments
end

--- Calls `each` with the text that is given to `callee` as its argument number `place`. Where a function of the file
--- passes on its own parameter, the calls of that function count too.
---@param text string
---@param callee string
---@param place integer
---@param each fun(name: string, at: integer)
---@param seen? table<string, true>
local function each_name(text, callee, place, each, seen)
    seen = seen or {}
    seen[callee] = true
    for at in text:gmatch("%f[%w_]" .. callee .. "()%(") do
        ---@cast at -string, +integer
        local argument = arguments_at(text, at)[place] or ""
        for name in argument:gsub("[%w_]%b()", ""):gmatch('"(.-)"') do
            each(name, at)
        end
        if argument:find("^[%l_]+$") then
            local caller, opening = text:sub(1, at):match(".*\n%a[^\n(]-([%w_]+)()%(")
            ---@cast opening -string, +integer
            for number, parameter in ipairs(caller and not seen[caller] and arguments_at(text, opening) or {}) do
                if parameter == "const char *" .. argument then
                    each_name(text, caller, number, each, seen)
                end
            end
        end
    end
end

local settings, statuses = declared_settings(), {}
for name, status in read(CODE_LIST):gmatch('{"([%u_]+)", (%d+),') do
    statuses[name] = status
end

---@param path string
local function check_file(path)
    -- Escapes, character constants and comments hold quotes and brackets that do not count.
    local text = read(path):gsub("\\[^\n]", "__"):gsub("'.'", "___"):gsub("%f[%S]/%* .-%*/", function(comment)
        return (comment:gsub("[^\n]", " "))
    end)
    local function check_setting(name, at)
        if not settings[name] then
            report(path, text, at, ('no schema declares the setting "%s"; read other JSON with json_get*'):format(name))
        end
    end
    local function check_code(name, at)
        if not statuses[name] and not name:find("^SQLITE_") then
            report(path, text, at, ("%s does not list the code %s"):format(CODE_LIST, name))
        end
    end
    local patterns = { 'refuse%(()"(%u[%w_]+)"', 'refuse%([^\n"]- and ()"([%u_]+)"', '[^%w_]code [=~]?= ()"(%u[%u_]*)"',
        'context%.problem%([^\n]*, ()"(%u[%u_]+)"%)' }
    if path:find("%.[ch]$") then
        patterns = { '#define [%u_]+ ()"(%u[%u_]+)"' }
        for _, reader in ipairs({ "config_get", "config_text", "config_integer", "config_flag" }) do
            each_name(text, reader, 2, check_setting)
        end
        for callee, place in pairs({ error_with_code = 2, error_has_code = 2, error_code_find = 1, api_error = 1 }) do
            each_name(text, callee, place, check_code)
        end
    end
    for _, pattern in ipairs(patterns) do
        for at, name in text:gmatch(pattern) do
            check_code(name, at)
        end
    end
end

--- A row has one status or several, and its codes follow in groups that semicolons part.
local function check_manual()
    local text, shown = read(STATUS_PAGE), {}
    for at, first, rest in text:gmatch("\n()| ([45]%d%d[%d, ]*) |([^\n]*)") do
        ---@cast at -string, +integer
        local next_status = first:gmatch("%d+")
        for group in (first:find(",") and rest or rest:gsub(";", "")):gmatch("[^;]+") do
            local status = next_status()
            for name in group:gmatch("`(%u[%u_]+)`") do
                shown[name] = true
                if statuses[name] ~= status then
                    report(STATUS_PAGE, text, at, ("%s does not give %s the status %s"):format(CODE_LIST, name, status))
                end
            end
        end
    end
    for name, status in pairs(statuses) do
        if status ~= "0" and not shown[name] then
            report(STATUS_PAGE, text, 1, ("the table of statuses lacks %s (%s)"):format(name, status))
        end
    end
end

for _, path in ipairs(arg) do
    check_file(path)
end
check_manual()
os.exit(not failed)
