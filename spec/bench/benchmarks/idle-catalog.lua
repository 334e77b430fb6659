local files = require("spec.support.files")
local fixture = require("spec.postgres.fixture")
local postgres = require("spec.support.postgres")
local wait = require("spec.support.wait")

local LONG = 600

local function create_tables(db, count)
    db:sql(fixture.MARK .. ([[CREATE SCHEMA other; CREATE TABLE other.noise (n int);
        DO $$ BEGIN FOR i IN 1..%d LOOP
            EXECUTE format('CREATE TABLE t%%s (id int PRIMARY KEY, a int, b int, c bigint, d text, e text, '
                || 'f numeric, g timestamptz)', i);
            IF i %% 200 = 0 THEN COMMIT; END IF;
        END LOOP; END $$; ANALYZE]]):format(count), LONG)
end

-- The seconds of CPU that the source's backends have used.
local function server_cpu(db)
    local total = 0
    for pid in db:sql("SELECT pid FROM pg_stat_activity WHERE application_name LIKE 'moontail%'"):gmatch("%d+") do
        total = total + tonumber(files.read("/proc/" .. pid .. "/schedstat"):match("%d+")) / 1e9
    end
    return total
end

local function percent_of_core(db, seconds, meanwhile)
    local cpu, began = server_cpu(db), wait.now()
    while wait.now() < began + seconds do
        meanwhile()
        wait.sleep(0.25)
    end
    return (server_cpu(db) - cpu) / (wait.now() - began) * 100
end

local function timed(work)
    local began = wait.now()
    work()
    return wait.now() - began
end

local function watch(count, seconds)
    local db = postgres.start():database()
    create_tables(db, count)
    local pg = fixture.new(db, { tables = { "public.*" } })
    local first_start = timed(function() pg:start() end)
    pg:stop()
    local startup = timed(function() pg:start() end)
    local events, writer = pg:tail({ "--ops", "schema" }), db:session()
    -- The first looks after a start read the whole catalog, and an event shows that they are over.
    db:sql("ALTER TABLE mark ADD a int")
    events:wait_lines(1)
    local idle = percent_of_core(db, seconds, function() end)
    local busy = percent_of_core(db, seconds, function() writer:sql("INSERT INTO other.noise VALUES (1)") end)
    local delay = timed(function()
        db:sql("ALTER TABLE mark ADD b int")
        events:wait_lines(2)
    end)
    return { first_start = first_start, startup = startup * 1000, idle = idle, busy = busy, delay = delay }
end

return {
    about = "Watching the catalog of 10,000 tables",
    run = function(bench)
        local count, seconds = bench:size(10000, 40), bench:size(30, 10)
        local results = bench:race(count .. " tables", {
            { "moontail", function() return watch(count, seconds) end },
            { "a quarter as many", function() return watch(count // 4, 1) end },
        })
        local full, quarter = results.moontail, results["a quarter as many"]
        bench:at_most("Server CPU while nothing commits, % of a core", full.idle, 1)
        bench:at_most("Server CPU while other tables are written, % of a core", full.busy, 1)
        bench:at_most("From a migration to its event, s", full.delay, 5)
        bench:at_most("First start, against a quarter as many tables", full.first_start / quarter.first_start, 5)
        bench:at_most("Later start, against a quarter as many tables", full.startup / quarter.startup, 5)
    end,
}
