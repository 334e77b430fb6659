local fixture = require("spec.feed.fixture")
local http = require("spec.support.http")
local random = require("spec.support.random")
local wait = require("spec.support.wait")

local key, outcome, summary = fixture.key, fixture.outcome, fixture.summary

local TWO_TABLES = "CREATE TABLE posts (id int PRIMARY KEY, title text); CREATE TABLE tags (id int PRIMARY KEY);"

local function shop_with_posts(count, options)
    local shop = fixture.new(options)
    shop:insert(1, count)
    return shop:start()
end

-- The titles that a copy has after these events. It also holds each id to one row.
local function titles_after(events)
    local titles, named = {}, {}
    for _, event in ipairs(events) do
        assert.equal(named[event.id] or event.itemId, event.itemId)
        named[event.id] = event.itemId
        if event.type == "collections.update" and event.data.truncated then
            titles = {}
        elseif event.type:find("^items") then
            titles[event.itemId] = event.data and event.data.title
        end
    end
    return titles
end

local function titles_in(shop)
    local titles = {}
    for id, title in shop:sql("SELECT id || '=' || title FROM posts"):gmatch("(%d+)=([^\n]*)") do
        titles[id] = title
    end
    return titles
end

-- A durable consumer: it reads a page, keeps it and acks it.
local Reader = {}
Reader.__index = Reader

local function reader_of(api, id, passes_cursor)
    return setmetatable({ api = api, id = id, passes_cursor = passes_cursor, events = {} }, Reader)
end

