local fixture = require("spec.feed.fixture")
local http = require("spec.support.http")
local wait = require("spec.support.wait")

local TABLES = [[CREATE TABLE posts (id int PRIMARY KEY, title text, body text); CREATE TABLE tags (id int PRIMARY KEY);
    INSERT INTO posts VALUES (1, 'a', 'b');]]

-- As fixture.summary, with a ! for `incomplete` and the other name of a renamed column.
local function summary(events)
    local lines = {}
    for i, event in ipairs(events) do
        local other = event.renamedTo or event.renamedFrom
        lines[i] = fixture.summary({ event }) .. (other and "~" .. other or "") .. (event.incomplete and "!" or "")
    end
    return table.concat(lines, ", ")
end

local function expect(shop, lines, query)
    wait.passes(function() assert.equal(table.concat(lines, ", "), summary(shop.api:events(0, query))) end)
end

local NOTICE = "collections.update posts posts!"

local MIGRATIONS = {
    { "a new table", "CREATE TABLE notes (id int PRIMARY KEY)", { "collections.create notes notes" } },
    { "a dropped table", "DROP TABLE posts", { "collections.delete posts posts" } },
    { "a renamed table", "ALTER TABLE posts RENAME TO notes", { NOTICE, "collections.delete posts posts",
        "collections.create notes notes", "collections.update notes notes!" } },
    { "a new column", "ALTER TABLE posts ADD n int", { "fields.create posts n" } },
    { "a default", "ALTER TABLE posts ADD n int DEFAULT 1", { "fields.create posts n!" } },
    { "a renamed column", "ALTER TABLE posts RENAME title TO name",
        { "fields.delete posts title~name", "fields.create posts name~title" } },
    { "a column that is made again", "BEGIN; ALTER TABLE posts DROP body; ALTER TABLE posts ADD body text; COMMIT",
        { "fields.delete posts body", "fields.create posts body" }, only = "postgres" },
    { "a table that is made again",
        "BEGIN; DROP TABLE posts; CREATE TABLE posts (id int PRIMARY KEY, title text, body text); COMMIT", { NOTICE } },
    { "a conversion", "ALTER TABLE posts ALTER title TYPE int USING 1", { "fields.update posts title!" },
        only = "postgres" },
    { "values that are rewritten", "ALTER TABLE posts ALTER title TYPE text USING 'x'", { NOTICE }, only = "postgres" },
}

