local mirror = require("spec.sql.mirror")
local project = require("spec.support.project")
local random = require("spec.support.random")
local wait = require("spec.support.wait")

local KILLS = project.checked and 15 or 50
local ROWS = 1500

local SCHEMA = ([[
    CREATE TABLE t (id int PRIMARY KEY, n bigint, big text);
    CREATE TABLE pairs (a text, b int, n bigint, PRIMARY KEY (a, b));
    INSERT INTO t WITH RECURSIVE i(id) AS (SELECT 1 UNION ALL SELECT id + 1 FROM i WHERE id < %d)
        SELECT id, id, 'small' FROM i;
]]):format(ROWS)

local function random_statement(rng, from)
    local id, other, n = rng:int(1, 60), rng:int(1, 60), rng:int(1, math.maxinteger)
    local a, big = rng:pick({ "x", "y", "é" }), rng:word(8):rep(400)
    if rng:chance(0.005) then
        return (from == "postgres" and "TRUNCATE" or "DELETE FROM") .. " pairs"
    end
    return rng:pick({
        ("INSERT INTO t VALUES (%d, %d, '%s') ON CONFLICT (id) DO UPDATE SET big = excluded.big"):format(id, n, big),
        ("UPDATE t SET n = %d WHERE id BETWEEN %d AND %d"):format(n, id, id + 3),
        ("UPDATE t SET id = %d WHERE id = %d AND NOT EXISTS (SELECT 1 FROM t WHERE id = %d)"):format(other, id, other),
        ("DELETE FROM t WHERE id IN (%d, %d)"):format(id, rng:int(1, ROWS)),
        ("INSERT INTO pairs VALUES ('%s', %d, %d) ON CONFLICT (a, b) DO UPDATE SET n = NULL"):format(a, id, n),
        ("UPDATE pairs SET b = %d WHERE b = %d AND %d NOT IN (SELECT b FROM pairs)"):format(other, id, other),
        ("DELETE FROM pairs WHERE a = '%s' AND b = %d"):format(a, id),
    })
end

describe("the sql connector's replica equals its source after random writes and kills,", function()
    for _, way in ipairs({ { "postgres", "postgres" }, { "postgres", "sqlite" }, { "sqlite", "postgres" } }) do
        local from, to = way[1], way[2]
        it(("from %s to %s"):format(from, to), function()
            local rng = random.new()
            local rig = mirror.new(from, to, {
                sql = SCHEMA .. (from == "postgres" and "ALTER TABLE t ALTER big SET STORAGE EXTERNAL" or ""),
                tables = { "public.t", "public.pairs" },
                sink = { batch_size = 7 },
            }):start()
            local writer, in_snapshot = rig.source:session(), 0
            for kill = 1, KILLS do
                for _ = 1, 8 do
                    local statements = { from == "sqlite" and "BEGIN IMMEDIATE" or "BEGIN" }
                    for i = 2, rng:int(2, 7) do
                        statements[i] = random_statement(rng, from)
                    end
                    writer:send(table.concat(statements, ";\n") .. (rng:chance(0.1) and "; ROLLBACK;" or "; COMMIT;"))
                end
                if kill <= 5 then
                    rig.host:wait_for("begins")
                elseif kill == 6 then
                    rig.host:wait_for("is complete")
                end
                wait.sleep(rng:float() * (kill <= 5 and 0.02 or 0.06))
                in_snapshot = in_snapshot + (kill <= 5 and not rig.host:kill().stderr:find("is complete") and 1 or 0)
                assert.not_matches("failed on", rig.host.stderr)
                rig.host = rig.host:restart()
                if kill <= 5 then -- the log cannot tell whether the snapshot's end was stored before the kill
                    wait.eventually(function() return rig.app:entry("app:mirror").state == "running" end)
                    rig.app:run({ "subscription", "snapshot", "ext:mirror" }):succeed()
                end
            end
            writer:wait()
            assert.is_true(in_snapshot > 0)
            rig:await("SELECT id, n, length(big), substr(big, 1, 8) FROM t ORDER BY id")
            rig:await("SELECT * FROM pairs ORDER BY b, a = 'x', a = 'y'")
        end)
    end
end)
