-- Retention under clocks that are wrong, and what it says of subscriptions that are behind.
local fixture = require("spec.feed.fixture")
local has = require("spec.support.has")
local process = require("spec.support.process")
local wait = require("spec.support.wait")

local NAME = "ext:out"
local JOURNAL = ".moontail/journals/app:src.db"
local PRINT = [[return { handler = function(events)
    for _, change in ipairs(events) do print(change.after.id) end
end }]]

local function with_sink(source)
    local sink = { name = "out", kind = "cdc.sink", from = "app:src", source = "sink.lua" }
    sink.capabilities = { "cdc:subscribe:*" }
    return fixture.new({ source = source, entries = { sink }, files = { ["sink.lua"] = PRINT } })
end

local function command(shop, ...)
    return shop.app:run({ ... }):succeed()
end

local function insert(shop, id, body)
    shop:sql(("INSERT INTO posts (id, body) VALUES (%d, %s)"):format(id, body or "NULL"))
end

local function await_source(shop, check)
    return wait.eventually(function()
        local status = shop.app:entry("app:src")
        return check(status) and status
    end)
end

local function await_events(shop, count)
    return await_source(shop, function(status) return status.events == count end)
end

local function await_expiry(shop)
    await_source(shop, function(status) return status.earliest_cursor == status.latest_cursor end)
end

local function set_retention(shop, retention)
    shop.entries[2].retention = retention
    shop:save()
end

-- The environment of a process whose wall clock is off by what the file `offset` says.
local function wrong_clock(shop, offset)
    shop.app:write("offset", offset)
    return {
        LD_PRELOAD = "/usr/$LIB/faketime/libfaketimeMT.so.1",
        FAKETIME_TIMESTAMP_FILE = shop.app:path("offset"),
        FAKETIME_NO_CACHE = "1",
        FAKETIME_DONT_FAKE_MONOTONIC = "1",
    }
end

local function now(shop)
    wait.sleep(0.005)
    local time = shop.db:value("SELECT strftime('%Y-%m-%dT%H:%M:%fZ', 'now')")
    wait.sleep(0.005)
    return time
end

local function first_since(shop, time)
    local tail = shop.app:start({ "tail", "app:src", "--since", time })
    local id = tail:wait_json(1)[1].after.id
    tail:stop()
    return id
end

describe("a wall clock that is wrong #release", function()
    for _, moment in ipairs({ "while the host runs", "as the host starts" }) do
        it("deletes no backlog when it jumps ahead " .. moment, function()
            -- Past its size limit, the journal has a round of retention every second.
            local shop = with_sink({ max_journal_bytes = 1 })
            shop.host = shop.app:start_host({ env = wrong_clock(shop, "+0") })
            command(shop, "subscription", "pause", "ext:out")
            insert(shop, 1)
            await_events(shop, 1)
            shop.app:write("offset", "+8d")
            if moment == "as the host starts" then
                shop:restart()
            end
            wait.sleep(1.5)
            shop.app:write("offset", "+0")
            command(shop, "subscription", "resume", "ext:out")
            assert.same({ "1" }, shop.host:wait_lines(1))
        end)
    end

    it("does not stop expiry by stamping a write a year ahead", function()
        local shop = fixture.new({ source = { retention = "500ms" } })
        shop.host = shop.app:start_host({ env = wrong_clock(shop, "+365d") })
        insert(shop, 1)
        await_events(shop, 1)
        shop.app:write("offset", "+0")
        insert(shop, 2)
        await_events(shop, 2)
        await_expiry(shop)
    end)

    it("does not expire early what it stamped a year behind", function()
        local shop = fixture.new({ source = { max_journal_bytes = "1GiB", retention = "1h" } })
        shop.host = shop.app:start_host({ env = wrong_clock(shop, "-365d") })
        insert(shop, 1)
        await_events(shop, 1)
        shop.host:stop():succeed()
        shop:start()
        wait.sleep(0.5)
        assert.equal("items.create posts 1", fixture.summary(shop.api:events(1)))
    end)

    it("in an application leaves later changes to be found by their time", function()
        local shop = fixture.start()
        insert(shop, 1)
        local before_wrong = now(shop)
        local write = "INSERT INTO posts (id) VALUES (2)"
        process.output(shop.db.argv, { input = write, env = wrong_clock(shop, "+365d") })
        local times = {}
        for id = 3, 6 do
            times[id] = now(shop)
            insert(shop, id)
            await_events(shop, id)
        end
        assert.equal(2, first_since(shop, before_wrong))
        assert.same({ 4, 6 }, { first_since(shop, times[4]), first_since(shop, times[6]) })

        set_retention(shop, "1ms")
        shop:restart()
        await_expiry(shop)
        set_retention(shop, "1h")
        shop:restart()
        local later = now(shop)
        insert(shop, 7)
        assert.equal(7, first_since(shop, later))
        has(shop.app:run({ "tail", "app:src", "--since", times[6] }).stderr, "retention has removed")
    end)
end)