for _, engine in ipairs(fixture.engines) do
    describe("a feed from " .. engine, function()
        for _, migration in ipairs(MIGRATIONS) do
            local name, sql, lines = table.unpack(migration)
            if (migration.only or engine) == engine then
                it("tells of " .. name .. ", with no row after it", function()
                    local shop = fixture.start({ engine = engine, tables = TABLES })
                    shop:sql(sql)
                    expect(shop, lines)
                    expect(shop, lines, "limit=1")
                    expect(shop, {}, "collections=tags")
                    local urgent = {}
                    for _, line in ipairs(lines) do
                        urgent[#urgent + 1] = (line:find("!$") or line:find("^%l+%.delete")) and line or nil
                    end
                    expect(shop, urgent, "operations=delete")
                end)
            end
        end
    end)
end

describe("a feed under migrations", function()
    it("shows each name of a renamed table only to its own readers, and backfills the new one", function()
        local shop = fixture.start({ engine = "postgres", tables = TABLES })
        local id = shop.api:subscribe({ start = "snapshot", collections = { "notes" } }).id
        shop:sql("ALTER TABLE posts RENAME TO notes")
        expect(shop, { NOTICE, "collections.delete posts posts" }, "collections=posts")
        local events = {}
        wait.passes(function()
            local page, meta = shop.api:data("events?subscription=" .. id)
            table.move(page, 1, #page, #events + 1, events)
            shop.api:post("subscriptions/" .. id .. "/ack", { cursor = meta.nextCursor })
            assert.equal("collections.create notes notes, collections.update notes notes!, items.create notes 1",
                summary(events))
        end)
    end)

    it("tells of a table that leaves the publication, and of one that joins it with rows", function()
        local shop = fixture.new({ engine = "postgres", tables = TABLES, source = { publication = "some" } })
        shop:sql([[CREATE PUBLICATION "some" FOR TABLE posts, tags]])
        local id = shop:start().api:subscribe({ collections = { "tags" } }).id
        shop:sql([[ALTER PUBLICATION "some" DROP TABLE posts]])
        expect(shop, { NOTICE, "collections.delete posts posts" }, "operations=delete")
        shop:sql([[ALTER PUBLICATION "some" ADD TABLE posts]])
        expect(shop, { NOTICE, "collections.delete posts posts", "collections.create posts posts!" },
            "operations=delete")
        local record = shop.api:data("subscriptions/" .. id)
        assert.same({ "active", 0 }, { record.status, record.lag.events, record.needsBackfill })
    end)

    it("tells of a partition that comes with rows, or goes", function()
        local shop = fixture.start({ engine = "postgres", source = { publication = "roots" }, tables = [[
            CREATE TABLE posts (id int PRIMARY KEY) PARTITION BY RANGE (id);
            CREATE TABLE old (id int PRIMARY KEY); INSERT INTO old VALUES (1);
            CREATE PUBLICATION roots FOR TABLE posts WITH (publish_via_partition_root);]] })
        shop:sql("ALTER TABLE posts ATTACH PARTITION old FOR VALUES FROM (0) TO (10)")
        expect(shop, { NOTICE })
        shop:sql("ALTER TABLE posts DETACH PARTITION old")
        expect(shop, { NOTICE, NOTICE }, "operations=create")
    end)

    it("says that values came when a hidden column takes a name that is shown", function()
        local feed = { collections = { posts = { table = "posts", columns = { "id", "text" } } } }
        local shop = fixture.start({ engine = "postgres", tables = TABLES, feed = feed })
        shop:sql("ALTER TABLE posts RENAME body TO text")
        expect(shop, { "fields.create posts text!" })
    end)

    it("lists a copy that got a notice in place of a delete", function()
        local shop = fixture.start({
            engine = "postgres",
            tables = [[CREATE TABLE posts (id int, site text, PRIMARY KEY (site, id));
                CREATE TABLE notes (id int PRIMARY KEY, site text); INSERT INTO notes VALUES (1, 'eu');]],
            feed = { tenant_column = "site", allow_private = "127.0.0.1/32" },
        })
        local pull = shop.api:subscribe({ refresh = true }).id
        local hook = shop.api:hook(http.receiver(), { refresh = true }).id
        shop:sql("DELETE FROM notes")
        assert.equal("collections.update notes notes!", summary(shop.api:data("events?wait=25&subscription=" .. pull)))
        for _, id in ipairs({ pull, hook }) do
            local needs = wait.eventually(function() return shop.api:data("subscriptions/" .. id).needsBackfill end)
            assert.equal("notes", needs[1].collection)
        end
    end)

    it("goes on serving the other collections beside a table that it cannot serve", function()
        local shop = fixture.start({
            engine = "postgres",
            tables = "CREATE TABLE posts (id int, site text, PRIMARY KEY (site, id));",
            feed = { tenant_column = "site" },
        })
        shop:sql("CREATE TABLE lumibase_jobs (id int PRIMARY KEY, site text); INSERT INTO posts VALUES (1, 'eu')")
        shop.api:events(1)
        assert.equal(200, shop.api:get("/healthz").status)
        shop:sql("CREATE TABLE notes (id int PRIMARY KEY, site text)")
        shop.api:events(2)
        shop:sql("INSERT INTO notes VALUES (1, 'us'); DELETE FROM notes; INSERT INTO posts VALUES (2, 'eu')")
        shop:restart()
        expect(shop, { 'items.create posts ["eu",1]', "collections.create notes notes",
            "collections.update notes notes!", 'items.create posts ["eu",2]' })
        assert.equal(503, shop.api:get("/healthz").status)
        assert.matches("REPLICA IDENTITY FULL", shop.app:run({ "status" }).stdout)
        shop:sql("ALTER TABLE notes REPLICA IDENTITY FULL")
        wait.eventually(function() return shop.api:get("/healthz").status == 200 end)
    end)
end)
