-- What a manifest reads from outside itself: files, and the environment.
local files = {}

local MAX_BYTES = 4 << 20
local secret_bytes = 0 -- read for this manifest so far

---@param folder string
---@param path string
---@return string
function files.absolute(folder, path)
    local joined = (path:find("^/") and path or folder .. "/" .. path) .. "/"
    local count
    repeat
        joined, count = joined:gsub("/%.?/", "/")
    until count == 0
    return joined == "/" and joined or joined:sub(1, -2)
end

---@param path string
---@return string? text
---@return string? reason
function files.read(path)
    local file <close>, failure = io.open(path, "rb")
    if not file then
        return nil, assert(failure):sub(#path + 3)
    end
    local text, reason = file:read(MAX_BYTES + 1)
    if text and #text > MAX_BYTES then
        return nil, ("larger than the limit of %d MiB"):format(MAX_BYTES >> 20)
    end
    return not reason and (text or "") or nil, reason
end

--- Adds to `found` the text of a script, and of each file under `folder` that it requires by a literal name.
---@param folder string
---@param path string
---@param found table<string, string>
function files.gather_script(folder, path, found)
    local text = not found[path] and files.read(path)
    if text then
        found[path] = text:gsub("\0", "\\0")
        for name in text:gmatch("require[%s(,]*[\"']([^\"'\n]+)[\"']") do
            local base = folder .. "/" .. name:gsub("%.", "/")
            files.gather_script(folder, base .. ".lua", found)
            files.gather_script(folder, base .. "/init.lua", found)
        end
    end
end

---@param folder string
---@param name string
---@return string? value
---@return string? problem
local function read_secret(folder, name)
    local text, reason = files.read(files.absolute(folder, name))
    secret_bytes = secret_bytes + #(text or "")
    if secret_bytes > MAX_BYTES then
        return nil, ("secret files come to more than the limit of %d MiB"):format(MAX_BYTES >> 20)
    elseif not text then
        return nil, ("cannot read the file %s: %s"):format(name, reason)
    elseif text:find("\0", 1, true) then
        return nil, ("the file %s holds a NUL character; save it as UTF-8 text"):format(name)
    end
    return (text:gsub("^\u{FEFF}", ""):gsub("\r?\n$", ""))
end

--- Replaces each ${env:NAME} and ${file:PATH}. `$${` stands for `${`.
---@param text string
---@param folder string
---@param strict boolean Whether any other ${...} is a mistake
---@return string? text
---@return string? problem
function files.substitute(text, folder, strict)
    local problem
    local result = text:gsub("(%$?)%${([^${}]*)(}?)", function(escape, inside, closing)
        if escape ~= "" or problem then
            return "${" .. inside .. closing
        end
        local origin, name = inside:sub(1, 4096):match("^ *(%a+) *: *([^ ].*)")
        local value, failure
        if origin == "env" and closing ~= "" then
            value, failure = os.getenv(name), ("the environment variable %s is not set"):format(name:match("^[^:]*"))
        elseif origin == "file" and closing ~= "" then
            value, failure = read_secret(folder, name)
        elseif strict then
            failure = "write ${env:NAME} or ${file:PATH}, or $${ for those two characters themselves"
        end
        problem = problem or (not value and failure)
        return value
    end)
    return not problem and result or nil, problem or nil
end

return files
