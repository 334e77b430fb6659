-- ./dev bench: runs the files of benchmarks/. Each returns { about, run(bench) }; see bench.lua.
local bench = require("spec.bench.bench")
local cleanup = require("spec.support.cleanup")
local files = require("spec.support.files")
local page = require("spec.bench.page")
local report = require("spec.bench.report")
local wait = require("spec.support.wait")

local USAGE = [[
Usage: ./dev bench [OPTION...] [NAME...]

  --scale=F       multiply each size by F, such as 0.02 for a quick look (1)
  --repeat=N      runs of each contender; the median counts (3)
  --only=A,B      only the contenders whose names begin so, such as moontail,pg_recvlogical
  --targets       run nothing; list the targets of each benchmark's latest results, as met or missed
  --report        run nothing; write each benchmark's latest results into docs/performance.md

With no name, every benchmark runs:
]]

local function all_names()
    local names = {}
    for index, path in ipairs(files.list("spec/bench/benchmarks")) do
        names[index] = path:match("([^/]+)%.lua$")
    end
    return names
end

local function load(name)
    return require("spec.bench.benchmarks." .. name)
end

local function usage(code)
    print(USAGE)
    for _, name in ipairs(all_names()) do
        print(("  %-18s %s"):format(name, load(name).about))
    end
    return code
end

-- Gives the results, or nil if the benchmark failed.
local function run(name, options)
    print(("\n%s: %s"):format(name, load(name).about))
    local results = bench.new(name, load(name).about, options)
    cleanup.failed = false
    local ok, problem = pcall(cleanup.scope, load(name).run, results)
    if not ok then
        print("FAILED: " .. tostring(problem))
        return nil
    end
    report.print(results)
    if not options.only then
        report.save(results)
    end
    return results
end

local function main()
    local options, names = { scale = "1", ["repeat"] = "3", only = false, report = false, targets = false }, {}
    for _, word in ipairs(arg) do
        local option, value = word:match("^%-%-(%a+)=?(.*)")
        if option and options[option] ~= nil then
            options[option] = value
        elseif files.read("spec/bench/benchmarks/" .. word .. ".lua") then
            names[#names + 1] = word
        else
            return usage(word == "--help" and 0 or 2)
        end
    end
    names = #names > 0 and names or all_names()
    if options.targets then
        report.print_targets(names, report.load(names))
        return 0
    elseif options.report then
        page.publish(report.load(all_names()))
        return 0
    end
    local code, results = 0, {}
    for _, name in ipairs(names) do
        results[name] = run(name, options)
        code = results[name] and code or 1
    end
    report.print_targets(names, results)
    return code
end

io.stdout:setvbuf("line")
wait.deadline = tonumber(os.getenv("MOONTAIL_DEADLINE")) or 900
local code = main()
cleanup.leave()
os.exit(code)
