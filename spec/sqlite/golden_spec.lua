-- The triggers for the tables of golden/schema.sql, as they stand in the database. To accept a change to them, run
-- this spec with MOONTAIL_GOLDEN=write and read the difference.
local files = require("spec.support.files")
local fixture = require("spec.sqlite.fixture")

local FOLDER = files.root .. "/spec/sqlite/golden/"

local function captured()
    local app, db = fixture.new(files.read(FOLDER .. "schema.sql"), { capture = "triggers" })
    fixture.cursor(app)
    return db
end

describe("the triggers", function()
    it("are those of the golden files", function()
        local db = captured()
        for _, name in ipairs({ "plain", "indexed", "tree" }) do
            local text = db:sql(("SELECT sql || ';' || char(10) FROM sqlite_schema WHERE type = 'trigger' "
                .. "AND tbl_name = '%s' ORDER BY rowid"):format(name))
            if os.getenv("MOONTAIL_GOLDEN") == "write" then
                files.write(FOLDER .. name .. ".sql", text)
            end
            assert.equal(files.read(FOLDER .. name .. ".sql"), text)
        end
    end)

    it("find rows by their indexes", function()
        local db = captured()
        local function steps_with(rows)
            db:sql(([[DELETE FROM indexed; DELETE FROM tree;
                INSERT INTO indexed SELECT 't', value, value || '@x', 0 FROM generate_series(1, %d);
                INSERT INTO tree SELECT id, 1, id FROM indexed]]):format(rows))
            local total = 0
            for steps in db:sql([[.stats vmstep
                REPLACE INTO indexed VALUES ('t', 1, '2@X', 0);
                UPDATE OR REPLACE indexed SET email = '4@x' WHERE tenant = 't' AND id = 3;
                UPDATE OR REPLACE tree SET name = 5 WHERE id = 4;
                DELETE FROM tree WHERE id = 6]]):gmatch("%d+") do
                total = total + tonumber(steps)
            end
            return total
        end
        local few = steps_with(10)
        assert.is_true(few > 100 and steps_with(2000) < few * 2)
    end)
end)
