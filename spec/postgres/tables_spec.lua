local fixture = require("spec.postgres.fixture")
local json = require("spec.support.json")
local postgres = require("spec.support.postgres")

local NULL, summary = json.null, fixture.summary
local BIG = ("x"):rep(10000)

describe("the rows of a Postgres table", function()
    local db
    before_each(function() db = postgres.database() end)

    local function capture(schema, settings)
        db:sql(schema)
        return fixture.new(db, settings):start()
    end

    local function images(changes)
        local list = {}
        for index, change in ipairs(changes) do
            list[index] = { before = change.before, after = change.after, unchanged = change.unchanged }
        end
        return list
    end

    local TOASTED = [[
        CREATE TABLE t (id int PRIMARY KEY, code int NOT NULL UNIQUE, note text, big text);
        ALTER TABLE t ALTER big SET STORAGE EXTERNAL;
        INSERT INTO t VALUES (1, 10, NULL, repeat('x', 10000));]]
    local CHANGES = "UPDATE t SET note = NULL; UPDATE t SET id = 2, code = 20; DELETE FROM t"

    for identity, old_key in pairs({ DEFAULT = "id", ["USING INDEX t_code_key"] = "code" }) do
        it(("have only the key as their old image under %s"):format(identity), function()
            local pg = capture(TOASTED .. "ALTER TABLE t REPLICA IDENTITY " .. identity)
            db:sql(CHANGES)
            local first, second = { id = 1, code = 10, note = NULL }, { id = 2, code = 20, note = NULL }
            local changes = pg:journal(3)
            assert.same({
                { after = first, unchanged = { "big" } },
                { before = { [old_key] = first[old_key] }, after = second, unchanged = { "big" } },
                { before = { [old_key] = second[old_key] } },
            }, images(changes))
            assert.same({ "id" }, changes[1].primary_key)
        end)
    end

    it("are whole under FULL", function()
        local pg = capture(TOASTED .. "ALTER TABLE t REPLICA IDENTITY FULL")
        db:sql(CHANGES)
        local first = { id = 1, code = 10, note = NULL, big = BIG }
        local second = { id = 2, code = 20, note = NULL, big = BIG }
        assert.same({ { before = first, after = first }, { before = first, after = second }, { before = second } },
            images(pg:journal(3)))
    end)

    it("get their unchanged columns from the table, for a sink that asks", function()
        db:sql([[CREATE TABLE t (id int, tag text[], n int, big text, PRIMARY KEY (tag, id));
            ALTER TABLE t ALTER big SET STORAGE EXTERNAL;
            INSERT INTO t VALUES (1, '{"a''b"}', 0, repeat('x', 10000))]])
        local pg = fixture.new(db, {}, { {
            name = "sink", kind = "cdc.sink", from = "app:pg", source = "sink.lua", unchanged = "fetch",
            capabilities = { "cdc:subscribe:*" },
        } })
        pg.app:write("sink.lua", "return { handler = function(events) print('got', #events[1].after.big) end }")
        pg:start()
        db:sql("UPDATE t SET n = 1")
        pg.host:wait_for("got\t10000")
    end)

    it("name their key in its own order, or else the identity's index", function()
        local pg = capture([[
            CREATE TABLE t (a int, b int, id int, PRIMARY KEY (b, a) INCLUDE (id));
            CREATE TABLE u (a int NOT NULL, id int NOT NULL, CONSTRAINT i UNIQUE (id, a));
            ALTER TABLE u REPLICA IDENTITY USING INDEX i;
            CREATE TABLE v (); ALTER TABLE v REPLICA IDENTITY FULL]], { tables = { "t", "u", "v" } })
        db:sql("INSERT INTO t VALUES (1, 2, 3); INSERT INTO u VALUES (1, 2); INSERT INTO v DEFAULT VALUES")
        local live, rows = pg:journal(3), pg:snapshot(3)
        for index, key in ipairs({ { "b", "a" }, { "id", "a" }, {} }) do
            assert.same(key, live[index].primary_key or {})
            for _, field in ipairs({ "primary_key", "columns", "after" }) do
                assert.same(assert(live[index].after) and live[index][field], rows[index][field])
            end
        end
    end)

    local PARTITIONED = [[
        CREATE TABLE t (id int PRIMARY KEY, note text) PARTITION BY RANGE (id);
        CREATE TABLE low PARTITION OF t FOR VALUES FROM (0) TO (10);
        CREATE TABLE high (note text, id int PRIMARY KEY);
        ALTER TABLE t ATTACH PARTITION high FOR VALUES FROM (10) TO (20);]]

    it("come under the root of their partitions, once each", function()
        local pg = capture(PARTITIONED, { status_interval = "50ms" })
        db:sql([[INSERT INTO t VALUES (1, 'a'), (2, 'b'); UPDATE t SET id = 11 WHERE id = 1;
            CREATE TABLE top PARTITION OF t FOR VALUES FROM (20) TO (30); INSERT INTO t VALUES (21)]])
        local changes = pg:journal(5)
        assert.same({ "insert 1", "insert 2", "delete 1", "insert 11", "insert 21" }, summary(changes))
        assert.same({ "public.t", { id = 11, note = "a" } }, { changes[4].relation, changes[4].after })
        assert.same({ "snapshot 2", "snapshot 11", "snapshot 21" }, summary(pg:snapshot(3)))
        assert.same({}, pg:status().warnings)
    end)

    it("get no false NULLs from partitions whose identity is narrower than the root's", function()
        local pg = capture(PARTITIONED .. "ALTER TABLE t REPLICA IDENTITY FULL;"
            .. "INSERT INTO t VALUES (1, 'a'), (2, NULL)")
        pg:stop()
        db:sql([[DELETE FROM t WHERE id = 1;
            ALTER TABLE low REPLICA IDENTITY FULL; ALTER TABLE high REPLICA IDENTITY FULL; DELETE FROM t]])
        assert.same({ { before = { id = 1 } }, { before = { id = 2, note = NULL } } }, images(pg:start():journal(2)))
    end)

    it("keep coming when the last partition of a partition is dropped", function()
        local pg = capture([[CREATE TABLE t (id int PRIMARY KEY) PARTITION BY RANGE (id);
            CREATE TABLE year PARTITION OF t DEFAULT PARTITION BY RANGE (id);
            CREATE TABLE may PARTITION OF year DEFAULT]], { status_interval = "50ms" })
        local events = pg:tail({ "--ops", "schema" })
        db:sql("INSERT INTO t VALUES (0); DROP TABLE may")
        assert.same({ "removed t" }, summary(events:wait_json(1)))
        db:sql("CREATE TABLE june PARTITION OF year DEFAULT; INSERT INTO t VALUES (1)")
        assert.same({ "insert 0", "insert 1" }, summary(pg:journal(2)))
        assert.same({}, pg:status().warnings)
    end)

    it("have a generated column both live and in a snapshot, or in neither", function()
        local pg = capture([[CREATE TABLE t (id int PRIMARY KEY, twice int GENERATED ALWAYS AS (id * 2) STORED);
            ALTER TABLE t REPLICA IDENTITY FULL]])
        db:sql("INSERT INTO t VALUES (1); UPDATE t SET id = 2")
        local expected = { id = 2, twice = db.server.version >= 18 and 4 or nil }
        assert.same(expected, pg:journal(2)[2].after)
        assert.same(expected, pg:snapshot(1)[1].after)
    end)

    it("obey the column list and row filter of a user's publication, which stays as it is", function()
        local list = db.server.version >= 15 and "(id, shown) WHERE (id % 2 = 0)" or ""
        local pg = capture(([[CREATE TABLE t (id int PRIMARY KEY, hidden text, shown text);
            CREATE TABLE u (id int PRIMARY KEY);
            CREATE PUBLICATION p FOR TABLE t %s, u]]):format(list), { publication = "p" })
        db:sql("INSERT INTO u VALUES (7); INSERT INTO t VALUES (2, 'h', 's'), (3, 'h', 's'), (4, 'h', 's')")
        local count = list == "" and 3 or 2
        for _, changes in ipairs({ pg:journal(count), pg:snapshot(count) }) do
            assert.same({ id = 2, shown = "s", hidden = list == "" and "h" or nil }, changes[1].after)
            assert.same({ count, 4 }, { #changes, changes[count].after.id })
        end
        assert.equal("p|t\np|u", db:sql("SELECT pubname, tablename FROM pg_publication_tables ORDER BY 2"))
    end)

    it("keep any legal name exactly", function()
        db:sql([[CREATE SCHEMA "My-App"; CREATE TABLE "My-App"."Order" (id int PRIMARY KEY, "a""b" text);
            CREATE TABLE "My-App"."order" (id int PRIMARY KEY);
            CREATE TABLE "it's; a.b\ ""é""" (id int PRIMARY KEY, "select" text);
            CREATE PUBLICATION "My'Pub, ""2""\" FOR ALL TABLES]])
        local tables = { '"My-App"."Order"', [[public.it's; a.b\ "é"]] }
        for slot, publication in pairs({ theirs = [[My'Pub, "2"\]], ours = false }) do
            local pg = fixture.new(db, { slot_name = slot, publication = publication, tables = tables }):start()
            db:sql([[INSERT INTO "My-App"."order" VALUES (9) ON CONFLICT DO NOTHING;
                INSERT INTO "My-App"."Order" VALUES (1, 'x') ON CONFLICT (id) DO UPDATE SET id = 1;
                INSERT INTO "it's; a.b\ ""é""" VALUES (2, 'y') ON CONFLICT (id) DO UPDATE SET id = 2]])
            for _, changes in ipairs({ pg:journal(2), pg:snapshot(2) }) do
                assert.same({ "My-App", "Order", { id = 1, ['a"b'] = "x" } },
                    { changes[1].schema, changes[1].table, changes[1].after })
                assert.same({ tables[2], { id = 2, select = "y" } }, { changes[2].relation, changes[2].after })
            end
        end
    end)

    it("have the columns of their own time", function()
        local pg = capture("CREATE TABLE t (id int PRIMARY KEY)")
        pg:stop()
        db:sql([[INSERT INTO t VALUES (1); ALTER TABLE t ADD a varchar(5); INSERT INTO t VALUES (2, 'x');
            ALTER TABLE t RENAME a TO b; ALTER TABLE t RENAME id TO k; INSERT INTO t VALUES (3, 'y')]])
        local changes = pg:start():journal(3)
        assert.same({ { after = { id = 1 } }, { after = { id = 2, a = "x" } }, { after = { k = 3, b = "y" } } },
            images(changes))
        assert.equal("character varying(5)", changes[2].columns[2].type)
        assert.same({ { "id" }, { "k" } }, { changes[2].primary_key, changes[3].primary_key })
    end)

    it("are never captured from a moontail_ table, or from a child by inheritance", function()
        db:sql([[CREATE TABLE t (id int PRIMARY KEY);
            CREATE TABLE moontail_own (id int PRIMARY KEY); CREATE PUBLICATION p FOR TABLE ONLY t, moontail_own]])
        local ours = fixture.new(db):start()
        local theirs = fixture.new(db, { slot_name = "theirs", publication = "p", tables = false }):start()
        db:sql([[CREATE TABLE child () INHERITS (t);
            INSERT INTO moontail_own VALUES (1); INSERT INTO child VALUES (2); UPDATE t SET id = 3;
            INSERT INTO t VALUES (4); TRUNCATE moontail_own]])
        for _, pg in ipairs({ ours, theirs }) do
            assert.same({ "insert 4" }, summary(pg:journal(1)))
            assert.same({ "snapshot 4" }, summary(pg:snapshot(1)))
        end
    end)
end)
