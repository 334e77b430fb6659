-- Runs a connector's guide.
--
--   guides.run(name, env, [port])   docs/guides/NAME.md has a table in SQL, a manifest, a change in SQL, and commands
--                                   with the text that they must come to print; `port` goes into a tcp: capability
local manual = require("spec.docs.manual")
local process = require("spec.support.process")
local wait = require("spec.support.wait")

local assert = require("busted").assert

local guides = {}

function guides.run(name, env, port)
    local page = "docs/guides/" .. name .. ".md"
    local manifest = manual.example(page, "yaml"):gsub("(tcp:[%d.]+:)%d+", function(host) return host .. port end)
    local db, app, options = manual.shop(manual.example(page, "sql"), manifest)
    options.env = process.merged(options.env, env)
    app:start_host(options)
    db:sql(manual.example(page, "sql", 2))
    wait.passes(function()
        local printed = manual.run(app, manual.example(page, "sh"), options)
        assert.equal(manual.example(page, "text"):match("^(.-)%s*$"), printed:match("^(.-)%s*$"))
    end)
end

return guides
