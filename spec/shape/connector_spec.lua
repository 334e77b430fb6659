-- A connector that knows nothing of `tables` keeps a shaped copy, also with several batches out at once.
local Rig = require("spec.connectors.rig")
local redis = require("spec.support.redis")

describe("the redis connector under tables and a transform", function()
    it("follows changes, and an edit of the rules", function()
        local rig = Rig.new(redis.start(), [[CREATE TABLE t (id int PRIMARY KEY, n int, secret text);
            INSERT INTO t SELECT i, i, 's' FROM generate_series(1, 40) i]], {
            concurrency = 4,
            transform = "double.lua",
            tables = { t = { exclude = { "secret" }, where = "row.n % 2 == 0", as = "even" } },
        })
        rig.app:write("double.lua", "return function(c) if c.after then c.after.twice = 2 * c.after.n end return c end")
        rig:start().host:wait_for("is complete")
        rig.db:sql("UPDATE t SET n = n + 1 WHERE id > 20; UPDATE t SET id = id + 100 WHERE id % 3 = 0")
        rig:await_rows("even", rig.db:query("SELECT id, n, 2 * n AS twice FROM t WHERE n % 2 = 0"))

        rig.app:write("moontail.yaml", (rig.app:read("moontail.yaml"):gsub("== 0", "== 1"):gsub("even", "odd")))
        rig.app:run({ "reload" }):succeed()
        rig:await_rows("odd", rig.db:query("SELECT id, n, 2 * n AS twice FROM t WHERE n % 2 = 1"))
        rig:await_rows("even", {})
    end)
end)
