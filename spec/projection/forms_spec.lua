local fixture = require("spec.projection.fixture")
local project = require("spec.support.project")
local wait = require("spec.support.wait")

local POINTS = "SELECT * FROM mat_points ORDER BY 1"

for _, engine in ipairs(fixture.engines) do
    describe("a projection on " .. engine, function()
        it("fills itself, then follows inserts, moves and deletes, in both forms", function()
            local rig = fixture.new(engine, { projections = { points = fixture.points(), s = fixture.scripted({}) } })
            local function expect(rows)
                rig:await(POINTS, rows)
                rig:await("SELECT * FROM mat_scripted ORDER BY 1", rows)
            end
            rig.db:sql("INSERT INTO ledger VALUES (1, 1, 10), (2, 1, 5), (3, 2, 7), (4, NULL, 1)")
            rig:start()
            expect("1|15\n2|7")
            rig.db:sql("INSERT INTO ledger VALUES (5, 3, 1); UPDATE ledger SET user_id = 2 WHERE id = 2")
            expect("1|10\n2|12\n3|1")
            rig.db:sql("DELETE FROM ledger WHERE id = 1; UPDATE ledger SET user_id = NULL WHERE id = 5")
            expect("2|12")
            assert.equal(0, rig:entry("points").failed)
            assert.equal("app:s matches its source rows: 1 targets\n", rig:command("verify", "s"):succeed().stdout)
        end)

        it("routes through a join, to a key of two columns", function()
            local rig = fixture.new(engine, {
                sql = [[CREATE TABLE orders (id int PRIMARY KEY, customer text, "Year" int);
                        CREATE TABLE items (id int PRIMARY KEY, order_id int, price int);
                        INSERT INTO orders VALUES (1, 'it''s', 2024), (2, 'b', 2024);
                        INSERT INTO items VALUES (1, 1, 5);]],
                tables = { "public.orders", "public.items" },
                projections = {
                    points = {
                        tables = {
                            orders = { "customer", "Year" },
                            items = { column = "order_id", via = 'SELECT customer, "Year" FROM orders WHERE id = $1' },
                        },
                        key = { "customer", "Year" },
                        query = [[SELECT customer, sum(price) AS spent, '$1;' AS mark -- $3
                                  FROM orders JOIN items ON order_id = orders.id
                                  WHERE "Year" = $2 AND customer = $1 GROUP BY customer;]],
                    },
                },
            }):start()
            rig:await(POINTS, "it's|2024|5|$1;")
            rig.db:sql("INSERT INTO items VALUES (2, 2, 7)")
            rig:await(POINTS, "b|2024|7|$1;\nit's|2024|5|$1;")
            rig.db:sql("UPDATE items SET order_id = 2 WHERE id = 1")
            rig:await(POINTS, "b|2024|12|$1;")
        end)

        it("reads a source that captures a whole schema", function()
            local all = engine == "postgres" and "public.*" or "main.*"
            local rig = fixture.new(engine, { source = { tables = { all } } })
            rig:start_filled().db:sql("INSERT INTO ledger VALUES (1, 1, 10)")
            rig:await(POINTS, "1|10")
            rig:await_healthy()
        end)

        it("keeps keys that are bytes", function()
            local kind, key = "blob", "x'00ff'"
            if engine == "postgres" then
                kind, key = "bytea", "'\\x00ff'"
            end
            local rig = fixture.new(engine, {
                sql = ("CREATE TABLE ledger (id int PRIMARY KEY, user_id %s, amount int);"):format(kind)
                    .. ("INSERT INTO ledger VALUES (1, %s, 2);"):format(key),
            }):start_filled()
            rig.db:sql(("INSERT INTO ledger VALUES (2, %s, 3)"):format(key))
            rig:await("SELECT total FROM mat_points WHERE user_id = " .. key, "5")
            rig:command("verify"):succeed()
        end)

        it("refills when its query changes, its table is dropped or its checkpoint is lost", function()
            local rig = fixture.new(engine, {})
            rig.db:sql("INSERT INTO ledger VALUES (1, 1, 10), (2, 1, 5)")
            rig:start():await(POINTS, "1|15")
            local query = "SELECT max(amount) AS most, count(*) AS n FROM ledger WHERE user_id = $1 GROUP BY user_id"
            rig:configure({ points = fixture.points({ query = query }) }).app:run({ "reload" }):succeed()
            rig:await(POINTS, "1|10|2")

            rig.db:sql("DROP TABLE mat_points; INSERT INTO ledger VALUES (3, 2, 1)")
            rig:await(POINTS, "1|10|2\n2|1|1")

            rig.host:stop():succeed()
            rig.db:sql("UPDATE mat_points SET n = 0")
            rig.app:sqlite(".moontail/state.db"):sql("DELETE FROM subscriptions")
            rig:start():await(POINTS, "1|10|2\n2|1|1")
        end)

        it("takes its targets from all_targets when it fills", function()
            local more = "all_targets = function(db) return { db:query('SELECT 2 AS id')[1].id } end"
            local rig = fixture.new(engine, { projections = { s = fixture.scripted({ more = more }) } })
            rig.db:sql("INSERT INTO ledger VALUES (1, 1, 10), (2, 2, 5)")
            rig:start():await("SELECT * FROM mat_scripted", "2|5")
        end)

        it("says what is wrong with its query", function()
            local rig = fixture.new(engine, {
                projections = {
                    typo = fixture.points({ query = "SELECT sum(amont) FROM ledger WHERE user_id = $1" }),
                    constant = fixture.points({ query = "SELECT sum(amount) FROM ledger" }),
                    many = fixture.points({ query = "SELECT amount FROM ledger WHERE user_id = $1" }),
                },
            })
            rig.db:sql("INSERT INTO ledger VALUES (1, 1, 10), (2, 1, 5), (3, 2, 7)")
            rig:start():await("SELECT * FROM mat_many", "2|7")
            wait.passes(function()
                assert.matches("amont", rig:entry("typo").error)
                assert.matches("must use $1", rig:entry("constant").error, 1, true)
                assert.equal("the query gave more than one row", rig:entry("many").failures[1].error)
            end)
        end)
    end)
