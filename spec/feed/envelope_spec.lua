local files = require("spec.support.files")
local fixture = require("spec.feed.fixture")
local http = require("spec.support.http")
local json = require("spec.support.json")

local summary = fixture.summary

local function full_identity(engine, name)
    return engine == "postgres" and ("ALTER TABLE %s REPLICA IDENTITY FULL;"):format(name) or ""
end

for _, engine in ipairs(fixture.engines) do
    describe("an envelope from " .. engine, function()
        it("describes a create, an update and a delete", function()
            local shop = fixture.new({ engine = engine })
            shop:sql(full_identity(engine, "posts"))
            shop:start():sql([[INSERT INTO posts VALUES (1, 'say "é"', NULL);
                UPDATE posts SET title = 'b'; DELETE FROM posts;]])
            local events = shop.api:events(3)
            assert.equal("items.create posts 1, items.update posts 1, items.delete posts 1", summary(events))
            local created, updated, deleted = table.unpack(events)
            assert.matches("^%d%d%d%d%-%d%d%-%d%dT%d%d:%d%d:%d%d%.%d%d%dZ$", created.occurredAt)
            assert.same({
                id = created.id,
                type = "items.create",
                schemaVersion = 1,
                siteId = "eu",
                collection = "posts",
                itemId = "1",
                operation = "create",
                occurredAt = created.occurredAt,
                actor = { type = "system" },
                source = "system",
                data = { id = 1, title = 'say "é"', body = json.null },
                cursor = created.cursor,
            }, created)
            assert.same({ { "title" }, "b" }, { updated.changedFields, updated.data.title })
            assert.is_nil(updated.changedFieldsUpperBound)
            assert.same({ "delete" }, { deleted.operation, deleted.data, deleted.changedFields })
            shop:restart()
            assert.same(events, shop.api:events(3))
        end)

        it("splits a key change in two, which a reader can stop between", function()
            local shop = fixture.start({
                engine = engine,
                tables = "CREATE TABLE lines (shop text, id bigint, n int, PRIMARY KEY (id, shop));",
            })
            shop:sql("INSERT INTO lines VALUES ('a', 9007199254740993, 0); UPDATE lines SET shop = 'b';")
            local events = shop.api:events(3)
            assert.equal('items.create lines [9007199254740993,"a"], items.delete lines [9007199254740993,"a"], '
                .. 'items.create lines [9007199254740993,"b"]', summary(events))
            assert.not_equal(events[2].id, events[3].id)
            assert.same(events, shop.api:events(3, "limit=1"))
            assert.same({ events[3] }, (shop.api:data("events?cursor=" .. events[2].cursor)))
            assert.same({}, (shop.api:data("events?cursor=" .. events[3].cursor)))

            local id = shop.api:subscribe().id
            local acked = shop.api:post("subscriptions/" .. id .. "/ack", { cursor = events[2].cursor })
            assert.equal(1, acked.json.data.lag.events)
            shop:restart()
            assert.same({ events[3] }, shop.api:events(1, "subscription=" .. id))
        end)

        it("reports that a masked column changed, and stores its value nowhere", function()
            local receiver = http.receiver(function() return 500 end)
            local shop = fixture.new({
                engine = engine,
                source = { mask = { posts = { "body" } } },
                feed = { allow_private = { "127.0.0.1/32" } },
            })
            shop:sql(full_identity(engine, "posts"))
            shop:start().api:hook(receiver)
            shop:sql([[INSERT INTO posts VALUES (1, 'plain-7Qx', 'hidden-1-Zq9');
                UPDATE posts SET body = 'hidden-2-Zq9'; UPDATE posts SET title = 'b';]])
            local events = shop.api:events(3)
            assert.same({ "[masked]", { "body" }, { "title" } },
                { events[2].data.body, events[2].changedFields, events[3].changedFields })
            assert.not_matches("Zq9", receiver:wait_for(1)[1].body)
            local saw_plain = false
            for _, path in ipairs(files.list(shop.app:path(".moontail"))) do
                local bytes = files.read(path) or ""
                assert.is_nil(bytes:find("Zq9", 1, true), path)
                saw_plain = saw_plain or bytes:find("plain-7Qx", 1, true) ~= nil
            end
            assert.is_true(saw_plain, "the search cannot see the journal's values")
            assert.not_matches("Zq9", shop.host.stderr)
        end)

        it("shows only a collection's columns, under its name", function()
            local shop = fixture.start({
                engine = engine,
                tables = "CREATE TABLE lumibase_posts (id int PRIMARY KEY, title text, body text);"
                    .. "CREATE TABLE other (id int PRIMARY KEY);",
                feed = { collections = { articles = { table = "lumibase_posts", columns = { "title" } } } },
            })
            shop:sql([[INSERT INTO other VALUES (1); INSERT INTO lumibase_posts VALUES (1, 'a', 'x');
                UPDATE lumibase_posts SET title = 'b', body = 'y';]])
            local events = shop.api:events(2)
            assert.equal("items.create articles 1, items.update articles 1", summary(events))
            assert.same({ { title = "b" }, { "title" } }, { events[2].data, events[2].changedFields })
        end)
    end)