describe("a chunk whose time is damaged #files", function()
    local function damaged(change)
        local shop, times = fixture.start(), {}
        for id = 1, 3 do
            times[id] = now(shop)
            insert(shop, id)
            await_events(shop, id)
        end
        shop.host:stop():succeed()
        shop.app:sqlite(JOURNAL):sql("UPDATE chunks SET " .. change)
        return shop, times
    end

    it("is not passed over by a search", function()
        local shop, times = damaged("last_time = 1 WHERE last_sequence = 2")
        assert.equal(2, first_since(shop:start(), times[2]))
    end)

    it("does not stop expiry", function()
        local shop = damaged("stored_time = stored_time + (1 << 45) WHERE last_sequence = 1")
        set_retention(shop, "1ms")
        await_expiry(shop:start())
    end)
end)

describe("a time in the future", function()
    it("is refused by every replay, and the backlog stays", function()
        local shop, future = with_sink():start(), os.date("!%Y-%m-%dT%H:%M:%SZ", os.time() + 120)
        local pull = shop.api:subscribe().id
        command(shop, "subscription", "pause", "ext:out")
        insert(shop, 1)
        await_events(shop, 1)
        has(shop.app:run({ "subscription", "replay", "ext:out", "--since", future }).stderr, "is in the future")
        local response = shop.api:post("subscriptions/" .. pull .. "/replay", { occurred_after = future })
        assert.equal("400 VALIDATION_ERROR", fixture.outcome(response))
        has(response.body, "is in the future")
        has(shop.app:run({ "tail", "app:src", "--since", future }).stderr, "is in the future")
        assert.equal("items.create posts 1", fixture.summary(shop.api:data("events?subscription=" .. pull)))
        command(shop, "subscription", "resume", "ext:out")
        assert.same({ "1" }, shop.host:wait_lines(1))
    end)
end)

describe("a subscription that is behind", function()
    local function metric(shop, name)
        local prefix = ('moontail_%s{subscription="%s",source="app:src"} '):format(name, NAME)
        local body = shop.api:get("/metrics").body
        return tonumber(body:match("%S+", select(2, body:find(prefix, 1, true)) + 1))
    end

    local function assert_warned(shop, warning)
        shop.host:wait_for(warning)
        has(shop.app:entry("app:src").warnings[1], warning)
        has(command(shop, "status").stdout, warning)
    end

    local function catch_up(shop)
        command(shop, "subscription", "resume", "ext:out")
        await_source(shop, function(status) return #status.warnings == 0 end)
    end

    it("is named while it holds the journal past its limit", function()
        local shop = with_sink({ max_journal_bytes = "1MiB" }):start()
        command(shop, "subscription", "pause", "ext:out")
        insert(shop, 1, "randomblob(2000000)")
        assert_warned(shop, "the subscription " .. NAME .. " holds")
        assert.is_true(metric(shop, "subscription_held_bytes") > 1 << 20)
        has(shop.api:get("/metrics").body, 'moontail_source_journal_limit_bytes{source="app:src"} 1048576')
        catch_up(shop)
    end)

    it("is named when a third of the retention is left to its events #files", function()
        local shop = with_sink():start()
        command(shop, "subscription", "pause", "ext:out")
        insert(shop, 1)
        await_events(shop, 1)
        shop.host:stop():succeed()
        -- Without a checksum, the chunk is as 0.1.0 would have stored it 166 hours ago.
        local age = "UPDATE chunks SET stored_time = stored_time - 166 * 3600000000, checksum = NULL"
        shop.app:sqlite(JOURNAL):sql(age)
        shop:start()
        assert_warned(shop, "events that the subscription " .. NAME .. " has not consumed expire in 119 minutes")
        local left = metric(shop, "subscription_expires_in_seconds")
        assert.is_true(left > 7000 and left < 7200)
    end)
end)

describe("a damaged state store #files", function()
    local function with_webhook(damage)
        local shop = fixture.start()
        shop.api:webhook({ url = "https://example.com/hook" })
        shop.host:stop():succeed()
        shop.app:sqlite(".moontail/state.db"):sql(damage)
        return shop
    end

    for what, damage in pairs({
        changed = "UPDATE feed_webhooks SET settings = replace(settings, 'hook', 'hooj')",
        missing = "DELETE FROM feed_webhooks",
    }) do
        it("faults the feed for a " .. what .. " webhook", function()
            local shop = with_webhook(damage):start()
            has(shop.app:entry("app:shop").error, "state.db is damaged")
        end)
    end

    it("is refused when an index has lost a row", function()
        local shop = with_webhook("")
        local state = shop.app:sqlite(".moontail/state.db")
        local page = state:value("SELECT rootpage FROM sqlite_schema WHERE name = 'sqlite_autoindex_feed_webhooks_1'")
        local whole, last = shop.app:read(".moontail/state.db"), page * state:value("PRAGMA page_size")
        shop.app:write(".moontail/state.db", whole:sub(1, last - 3) .. "~" .. whole:sub(last - 1))
        has(shop.app:try_exec("").stderr, "state.db is damaged")
    end)
end)