end

describe("a projection's keys", function()
    it("are one target when SQLite's collation calls them equal", function()
        local rig = fixture.new("sqlite", {
            sql = [[CREATE TABLE ledger (id int PRIMARY KEY, user_id text COLLATE NOCASE, amount int);
                    INSERT INTO ledger VALUES (1, 'Ann', 1);]],
        }):start_filled()
        rig.db:sql("INSERT INTO ledger VALUES (2, 'ann', 2)")
        rig:await(POINTS, "Ann|3")
    end)

    it("are one target when they are equal in the type that the query takes", function()
        local query = "SELECT 6 / sum(amount) AS total FROM ledger WHERE at::date = $1 GROUP BY at::date"
        local rig = fixture.new("postgres", {
            sql = "CREATE TABLE ledger (id int PRIMARY KEY, at timestamp, amount int)",
            projections = { points = { tables = { ledger = "at" }, key = "day", query = query } },
        }):start_filled()
        rig.db:sql([[INSERT INTO ledger VALUES (1, '2024-01-01 01:00', 1), (2, '2024-01-01 02:00', 2),
                                               (3, '2024-01-02 01:00', 0), (4, '2024-01-02 02:00', 0)]])
        rig:await(POINTS, "2024-01-01|2")
        rig:await("SELECT item FROM moontail_projection_failures", '{day="2024-01-02"}')
    end)
end)

describe("a projection over a column that is converted", function()
    it("is made again, though no row was sent", function()
        local rig = fixture.new("postgres", { source = { status_interval = "50ms" } })
        rig.db:sql("INSERT INTO ledger VALUES (1, 1, 150)")
        rig:start_filled().db:sql("ALTER TABLE ledger ALTER amount TYPE numeric(9,2) USING amount / 100.0")
        rig.db:sql("INSERT INTO ledger VALUES (2, 2, 0.25)")
        rig:await(POINTS, "1|1.50\n2|0.25")
    end)
end)

describe("a projection at a gap", function()
    it("rebuilds unaided", function()
        local rig = fixture.new("postgres", {}):start_filled()
        rig.host:stop():succeed()
        rig.db:sql("INSERT INTO ledger VALUES (1, 1, 10)")
        wait.passes(function()
            rig.db:sql(("SELECT pg_drop_replication_slot('%s')"):format(rig.db.name))
        end)
        rig:start()
        rig.app:run({ "source", "reset", "app:changes", "--yes" }):succeed()
        rig:await(POINTS, "1|10")
        rig:await_healthy()
        rig.db:sql("INSERT INTO ledger VALUES (2, 1, 1)")
        rig:await(POINTS, "1|11")
    end)
end)

describe("a projection on a SQLite file that scripts write", function()
    it("shares the one connection with them and with capture, which sees its output too", function()
        local rig = fixture.new("sqlite", {
            source = { capture = "hook" },
            entries = {
                project.policy("all", "allow", "*", "*"),
                { name = "writer", kind = "process.lua", source = "writer.lua", security = { policies = "app:all" } },
            },
        })
        rig.app:write("writer.lua", [[
            local db = assert(require("sql").get("app:db"))
            for id = 1, 200 do
                assert(db:execute("INSERT INTO ledger VALUES (?, ?, 1)", { id, id % 2 }))
            end
        ]])
        rig.source.tables = nil
        rig:configure({ points = fixture.points(), s = fixture.scripted({}) }):start()
        rig:await(POINTS, "0|100\n1|100")
        rig:await("SELECT * FROM mat_scripted ORDER BY 1", "0|100\n1|100")
        for _, name in ipairs(rig.names) do
            rig:command("rebuild", name):succeed()
            rig:command("verify", name):succeed()
        end
        assert.not_matches("warn", rig.host.stderr)
    end)
end)
