-- Seeded randomness. The seed is printed, and MOONTAIL_SEED=N repeats a run.
--
--   local rng = random.new()
--   rng:int(1, 6)  rng:float()  rng:chance(0.1)  rng:pick(list)  rng:bytes(n)  rng:word(n)  rng.seed
local random = {}

local Random = {}
Random.__index = Random

function random.new()
    local seed = tonumber(os.getenv("MOONTAIL_SEED")) or require("luv").hrtime() // 1 % 1000000000
    seed = math.tointeger(seed)
    print("MOONTAIL_SEED=" .. seed)
    return setmetatable({ seed = seed, state = seed }, Random)
end

-- SplitMix64: 64 random bits.
function Random:next()
    self.state = self.state + 0x9e3779b97f4a7c15
    local bits = self.state
    bits = (bits ~ bits >> 30) * 0xbf58476d1ce4e5b9
    bits = (bits ~ bits >> 27) * 0x94d049bb133111eb
    return bits ~ bits >> 31
end

function Random:int(low, high)
    return low + (self:next() >> 1) % (high - low + 1)
end

function Random:float()
    return (self:next() >> 11) / (1 << 53)
end

function Random:chance(probability)
    return self:float() < probability
end

function Random:pick(list)
    return list[self:int(1, #list)]
end

local function characters(rng, length, low, high)
    return (("."):rep(length):gsub(".", function() return string.char(rng:int(low, high)) end))
end

function Random:bytes(length)
    return characters(self, length, 0, 255)
end

function Random:word(length)
    return characters(self, length, ("a"):byte(), ("z"):byte())
end

return random
