local fixture = require("spec.postgres.fixture")
local postgres = require("spec.support.postgres")
local project = require("spec.support.project")

local LONG = 600

-- Reads each change, and says so at every row whose id is a multiple of 500.
local READER = [[
    local changes = require("cdc").stream("app:pg", { ops = { "insert", "schema" } }):channel()
    print("attached")
    while true do
        local change = changes:receive()
        assert(not change.error, change.error)
        if change.after and change.after.id % 500 == 0 then print("read " .. change.after.id .. ".") end
    end]]

local SINK = {
    name = "log", kind = "cdc.sink", from = "app:pg", source = "sink.lua", capabilities = { "cdc:subscribe:*" },
}

describe("memory stays flat", function()
    it("through 5,000 renames of a column, each with a write #release", function()
        local db = postgres.database()
        db:sql("CREATE TABLE t (id int PRIMARY KEY, c0 int, a text, b text, c text, d text, e text, f text)")
        local pg = fixture.new(db, {}, { SINK })
        pg.app:write("sink.lua", "return { handler = function() end }")
        pg.app:write("reader.lua", READER)
        pg.entries[2] = { name = "reader", kind = "process.lua", source = "reader.lua",
            security = { policies = { "app:all" } } }
        pg.entries[3] = project.policy("all", "allow", "*", "*")
        pg:configure()
        local host = pg:start().host:wait_for("attached")
        local function peak_after(from, to)
            db:sql(([[DO $$ BEGIN FOR i IN %d..%d LOOP
                EXECUTE format('ALTER TABLE t RENAME c%%s TO c%%s', i - 1, i);
                INSERT INTO t VALUES (i); COMMIT;
            END LOOP; END $$]]):format(from, to), LONG)
            return host:wait_for("read " .. to .. ".", 1, LONG):peak_memory()
        end
        -- The caches of the journal and of the scripts fill during the first part.
        local early, late = peak_after(1, 4000), peak_after(4001, 9000)
        print(("%.1f MB after 4,000 renames, %.1f MB after 5,000 more"):format(early / 1e6, late / 1e6))
        assert(late - early < 10 << 20, "memory grew")
    end)
end)