function Reader:read(limit)
    local cursor = self.passes_cursor and self.cursor and "&cursor=" .. self.cursor or ""
    local page, meta = self.api:data(("events?subscription=%s&limit=%d%s"):format(self.id, limit or 500, cursor))
    assert.is_true(#page <= (limit or 500))
    table.move(page, 1, #page, #self.events + 1, self.events)
    self.cursor = meta.nextCursor
    return page, meta
end

function Reader:ack()
    assert.equal("200", outcome(self.api:post("subscriptions/" .. self.id .. "/ack", { cursor = self.cursor })))
end

function Reader:first_page(limit)
    return wait.eventually(function()
        local page = self:read(limit)
        return #page > 0 and page
    end, "a page")
end

function Reader:drain()
    local first, deadline = #self.events + 1, wait.now() + wait.deadline
    repeat
        local _, meta = self:read()
        self:ack()
        assert(wait.now() < deadline, "the backfill does not end")
    until not meta.hasMore
    return table.move(self.events, first, #self.events, 1, {})
end

function Reader:until_equal(shop)
    local expected = titles_in(shop)
    wait.passes(function()
        self:drain()
        assert.same(expected, titles_after(self.events))
    end)
end

local function backfill(api, id, collections)
    return api:post("subscriptions/" .. id .. "/backfill", { collections = collections or { "posts" } })
end

for _, engine in ipairs(fixture.engines) do
    describe("a backfill from " .. engine, function()
        for _, passes_cursor in ipairs({ false, true }) do
            local style = passes_cursor and "passes its cursor" or "starts at its checkpoint"
            it("leaves an equal copy, through writes, kills and lost acks, for a reader that " .. style, function()
                local dice = random.new()
                local shop = shop_with_posts(2500, { engine = engine })
                local reader = reader_of(shop.api, shop.api:subscribe({ start = "snapshot" }).id, passes_cursor)
                for step = 1, 45 do
                    reader:read(dice:int(1, 400))
                    if step % 3 == 0 then
                        local id = dice:int(1, 2500)
                        shop:sql(("UPDATE posts SET title = 'step %d' WHERE id %% 97 = %d;"
                            .. "DELETE FROM posts WHERE id = %d;"
                            .. "UPDATE posts SET id = id + 5000 WHERE id = %d;"):format(step, id % 97, id, id + 1))
                    end
                    if step % 14 == 6 then
                        shop.host:kill()
                        shop:start()
                    end
                    if step == 28 then
                        reader:until_equal(shop)
                        assert.equal("202", outcome(backfill(shop.api, reader.id)))
                    end
                    if dice:int(1, 5) > 1 then
                        reader:ack()
                    elseif dice:int(1, 2) == 1 then
                        reader.cursor = nil
                    end
                end
                reader:until_equal(shop)
            end)
        end

        it("goes on after a kill, for a webhook", function()
            local is_open = false
            local receiver = http.receiver(function(_, number) return (is_open or number <= 20) and 200 or 500 end)
            local feed = { allow_private = "127.0.0.1/32", retry = { initial_delay = "1m" } }
            local shop = shop_with_posts(3000, { engine = engine, feed = feed })
            local id = shop.api:hook(receiver, { start = "snapshot" }).id
            receiver:wait_for(21)
            -- A change of its settings is answered only when its progress is stored too.
            local progress = shop.api:patch("subscriptions/" .. id, { name = "renamed" }).json.data.backfill
            assert.equal("running", progress.collections[1].state)
            shop.host:kill()
            shop:sql("UPDATE posts SET title = 'new' WHERE id IN (1, 3000)")
            is_open = true
            shop:start()
            local expected = titles_in(shop)
            wait.passes(function() assert.same(expected, titles_after(fixture.received(receiver))) end)
            assert.is_true(#fixture.received(receiver) < 4200)
        end)
    end)
end

describe("a pull subscription's backfill", function()
    it("wakes a long poll, repeats a page until it is acked, and then leads back to the journal", function()
        local shop = shop_with_posts(3)
        local id = shop.api:subscribe({ start = "now", operations = { "delete" } }).id
        local poll = shop.api:poll("events?wait=25&subscription=" .. id)
        assert.equal("202", outcome(backfill(shop.api, id)))
        local answer = poll:wait().json
        assert.same({ { truncated = true }, true }, { answer.data[1].data, answer.meta.hasMore })
        assert.same(answer.data, (shop.api:data("events?subscription=" .. id)))
        assert.equal("400 VALIDATION_ERROR", outcome(shop.api:get("events?cursor=" .. answer.meta.nextCursor)))
        local reader = reader_of(shop.api, id, true)
        assert.equal("collections.update posts posts, items.create posts 1, items.create posts 2, items.create posts 3",
            summary(reader:drain()))
        poll = shop.api:poll(("events?wait=25&subscription=%s&cursor=%s"):format(id, answer.meta.nextCursor))
        shop:sql("DELETE FROM posts WHERE id = 2")
        assert.equal("items.delete posts 2", summary(poll:wait().json.data))
    end)

    it("holds up no pause, replay, refilter, cancel, stop or delete while its batch is out", function()
        local shop = shop_with_posts(1200, { tables = TWO_TABLES })
        local record = shop.api:subscribe({ start = "snapshot" })
        local path, reader = "subscriptions/" .. record.id, reader_of(shop.api, record.id)
        for _, interrupt in ipairs({
            function()
                shop.api:patch(path, { status = "paused" })
                assert.same({}, (reader:read()))
                shop.api:patch(path, { status = "active" })
            end,
            function() assert.equal("200", outcome(shop.api:post(path .. "/replay", { cursor = record.cursor }))) end,
            function() assert.equal("200", outcome(shop.api:patch(path, { collections = { "posts" } }))) end,
            function() shop:restart() end,
        }) do
            local before = reader:first_page(5)[1]
            interrupt()
            local after = reader:first_page(5)[1]
            assert.same({ "1", "1", false }, { before.itemId, after.itemId, before.id == after.id })
        end
        assert.same({ { collection = "posts", reason = "its backfill was canceled" } },
            shop.api:delete(path .. "/backfill").json.data.needsBackfill)
        assert.same({}, reader:drain())
        assert.equal(503, shop.api:get("/healthz").status)
        assert.is_nil(shop.api:post(path .. "/accept", { collections = { "posts" } }).json.data.needsBackfill)
        assert.equal(200, shop.api:get("/healthz").status)

        backfill(shop.api, record.id)
        reader:first_page()
        assert.equal("200", outcome(shop.api:delete(path)))
    end)

    it("holds nothing in the database for a reader that has left", function()
        local shop = shop_with_posts(5000, { engine = "postgres" })
        local reader = reader_of(shop.api, shop.api:subscribe({ start = "snapshot" }).id)
        reader:first_page(1)
        shop:sql("SET lock_timeout = '10s'; ALTER TABLE posts DROP body")
        wait.passes(function()
            assert.matches("^0", shop:sql([[SELECT count(*) FROM pg_stat_activity WHERE datname = current_database()
                AND backend_type = 'client backend' AND xact_start IS NOT NULL AND pid <> pg_backend_pid()]]))
        end)
        reader:until_equal(shop)
    end)

    it("gives the rows of a table without a key once each, by their ids, across a kill", function()
        local shop = shop_with_posts(1200, { tables = "CREATE TABLE posts (id int, title text);" })
        local reader = reader_of(shop.api, shop.api:subscribe({ start = "snapshot" }).id, true)
        reader:first_page(300)
        reader:ack()
        shop.host:kill()
        shop:start():insert(1201)
        local rows, count = {}, 0
        wait.passes(function()
            reader:drain()
            assert.equal(1201, reader.events[#reader.events].data.id)
        end)
        for _, event in ipairs(reader.events) do
            assert.equal("items.create", event.type)
            assert.equal(rows[event.id] or event.data.id, event.data.id)
            count, rows[event.id] = count + (rows[event.id] and 0 or 1), event.data.id
        end
        assert.equal(1201, count)
    end)

    it("keeps its pages within the server's memory", function()
        local shop = fixture.new({ server = { limits = { memory = "1MiB" } } })
        shop:insert(1, 100)
        shop:sql("UPDATE posts SET body = hex(zeroblob(10000))")
        local reader = reader_of(shop.api, shop:start().api:subscribe({ start = "snapshot" }).id)
        assert.is_true(#reader:first_page() < 10)
        reader:until_equal(shop)
    end)

    it("covers a collection that it comes to read after a restart", function()
        local shop = fixture.new({ tables = TWO_TABLES .. "INSERT INTO tags VALUES (7);" }):start()
        local reader = reader_of(shop.api, shop.api:subscribe({ start = "snapshot", collections = { "posts" } }).id)
        assert.same({}, reader:drain())
        shop:restart()
        shop.api:patch("subscriptions/" .. reader.id, { collections = { "posts", "tags" } })
        reader:first_page()
        assert.equal("items.create tags 7", summary(reader.events))
    end)

    it("revives one that is stale", function()
        local shop = shop_with_posts(2, { engine = "postgres" })
        local reader = reader_of(shop.api, shop.api:subscribe({ start = "snapshot" }).id, true)
        reader:drain()
        shop.host:stop()
        shop:sql("SELECT pg_drop_replication_slot('spec'); DELETE FROM posts WHERE id = 1")
        shop:start().app:run({ "source", "reset", "app:src", "--yes" }):succeed()
        shop.api:await(reader.id, "stale")
        assert.equal("409 CONFLICT", outcome(backfill(shop.api, reader.id)))
        assert.equal("202", outcome(backfill(shop.api, reader.id, {})))
        reader:until_equal(shop)
    end)

    it("follows a migration under refresh, and is listed without it or when rows may have gone", function()
        local shop = shop_with_posts(2, { engine = "postgres", published = "TABLE posts" })
        local fresh = reader_of(shop.api, shop.api:subscribe({ start = "snapshot" }).id, true)
        local plain = reader_of(shop.api, shop.api:subscribe({ name = "plain", start = "snapshot" }).id)
        assert.is_nil(shop.api:patch("subscriptions/" .. plain.id, { refresh = false }).json.data.refresh)
        local function needs(reader) return #(shop.api:data("subscriptions/" .. reader.id).needsBackfill or {}) end
        fresh:drain()
        plain:drain()
        shop:sql("ALTER TABLE posts ALTER title TYPE text USING upper(title)")
        fresh:until_equal(shop)
        assert.same({ 0, 1, 503 }, { needs(fresh), needs(plain), shop.api:get("/healthz").status })
        shop:sql([[BEGIN; DROP TABLE posts; CREATE TABLE posts (id int PRIMARY KEY, title text);
            ALTER PUBLICATION everything ADD TABLE posts; COMMIT]])
        wait.eventually(function() return needs(fresh) == 1 end)
        backfill(shop.api, fresh.id)
        fresh:until_equal(shop)
        assert.equal(0, needs(fresh))
    end)
end)

describe("a tenant's backfill", function()
    local function tenants()
        return fixture.start({
            tables = [[CREATE TABLE posts (id int PRIMARY KEY, site text); CREATE TABLE secrets (id int);
                CREATE TABLE tags (id int PRIMARY KEY, site text); INSERT INTO posts VALUES (1, 'eu'), (2, 'us');]],
            feed = { site = "*", tenant_column = "site", api_keys = { key("admin", "admin", "eu"),
                key("operator", "admin", "*"), key("tags", { "cdc:manage", "cdc:subscribe:tags" }, "eu") } },
        })
    end

    it("shows nothing of other sites or hidden tables, and cannot fail the host's health", function()
        local shop = tenants()
        local id = shop.api:subscribe({ start = "snapshot" }).id
        local path, reader = "subscriptions/" .. id, reader_of(shop.api, id)
        assert.equal("items.create posts 1", summary(reader:first_page()))
        local limited = shop:client("tags", "eu")
        assert.equal("403 FORBIDDEN", outcome(limited:get("events?subscription=" .. id)))
        assert.equal("403 FORBIDDEN", outcome(backfill(limited, id)))
        assert.equal("400 VALIDATION_ERROR", outcome(shop.api:post(path .. "/backfill", { where = "id = 2" })))
        assert.equal(backfill(shop.api, id, { "absent" }).body:gsub("absent", "secrets"),
            backfill(shop.api, id, { "secrets" }).body)
        local record = shop.api:get(path)
        assert.matches('"collection":"posts","state":"running","rows":null,"estimatedRows":null', record.body, 1, true)
        assert.not_matches("secrets", record.body)
        assert.same({ collection = "posts", reason = "its rows may differ from what was delivered" },
            shop.api:delete(path .. "/backfill").json.data.needsBackfill[1])
        assert.equal(200, shop.api:get("/healthz").status)
    end)

    it("is limited for its site, and not for the operator", function()
        local shop = tenants()
        local id = shop.api:subscribe({ start = "snapshot" }).id
        local requests = {}
        for i = 1, 21 do
            requests[i] = { "POST", "subscriptions/" .. id .. "/backfill", { collections = { "posts" } } }
        end
        assert.same({ ["202"] = 19, ["403 LIMIT_EXCEEDED"] = 2 }, shop.api:at_once(requests))
        assert.equal("200", outcome(shop.api:patch("subscriptions/" .. id, { status = "paused" })))
        assert.equal("403 LIMIT_EXCEEDED", outcome(shop.api:patch("subscriptions/" .. id, { status = "active" })))
        assert.equal("202", outcome(backfill(shop:client("operator", "eu"), id)))
        assert.equal("items.create posts 1", summary({ reader_of(shop.api, id):drain()[2] }))
    end)
end)
