-- What every connector must do. A connector's spec calls one of these inside its `describe`:
--
--   conformance.copy(start)   for a destination that keeps each table's rows
--   conformance.log(start)    for one that keeps every event
--   conformance.rows(start)   the part of `copy` that does not depend on scripts/connectors/shared/copy.lua
--
-- A second argument lists the values of `concurrency` to try, by default 1 and 4.
-- start() gives an empty destination for one test:
--
--   .use  .config  .capability   for the sink's entry
--   :stop()  :resume()           begin and end an outage; what it has acknowledged must outlast that
--   :events()                    of a log: the changes that it holds, decoded, in any order
--   :rows(schema, table)         of a copy: its rows, decoded, without the connector's own fields; {} if it is missing
--   :empty([schema, table])      of a copy: removes everything, or a table's rows, as someone else might
--   .entries                     any other entries that the sink needs
--
-- The tables have only integers, text and booleans. Each connector's own spec covers the other types.
local Rig = require("spec.connectors.rig")
local files = require("spec.support.files")
local proxy = require("spec.support.proxy")
local random = require("spec.support.random")
local wait = require("spec.support.wait")

local busted = require("busted")
local assert, it = busted.assert, busted.it

local conformance = {}

-- `history` is the database's own record of what happened to `items`. It is in a schema that is not captured.
local TABLES = [[
    CREATE SEQUENCE stamps;
    CREATE TABLE items (id int PRIMARY KEY, stamp bigint DEFAULT nextval('stamps'), note text, body text);
    ALTER TABLE items ALTER body SET STORAGE EXTERNAL;
    CREATE TABLE pairs (a text, b text, done boolean, PRIMARY KEY (a, b));
    CREATE TABLE marks (n int, label text);
    ALTER TABLE marks REPLICA IDENTITY FULL;
    INSERT INTO items (id, body) SELECT i, repeat(md5(i::text), 100) FROM generate_series(1, 30) i;
    INSERT INTO pairs VALUES ('a:b', 'c', true), ('a', 'b:c', false);
    INSERT INTO marks VALUES (1, 'x'), (1, 'x'), (2, NULL);

    CREATE SCHEMA oracle;
    CREATE TABLE oracle.history (entry text);
    CREATE FUNCTION oracle.note() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
        INSERT INTO oracle.history
            VALUES (lower(TG_OP) || ' ' || coalesce(NEW.id, OLD.id) || ' ' || coalesce(NEW.stamp, 0));
        RETURN NULL;
    END $$;
    CREATE TRIGGER note AFTER INSERT OR UPDATE OR DELETE ON items FOR EACH ROW EXECUTE FUNCTION oracle.note()
]]

-- In these, $I is a random id, $S a random small number, and $W a random word.
local WRITES = {
    "INSERT INTO items (id, body) VALUES ($I, repeat(md5('$W'), 100)) ON CONFLICT DO NOTHING",
    "INSERT INTO items (id, body) VALUES ($I, E'$W \"é\"\\n') ON CONFLICT DO NOTHING",
    "UPDATE items SET stamp = DEFAULT WHERE id % 7 = $S",
    "UPDATE items SET stamp = DEFAULT, body = repeat(md5('$W'), 100) WHERE id = $I",
    "UPDATE items SET stamp = DEFAULT, id = (SELECT max(id) + 1 FROM items) WHERE id = $I",
    "DELETE FROM items WHERE id = $I",
    "INSERT INTO pairs VALUES ('k$S', 'é/$S', true) ON CONFLICT (a, b) DO UPDATE SET done = NOT pairs.done",
    "DELETE FROM pairs WHERE a = 'k$S'",
    "INSERT INTO marks VALUES ($S, 'x'), ($S, NULL)",
    "UPDATE marks SET n = $S WHERE ctid = (SELECT min(ctid) FROM marks WHERE n = $S)",
    "DELETE FROM marks WHERE ctid = (SELECT min(ctid) FROM marks WHERE n = $S)",
}