end

describe("an envelope", function()
    it("carries no row in reference mode, and lists every column sent when the old row is unknown", function()
        local shop = fixture.start({ engine = "postgres", feed = { payload_mode = "reference" } })
        shop:sql("INSERT INTO posts VALUES (1, 'a', 'x'); UPDATE posts SET title = 'b'; TRUNCATE posts")
        local created, updated, truncated = table.unpack(shop.api:events(3))
        assert.same({}, { created.data, updated.data })
        assert.same({ { "id", "title", "body" }, true }, { updated.changedFields, updated.changedFieldsUpperBound })
        assert.same({ "collections.update", "posts", { truncated = true } },
            { truncated.type, truncated.itemId, truncated.data })
    end)

    it("lists a TOASTed column that was not sent as unchanged", function()
        local shop = fixture.start({ engine = "postgres" })
        shop:sql([[ALTER TABLE posts ALTER body SET STORAGE EXTERNAL;
            INSERT INTO posts VALUES (1, 'a', repeat('x', 10000)); UPDATE posts SET title = 'b']])
        local updated = shop.api:events(2)[2]
        assert.same({ { id = 1, title = "b" }, { "body" }, { "id", "title" } },
            { updated.data, updated.unchanged, updated.changedFields })
    end)

    it("takes its actor from a Postgres transaction's message, and ignores a malformed one", function()
        local shop = fixture.start({ engine = "postgres" })
        local contexts = {
            '{"trace":{"a":[1]},"actor":{"id":"a\\"\\u00e9","type":"user"},"source":"api"}',
            '{"actor":{"type":"agent","id":7}}',
            '{"actor":{"type":"root"},"source":"api"}',
            '{"source":"api"',
        }
        for id, context in ipairs(contexts) do
            shop:sql(([[BEGIN; INSERT INTO posts VALUES (%d); SELECT pg_logical_emit_message(true, 'moontail', '%s');
                INSERT INTO posts VALUES (%d); COMMIT]]):format(-id, context, id))
        end
        local claims = {}
        for i, event in ipairs(shop.api:events(8)) do
            claims[i] = { event.actor, event.source }
        end
        local none = { { type = "system" }, "system" }
        assert.same({
            none, { { type = "user", id = 'a"é' }, "api" },
            none, { { type = "agent", id = "7" }, "system" },
            none, none, none, none,
        }, claims)
        shop.host:wait_for("malformed actor context", 2)
    end)

    it("takes its actor and its schema changes from the host's SQLite connection", function()
        local shop = fixture.new({ source = { capture = "hook" } })
        shop.app:exec([[
            local db = assert(require("sql").get("app:db"))
            local tx = assert(db:begin())
            assert(tx:query("SELECT moontail_context(?)", { '{"actor":{"type":"api_key","id":"k"},"source":"flow"}' }))
            assert(tx:execute("INSERT INTO posts (id) VALUES (1)"))
            assert(tx:commit())
            for _, text in ipairs({ "CREATE TABLE tags (id int PRIMARY KEY)", "ALTER TABLE tags ADD name text",
                "INSERT INTO tags VALUES (1, 'a')", "DROP TABLE tags" }) do
                assert(db:execute(text))
            end
        ]])
        local events = shop:start().api:events(5)
        assert.same({ { type = "api_key", id = "k" }, "flow" }, { events[1].actor, events[1].source })
        assert.equal("items.create posts 1, collections.create tags tags, fields.create tags name, "
            .. "items.create tags 1, collections.delete tags tags", summary(events))
        assert.same({ "tags", "id" }, { events[2].data.name, events[2].data.fields[1].name })
    end)

    it("reports each changed Postgres column before the table's next row", function()
        local shop = fixture.start({ engine = "postgres" })
        shop:insert(1)
        shop.api:events(1)
        shop:sql("ALTER TABLE posts DROP body, ALTER title TYPE varchar(20), ADD score int")
        shop:insert(2)
        local events = shop.api:events(5, "limit=1")
        assert.equal("items.create posts 1, fields.delete posts body, fields.update posts title, "
            .. "fields.create posts score, items.create posts 2", summary(events))
        assert.same({ name = "score", type = "integer", nullable = true, primaryKey = false }, events[4].data)
    end)
end)
