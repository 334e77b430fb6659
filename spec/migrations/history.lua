-- A history is a list of lines. Each is an SQL statement, or one of the directives "-- start", "-- stop", "-- kill",
-- "-- pause" and "-- check". Tables are called t1, t2 and so on, which is how a history is cut down to a few of them.
--
--   history.parse(text)                    the lines of a text
--   history.slice(lines, names, lasting)   the lines that bear on the tables of the set `names`. Each is followed back
--                                          to its creation, and those of the set `lasting` to the beginning.
--   history.unpublished(lines)             the set of the names that a table had in the last round, up to the moment
--                                          at which it left the publication
local process = require("spec.support.process")

local history = {}

function history.parse(text)
    local lines = {}
    for line in text:gmatch("%S[^\n]*") do
        lines[#lines + 1] = line:gsub(";$", "")
    end
    return lines
end

local function tables_in(line)
    return line:gmatch("%f[%w_]t%d+%f[^%w_]")
end

local function concerns(line, wanted)
    for name in tables_in(line) do
        if wanted[name] then
            return true
        end
    end
    return not tables_in(line)()
end

local ENDS = { COMMIT = "^BEGIN", ROLLBACK = "^BEGIN", ["RESET timezone"] = "^SET timezone" }

-- Leaves out transactions that have become empty, and rounds in which only the host was restarted.
local function tidy(lines)
    local kept, round_start, has_sql = {}, 0, true
    for _, line in ipairs(lines) do
        if ENDS[line] and kept[#kept]:find(ENDS[line]) then
            kept[#kept] = nil
        elseif line ~= "-- pause" or kept[#kept] ~= line then
            kept[#kept + 1] = line
            has_sql = has_sql or not (line:find("^%-%-") or line:find("^BEGIN") or line:find("timezone"))
        end
        if line == "-- check" then
            kept = has_sql and kept or table.move(kept, 1, round_start, 1, {})
            round_start, has_sql = #kept, false
        end
    end
    return kept
end

local function last_round_start(lines)
    local first = #lines
    while first > 1 and lines[first - 1] ~= "-- check" do
        first = first - 1
    end
    return first
end

function history.unpublished(lines)
    local names = {}
    for i = #lines, last_round_start(lines), -1 do
        local from, to = lines[i]:match("(t%d+) RENAME TO (t%d+)")
        local name = names[to] and from or lines[i]:match("republish%('DROP', '(t%d+)")
        if name then
            names[name] = true
        end
    end
    return names
end

-- Those names, and the ones that their tables have taken in the last round.
local function with_later_names(lines, names)
    local wanted = process.merged(names, {})
    for i = last_round_start(lines), #lines do
        local from, to = lines[i]:match("(t%d+) RENAME TO (t%d+)")
        if wanted[from] then
            wanted[to] = true
        end
    end
    return wanted
end

function history.slice(lines, names, lasting)
    local wanted, is_kept, checks = with_later_names(lines, names), {}, 0
    for i = #lines, 1, -1 do
        local line = lines[i]
        checks = checks + (line == "-- check" and 1 or 0)
        is_kept[i] = concerns(line, wanted)
        for name in tables_in(is_kept[i] and line or "") do
            wanted[name] = true
        end
        -- In the round that failed, an earlier table of the same name may be the cause.
        local born = line:match("^CREATE TABLE (t%d+)") or line:match("RENAME TO (t%d+)")
        if born and is_kept[i] and checks > 1 and not lasting[born] then
            wanted[born] = nil
        end
    end
    local kept = {}
    for i, line in ipairs(lines) do
        kept[#kept + 1] = is_kept[i] and line or nil
    end
    return tidy(kept)
end

return history
