local files = require("spec.support.files")
local fixture = require("spec.postgres.fixture")
local postgres = require("spec.support.postgres")

local COMMITS = 50

local function add_tables(db, first, last)
    db:sql(([[DO $$ BEGIN FOR i IN %d..%d LOOP
        EXECUTE format('CREATE TABLE t%%s (id int PRIMARY KEY, a int, b bigint, c numeric(9), d timestamptz)', i);
        IF i %% 200 = 0 THEN COMMIT; END IF;
    END LOOP; END $$; ANALYZE]]):format(first, last), 600)
end

local function counter(host, file, pattern)
    return tonumber(files.read(("/proc/%d/%s"):format(host.pid, file)):match(pattern))
end

-- The host's CPU until it has started and stored a change, and the bytes that it writes for each later one.
local function start_and_commit(db, count)
    local names = {}
    for index = 1, count do
        names[index] = "public.t" .. index
    end
    local pg = fixture.new(db, { tables = names }):start()
    pg:catch_up()
    local first_cpu = pg.host:cpu_time()
    pg:stop()
    pg:start():catch_up()
    local figures = { first_cpu = first_cpu, cpu = pg.host:cpu_time(), memory = pg.host:peak_memory() }
    local before = counter(pg.host, "io", "\nwrite_bytes: (%d+)")
    db:sql(("INSERT INTO t1 SELECT count(*) FROM t1; SELECT pg_sleep(0.01);"):rep(COMMITS))
    pg:catch_up()
    figures.written = (counter(pg.host, "io", "\nwrite_bytes: (%d+)") - before) / COMMITS
    pg:stop()
    pg.app:run({ "source", "drop", "app:pg", "--yes" }):succeed()
    return figures
end

return {
    about = "Starting, and storing a one-row commit, with 100 to 10,000 tables listed by name",
    run = function(bench)
        local db, results, made = postgres.start():database(), {}, 0
        for index, full in ipairs({ 100, 1000, 10000 }) do
            local count = bench:size(full)
            add_tables(db, made + 1, count)
            made = count
            results[index] = bench:race(count .. " tables",
                { { "moontail", function() return start_and_commit(db, count) end } }).moontail
        end
        local few, some, many = table.unpack(results)
        bench:at_most("A first start's CPU ÷ that with a tenth of the tables", many.first_cpu / some.first_cpu, 12)
        bench:at_most("The same for a later start", many.cpu / some.cpu, 12)
        bench:at_most("Bytes written for a commit ÷ those with a hundredth of the tables",
            many.written / few.written, 1.2)
        bench:note("Those bytes, KB", many.written / 1000)
    end,
}
