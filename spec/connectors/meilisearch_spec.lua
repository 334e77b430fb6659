local Rig = require("spec.connectors.rig")
local conformance = require("spec.connectors.conformance")
local guide = require("spec.docs.guide")
local meilisearch = require("spec.support.meilisearch")
local proxy = require("spec.support.proxy")
local samples = require("spec.connectors.samples")
local tls = require("spec.support.tls")
local wait = require("spec.support.wait")

local POSTS = "CREATE TABLE posts (id int PRIMARY KEY, title text); INSERT INTO posts VALUES (5, 'Hello')"

local function await_blocked(rig, text)
    return wait.eventually(function() return rig:await_error(text).blocked_by end).event
end

describe("the meilisearch connector #conda", function()
    conformance.copy(meilisearch.start)
    samples.it_keeps_them(meilisearch.start)

    it("has a guide that ends in a search", function()
        local server = meilisearch.start()
        guide.follow("meilisearch", { env = { MEILI_URL = server.url, MEILI_KEY = server.key } })
    end)

    it("undoes someone else's edit, and takes none of its own lanes' writes for one", function()
        local server = meilisearch.start()
        local rig = Rig.new(server, POSTS, { concurrency = 4, batch_size = 5, batch_wait = "0s" }):start()
        rig:settle()
        rig.db:sql("INSERT INTO posts SELECT generate_series(6, 700), 'Hello'")
        rig:await_equal("posts")
        rig:settle()
        assert.is_nil(rig.host.stderr:find("asks for a backfill"))
        server:run("POST", "/indexes/public-posts/documents", { { _moontail_id = "extra", id = 0 } })
        rig:await_equal("posts")
        assert.equal(1, select(2, rig.host.stderr:gsub("or from someone else", "")))
    end)

    it("repairs late writes of rows and of counts that landed while it was down, and nothing else", function()
        local server = meilisearch.start()
        local links = { proxy.start(server.port) }
        links[2] = proxy.start(links[1].port)
        server.config.url, server.capability = "http://127.0.0.1:" .. links[2].port, "http:fetch:127.0.0.1"
        local rig = Rig.new(server, [[
            CREATE TABLE t (id int PRIMARY KEY, v text); INSERT INTO t SELECT generate_series(1, 20), 'first';
            CREATE TABLE k (n int); ALTER TABLE k REPLICA IDENTITY FULL; INSERT INTO k VALUES (1);
            CREATE TABLE calm (id int PRIMARY KEY)
        ]]):start()
        rig:settle()
        for i, case in ipairs({
            { "outdated", "UPDATE t SET v = 'outdated' WHERE id = 10" },
            { '\\"count\\":2', "INSERT INTO k VALUES (1)" },
        }) do
            links[i]:hold(case[1])
            rig.db:sql(case[2])
            wait.eventually(function() return links[i].held end, "the write")
            rig.host = rig.host:restart()
            rig:settle()
        end
        rig.db:sql([[UPDATE t SET v = 'last' WHERE id IN (5, 10, 15); INSERT INTO k VALUES (1);
            INSERT INTO calm VALUES (1)]])
        rig:await_equal("t", "k", "calm")
        rig.host:stop():succeed()
        links[1]:release()
        links[2]:release()
        rig.db:sql("INSERT INTO k VALUES (1)")
        rig:start():await_equal("k", "t")
        assert.is_nil(rig.host.stderr:find("backfill of public.calm"))
    end)

    it("backfills if a late write has set its own notes back while it was down", function()
        local server = meilisearch.start()
        local rig = Rig.new(server, POSTS):start()
        rig:await_equal("posts")
        local outdated = server:call("GET", "/indexes/moontail-sinks/documents/out-state")
        rig.db:sql("CREATE TABLE tags (id int PRIMARY KEY); INSERT INTO tags VALUES (1)")
        rig:await_equal("tags")
        rig:settle()
        rig.host:stop():succeed()
        server:run("POST", "/indexes/moontail-sinks/documents", { outdated })
        rig:start().host:wait_for("asks for a backfill of all its tables")
    end)

    it("removes the rows that a late write brings back after their table was dropped, and no others", function()
        local server = meilisearch.start()
        local link = proxy.start(server.port)
        server.config.url, server.capability = "http://127.0.0.1:" .. link.port, "http:fetch:127.0.0.1"
        local rig = Rig.new(server, POSTS):start()
        rig:await_equal("posts")
        link:hold("outdated")
        rig.db:sql("UPDATE posts SET title = 'outdated'")
        wait.eventually(function() return link.held end, "the write")
        rig.host = rig.host:restart()
        rig.db:sql("DROP TABLE posts")
        rig:await_rows("posts", {})
        link:release()
        server:run("POST", "/indexes/public-posts/documents", { { _moontail_id = "theirs", id = 0 } })
        rig:await_rows("posts", { { id = 0 } })
    end)

    it("searches new columns but not its own fields, and leaves an owner's list alone", function()
        local server = meilisearch.start()
        server:run("POST", "/indexes", { uid = "public-own", primaryKey = "id" })
        server:run("PUT", "/indexes/public-own/settings/searchable-attributes", { "id" })
        local own = "; CREATE TABLE own (id int PRIMARY KEY); INSERT INTO own VALUES (1)"
        local rig = Rig.new(server, POSTS .. own):start()
        rig.db:sql("ALTER TABLE posts ADD tag text; UPDATE posts SET tag = 'moon'")
        rig:await_equal("posts", "own")
        local function hits(text) return #server:call("POST", "/indexes/public-posts/search", { q = text }).hits end
        local version = server:call("GET", "/indexes/public-posts/documents/5")._moontail_version
        assert.same({ 1, 1, 0 }, { hits("hello"), hits("moon"), hits(tostring(version):sub(1, 4)) })
        assert.same({ "id" }, server:call("GET", "/indexes/public-own/settings/searchable-attributes"))
    end)

    it("blocks on just the row whose task fails, or that is past the payload limit", function()
        local rig = Rig.new(meilisearch.start({ "--http-payload-size-limit", "20000" }), [[
            CREATE TABLE places (id int PRIMARY KEY, _geo jsonb, note text)
        ]]):start()
        rig.destination:run("PUT", "/indexes/public-places/settings/sortable-attributes", { "_geo" })
        rig:settle()
        rig.db:sql([[INSERT INTO places VALUES (1, NULL, repeat('a', 15000)), (2, '{"lat": "north"}', ''),
            (3, NULL, repeat('b', 15000)), (4, NULL, repeat('c', 30000))]])
        assert.equal('the insert of public.places {"id":2}', await_blocked(rig, "invalid_document_geo_field"))
        rig:command("skip", "out")
        assert.equal('the insert of public.places {"id":4}', await_blocked(rig, "payload_too_large"))
        assert.equal(2, #rig.destination:rows("public", "places"))
    end)

    it("writes a dead letter that is redriven after later rows", function()
        local server = meilisearch.start()
        local sortable = "/indexes/public-places/settings/sortable-attributes"
        server:run("PUT", sortable, { "_geo" })
        local rig = Rig.new(server, "CREATE TABLE places (id int PRIMARY KEY, _geo jsonb)", { dead_letter = true })
        rig:start():settle()
        rig.db:sql([[INSERT INTO places VALUES (1, '{"lat": "north"}'), (2, NULL)]])
        wait.eventually(function() return rig:settle().dead_letters == 1 end)
        server:run("DELETE", sortable)
        rig:command("redrive", "out")
        rig:await_equal("places")
        assert.is_nil(rig.host.stderr:find("asks for a backfill"))
    end)

    it("verifies the server's certificate", function()
        local folder = tls.certificate()
        local server = meilisearch.start({
            "--ssl-cert-path", folder .. "/cert.pem", "--ssl-key-path", folder .. "/key.pem",
        })
        server.config.url = server.url:gsub("http://127.0.0.1", "https://localhost")
        server.capability = "http:fetch:localhost"
        local rig = Rig.new(server, POSTS):start()
        assert.is_nil(rig:await_error("certificate").blocked_by)
        rig.host:stop():succeed()
        assert.equal(1, rig:start({ env = { SSL_CERT_FILE = folder .. "/cert.pem" } }):settle().delivered)
    end)

    it("works with a key for only the actions that the guide lists, and blames no event for a wrong one", function()
        local server = meilisearch.start()
        local wrong = Rig.new(server, POSTS, { config = { api_key = "wrong" } }):start()
        assert.is_nil(wrong:await_error("does not accept the credentials").blocked_by)
        local key = server:call("POST", "/keys", {
            actions = { "documents.*", "indexes.*", "settings.*", "stats.get", "tasks.get" },
            indexes = { "*" },
            expiresAt = "2999-01-01",
        }).key
        local rig = Rig.new(server, POSTS, { config = { api_key = key } }):start()
        rig:await_equal("posts")
        rig.db:sql("DROP TABLE posts")
        rig:await_rows("posts", {})
    end)
end)
