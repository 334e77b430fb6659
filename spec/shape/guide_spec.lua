local manual = require("spec.docs.manual")
local wait = require("spec.support.wait")

local PAGE = "docs/guides/shaping.md"

describe(PAGE, function()
    it("ends in a copy of the paying users, and its transform shortens their names", function()
        local manifest = manual.example(PAGE, "yaml")
        local db, app, options = manual.shop([[
            CREATE TABLE users (id int PRIMARY KEY, name text, plan text, password_hash text);
            INSERT INTO users VALUES (1, 'Ada', 'pro', 'x'), (2, 'Grace', 'free', 'y')]], manifest)
        app:start_host(options):wait_for("is complete")
        db:sql("UPDATE users SET plan = CASE id WHEN 2 THEN 'pro' END")
        assert.matches("id|name|plan\n2|Grace|pro%s*$", manual.run(app, manual.example(PAGE, "sh"), options))

        app:write("redact.lua", manual.example(PAGE, "lua"))
        app:manifest(manifest .. "    transform: redact.lua\n")
        app:run({ "reload" }, options):succeed()
        wait.passes(function() assert.matches("^G%.%s*$", app:sqlite("replica.db"):sql("SELECT name FROM members")) end)
    end)
end)
