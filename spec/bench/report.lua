-- Shows results on the terminal, and keeps them in build/bench/.
local files = require("spec.support.files")
local json = require("spec.support.json")

local report = {}

function report.separate_thousands(text)
    return (text:gsub("%d%d%d%d+", function(digits)
        return (digits:reverse():gsub("%d%d%d", "%0,"):reverse():gsub("^,", ""))
    end))
end

-- Three significant digits.
local function number(value)
    local rounded = tonumber(("%.3g"):format(value))
    return math.abs(rounded) < 1000 and ("%g"):format(rounded) or report.separate_thousands(("%.0f"):format(rounded))
end

report.number = number

-- The figures that a contender may return: key, text, and what to divide by.
local FIGURES = {
    { "rate", "%s/s" },
    { "seconds", "%s s" },
    { "cpu", "CPU %s s" },
    { "server_cpu", "server CPU %s s" },
    { "p50", "median %s ms" },
    { "p99", "p99 %s ms" },
    { "startup", "running in %s ms" },
    { "longest", "longest transaction %s s" },
    { "repeated", "%s rows repeated" },
    { "idle", "%s%% of a core" },
    { "memory", "%s MB", 1e6 },
}

local function describe(figures)
    local parts = {}
    for _, figure in ipairs(FIGURES) do
        local value = figures[figure[1]]
        parts[#parts + 1] = value and figure[2]:format(number(value / (figure[3] or 1)))
    end
    return table.concat(parts, ", ")
end

function report.line(name, figures)
    return ("%-26s %s"):format(name, describe(figures))
end

local function verdict(ratio)
    return ratio.target and ratio.target .. (ratio.met and ": met" or ": MISSED") or ""
end

function report.print(results)
    for _, race in ipairs(results.races) do
        print(("  Medians, %s:"):format(race.label))
        for _, entry in ipairs(race.entries) do
            print("         " .. report.line(entry.name, entry.figures))
        end
    end
    for _, ratio in ipairs(results.ratios) do
        print(("  %s = %s   %s"):format(ratio.what, number(ratio.value), verdict(ratio)))
    end
end

-- `results` has them by name, and lacks those of a benchmark that failed or has not run.
function report.print_targets(names, results)
    local met, count = 0, 0
    print("\nTargets:")
    for _, name in ipairs(names) do
        local result = results[name]
        if not result then
            print(("  %-6s  %-22s has no result"):format("-", name))
        end
        for _, ratio in ipairs(result and result.ratios or {}) do
            if ratio.target then
                met, count = met + (ratio.met and 1 or 0), count + 1
                print(("  %-6s  %-22s %s = %s (%s)%s"):format(ratio.met and "met" or "MISSED", name, ratio.what,
                    number(ratio.value), ratio.target, result.scale == 1 and "" or ", at scale " .. result.scale))
            end
        end
    end
    print(("%d of %d met"):format(met, count))
end

local function saved_path(name)
    return "build/bench/" .. name .. ".json"
end

function report.save(results)
    files.write(saved_path(results.name), json.encode(results))
end

function report.load(names)
    local saved = {}
    for _, name in ipairs(names) do
        local text = files.read(saved_path(name))
        saved[name] = text and json.decode(text)
    end
    return saved
end

return report
