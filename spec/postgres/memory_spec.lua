local fixture = require("spec.postgres.fixture")
local postgres = require("spec.support.postgres")
local wait = require("spec.support.wait")

local LIMIT, LONG = 64 << 20, 1800

-- Checks that the ids are 1 to arg[2], and stays, so that its memory can be read.
local READER = [[
    local changes = require("cdc").stream("app:pg", load("return " .. arg[1])()):channel()
    require("logger"):info("attached")
    for id = 1, tonumber(arg[2]) do
        local change = changes:receive()
        assert(change.after and change.after.id == id, change.error or id)
    end
    require("logger"):info("complete")
    require("time").sleep("1h")]]

local function stays_flat(rows, streaming)
    local db = postgres.database()
    db:sql("CREATE TABLE t (id int, pad text); ALTER TABLE t REPLICA IDENTITY FULL")
    db:sql(("ALTER DATABASE %s SET logical_decoding_work_mem = '4MB'"):format(db.name))
    local pg = fixture.new(db, { streaming = streaming }):start()
    db:sql("INSERT INTO t VALUES (0); DELETE FROM t")
    local after = ("{ after = %q }"):format(pg:journal(2)[2].cursor)
    local pad = math.max(32, 100000000 // rows) -- together, well over the limit
    db:sql(("INSERT INTO t SELECT i, rpad(md5(i::text), %d) FROM generate_series(1, %d) i"):format(pad, rows), LONG)

    -- The first host dies in the middle of the transaction.
    wait.eventually(function()
        local status = pg:status()
        return status.journal_bytes > rows * 4 or status.events > 2
    end, "part of the transaction", LONG)
    pg.host:kill()

    local readings = { { "transaction", after }, { "replay", after }, { "snapshot", "{ snapshot = true }" } }
    for _, reading in ipairs(readings) do
        local reader = pg.app:start_exec(READER, { args = { reading[2], tostring(rows) } })
        local peak = reader:wait_for("complete", 1, LONG):peak_memory()
        print(("%s of %d rows: %.1f MB"):format(reading[1], rows, peak / 1e6))
        assert(peak < LIMIT, reading[1] .. " took too much memory")
        reader:stop()
    end
end

describe("memory stays flat through one transaction, a consumer that is far behind, and a snapshot", function()
    for _, streaming in ipairs({ false, true }) do
        it(("of 300,000 rows with streaming: %s #release"):format(streaming), function()
            stays_flat(300000, streaming)
        end)

        it(("of 5M rows with streaming: %s #soak #release"):format(streaming), function()
            stays_flat(5000000, streaming)
        end)
    end
end)
