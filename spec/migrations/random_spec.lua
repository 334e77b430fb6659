-- Healthy means equal: random migrations among random writes, with kills and with the host down for stretches.
-- No command is given. After each round the mirrors and the projections must come to equal the source, and must never
-- differ from it under a status that is healthy and idle.
local files = require("spec.support.files")
local generator = require("spec.migrations.generator")
local postgres = require("spec.support.postgres")
local random = require("spec.support.random")
local rigs = require("spec.migrations.rig")

local SHORT = { migrations = 90, rounds = 3, tables = 12 }
local SOAK_MIGRATIONS = tonumber(os.getenv("MOONTAIL_MIGRATIONS")) or 5000
local LONG = { migrations = SOAK_MIGRATIONS, rounds = math.max(SOAK_MIGRATIONS // 100, 1), tables = 24 }

local function run(setup, size, server)
    local rng = random.new()
    local rig = rigs.new(setup, { server = server, projected = generator.PROJECTED, seed = rng.seed })
    return generator.run(rig, rng, size)
end

local function soak(setup, server)
    for kind, count in pairs(run(setup, LONG, server)) do
        assert(count > 0, "no migration was of the kind " .. kind)
    end
end

local path = os.getenv("MOONTAIL_HISTORY")
if path then
    return it("copies equal their source after " .. path, function()
        local text, projected = assert(files.read(path)), {}
        for _, name in ipairs(generator.PROJECTED) do
            projected[#projected + 1] = text:find("CREATE TABLE " .. name .. " ") and name or nil
        end
        local setup = path:match("history%-(%a+)[^/]*$")
        assert(rigs.SETUPS[setup], "the file's name must begin with history-schema, -publication or -triggers")
        rigs.new(setup, { projected = projected }):replay(text)
    end)
end

describe("copies equal their source after random migrations", function()
    it("of a Postgres schema, under a role that is no superuser", function() run("schema", SHORT) end)
    it("of the tables in a publication", function() run("publication", SHORT) end)
    it("of a SQLite file under triggers", function() run("triggers", SHORT) end)

    for _, version in ipairs({ 14, 18 }) do
        for _, setup in ipairs({ "schema", "publication" }) do
            it(("of a %s on Postgres %d, at length #soak #release #conda"):format(setup, version), function()
                soak(setup, postgres.start({ version = version }))
            end)
        end
    end
    it("of a SQLite file, at length #soak #release", function() soak("triggers") end)
end)
