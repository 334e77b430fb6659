-- Shows results: on the terminal, in build/bench/, and from there in docs/performance.md.
local uv = require("luv")
local chart = require("spec.bench.chart")
local files = require("spec.support.files")
local json = require("spec.support.json")

local report = {}

local PAGE = "docs/performance.md"
local CHART = "docs/performance.svg"
local BEGIN, END = "<!-- ./dev bench --report writes from here -->", "<!-- to here -->"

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

local function ratio_rows(results, lines)
    for index, ratio in ipairs(results.ratios) do
        local title = index == 1 and ("`%s`: %s"):format(results.name, results.about) or ""
        local outcome = verdict(ratio):gsub("MISSED", "**missed**")
        table.insert(lines, ("| %s | %s | %s | %s |"):format(title, ratio.what, number(ratio.value), outcome))
    end
end

local function figure_rows(results, lines)
    for _, race in ipairs(results.races) do
        for index, entry in ipairs(race.entries) do
            local work = index == 1 and ("`%s` | %s | %d"):format(results.name, race.label, results.rounds)
            table.insert(lines, ("| %s | %s | %s |"):format(work or "| |", entry.name, describe(entry.figures)))
        end
    end
end

-- A benchmark that has not run in this checkout keeps the rows that the page has for it.
local function write_table(lines, page, heading, names, saved, write_rows)
    local _, start = page:find(heading, 1, true)
    local published, name = {}, nil
    for row in page:match("^(.-\n)\n", start + 2):gmatch("[^\n]+") do
        name = row:match("^| `([^`]+)`") or name
        published[name] = published[name] and published[name] .. "\n" .. row or row
    end
    table.insert(lines, heading)
    for _, each in ipairs(names) do
        if saved[each] then
            write_rows(saved[each], lines)
        else
            lines[#lines + 1] = published[each]
        end
    end
end

local function machine()
    local cpus = uv.cpu_info()
    return ("Measured on %d cores (%s) with %.0f GiB of memory, which the database and every reader shared."):format(
        #cpus, cpus[1].model, uv.get_total_memory() / (1 << 30))
end

function report.publish(names)
    local saved = report.load(names)
    assert(next(saved), "no benchmark has run yet")
    local picture = chart.draw(saved, number)
    if picture then
        files.write(CHART, picture)
    end

    local page = files.read(PAGE)
    local lines = { BEGIN, "", machine(), "", "![Events per second, beside the peers](performance.svg)", "" }
    write_table(lines, page, "| Benchmark | Measure | Result | Target |\n|---|---|--:|---|", names, saved, ratio_rows)
    table.insert(lines, "\n### Figures\n")
    write_table(lines, page, "| Benchmark | Work | Runs | Contender | Medians |\n|---|---|--:|---|---|", names, saved,
        figure_rows)
    local before, after = page:sub(1, page:find(BEGIN, 1, true) - 1), page:sub((page:find(END, 1, true)))
    files.write(PAGE, before .. table.concat(lines, "\n") .. "\n\n" .. after)
end

return report
