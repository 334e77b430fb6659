local fixture = require("spec.feed.fixture")
local json = require("spec.support.json")

local outcome = fixture.outcome

local function path_of(collection, id)
    return "/api/v1/items/" .. collection .. "/" .. id:gsub("%W", function(c) return ("%%%02X"):format(c:byte()) end)
end

-- Each row is found by the itemId of its own envelope.
local function finds_each(shop, count)
    for _, event in ipairs(shop.api:events(count)) do
        assert.same(event.data, (shop.api:data(path_of(event.collection, event.itemId))), event.itemId)
    end
end

for _, engine in ipairs(fixture.engines) do
    describe("an item of " .. engine, function()
        it("is the current row, in reference mode too, with the collection's columns and the masks", function()
            local shop = fixture.start({
                engine = engine,
                tables = "CREATE TABLE posts (id int PRIMARY KEY, title text, body text, email text, note text);",
                source = { mask = { posts = { "email" } } },
                feed = {
                    payload_mode = "reference",
                    collections = { articles = { table = "posts", columns = { "title", "email", "note" } } },
                },
            })
            shop:sql("INSERT INTO posts VALUES (7, 'a', 'hidden', 'a@b.c', NULL); UPDATE posts SET title = 'b'")
            local row = shop.api:data(path_of("articles", "7"))
            assert.same({ title = "b", email = "[masked]", note = json.null }, row)
            for _, id in ipairs({ "8", "07", "7.0", "abc", "7' OR '1'='1", "99999999999999999999", "[7]", "\xff" }) do
                assert.matches("^40[04] ", outcome(shop.api:get(path_of("articles", id))))
            end
            assert.equal("404 NOT_FOUND", outcome(shop.api:get(path_of("posts", "7"))))
            shop:sql("DELETE FROM posts")
            assert.equal("404 NOT_FOUND", outcome(shop.api:get(path_of("articles", "7"))))
        end)

        it("is only for a key that reads its collection, and only for its site", function()
            local shop = fixture.start({
                engine = engine,
                tables = [[CREATE TABLE posts (id int PRIMARY KEY, site text NOT NULL); CREATE TABLE logs (site text);
                    CREATE UNIQUE INDEX by_site ON posts (site, id);]]
                    .. (engine == "postgres" and [[ALTER TABLE posts REPLICA IDENTITY USING INDEX by_site;
                        ALTER TABLE logs REPLICA IDENTITY FULL;]] or ""),
                feed = { site = "*", tenant_column = "site", api_keys = {
                    fixture.key("admin", "admin", "*"),
                    fixture.key("eu", "cdc:subscribe:posts", "eu"),
                    fixture.key("logs", "cdc:subscribe:logs", "eu"),
                    fixture.key("manager", "cdc:manage", "eu"),
                } },
            })
            shop:sql("INSERT INTO posts VALUES (1, 'eu'), (2, 'us')")
            for request, expected in pairs({
                ["eu eu posts 1"] = "200",
                ["eu eu posts 2"] = "404 NOT_FOUND",
                ["eu us posts 2"] = "403 FORBIDDEN",
                ["logs eu posts 1"] = "403 FORBIDDEN",
                ["logs eu logs 1"] = "400 VALIDATION_ERROR",
                ["manager eu posts 1"] = "403 FORBIDDEN",
                ["admin eu posts 2"] = "404 NOT_FOUND",
                ["admin * posts 2"] = "200",
            }) do
                local token, site, collection, id = request:match("(%S+) (%S+) (%S+) (%S+)")
                assert.equal(expected, outcome(shop:client(token, site):get(path_of(collection, id))), request)
            end
        end)
    end)
end

describe("an item", function()
    it("is found by any kind of key that SQLite has", function()
        local shop = fixture.start({ tables = [[CREATE TABLE loose (id PRIMARY KEY, n int);
            CREATE TABLE pairs (n int, b, a text, PRIMARY KEY (a, b));]] })
        shop:sql([[INSERT INTO loose VALUES (1, 1), ('2', 2), (1.5, 3), (x'00ff10', 4), ('a/b?c', 5), ('abcd', 6),
                (9223372036854775807, 7), ('"é"', 8);
            INSERT INTO pairs VALUES (1, 1, 'x'), (2, '1', 'x'), (3, x'0102', 'abcd'), (4, NULL, 'y');]])
        finds_each(shop, 12)
    end)

    it("is found by a key of many columns, each of which could be text or a blob", function()
        local key = "a, b, c, d, e, f, g, h, i, j"
        local shop = fixture.start({ tables = ("CREATE TABLE wide (n int, %s, PRIMARY KEY (%s));"):format(key, key) })
        shop:sql(("INSERT INTO wide VALUES (1%s), (2%s)"):format((", 'abcd'"):rep(10), (", x'00ff10'"):rep(10)))
        finds_each(shop, 2)
        assert.equal("404 NOT_FOUND", outcome(shop.api:get(path_of("wide", "[" .. ('"gone"'):rep(10, ",") .. "]"))))
    end)

    it("is found by any kind of key that Postgres has", function()
        local shop = fixture.start({ engine = "postgres", tables = [[
            CREATE TABLE uuids (id uuid PRIMARY KEY); CREATE TABLE blobs (id bytea PRIMARY KEY);
            CREATE TABLE texts (id varchar(9) PRIMARY KEY); CREATE TABLE lists (id int[] PRIMARY KEY);
            CREATE TABLE documents (id jsonb PRIMARY KEY); CREATE TABLE tagged (n int, j jsonb, PRIMARY KEY (n, j));
            CREATE TABLE mixed (at timestamptz, n numeric, b bool, f float8, PRIMARY KEY (f, b, n, at));]] })
        shop:sql([[INSERT INTO uuids VALUES (gen_random_uuid()); INSERT INTO blobs VALUES ('\x00ff10');
            INSERT INTO texts VALUES ('a/''b\'), ('1'), ('é'); INSERT INTO lists VALUES ('{1,2}'), ('{{1},{2}}');
            INSERT INTO documents VALUES ('"s"'), ('{"a": 1}'); INSERT INTO tagged SELECT 1, id FROM documents;
            INSERT INTO mixed VALUES (now(), 1.50, true, 0.1)]])
        finds_each(shop, 12)
    end)

    it("is refused for now while its table is locked, which holds up neither events nor a stop", function()
        local shop = fixture.start({ engine = "postgres" })
        shop:insert(1)
        shop.api:events(1)
        shop.db:session():sql("BEGIN; LOCK posts;")
        local waiting = {}
        for i = 1, 12 do
            waiting[i] = shop.api:poll(path_of("posts", "1"))
        end
        assert.equal(1, #shop.api:data("events"))
        assert.equal("503 UNAVAILABLE", outcome(waiting[1]:wait()))
        local last = shop.api:poll(path_of("posts", "1"))
        shop.host:stop():succeed()
        assert.equal("503 UNAVAILABLE", outcome(last:wait()))
    end)

    it("is not given if the publication leaves its row out", function()
        local shop = fixture.start({ engine = "postgres", published = "TABLE posts (id, title) WHERE (id > 1)" })
        shop:sql("INSERT INTO posts VALUES (1, 'a', 'x'), (2, 'b', 'x')")
        assert.same({ id = 2, title = "b" }, (shop.api:data(path_of("posts", "2"))))
        assert.equal("404 NOT_FOUND", outcome(shop.api:get(path_of("posts", "1"))))
    end)
end)
