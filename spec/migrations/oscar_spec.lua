-- A real application's whole history: django-oscar's migrations, applied beside the host with rows in the tables.
local contents = require("spec.migrations.contents")
local files = require("spec.support.files")
local process = require("spec.support.process")
local rigs = require("spec.migrations.rig")
local vendor = require("spec.support.vendor")

describe("django-oscar's migrations leave equal mirrors #release", function()
    for source, setup in pairs({ ["a Postgres source"] = "schema", ["a SQLite source #soak"] = "triggers" }) do
        it("of " .. source, function()
            local rig = rigs.new(setup)
            rig:play("-- start")
            local applied = process.run({ vendor.install("python-oscar") .. "/python", "-B",
                files.root .. "/spec/migrations/with_oscar.py", rig.source.url or rig.source.path }, { timeout = 500 })
            assert.is_true(#applied:succeed():lines() > 130)
            rig:check()

            local tables, empty = 0, {}
            for name, found in pairs(contents.read(rig.source).tables) do
                tables, empty[#empty + 1] = tables + 1, not found.rows[1] and name or nil
            end
            assert.is_true(tables > 80)
            assert.same({}, empty)
            for engine in pairs(rig.mirrors) do
                rig.app:run({ "verify", "app:to_" .. engine }):succeed()
            end
        end)
    end
end)
