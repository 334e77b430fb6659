local fixture = require("spec.sqlite.fixture")
local mirror = require("spec.sql.mirror")

local FILL = [[
    CREATE TABLE IF NOT EXISTS marks (id INTEGER PRIMARY KEY);
    CREATE TABLE IF NOT EXISTS t (id INTEGER PRIMARY KEY, n, padding);
    WITH RECURSIVE s(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM s WHERE i < %d)
    INSERT INTO t SELECT i, 0, hex(randomblob(%d)) FROM s;
]]

local SETUPS = {
    { "the hook, in WAL mode", "wal", "hook" },
    { "the hook, with a rollback journal", "delete", "hook" },
    { "the hook, in memory", "wal", "hook", { file = ":memory:" } },
    { "triggers, in WAL mode", "wal", "triggers" },
    { "triggers, with a rollback journal", "delete", "triggers" },
}

describe("a snapshot", function()
    for _, setup in ipairs(SETUPS) do
        it("joins the live changes exactly while its own subscriber writes, with " .. setup[1], function()
            local schema = ("PRAGMA journal_mode = %s; CREATE TABLE t (id INTEGER PRIMARY KEY, n, padding)")
            local app = fixture.new(schema:format(setup[2]), { capture = setup[3] }, setup[4])
            assert.same({ "3000" }, fixture.run(app, [[
                local model = require("model")
                run("PRAGMA synchronous = OFF;" .. arg[1])
                local writing = true
                local done = channel.new(1)
                coroutine.spawn(function()
                    while writing do
                        run("UPDATE t SET n = n + 1 WHERE id = ?", { math.random(3000) })
                        require("time").sleep("1ms")
                    end
                    done:send(true)
                end)
                local changes, count = open({ snapshot = true, max_bytes = 4096 }), 0
                while count < 3000 do
                    local change = changes:receive()
                    model.apply(change)
                    count = count + (change.op == "snapshot" and 1 or 0)
                    if count % 100 == 0 then
                        run("DELETE FROM t WHERE id = ?", { 3001 - count })
                    end
                end
                writing = false
                done:receive()
                model.verify(changes)
                print(count)
            ]], { args = { FILL:format(3000, 500) } }))
        end)
    end

    for _, mode in ipairs({ "wal", "delete" }) do
        it("and one huge transaction take flat memory, in mode " .. mode .. " #release", function()
            local app = fixture.new("PRAGMA journal_mode = " .. mode)
            local script = app:start_exec(fixture.script([[
                local function count(changes)
                    for id = 1, 100000 do
                        assert(changes:receive().after.id == id)
                    end
                end
                local live = open()
                run(arg[1])
                count(live)
                count(open({ snapshot = true }))
                print("counted")
                require("time").sleep("1h")
            ]]), { args = { FILL:format(100000, 400) } }):wait_for("counted")
            assert.is_true(script:peak_memory() < 64 << 20, script:peak_memory())
        end)
    end
end)

it("a backfill that resumes before rows with a NULL in their key leaves each in the mirror once #faults", function()
    local rig = mirror.new("sqlite", "sqlite", { sink = { batch_size = 5 }, source = { backfill_rate = 100 }, sql = [[
        CREATE TABLE t (k TEXT PRIMARY KEY, v INT); INSERT INTO t SELECT NULL, value FROM generate_series(1, 100)]] })
    rig.app:start_host({ fault = "subscription_before_checkpoint:kill:4" }):wait()
    local copied = rig.replica:value("SELECT count(*) FROM t")
    assert.is_true(copied > 0 and copied < 100)
    rig:start():await("SELECT * FROM t ORDER BY v")
end)
