-- The examples of the pages on sinks, projections and Kafka.
local http = require("spec.support.http")
local json = require("spec.support.json")
local kafka = require("spec.support.kafka")
local manual = require("spec.docs.manual")
local project = require("spec.support.project")
local wait = require("spec.support.wait")

local example = manual.example

-- The entries that the examples take for granted.
local function preamble(source, tables)
    return ([[
entries:
  - {name: main, kind: db.sql.postgres, url: "${env:DATABASE_URL}"}
  - {name: %s, kind: db.cdc.postgres, url: "${env:DATABASE_URL}", tables: [%s]}
]]):format(source, tables)
end

local function eventually_holds(db, query, rows)
    wait.passes(function() assert.equal(rows, db:sql(query)) end)
end

describe("docs/reference/sinks.md", function()
    local POSTS = "CREATE TABLE posts (id int PRIMARY KEY, title text); INSERT INTO posts VALUES (1, 'Hello')"

    local function aimed_at(receiver, text)
        return (text:gsub("https://%l+%.example%.com", receiver.url):gsub("%l+%.example%.com", "127.0.0.1"))
    end

    it("has a sink that keeps a search index, and commands that test it", function()
        local search = http.receiver(function() end)
        local db, app, options =
            manual.shop(POSTS, preamble("pg", "posts"), aimed_at(search, example("docs/reference/sinks.md", "yaml")))
        app:write("search.lua", example("docs/reference/sinks.md", "lua"))
        app:start_host(options)
        search:wait_for(1)
        db:sql("UPDATE posts SET id = 2; TRUNCATE posts")
        search:wait_for(4)

        local tail = app:start({ "tail", "app:pg", "--since", "1h" }, options)
        app:write("events.jsonl", table.concat(tail:wait_lines(2), "\n"))
        manual.run(app, example("docs/reference/sinks.md", "sh"):match("moontail test.*"), options)

        local calls = {}
        for i, request in ipairs(search:wait_for(7)) do
            calls[i] = request.method .. " " .. request.path
        end
        local changes = ", DELETE /posts/1, PATCH /posts/2, DELETE /posts/"
        assert.equal("PATCH /posts/1" .. changes:rep(2), table.concat(calls, ", "))
    end)

    it("has entries for the jsonl and http connectors", function()
        local api = http.receiver(function() end)
        local db, app, options = manual.shop("CREATE TABLE orders (id int PRIMARY KEY)", preamble("pg", "orders"),
            example("docs/reference/sinks.md", "yaml", 2), aimed_at(api, example("docs/reference/sinks.md", "yaml", 3)))
        options.env.API_TOKEN = "token"
        app:start_host(options)
        db:sql("INSERT INTO orders VALUES (7)")
        local request = api:wait_for(1)[1]
        assert.same({ "Bearer token", 7 }, { request.headers.authorization, request.json.events[1].after.id })
        wait.passes(function() assert.equal(7, json.decode(app:read("exports/changes.jsonl")).after.id) end)
    end)
end)

describe("docs/reference/projections.md", function()
    local PAGE = "docs/reference/projections.md"

    it("has a query that sums a ledger", function()
        local db, app, options = manual.shop([[
            CREATE TABLE ledger (id int PRIMARY KEY, user_id int, amount int);
            ALTER TABLE ledger REPLICA IDENTITY FULL;
            INSERT INTO ledger VALUES (1, 7, 10)
        ]], preamble("pg_cdc", "ledger"), example(PAGE, "yaml"))
        app:start_host(options)
        db:sql("INSERT INTO ledger VALUES (2, 7, 5)")
        eventually_holds(db, "SELECT user_id, total, entries FROM mat_user_points", "7|15|2")
    end)

    it("has a route through a join", function()
        local db, app, options = manual.shop([[
            CREATE TABLE orders (id int PRIMARY KEY, customer_id int);
            CREATE TABLE items (id int PRIMARY KEY, order_id int);
            ALTER TABLE orders REPLICA IDENTITY FULL;
            ALTER TABLE items REPLICA IDENTITY FULL;
            INSERT INTO orders VALUES (1, 7)
        ]], preamble("pg_cdc", "orders, items"), [[
  - name: bought
    kind: cdc.projection
    group_id: bought
    from: pg_cdc
    db: main
    key: customer_id
    query: SELECT count(*) FROM orders JOIN items ON order_id = orders.id WHERE customer_id = $1
]], example(PAGE, "yaml", 2))
        app:start_host(options)
        eventually_holds(db, "TABLE mat_bought", "7|0")
        db:sql("INSERT INTO items VALUES (1, 1)")
        eventually_holds(db, "TABLE mat_bought", "7|1")
    end)

    it("has a script that counts progress", function()
        local db, app, options = manual.shop([[
            CREATE TABLE lessons (id int PRIMARY KEY, course_id int);
            CREATE TABLE submissions (lesson_id int, user_id int, PRIMARY KEY (lesson_id, user_id));
            CREATE TABLE mat_progress (course_id int, user_id int, done int);
            INSERT INTO lessons VALUES (1, 3), (2, 3)
        ]], preamble("pg_cdc", "submissions"), example(PAGE, "yaml", 3))
        app:write("progress.lua", example(PAGE, "lua"))
        app:start_host(options)
        db:sql("INSERT INTO submissions VALUES (1, 7), (2, 7)")
        eventually_holds(db, "TABLE mat_progress", "3|7|2")
        db:sql("DELETE FROM submissions")
        eventually_holds(db, "TABLE mat_progress", "")
    end)
end)

describe("docs/reference/kafka.md", function()
    it("has a capture host and a worker that keep a replica #release", function()
        local output, input = example("docs/reference/kafka.md", "yaml"):match("^(.*)(# Each worker.*)$")
        local db, capture, options = manual.shop(
            "CREATE TABLE users (id int PRIMARY KEY); INSERT INTO users VALUES (1)", preamble("pg_cdc", "users"), output
        )
        local worker = project.new("entries:\n  - {name: replica, kind: db.sql.sqlite, file: replica.db}\n" .. input)
        options.env.KAFKA = kafka.start().address
        capture:start_host(options)
        worker:start_host(options)
        db:sql("INSERT INTO users VALUES (2)")
        eventually_holds(worker:sqlite("replica.db"), "SELECT id FROM users ORDER BY id", "1\n2")
    end)
end)
