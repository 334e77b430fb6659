-- What a benchmark's run() is given. It collects the results.
--
--   bench:size(full, [least])          a size, scaled by --scale
--   bench:race(label, contenders)      contenders is a list of { name, function }. Runs them in turn,
--                                      round after round, and gives the median of each figure that
--                                      they return, by contender (see report.lua for the figures).
--   bench:at_least(what, value, target)  bench:at_most(what, value, target)  bench:note(what, value)
--
-- Each figure of a contender that --only left out is NaN, and so are the ratios, which are dropped.
local cleanup = require("spec.support.cleanup")
local measure = require("spec.bench.measure")
local report = require("spec.bench.report")

local bench = {}

local Bench = {}
Bench.__index = Bench

local LEFT_OUT = setmetatable({}, { __index = function() return 0 / 0 end })

function bench.new(name, about, options)
    return setmetatable({
        name = name,
        about = about,
        scale = assert(tonumber(options.scale), "--scale needs a number"),
        rounds = assert(tonumber(options["repeat"]), "--repeat needs a number"),
        only = options.only,
        races = {},
        ratios = {},
    }, Bench)
end

function Bench:size(full, least)
    return math.max(math.floor(full * self.scale), least or 1)
end

function Bench:wants(name)
    for prefix in (self.only or name):gmatch("[^,]+") do
        if name:lower():sub(1, #prefix) == prefix:lower() then
            return true
        end
    end
    return false
end

local function medians(samples)
    local result = {}
    for figure in pairs(samples[1]) do
        local values = {}
        for index, sample in ipairs(samples) do
            values[index] = sample[figure]
        end
        result[figure] = measure.percentile(values, 50)
    end
    return result
end

function Bench:race(label, contenders)
    local samples = {}
    for round = 1, self.rounds do
        for _, contender in ipairs(contenders) do
            local name, run = table.unpack(contender)
            if self:wants(name) then
                samples[name] = samples[name] or {}
                samples[name][round] = cleanup.scope(run)
                print(("  run %d  %s"):format(round, report.line(name, samples[name][round])))
            end
        end
    end
    local race, results = { label = report.separate_thousands(label), entries = {} }, {}
    for _, contender in ipairs(contenders) do
        local name = contender[1]
        results[name] = samples[name] and medians(samples[name]) or LEFT_OUT
        race.entries[#race.entries + 1] = samples[name] and { name = name, figures = results[name] }
    end
    table.insert(self.races, race)
    return results
end

function Bench:note(what, value, target, met)
    if value == value then
        table.insert(self.ratios, { what = what, value = value, target = target, met = met })
    end
end

function Bench:at_least(what, value, target)
    self:note(what, value, "≥ " .. target, value >= target)
end

function Bench:at_most(what, value, target)
    self:note(what, value, "≤ " .. target, value <= target)
end

return bench
