local fixture = require("spec.projection.fixture")

describe("verify of a projection", function()
    it("names the targets that have drifted, and repairs them, with a host or without", function()
        local rig = fixture.new("sqlite", { projections = { points = fixture.scripted({}) } }):start()
        local totals = "SELECT * FROM mat_scripted ORDER BY 1"
        rig.db:sql("INSERT INTO ledger VALUES (1, 7, 10), (2, 8, 20)")
        rig:await(totals, "7|10\n8|20")
        rig:await_healthy("points")
        rig.app:run({ "verify", "points" }):succeed()
        assert.equal(2, rig.app:run({ "verify", "points", "--tables", "ledger" }).code)
        for _ = 1, 2 do
            rig.db:sql("UPDATE mat_scripted SET total = 0 WHERE user_id = 7")
            local result = rig.app:run({ "verify", "points" })
            assert.equal(1, result.code)
            assert.matches("7.* has drifted", result.stdout .. result.stderr)
            rig.app:run({ "verify", "points", "--repair" }):succeed()
            assert.equal("7|10\n8|20", rig.db:sql(totals))
            rig.host:stop()
        end
    end)
end)
