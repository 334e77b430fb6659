local Rig = require("spec.connectors.rig")
local conformance = require("spec.connectors.conformance")
local files = require("spec.support.files")
local guide = require("spec.docs.guide")
local json = require("spec.support.json")
local project = require("spec.support.project")
local redis = require("spec.support.redis")
local samples = require("spec.connectors.samples")
local tcp = require("spec.support.tcp")
local tls = require("spec.support.tls")
local wait = require("spec.support.wait")

local USERS = "CREATE TABLE users (id int PRIMARY KEY, name text); INSERT INTO users VALUES (1, 'Ada')"

local function await_keys(server, pattern, wanted)
    wait.passes(function()
        local keys = server:call("KEYS", pattern)
        table.sort(keys)
        assert.same(wanted, keys)
    end)
end

describe("the redis connector", function()
    conformance.copy(redis.start)
    samples.it_keeps_them(redis.start)

    it("has a guide that ends in a cached row", function()
        local server = redis.start()
        guide.follow("redis", { ports = { [6379] = server.port } })
    end)

    it("names each key after the table and the row's key, and sweeps no key of another", function()
        local server = redis.start()
        server:call("MSET", "app:public.ab:1", "other", "app:public.a*:9", "{}")
        Rig.new(server, [[
            CREATE TABLE "a*" (name text PRIMARY KEY); INSERT INTO "a*" VALUES (E'x:y\r\n');
            CREATE TABLE "a:b" (a text, b bytea, PRIMARY KEY (a, b)); INSERT INTO "a:b" VALUES ('5%:', '\x00ff')
        ]], { config = { prefix = "app:" } }):start():settle()
        await_keys(server, "app:public.*",
            { "app:public.a%3Ab:5%25%3A:00ff", "app:public.a*:x:y\r\n", "app:public.ab:1" })
    end)

    it("keeps apart the keys that differ only in an array's bounds", function()
        local server = redis.start()
        local rig = Rig.new(server, [=[CREATE TABLE t (k int[] PRIMARY KEY);
            INSERT INTO t VALUES ('{1,2}'), ('[0:1]={1,2}'), ('[2:3]={1,2}')]=]):start()
        await_keys(server, "public.*", { "public.t:[0:1]=[1,2]", "public.t:[1,2]", "public.t:[2:3]=[1,2]" })
        rig.db:sql("DELETE FROM t WHERE k = '[0:1]={1,2}'; UPDATE t SET k = '[1:1][0:0]={{7}}' WHERE k[3] = 2")
        await_keys(server, "public.*", { "public.t:[1,2]", "public.t:[[0:0]=[7]]" })
    end)

    it("keeps apart the keys that are arrays of bytes which are not UTF-8", function()
        local server = redis.start()
        Rig.new(server, [[CREATE TABLE t (k bytea[] PRIMARY KEY);
            INSERT INTO t VALUES (ARRAY['\xfe'::bytea, NULL]), (ARRAY['\xff'::bytea, NULL])]]):start()
        await_keys(server, "public.*", { 'public.t:["fe",null]', 'public.t:["ff",null]' })
    end)

    it("backfills a Redis that restarted from an older snapshot, with the host up or down", function()
        local server = redis.start({})
        local rig = Rig.new(server, USERS .. "; INSERT INTO users SELECT generate_series(2, 9)"):start()
        for round = 1, 2 do
            rig:await_equal("users")
            rig:settle()
            server:call("SAVE")
            rig.db:sql("DELETE FROM users WHERE id = 4 + " .. round)
            rig:await_equal("users")
            rig:settle()
            if round == 2 then
                rig.host:stop():succeed()
            end
            server:stop()
            server:resume()
        end
        rig:start():await_equal("users")
    end)

    it("takes unchanged values from its copy under `unchanged: list`, and backfills a row that has none", function()
        local server = redis.start()
        local rig = Rig.new(server, [[
            CREATE TABLE docs (id int PRIMARY KEY, n int, body text); ALTER TABLE docs ALTER body SET STORAGE EXTERNAL;
            INSERT INTO docs SELECT i, 0, repeat(md5(i::text), 100) FROM generate_series(1, 3) i
        ]], { unchanged = "list" }):start()
        rig:await_equal("docs")
        rig.db:sql("BEGIN; UPDATE docs SET n = 1; UPDATE docs SET n = 2; COMMIT")
        rig:await_equal("docs")
        assert.is_nil(rig.host.stderr:find("asks for a backfill"))
        server:call("DEL", "public.docs:2")
        rig.db:sql("UPDATE docs SET n = 3; UPDATE docs SET id = 4 WHERE id = 3")
        rig:await_equal("docs")
    end)

    it("logs in as a user over TLS, and uses the URL's database", function()
        local folder, port = tls.certificate(), tcp.free_port()
        local cert, key = folder .. "/cert.pem", folder .. "/key.pem"
        local server = redis.start({
            "--tls-port", port, "--tls-cert-file", cert, "--tls-key-file", key, "--tls-ca-cert-file", cert,
        })
        server:call("ACL", "SETUSER", "cdc", "on", ">another", "~*", "+@all")
        server.capability = "tcp:127.0.0.1:" .. port
        server.config = {
            url = "rediss://cdc:p%40ss%2Fword@127.0.0.1:" .. port .. "/3",
            tls = { ca = files.read(cert), certificate = files.read(cert), key = files.read(key) },
        }
        server.config.tls.server_name = "localhost"
        local rig = Rig.new(server, USERS):start()
        assert.is_nil(rig:await_error("WRONGPASS").blocked_by)
        assert.is_nil(rig.host.stderr:find("ss/word"))
        server:call("ACL", "SETUSER", "cdc", ">p@ss/word")
        wait.passes(function()
            assert.equal('{"id":1,"name":"Ada"}', server:call("-n", "3", "GET", "public.users:1"))
        end)
    end)

    it("does not backfill again and again when a full Redis evicts keys", function()
        local server = redis.start({ "--maxmemory", "3mb", "--maxmemory-policy", "allkeys-random" })
        local rig = Rig.new(server, USERS, { batch_size = 100 }):start()
        rig:settle()
        rig.db:sql("INSERT INTO users SELECT i, repeat('x', 1000) FROM generate_series(2, 10000) i")
        wait.eventually(function() return rig:settle().delivered >= 10000 end)
        -- Redis may evict the next row at once, so its log of commands has to show the write.
        server:call("CONFIG", "SET", "slowlog-log-slower-than", "0")
        rig.db:sql("UPDATE users SET name = 'last' WHERE id = 1")
        wait.passes(function()
            assert.matches('"MSET","public%.users:1","[^}]*last', json.encode(server:call("SLOWLOG", "GET", "128")))
        end)
        assert.is_true(server:call("DBSIZE") < 5000)
        assert.is_nil(rig.host.stderr:find("asks for a backfill"))
    end)

    it("waits while Redis is out of memory, and blames no event", function()
        local server = redis.start()
        local rig = Rig.new(server, USERS):start()
        rig:settle()
        server:call("CONFIG", "SET", "maxmemory", "1")
        rig.db:sql("INSERT INTO users VALUES (2, 'Bo')")
        assert.is_nil(rig:await_error("OOM").blocked_by)
        server:call("CONFIG", "SET", "maxmemory", "0")
        rig:await_equal("users")
    end)

    it("is refused with a config that cannot work, or without the capability for its URL", function()
        for problem, config in pairs({
            ['needs the capability "tcp:127.0.0.1:6379"'] = { url = "redis://:secret@127.0.0.1" },
            ["begins with redis:// or rediss://"] = { url = "http://:secret@127.0.0.1" },
            ["the number of a database"] = { url = "redis://:secret@127.0.0.1/cache" },
            ["a port from 1 to 65535"] = { url = "redis://:secret@127.0.0.1:70000" },
            ["applies only to `mode: streams`"] = { url = "redis://127.0.0.1", max_length = 5 },
            ["keeps a copy, so it needs every change"] = { url = "redis://127.0.0.1" },
        }) do
            local checked = project.new({
                { name = "db", kind = "db.sql.sqlite", file = "app.db" },
                { name = "changes", kind = "db.cdc.sqlite", db_resource = "app:db" },
                { name = "out", kind = "cdc.sink", from = "changes", use = "redis", config = config,
                    capabilities = { "cdc:subscribe:*" }, ops = { "insert" } },
            }):run({ "check" })
            assert.truthy(checked.code ~= 0 and checked.stderr:find(problem, 1, true), checked.stderr)
            assert.is_nil(checked.stderr:find("secret"))
        end
    end)
end)

describe("the redis connector's streams", function()
    local function start()
        local server = redis.start()
        server.config.mode = "streams"
        return server
    end

    conformance.log(start)

    it("are trimmed to about max_length, and block on a key of another type", function()
        local server = start()
        local rig = Rig.new(server, USERS, { config = { max_length = 10 } }):start()
        rig:settle()
        server:call("SET", "public.users", "taken")
        rig.db:sql("INSERT INTO users SELECT generate_series(2, 1000)")
        wait.eventually(function() return rig:await_error("WRONGTYPE").blocked_by end)
        server:call("DEL", "public.users")
        rig:settle()
        assert.equal(1000, json.decode(server:call("XREVRANGE", "public.users", "+", "-")[1][2][2]).after.id)
        assert.is_true(server:call("XLEN", "public.users") < 200)
    end)
end)
