local fixture = require("spec.projection.fixture")
local wait = require("spec.support.wait")

describe("a projection of a parent by inheritance", function()
    it("is refused until it lists the children, and then follows their rows", function()
        local rig = fixture.new("postgres", {
            sql = fixture.ledger .. "CREATE TABLE child (PRIMARY KEY (id)) INHERITS (ledger)",
            tables = { "public.ledger", "public.child" },
        })
        local cause = "ledger shows the rows of its child by inheritance child"
        assert.matches(cause, rig.app:run({ "check" }).stdout)
        rig:start()
        wait.passes(function() assert.matches(cause, rig:entry().error) end)
        rig.host:stop():succeed()

        rig:configure({ points = fixture.points({ tables = { ledger = "user_id", child = "user_id" } }) })
        rig.app:run({ "check" }):succeed()
        rig:start_filled().db:sql("INSERT INTO child VALUES (1, 7, 10)")
        rig:await("TABLE mat_points", "7|10")
    end)

    it("is not healthy while a new child is not listed, and is rebuilt when that has gone", function()
        local retry = { initial_delay = "50ms", max_delay = "200ms" }
        local rig = fixture.new("postgres", {
            sql = fixture.ledger, projections = { points = fixture.points({ retry = retry }) },
        }):start_filled()
        rig.db:sql("CREATE TABLE child () INHERITS (ledger); INSERT INTO child VALUES (1, 7, 10)")
        wait.passes(function() assert.matches("its child by inheritance child", rig:subscription().error) end)
        rig.db:sql("INSERT INTO ledger VALUES (2, 7, 1)")
        rig:await("TABLE mat_points", "7|11")
        rig.db:sql("DROP TABLE child")
        rig:await("TABLE mat_points", "7|1")
        rig:await_healthy()
    end)
end)
