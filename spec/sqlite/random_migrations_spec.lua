local files = require("spec.support.files")
local fixture = require("spec.sqlite.fixture")
local random = require("spec.support.random")

local function check(capture, rounds)
    local app = fixture.new("PRAGMA journal_mode = WAL", { capture = capture })
    local script = files.read(files.root .. "/spec/sqlite/scripts/random_migrations.lua")
    local compared = app:exec(script, { args = { random.new().seed, rounds }, timeout = 1200 }):lines()[1]
    assert.is_true(tonumber(compared) > rounds)
end

describe("events from random migrations", function()
    for _, capture in ipairs({ "hook", "triggers" }) do
        it("keep a copy equal, with capture by " .. capture, function() check(capture, 100) end)
        it("keep a copy equal, with capture by " .. capture .. " #soak", function() check(capture, 10000) end)
    end
end)
