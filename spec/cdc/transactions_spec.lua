-- What a change says of its transaction, and the messages that Postgres lets an application add to one.
local fixture = require("spec.cdc.fixture")
local sinks = require("spec.sink.fixture")

local CLAIM = [[SELECT pg_logical_emit_message(true, 'moontail', '%s');]]

local function ends(changes)
    local ids = {}
    for _, change in ipairs(changes) do
        ids[#ids + 1] = change.ends_transaction and change.after.id or nil
    end
    return ids
end

describe("ends_transaction", function()
    for _, engine in ipairs(fixture.engines) do
        it("marks the last change that a stream gets of each transaction on " .. engine, function()
            local site = fixture.new(engine)
            local changes = site:run([[
                local changes = open({ tables = { "users" } })
                local tx = assert(assert(require("sql").get("app:db")):begin())
                assert(tx:execute("INSERT INTO users (id) VALUES (1), (2)"))
                assert(tx:execute("INSERT INTO orders VALUES (1, 1, 1)"))
                assert(tx:commit())
                write("INSERT INTO users (id) VALUES (3)")
                for _ = 1, 3 do print(json.encode((changes:receive()))) end
            ]]):json()
            assert.same({ 2, 3 }, ends(changes))
        end)
    end

    it("holds across batches and chunks, for a sink and for tail", function()
        local rig = sinks.new({
            sql = "CREATE TABLE t (id int PRIMARY KEY, v text); CREATE TABLE other (id int PRIMARY KEY, v text)",
            source = { tables = { "public.t", "public.other" } },
            sinks = { a = { batch_size = 7, capabilities = { "cdc:subscribe:t" } } },
        }):start()
        local tail = rig.app:start({ "tail", "app:pg", "--tables", "t" }):wait_for("listening")
        rig.db:sql([[
            BEGIN; INSERT INTO t SELECT i, repeat('x', 1900) FROM generate_series(1, 350) i;
            INSERT INTO other SELECT i, repeat('x', 1900) FROM generate_series(1, 400) i; COMMIT;
            BEGIN; INSERT INTO t VALUES (351), (352); COMMIT;
        ]])
        assert.same({ 350, 352 }, ends(rig.host:wait_json(352)))
        assert.same({ 350, 352 }, ends(tail:wait_json(352)))
    end)
end)

describe("actor", function()
    it("is what the writer last claimed in the transaction, and absent without a valid claim", function()
        local rig = sinks.new({}):start()
        local tail = rig.app:start({ "tail", "app:pg" }):wait_for("listening")
        rig.db:sql("BEGIN; INSERT INTO t VALUES (1);"
            .. CLAIM:format([[{"actor": {"type": "user", "id": "a\"b"}}]]) .. "INSERT INTO t VALUES (2), (3);"
            .. CLAIM:format([[{"actor": {"type": "agent"}}]]) .. "INSERT INTO t VALUES (4);"
            .. CLAIM:format([[{"actor": 7}]]) .. "INSERT INTO t VALUES (5); COMMIT; INSERT INTO t VALUES (6)")
        for _, changes in ipairs({ rig.host:wait_json(6), tail:wait_json(6) }) do
            local actors, user = {}, { type = "user", id = 'a"b' }
            for i, change in ipairs(changes) do
                actors[i] = change.actor or false
            end
            assert.same({ false, user, user, { type = "agent" }, false, false }, actors)
        end
    end)
end)

describe("a logical message", function()
    local EMIT = [[
        BEGIN; INSERT INTO users (id) VALUES (1); SELECT pg_logical_emit_message(true, 'order', 'née'); COMMIT;
        BEGIN; SELECT pg_logical_emit_message(true, 'order', 'undone');
        SELECT pg_logical_emit_message(false, 'audit', '\x00ff'::bytea); ROLLBACK;
        SELECT pg_logical_emit_message(true, 'moontail', '{}');
        INSERT INTO users (id) VALUES (2);
    ]]

    local function brief(changes)
        local lines = {}
        for i, change in ipairs(changes) do
            lines[i] = change.after and change.after.id
                or ("%s %s %s"):format(change.prefix, change.content_base64, change.transactional)
        end
        return lines
    end

    it("comes in its place to the streams that ask for it", function()
        local site = fixture.new("postgres")
        site.app:start_host()
        site:await("running")
        local asking, other = site:tail("--ops", "insert,message", "--tables", "users"), site:tail()
        site:sql(EMIT)
        local changes = asking:wait_json(4)
        assert.same({ 1, "order bsOpZQ== true", "audit AP8= false", 2 }, brief(changes))
        assert.same({ "née", changes[1].transaction }, { changes[2].content, changes[2].transaction })
        assert.same({ 1, 2 }, brief(other:wait_json(2)))
    end)

    it("reaches Lua with its exact bytes", function()
        local change = fixture.new("postgres"):run([[
            local changes = open({ ops = { "message" } })
            write("SELECT pg_logical_emit_message(true, 'p', '\\x00ff'::bytea)")
            local change = changes:receive()
            print(json.encode({ change.op, change.content == "\0\255", change.content_base64 }))
        ]]):json()[1]
        assert.same({ "message", true, "AP8=" }, change)
    end)

    it("is stored once, although the host is killed", function()
        local site = fixture.new("postgres")
        local host = site.app:start_host()
        site:await("running")
        local tail = site:tail("--ops", "insert,message")
        site:sql("INSERT INTO users (id) VALUES (0);" .. EMIT)
        local cursor = tail:wait_json(5)[1].cursor
        host:kill()
        site:sql("SELECT pg_logical_emit_message(false, 'late', ''); INSERT INTO users (id) VALUES (3)")
        site.app:start_host()
        site:await("running")
        assert.same({ 1, "order bsOpZQ== true", "audit AP8= false", 2, "late  false", 3 },
            brief(site:tail("--ops", "insert,message", "--after", cursor):wait_json(6)))
    end)
end)
