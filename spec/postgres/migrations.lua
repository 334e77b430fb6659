-- What the specs of migrations share.
local assert = require("luassert")
local fixture = require("spec.postgres.fixture")
local it = require("busted").it
local postgres = require("spec.support.postgres")

local migrations = {}

function migrations.capture(schema, settings)
    local db = postgres.database()
    db:sql(fixture.MARK .. schema)
    local pg = fixture.new(db, { tables = { "public.*" }, status_interval = "20ms" })
    pg:configure(settings)
    return pg:start(), db
end

-- Each step is some SQL, and then the events that must follow it.
function migrations.follows(name, schema, steps, settings)
    for _, is_down in ipairs({ false, true }) do
        it(name .. (is_down and ", while the host is down" or ""), function()
            local pg, db = migrations.capture(schema, settings)
            for _, step in ipairs(steps) do
                if is_down then pg:stop() end
                db:sql(step[1]:find("^VACUUM") and step[1] or "BEGIN;" .. step[1] .. ";COMMIT")
                if is_down then pg:start() end
                local events = pg:events()
                assert.same({ table.unpack(step, 2) }, fixture.summary(events), step[1])
                if step.check then step.check(table.unpack(events)) end
            end
        end)
    end
end

function migrations.ids(definition)
    local found = {}
    for _, column in ipairs(definition.columns) do
        found[column.name] = column.id
    end
    return found
end

migrations.PLAIN = [[CREATE TABLE t (id int PRIMARY KEY, v int, note varchar(5), at timestamp);
    INSERT INTO t VALUES (1, 1, 'A', now())]]
migrations.PARTITIONED = [[CREATE TABLE t (id int PRIMARY KEY, v int) PARTITION BY RANGE (id);
    CREATE TABLE low PARTITION OF t FOR VALUES FROM (MINVALUE) TO (10);
    CREATE TABLE high PARTITION OF t FOR VALUES FROM (10) TO (20);
    CREATE TABLE top (LIKE t INCLUDING ALL); INSERT INTO top VALUES (21); INSERT INTO t VALUES (1), (11)]]

return migrations
