-- A copy under `tables` stays equal to what the rules pick of its source.
local json = require("spec.support.json")
local mirror = require("spec.sql.mirror")
local random = require("spec.support.random")
local wait = require("spec.support.wait")

local TABLE = "CREATE TABLE t (id int PRIMARY KEY, plan text, secret text, body text);"
local TOASTED = TABLE .. "ALTER TABLE t ALTER body SET STORAGE EXTERNAL, ALTER plan SET STORAGE EXTERNAL;"
local ROWS = "INSERT INTO t VALUES (1, 'pro', 's', 'a'), (2, 'free', 's', 'b'), (3, NULL, 's', 'c');"
local PRO = 'row.plan == "pro"'

local function start(rule, sql, from)
    return mirror.new(from or "postgres", "sqlite", { sql = sql or TABLE .. ROWS, tables = { "public.*" },
        source = from == "sqlite" and { tables = { "t" } } or nil, sink = { tables = { t = rule } } }):start_live()
end

local function await(rig, copy, source)
    rig:await(copy .. " ORDER BY 1", rig.source:sql(source .. " ORDER BY 1"))
    return rig
end

local function await_error(rig, text)
    wait.passes(function()
        assert.matches(text, tostring(rig.app:subscription("ext:mirror").error), 1, true)
    end)
end

local function edit(rig, tables)
    rig.entries[4].tables = tables
    rig.app:manifest(rig.entries)
    rig.app:run({ "reload" }):succeed()
end

