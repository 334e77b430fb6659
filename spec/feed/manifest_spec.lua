local fixture = require("spec.feed.fixture")
local process = require("spec.support.process")

local key = fixture.key

local function other_feed(fields)
    return { process.merged({ name = "other", kind = "cdc.feed", from = "app:src", server = "app:api" }, fields) }
end

describe("a feed's manifest", function()
    for message, options in pairs({
        ["RESERVED_NAME"] = { feed = { collections = { mat_posts = "posts" } } },
        ["already the collection"] = { feed = { collections = { a = "posts", b = "main.posts" } } },
        ["needs a tenant_column"] = { feed = { site = "*", api_keys = {} } },
        ["each key states its `site`"] = { feed = { site = "*", tenant_column = "title" } },
        ["serves only the site"] = { feed = { api_keys = { key("a", "admin", "us") } } },
        ["is none of cdc:subscribe"] = { feed = { api_keys = { key("a", "cdc:read") } } },
        ["masks this column"] = { feed = { tenant_column = "title" }, source = { mask = { posts = "title" } } },
        ["the same table to another site"] = { entries = other_feed({ site = "us" }) },
        ["the same token and site"] = { entries = other_feed({ site = "eu", api_keys = { key("admin", "admin") } }) },
        ["not an address range"] = { feed = { allow_private = { "10.0.0.0/33" } } },
        ["notify"] = { feed = { notify = { url = "nonsense", secret = "s" } } },
        ["not an IP address and a port"] = { server = { listen = "127.0.0.1:99999" } },
    }) do
        it("is refused with: " .. message, function()
            local run = fixture.new(options).app:run({ "run" })
            assert.equal(2, run.code)
            assert.matches(message, run.stderr, 1, true)
        end)
    end

    it("serves two sites their own tables from one source and server", function()
        local shop = fixture.start({
            tables = "CREATE TABLE posts (id int PRIMARY KEY); CREATE TABLE us_posts (id int PRIMARY KEY);",
            feed = { collections = { posts = "posts" } },
            entries = other_feed({ site = "us", collections = { posts = "main.us_posts" },
                api_keys = { key("admin", "admin") } }),
        })
        shop:sql("INSERT INTO us_posts VALUES (2); INSERT INTO posts VALUES (1);")
        assert.equal("items.create posts 1", fixture.summary(shop.api:events(1)))
        assert.equal("items.create posts 2", fixture.summary(shop:client("admin", "us"):events(1)))
    end)

    it("leaves out tables with reserved names, and faults on a table that needs another name", function()
        local shop = fixture.start({ tables = "CREATE TABLE mat_totals (id int); CREATE TABLE posts (id int);" })
        assert.same({ "posts" }, shop.api:data("status").collections)
        shop = fixture.start({ tables = "CREATE TABLE lumibase_jobs (id int);" })
        assert.same({}, shop.api:data("status").collections)
        assert.equal("", shop.app:run({ "check" }):succeed().stderr:match("[^\n]*lumibase_[^\n]*") or "")
        fixture.start({
            engine = "postgres",
            tables = "CREATE SCHEMA b; CREATE TABLE t (id int PRIMARY KEY); CREATE TABLE b.t (id int PRIMARY KEY);",
        }).host:wait_for("would be both")
    end)
end)
