local Rig = require("spec.connectors.rig")
local conformance = require("spec.connectors.conformance")
local guide = require("spec.docs.guide")
local meilisearch = require("spec.support.meilisearch")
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
