local Rig = require("spec.connectors.rig")
local conformance = require("spec.connectors.conformance")
local guide = require("spec.docs.guide")
local http = require("spec.support.http")
local opensearch = require("spec.support.opensearch")
local samples = require("spec.connectors.samples")
local wait = require("spec.support.wait")

local POSTS = "CREATE TABLE posts (id int PRIMARY KEY, title text); INSERT INTO posts VALUES (1, '7')"

describe("the opensearch connector #conda", function()
    conformance.copy(opensearch.start)
    samples.it_keeps_them(opensearch.start)

    it("has a guide that ends in a search", function()
        local server = opensearch.start()
        guide.follow("opensearch", { env = { SEARCH_URL = server.url } })
    end)

    it("lets no late write revive a row whose delete OpenSearch has forgotten", function()
        local server = opensearch.start()
        local rig = Rig.new(server, POSTS):start()
        rig:await_equal("posts")
        server.link:hold("outdated")
        rig.db:sql("UPDATE posts SET title = 'outdated'")
        wait.eventually(function() return server.link.held end, "the write")
        rig.host = rig.host:restart()
        rig.db:sql("DELETE FROM posts")
        rig:await_equal("posts")
        server:forget_deletes("public.posts")
        server.link:release()
        assert.same({}, server:rows("public", "posts"))
    end)

    it("gives tables and columns names that OpenSearch allows, and keeps them apart", function()
        local server = opensearch.start()
        local rig = Rig.new(server, [[
            CREATE TABLE "A b" (_id int PRIMARY KEY, a text, "a.b" text); INSERT INTO "A b" VALUES (1, 'x', 'y');
            CREATE TABLE "a*b" (id int PRIMARY KEY); INSERT INTO "a*b" VALUES (1)
        ]]):start()
        rig:await_rows("a_b.*", { { _id_ = 1, a = "x", a_b = "y" }, { id = 1 } })
        assert.equal(2, #server:call("GET", "/_cat/indices/public.*?format=json"))
    end)

    it("leaves a template's field as it is, and blocks on just the row that it refuses", function()
        local server = opensearch.start()
        server:call("PUT", "/_index_template/strict", {
            index_patterns = { "strict-public.*" },
            template = { mappings = { properties = { title = { type = "integer" } } } },
        })
        local rig = Rig.new(server, POSTS, { config = { prefix = "strict-" } }):start()
        rig:settle()
        rig.db:sql("INSERT INTO posts VALUES (2, '8'), (3, 'nine'), (4, '10')")
        local status = wait.eventually(function()
            local status = rig:await_error("refused 3 of strict-public.posts: mapper_parsing_exception")
            return status.blocked_by and status
        end)
        assert.equal('the insert of public.posts {"id":3}', status.blocked_by.event)
        rig:command("skip", "out")
        rig:settle()
        assert.equal(3, #server:rows("strict-public", "posts"))
    end)

    it("waits while an index is read-only or closed, and blames no event", function()
        local server = opensearch.start()
        local rig = Rig.new(server, POSTS):start()
        rig:settle()
        server:call("PUT", "/public.posts/_settings", { ["index.blocks.write"] = true })
        rig.db:sql("INSERT INTO posts VALUES (2, 'b')")
        assert.is_nil(rig:await_error("cluster_block_exception").blocked_by)
        server:call("POST", "/public.posts/_close")
        assert.is_nil(rig:await_error("closed").blocked_by)
        server:call("POST", "/public.posts/_open")
        server:call("PUT", "/public.posts/_settings", { ["index.blocks.write"] = false })
        rig:await_equal("posts")
    end)

    it("moves the rows that on_drop keeps aside when a field needs another type", function()
        local rig = Rig.new(opensearch.start(), POSTS, { config = { on_drop = "keep" } }):start()
        local delivered = rig:settle().delivered
        rig.db:sql("DROP TABLE posts")
        wait.eventually(function() return rig:settle().delivered > delivered end)
        rig.db:sql("CREATE TABLE posts (id text PRIMARY KEY); INSERT INTO posts VALUES ('a')")
        rig:await_equal("posts")
        rig:await_rows("posts.kept-*", { { id = 1, title = "7" } })
    end)

    -- conda-forge's build has no security plugin, so a stand-in takes the credentials.
    it("sends its credentials, and does not log them when they are refused", function()
        for pattern, config in pairs({
            ["^Basic YWRhOmh1bnRlcjI=$"] = { user = "ada", password = "hunter2" },
            ["^ApiKey hunter2$"] = { api_key = "hunter2" },
            ["^AWS4%-HMAC%-SHA256 Credential=id/%d+/eu%-west%-1/es/"] = {
                aws = { region = "eu-west-1", access_key_id = "id", secret_access_key = "hunter2" },
            },
        }) do
            local server = http.receiver(function() return { status = 401, body = "hunter2 is wrong" } end)
            local destination = { use = "opensearch", config = { url = server.url } }
            destination.capability = "http:fetch:127.0.0.1"
            local rig = Rig.new(destination, POSTS, { config = config }):start()
            assert.is_nil(rig:await_error("does not accept the credentials").blocked_by)
            assert.matches(pattern, server.requests[1].headers.authorization)
            assert.is_nil(rig.host.stderr:find("hunter2"))
        end
    end)
end)