describe("a mirror under tables", function()
    for _, engine in ipairs({ "postgres", "sqlite" }) do
        it("has the picked columns and rows under the new name, and verifies, from " .. engine, function()
            local rig = start({ exclude = { "secret" }, where = PRO, as = "members" }, nil, engine)
            local picked = "SELECT id, plan, body FROM t WHERE plan = 'pro'"
            await(rig, "SELECT * FROM members", picked)
            rig.source:sql([[UPDATE t SET plan = 'free' WHERE id = 1; UPDATE t SET plan = 'pro' WHERE id > 1;
                UPDATE t SET id = 4 WHERE id = 3; INSERT INTO t VALUES (5, 'free', 's', 'e')]])
            await(rig, "SELECT * FROM members", picked):await_idle()
            rig.app:run({ "verify", "mirror" }):succeed()
            rig.replica:sql("INSERT INTO members VALUES (5, 'free', 'e'); DELETE FROM members WHERE id = 2")
            assert.equal(1, rig.app:run({ "verify", "mirror" }).code)
            rig.app:run({ "verify", "mirror", "--repair" })
            await(rig, "SELECT * FROM members", picked)
            rig.replica:sql("INSERT INTO members VALUES (5, 'free', 'e')")
            await(rig:backfill(), "SELECT * FROM members", picked)
        end)
    end

    it("stays equal under random writes to large values, with a backlog and a kill", function()
        local rig = start({ columns = { "id", "body" }, where = 'row.plan:sub(1, 1) == "p"' }, TOASTED)
        local rng = random.new()
        for round = 1, 4 do
            local statements = {}
            for i = 1, 150 do
                local id, plan = rng:int(1, 12), ("repeat('%s', %d)"):format(rng:pick({ "p", "f" }),
                    rng:pick({ 1, 3000 }))
                local body = ("repeat('%d', 3000)"):format(round * 1000 + i)
                statements[i] = rng:pick({
                    ("INSERT INTO t VALUES (%d, %s, 's', %s) ON CONFLICT DO NOTHING"):format(id, plan, body),
                    ("INSERT INTO t VALUES (%d, NULL, 's', %s) ON CONFLICT DO NOTHING"):format(id, body),
                    ("UPDATE t SET plan = %s WHERE id = %d"):format(plan, id),
                    ("UPDATE t SET body = %s WHERE id = %d"):format(body, id),
                    ("UPDATE t SET secret = '%d' WHERE id = %d"):format(i, id),
                    ("UPDATE t SET id = (SELECT min(n) FROM generate_series(1, 13) n WHERE n NOT IN (SELECT id FROM t))"
                        .. " WHERE id = %d"):format(id),
                    i % 3 == 0 and ("DELETE FROM t WHERE id = %d"):format(id) or "SELECT 1",
                    i == 20 and "TRUNCATE t" or "SELECT 1",
                })
            end
            if round == 3 then
                rig.host:kill()
            end
            rig.source:sql(table.concat(statements, ";\n"))
            if round == 3 then
                rig:start()
            end
            await(rig, "SELECT * FROM t", "SELECT id, body FROM t WHERE plan LIKE 'p%'")
        end
    end)

    it("filters a table without a key", function()
        local rig = start({ columns = { "a" }, where = "row.b > 1" }, [[CREATE TABLE t (a int, b int);
            ALTER TABLE t REPLICA IDENTITY FULL; INSERT INTO t VALUES (1, 1), (1, 2), (1, 3), (2, 2)]])
        rig.source:sql("UPDATE t SET b = 0 WHERE b = 3; DELETE FROM t WHERE b = 1; UPDATE t SET a = 7 WHERE a = 2")
        await(rig, "SELECT * FROM t", "SELECT a FROM t WHERE b > 1")
    end)

    it("keeps a column out and a filter on after renames, also across a restart", function()
        local rig = start({ exclude = { "secret" }, where = PRO })
        rig.source:sql("ALTER TABLE t RENAME secret TO token; INSERT INTO t VALUES (4, 'pro', 's', 'd')")
        await(rig, "SELECT * FROM t", "SELECT id, plan, body FROM t WHERE plan = 'pro'")
        rig.host:stop():succeed()
        rig.source:sql([[ALTER TABLE t RENAME plan TO tier; ALTER TABLE t RENAME TO u;
            INSERT INTO u VALUES (5, 'pro', 's', 'e'), (6, 'free', 's', 'f')]])
        await(rig:start(), "SELECT * FROM u", "SELECT id, tier, body FROM u WHERE tier = 'pro'")
        rig.source:sql("ALTER TABLE u DROP token; INSERT INTO u VALUES (7, 'pro', 'g')")
        await(rig, "SELECT * FROM u", "SELECT * FROM u WHERE tier = 'pro'")
    end)

    it("keeps a column out through SQLite's way of rebuilding a table, and its rename", function()
        local rig = mirror.new("sqlite", "sqlite", { sql = TABLE .. ROWS, tables = false,
            sink = { tables = { t = { exclude = { "secret" } } } } }):start_live()
        rig.source:sql(TABLE:gsub(" t ", " new_t ") .. "INSERT INTO new_t SELECT * FROM t")
        await(rig, "SELECT * FROM new_t", "SELECT id, plan, body FROM t")
        rig.source:sql("DROP TABLE t; ALTER TABLE new_t RENAME TO t; DELETE FROM t WHERE id = 1")
        await(rig, "SELECT * FROM t", "SELECT id, plan, body FROM t")
        rig.source:sql("ALTER TABLE t RENAME TO u")
        await(rig, "SELECT * FROM u", "SELECT id, plan, body FROM u")
    end)

    it("holds the same back from a migration's copy of the table, and not from other tables", function()
        local rig = start({ exclude = { "secret" }, where = PRO }, TABLE .. ROWS .. TABLE:gsub(" t ", " t_was "))
        rig.source:sql([[CREATE TABLE t_new (LIKE t INCLUDING ALL, added int); INSERT INTO t_new SELECT * FROM t;
            CREATE TABLE backup (LIKE t INCLUDING ALL); INSERT INTO backup TABLE t;
            INSERT INTO t_was VALUES (4, 'free', 's', 'd');
            CREATE TABLE tokens (id int PRIMARY KEY, secret text); INSERT INTO tokens VALUES (1, 'own')]])
        await(rig, "SELECT * FROM t_new", "SELECT id, plan, body, added FROM t_new WHERE plan = 'pro'")
        await(rig, "SELECT * FROM backup", "SELECT id, plan, body FROM backup WHERE plan = 'pro'")
        await(rig, "SELECT * FROM t_was", "SELECT * FROM t_was")
        await(rig, "SELECT * FROM tokens", "SELECT * FROM tokens")
        rig.host:wait_for("public.t_new looks like a copy of t"):stop():succeed()
        rig.source:sql("DROP TABLE t; ALTER TABLE t_new RENAME TO t; INSERT INTO t VALUES (5, 'pro', 's', 'e', 1)")
        await(rig:start(), "SELECT * FROM t", "SELECT id, plan, body, added FROM t WHERE plan = 'pro'")
        edit(rig, { t = { exclude = { "secret" }, where = PRO }, backup = json.decode("{}") })
        await(rig, "SELECT id, secret FROM backup", "SELECT id, secret FROM backup")
    end)

    for name, rule in pairs({ exclude = { exclude = { "secret" } }, columns = { columns = { "id", "plan" } } }) do
        it("holds the same back from an extract of the table, under " .. name, function()
            local rig = start(rule, TABLE:gsub("body text", "%0, more text") .. ROWS)
            rig.source:sql("CREATE TABLE t_bak AS SELECT id, secret FROM t; ALTER TABLE t_bak ADD PRIMARY KEY (id)")
            await(rig, "SELECT * FROM t_bak", "SELECT id FROM t_bak")
        end)
    end

    it("removes the rows that a migration takes out of the filter", function()
        local rig = start({ where = PRO })
        rig.source:sql("ALTER TABLE t ALTER plan TYPE varchar USING CASE id WHEN 2 THEN 'pro' END")
        await(rig, "SELECT * FROM t", "SELECT * FROM t WHERE id = 2")
    end)

    it("gets the large values that a fetch missed because of a rename", function()
        local rig = start({ where = PRO }, TOASTED .. "INSERT INTO t VALUES (1, 'free', 's', repeat('x', 3000))")
        rig.host:stop():succeed()
        rig.source:sql("UPDATE t SET plan = 'pro'; ALTER TABLE t RENAME body TO page")
        await(rig:start(), "SELECT * FROM t", "SELECT * FROM t")
    end)

    it("stops at a dropped column that the filter reads, until the filter is corrected", function()
        local rig = start({ where = PRO })
        rig.source:sql("ALTER TABLE t DROP plan; INSERT INTO t VALUES (4, 's', 'd')")
        await_error(rig, "`where` names the column plan, which public.t does not have")
        assert.equal("1", rig.replica:sql("SELECT id FROM t"):match("%S.-%f[%s%z]"))
        edit(rig, { t = { where = "row.id > 1" } })
        await(rig, "SELECT * FROM t", "SELECT * FROM t WHERE id > 1")
        assert.equal(json.null, rig.app:subscription("ext:mirror").error)
    end)

    it("stops before a new table takes a name that `as` has given", function()
        local rig = start({ as = "members" })
        rig.source:sql("CREATE TABLE members (id int PRIMARY KEY); INSERT INTO members VALUES (9)")
        await_error(rig, "would be delivered as public.members")
        await(rig, "SELECT * FROM members", "SELECT * FROM t")
    end)

    it("gives up its dead letters for a backfill when the rules are edited", function()
        local rig = start({ where = PRO })
        rig.entries[4].dead_letter = true
        edit(rig, { t = { where = PRO } })
        await(rig, "SELECT * FROM t", "SELECT * FROM t WHERE id = 1")
        rig.replica:sql("CREATE UNIQUE INDEX one_body ON t (body)")
        rig.source:sql("INSERT INTO t VALUES (4, 'pro', 's', 'a'); INSERT INTO t VALUES (5, 'pro', 's', 'e')")
        wait.eventually(function() return rig.app:subscription("ext:mirror").dead_letters == 1 end)
        rig.replica:sql("DROP INDEX one_body")
        edit(rig, { t = { where = PRO, exclude = { "secret" } } })
        await(rig, "SELECT * FROM t", "SELECT id, plan, body FROM t WHERE plan = 'pro'")
        assert.equal(0, rig.app:subscription("ext:mirror").dead_letters)
    end)

    it("follows edits of the rules", function()
        local rig = start({ where = PRO })
        edit(rig, { t = { where = 'row.plan ~= "pro"', exclude = { "secret" }, as = "others" } })
        await(rig, "SELECT * FROM others", "SELECT id, plan, body FROM t WHERE id > 1")
        assert.not_matches("%f[%w]t|", mirror.contents(rig.replica))
        edit(rig, nil)
        rig:await_equal()
    end)
end)
