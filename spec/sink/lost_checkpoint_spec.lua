-- A checkpoint that has gone from the state store, while the journal is kept.
local fixture = require("spec.sink.fixture")
local mirror = require("spec.sql.mirror")
local process = require("spec.support.process")

local LOSSES = {
    ["the store"] = function(app) process.output({ "sh", "-c", "rm .moontail/state.db*" }, { cwd = app.dir }) end,
    ["its row"] = function(app) app:sqlite(".moontail/state.db"):sql("DELETE FROM subscriptions") end,
}

for what, lose in pairs(LOSSES) do
    describe("a subscription that has lost " .. what, function()
        it("goes stale if it started with a snapshot, and can have the deletes that it had not consumed", function()
            local rig = fixture.new({ sinks = { a = { snapshot = true } } }):insert(1, 2):start()
            rig.host:wait_for("is complete")
            rig:command("pause", "a"):succeed()
            rig.db:sql("DELETE FROM t WHERE id = 1")
            rig:await_lag("a", 1)
            rig.host:stop():succeed()
            lose(rig.app)
            local cause = rig:start():await("a", { state = "stale" }).error
            assert.matches("has gone from the state store", cause)
            rig:restart():command("replay", "a", "--after", cause:match("%-%-after ([%w-]+)")):succeed()
            assert.equal("delete t 1", rig:printed(1)[1])
        end)

        it("starts over if the journal has every event", function()
            local rig = fixture.new({}):start():insert(1, 2)
            rig:printed(2)
            rig.host:stop():succeed()
            lose(rig.app)
            assert.same(fixture.lines("insert", 1, 2), rig:start():printed(2))
        end)

        it("repairs a mirror", function()
            local sql = "CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t VALUES (1), (2)"
            local rig = mirror.new("postgres", "sqlite", { sql = sql }):start_live()
            rig.host:stop():succeed()
            rig.source:sql("DELETE FROM t WHERE id = 1")
            lose(rig.app)
            rig:start_live():await_equal()
        end)

        it("is listed without its entry until it is deleted, and is then new", function()
            local sinks = { a = { snapshot = true } }
            local rig = fixture.new({ sinks = sinks }):insert(1, 1):start()
            rig:printed(1)
            rig.host:stop():succeed()
            lose(rig.app)
            rig:configure({})
            rig:start():await("a", { state = "stale" })
            rig:command("delete", "ext:a", "--yes"):succeed()
            rig:configure(sinks)
            assert.same({ "snapshot t 1" }, rig:restart():printed(1))
        end)
    end)
end
