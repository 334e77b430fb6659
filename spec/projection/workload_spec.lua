local fixture = require("spec.projection.fixture")
local random = require("spec.support.random")
local wait = require("spec.support.wait")

local SCHEMA = fixture.ledger .. [[
    CREATE TABLE orders (id int PRIMARY KEY, customer int);
    CREATE TABLE items (id int PRIMARY KEY, order_id int, price int);
]]

local SUMS = "SELECT user_id, sum(amount) FROM ledger WHERE user_id IS NOT NULL GROUP BY 1 ORDER BY 1"
local FROM_SCRATCH = {
    mat_points = SUMS,
    mat_scripted = SUMS,
    mat_spent = [[SELECT customer, sum(price), count(*) FROM orders JOIN items ON order_id = orders.id
                  WHERE customer IS NOT NULL GROUP BY 1 ORDER BY 1]],
}

local spent = {
    tables = {
        orders = "customer",
        items = { column = "order_id", via = "SELECT customer FROM orders WHERE id = $1" },
    },
    key = "customer",
    query = [[SELECT sum(price) AS spent, count(*) AS items FROM orders JOIN items ON order_id = orders.id
              WHERE customer = $1 GROUP BY customer]],
}

local function random_statement(rng, engine)
    local name, column, more = table.unpack(rng:pick({
        { "ledger", "user_id", ", " .. rng:int(1, 99) },
        { "orders", "customer", "" },
        { "items", "order_id", ", " .. rng:int(1, 99) },
    }))
    local id, target, dice = rng:int(1, 40), rng:chance(0.05) and "NULL" or rng:int(1, 25), rng:int(1, 200)
    if dice == 1 then
        return (engine == "postgres" and "TRUNCATE " or "DELETE FROM ") .. name
    elseif dice < 110 then
        return ("INSERT INTO %s VALUES (%d, %s%s) ON CONFLICT DO NOTHING"):format(name, id, target, more)
    elseif dice < 170 then
        return ("UPDATE %s SET %s = %s WHERE id BETWEEN %d AND %d"):format(name, column, target, id, id + 1)
    end
    return ("DELETE FROM %s WHERE id = %d"):format(name, id)
end

for _, engine in ipairs(fixture.engines) do
    describe("projections on " .. engine, function()
        it("equal their queries after a random workload, kills and a full replay", function()
            local rng = random.new()
            local rig = fixture.new(engine, {
                sql = SCHEMA,
                tables = { "public.ledger", "public.orders", "public.items" },
                projections = { points = fixture.points(), scripted = fixture.scripted({}), spent = spent },
            }):start()
            local writer = rig.db:session()
            local function settle()
                writer:wait()
                for output, query in pairs(FROM_SCRATCH) do
                    rig:await("SELECT * FROM " .. output .. " ORDER BY 1", rig.db:sql(query))
                end
            end
            local function write()
                for _ = 1, 10 do
                    local statements = { engine == "sqlite" and "BEGIN IMMEDIATE" or "BEGIN" }
                    for i = 2, rng:int(2, 9) do
                        statements[i] = random_statement(rng, engine)
                    end
                    writer:send(table.concat(statements, ";\n") .. (rng:chance(0.1) and "; ROLLBACK;" or "; COMMIT;"))
                end
            end

            for round = 1, 20 do
                write()
                wait.sleep(rng:float() * 0.05)
                rig.host = rig.host:restart()
                if round % 5 == 0 then
                    settle()
                end
            end
            for _, name in ipairs(rig.names) do
                wait.eventually(function() return rig:entry(name).state == "running" end, name .. " to run")
                local id = "projection:" .. name .. "-group"
                rig.app:run({ "subscription", "replay", id, "--since", "2000-01-01" }):succeed()
                write()
            end
            settle()
            for _, name in ipairs(rig.names) do
                rig:command("verify", name):succeed()
                assert.equal(0, rig:entry(name).failed)
            end
        end)
    end)
end

describe("a projection that is far behind", function()
    it("recomputes each target a few times, however many changes it missed", function()
        local rig = fixture.new("postgres", { projections = { s = fixture.scripted({ recompute = "print(user)" }) } })
        rig:start_filled().app:run({ "subscription", "pause", "projection:s-group" }):succeed()
        rig.db:sql("INSERT INTO ledger SELECT i, i % 3, 1 FROM generate_series(1, 60000) i")
        wait.eventually(function()
            return rig.app:subscription("projection:s-group").lag.events >= 60000
        end)
        rig.app:run({ "subscription", "resume", "projection:s-group" }):succeed()
        rig:await("SELECT sum(total) FROM mat_scripted", "60000")
        assert.equal(3, #rig.host:stop():lines())
    end)
end)