local function write_randomly(rig, rng)
    local statements = {}
    for i = 1, 40 do
        statements[i] = rng:pick(WRITES):gsub("%$(%u)", function(kind)
            return kind == "W" and rng:word(6) or rng:int(1, kind == "I" and 50 or 4)
        end) .. (rng:chance(0.3) and "; COMMIT; BEGIN" or "")
    end
    rig.db:sql("BEGIN; " .. table.concat(statements, "; ") .. "; COMMIT")
end

local function kill(rig, rng)
    wait.sleep(rng:float() * 0.1)
    rig.host = rig.host:restart()
end

local TROUBLES = {
    kill,
    kill,
    kill,
    function(rig)
        rig.db:sql("ALTER TABLE items RENAME note TO remark; ALTER TABLE items ADD plan text DEFAULT 'free'")
    end,
    function(rig) rig.db:sql("TRUNCATE pairs") end,
    function(rig) rig:command("snapshot", "out") end,
    function(rig, rng)
        rig.destination:stop()
        write_randomly(rig, rng)
        local status = wait.eventually(function()
            local status = rig.app:subscription("ext:out")
            return status.failures > 1 and status
        end, "the outage to show")
        assert.is_nil(status.blocked_by)
        rig.destination:resume()
    end,
}

local function it_survives(start, concurrencies, check)
    for _, concurrency in ipairs(concurrencies or { 1, 4 }) do
        local name = "conforms through writes, a migration, a backfill, kills and an outage, at concurrency "
        it(name .. concurrency, function()
            local rng, destination = random.new(), start()
            local fields = { snapshot = true, batch_size = 16, concurrency = concurrency }
            local rig = Rig.new(destination, TABLES, fields):start()
            rig:settle()
            local troubles = { table.unpack(TROUBLES) }
            while #troubles > 0 do
                write_randomly(rig, rng)
                table.remove(troubles, rng:int(1, #troubles))(rig, rng)
            end
            write_randomly(rig, rng)
            check(rig)
        end)
    end
end

-- Refuses the changes of the transaction whose id is in a file.
local GATE = [[
    return function(change)
        assert(require("fs").get("app:gate"):read("refused") ~= tostring(change.xid), "the gate is closed")
        return change
    end
]]

-- Makes three dead letters, lets later changes overtake them, and redrives them. One of those later changes adds a row
-- without a key that is equal to a letter's.
local function redrive_late(destination, concurrencies)
    local gate = files.temporary_folder()
    destination.entries = { { name = "gate", kind = "fs.directory", directory = gate },
        table.unpack(destination.entries or {}) }
    local rig = Rig.new(destination, TABLES, {
        snapshot = true,
        dead_letter = true,
        concurrency = concurrencies and concurrencies[#concurrencies] or 4,
        transform = "gate.lua",
        capabilities = { "cdc:subscribe:*", "fs:app:gate", destination.capability },
    })
    rig.app:write("gate.lua", GATE)
    files.write(gate .. "/refused", "")
    rig:start():settle()
    rig:command("pause", "out")
    files.write(gate .. "/refused", rig.db:sql([[BEGIN; UPDATE items SET stamp = DEFAULT WHERE id = 1;
        DELETE FROM items WHERE id = 2; INSERT INTO marks VALUES (7, 'x'); SELECT pg_current_xact_id(); COMMIT
    ]]):match("%d+"))
    rig:command("resume", "out")
    rig.db:sql("UPDATE items SET stamp = DEFAULT, id = 100 WHERE id = 1; INSERT INTO marks VALUES (7, 'x')")
    rig.db:sql("UPDATE items SET stamp = DEFAULT WHERE id = 3")
    wait.passes(function()
        local status = rig.app:subscription("ext:out")
        assert.same({ 3, 1 }, { status.dead_letters, status.lag.events })
    end)
    files.write(gate .. "/refused", "")
    rig:command("redrive", "out")
    wait.passes(function() assert.equal(0, rig:settle().dead_letters) end)
    return rig
end

function conformance.log(start, concurrencies)
    it("holds messages, and the changes of a table that is renamed, narrowed and filtered", function()
        local rig = Rig.new(start(), "CREATE TABLE t (id int PRIMARY KEY, secret text)", {
            ops = { "insert", "message" },
            tables = { t = { exclude = { "secret" }, where = "row.id > 1", as = "u" } },
        }):start()
        rig:settle()
        rig.db:sql("INSERT INTO t VALUES (1, 's'), (2, 's'); SELECT pg_logical_emit_message(true, 'note', 'hello')")
        wait.passes(function()
            local held = {}
            for _, event in ipairs(rig.destination:events()) do
                table.insert(held, { event.op, event.after and event.table or event.content, event.after })
            end
            table.sort(held, function(a, b) return a[1] < b[1] end)
            assert.same({ { "insert", "u", { id = 2 } }, { "message", "hello" } }, held)
        end)
    end)

    it("holds the dead letters that are redriven after later changes", function()
        local rig = redrive_late(start(), concurrencies)
        wait.passes(function()
            local cursors, changes = {}, {}
            for _, event in ipairs(rig.destination:events()) do
                if event.op ~= "snapshot" and event.op ~= "truncate" and event.op ~= "schema" then
                    changes[#changes + 1] = not cursors[event.cursor] and event.op .. " " .. event.table or nil
                    cursors[event.cursor] = true
                end
            end
            table.sort(changes)
            assert.same({ "delete items", "insert marks", "insert marks", "update items", "update items",
                "update items" }, changes)
        end)
    end)

    it_survives(start, concurrencies, function(rig)
        local wanted = rig.db:query("SELECT entry FROM oracle.history")
        assert.is_true(#wanted > 100)
        for id = 1, 30 do
            table.insert(wanted, { entry = ("snapshot %d %d"):format(id, id) })
        end
        table.insert(wanted, { entry = "truncate pairs" })
        wait.passes(function()
            local held = {}
            for _, event in ipairs(rig.destination:events()) do
                if event.op == "truncate" then
                    held["truncate " .. event.table] = true
                elseif event.table == "items" and event.op ~= "schema" then
                    local row = event.op == "delete" and { id = event.before.id, stamp = 0 } or event.after
                    held[("%s %d %d"):format(event.op, row.id, row.stamp)] = true
                end
            end
            for _, row in ipairs(wanted) do
                assert(held[row.entry], "the destination lacks " .. row.entry)
            end
        end)
    end)
end

local function backfills_asked(rig)
    return select(2, rig.host.stderr:gsub("asks for a backfill", ""))
end

function conformance.rows(start, concurrencies)
    it_survives(start, concurrencies, function(rig)
        rig:await_equal("items", "pairs", "marks")
        assert.same({}, rig:settle().needs_backfill)
    end)

    it("applies the dead letters that are redriven after later changes", function()
        redrive_late(start(), concurrencies):await_equal("items", "marks")
    end)
end

function conformance.copy(start)
    conformance.rows(start)

    it("needs no backfill for key changes, unchanged values, equal rows, a kill or a replay", function()
        local rig = Rig.new(start(), TABLES):start()
        rig:await_equal("items", "pairs", "marks")
        rig:settle()
        rig.host:stop():succeed()
        rig.db:sql([[
            UPDATE items SET note = 'a'; UPDATE items SET id = 100 WHERE id = 1;
            UPDATE items SET id = 101 WHERE id = 100;
            DELETE FROM items WHERE id IN (2, 30); INSERT INTO items (id) VALUES (1);
            INSERT INTO marks VALUES (1, 'x'), (3, 'y'); DELETE FROM marks WHERE n = 2
        ]])
        rig:start():await_equal("items", "marks")
        assert.equal(0, backfills_asked(rig))
        rig.host = rig.host:restart()
        rig:command("replay", "out", "--since", "1h")
        rig.db:sql("INSERT INTO marks VALUES (1, 'x'); DELETE FROM items WHERE id = 3")
        rig:await_equal("items", "marks")
        rig:settle()
        rig:await_equal("items", "marks")
        assert.equal(0, backfills_asked(rig))
    end)

    it("follows tables, columns and keys that are renamed, dropped and made again, also in a replay", function()
        local rig = Rig.new(start(), [[
            CREATE TABLE a (id int PRIMARY KEY, v text, w int); INSERT INTO a VALUES (1, 'one', 1), (2, 'two', 2);
            CREATE TABLE b (id int PRIMARY KEY, v int); INSERT INTO b VALUES (7, 7);
            CREATE TABLE c (id int PRIMARY KEY, v int); INSERT INTO c VALUES (1, 10), (2, 20);
            CREATE TABLE d (id int PRIMARY KEY, v int); INSERT INTO d VALUES (1, 1);
            CREATE TABLE e (id int PRIMARY KEY); INSERT INTO e VALUES (1);
            CREATE TABLE k (n int, m int); ALTER TABLE k REPLICA IDENTITY FULL; INSERT INTO k VALUES (1, 1), (1, 2);
            CREATE TABLE p (id int PRIMARY KEY) PARTITION BY RANGE (id);
            CREATE TABLE p1 PARTITION OF p FOR VALUES FROM (0) TO (10);
            CREATE TABLE p2 PARTITION OF p FOR VALUES FROM (10) TO (20); INSERT INTO p VALUES (1), (11)
        ]], { config = { on_drop = "drop" } }):start()
        rig:await_equal("a", "b", "c", "d", "e", "k", "p")
        rig.db:sql("INSERT INTO e VALUES (2); INSERT INTO a VALUES (3, 'three', 3)")
        rig.db:sql([[
            ALTER TABLE a RENAME TO t; ALTER TABLE b RENAME TO a; ALTER TABLE t RENAME TO b;
            ALTER TABLE b DROP w; ALTER TABLE b RENAME v TO name; ALTER TABLE b ADD w text;
            ALTER TABLE a ALTER v TYPE text USING 'n' || v;
            ALTER TABLE c DROP CONSTRAINT c_pkey, ADD PRIMARY KEY (v);
            DROP TABLE d; CREATE TABLE d (code text PRIMARY KEY, v text); INSERT INTO d VALUES ('x', 'y');
            ALTER TABLE e RENAME TO f; ALTER TABLE k DROP m; DROP TABLE p1
        ]])
        for round = 1, 2 do
            rig:await_equal("a", "b", "c", "d", "f", "k", "p")
            rig:await_rows("e", {})
            if round == 1 then
                rig:command("replay", "out", "--since", "1h")
                rig.db:sql("DELETE FROM k WHERE ctid = (SELECT min(ctid) FROM k); DELETE FROM c WHERE v = 10")
            end
        end
    end)

    it("keeps a dropped partition's rows under on_drop, through later backfills", function()
        local rig = Rig.new(start(), [[
            CREATE TABLE p (id int PRIMARY KEY) PARTITION BY RANGE (id);
            CREATE TABLE p1 PARTITION OF p FOR VALUES FROM (0) TO (10);
            CREATE TABLE p2 PARTITION OF p FOR VALUES FROM (10) TO (20); INSERT INTO p VALUES (1), (11), (12)
        ]], { config = { on_drop = "keep" } }):start()
        rig:await_equal("p")
        rig:settle()
        rig.db:sql("DROP TABLE p1")
        rig.host:wait_for("is complete", 2)
        rig:command("pause", "out")
        rig.db:sql("DELETE FROM p WHERE id = 11")
        rig:await_rows("p", { { id = 1 }, { id = 11 }, { id = 12 } })
        wait.eventually(function() return rig.app:subscription("ext:out").lag.events > 0 end)
        rig:command("snapshot", "out", "--discard-backlog")
        rig:command("resume", "out")
        rig:await_rows("p", { { id = 1 }, { id = 12 } })
    end)

    it("fills a destination again that was emptied, whole or in part, with the host up or down", function()
        local rig = Rig.new(start(), TABLES):start()
        rig:await_equal("items", "pairs", "marks")
        rig:settle()
        rig.destination:empty("public", "items")
        rig.db:sql("UPDATE items SET note = 'hides the loss' WHERE id IN (1, 30)")
        rig:await_equal("items")
        rig:settle()
        rig.destination:empty()
        rig.db:sql("INSERT INTO marks VALUES (1, 'x')")
        rig:await_equal("items", "pairs", "marks")
        rig:settle()
        rig.host:stop():succeed()
        rig.destination:empty()
        rig:start():await_equal("items", "pairs", "marks")
    end)

    local function start_behind_proxy()
        local destination = start()
        local port = destination.config.url:match(":(%d+)/?$")
        local link = proxy.start(tonumber(port))
        destination.config.url = destination.config.url:gsub(":" .. port, ":" .. link.port)
        destination.capability = destination.capability:gsub(":" .. port, ":" .. link.port)
        return destination, link
    end

    it("stays right when a write arrives after its table was dropped and made again", function()
        local destination, link = start_behind_proxy()
        local create = "CREATE TABLE t (id int PRIMARY KEY, v text);"
        local rig = Rig.new(destination, create .. "INSERT INTO t VALUES (1, 'first')"):start()
        rig:await_equal("t")
        rig:settle()
        link:hold("outdated")
        rig.db:sql("INSERT INTO t VALUES (2, 'outdated')")
        wait.eventually(function() return link.held end, "the write")
        rig.host = rig.host:restart()
        rig:await_equal("t")
        rig.db:sql("DROP TABLE t")
        rig:await_rows("t", {})
        rig.db:sql(create .. "INSERT INTO t VALUES (3, 'new')")
        rig:await_equal("t")
        rig:settle()
        link:release()
        rig.db:sql("INSERT INTO t VALUES (4, 'after')")
        rig:await_equal("t")
    end)

    for cause, give_up in pairs({
        ["timed out"] = function() end,
        ["a killed host had sent"] = function(rig) rig.host = rig.host:restart() end,
    }) do
        it("stays right when a write that " .. cause .. " arrives after later ones", function()
            local destination, link = start_behind_proxy()
            local rig = Rig.new(destination, [[
                CREATE TABLE t (id int PRIMARY KEY, v text); INSERT INTO t SELECT generate_series(1, 20), 'first'
            ]], { timeout = cause == "timed out" and "3s" or nil }):start()
            rig:await_equal("t")
            rig:settle()
            link:hold("outdated")
            rig.db:sql("UPDATE t SET v = 'outdated' WHERE id IN (9, 10, 11)")
            wait.eventually(function() return link.held end, "the write")
            give_up(rig)
            rig:await_equal("t")
            -- The rows at the ends of a write are the ones that the connector looks for, so none of those may stay.
            rig.db:sql("UPDATE t SET v = 'last' WHERE id IN (5, 10, 15); DELETE FROM t WHERE id IN (9, 11)")
            rig:await_equal("t")
            rig:settle()
            link:release()
            -- A destination that queues its writes has applied the late one once it shows this.
            rig.db:sql("INSERT INTO t VALUES (21, 'after')")
            rig:await_equal("t")
        end)
    end

    it("lists a table that the sink of another host writes too, until that is over and it is backfilled", function()
        local destination, rigs = start(), {}
        for i = 1, 2 do
            local sql = ("CREATE TABLE t (id INTEGER PRIMARY KEY); INSERT INTO t VALUES (%d)"):format(i)
            rigs[i] = Rig.new(destination, sql, nil, "sqlite"):start()
        end
        local function listed() return rigs[1].app:subscription("ext:out").needs_backfill end
        wait.passes(function() assert.matches("another sink, ext:out of app:changes", listed()[1].reason) end)
        rigs[2].host:stop():succeed()
        wait.passes(function()
            rigs[1]:command("snapshot", "out", "--wait")
            assert.same({}, listed())
        end)
        rigs[1]:await_equal("t")
    end)

    it("follows SQLite, also from a new journal", function()
        local rig = Rig.new(start(), [[
            CREATE TABLE t (id INTEGER PRIMARY KEY, v TEXT); INSERT INTO t VALUES (1, 'a'), (2, 'b');
            CREATE TABLE k (n INTEGER); INSERT INTO k VALUES (1), (1)
        ]], nil, "sqlite"):start()
        rig:await_equal("t", "k")
        rig.db:sql("UPDATE t SET id = 3, v = 'c' WHERE id = 1; DELETE FROM k WHERE rowid = 1; INSERT INTO k VALUES (2)")
        rig:await_equal("t", "k")
        rig.host:stop():succeed()
        require("spec.support.process").output({ "rm", "-r", rig.app:path(".moontail") })
        rig.db:sql("UPDATE t SET v = 'd' WHERE id = 3; DELETE FROM t WHERE id = 2; INSERT INTO k VALUES (2)")
        rig:start():await_equal("t", "k")
    end)
end

return conformance
