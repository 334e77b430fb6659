-- The examples of the README and of the pages on sources and scripts.
local json = require("spec.support.json")
local manual = require("spec.docs.manual")
local project = require("spec.support.project")
local tcp = require("spec.support.tcp")
local wait = require("spec.support.wait")

local example = manual.example

local USERS = "CREATE TABLE users (id int PRIMARY KEY, name text); INSERT INTO users VALUES (1, 'Ada');"

local function readme_shop()
    return manual.shop(USERS, example("README.md", "yaml"))
end

describe("the manual", function()
    for _, page in ipairs({ "README.md", "docs/reference/cdc.md" }) do
        it("has a script in " .. page .. " that prints changes", function()
            local db, app, options = readme_shop()
            local script = app:start_exec(example(page, "lua"), options)
            script:wait_lines(1)
            db:sql("DELETE FROM users")
            assert.same(
                { 'snapshot\tpublic.users\t{"id":1,"name":"Ada"}', 'delete\tpublic.users\t{"id":1}' },
                script:wait_lines(2)
            )
        end)
    end

    it("has a manifest that keeps a replica", function()
        local db, app, options = readme_shop()
        app:start_host(options)
        db:sql("INSERT INTO users VALUES (2, 'Grace')")
        wait.passes(function()
            assert.same(db:query("SELECT * FROM users"), app:sqlite("copy.db"):query("SELECT * FROM users"))
        end)
    end)

    it("has a Postgres source and its replica", function()
        local db, app, options = manual.shop(USERS .. "CREATE TABLE orders (id int PRIMARY KEY)",
            example("docs/reference/postgres.md", "yaml"), example("docs/reference/mirror.md", "yaml"))
        app:start_host(options)
        db:sql("BEGIN;" .. example("docs/reference/postgres.md", "sql") .. "INSERT INTO orders VALUES (7); COMMIT")
        wait.passes(function()
            assert.equal("Ada|7", app:sqlite("replica.db"):sql("SELECT name, orders.id FROM users, orders"))
        end)
    end)

    it("has a script that uses a transaction", function()
        local _, app, options = manual.shop(USERS, example("docs/reference/sql.md", "yaml"))
        assert.equal("hello\n", app:exec(example("docs/reference/sql.md", "lua"), options).stdout)
    end)

    it("has a SQLite source whose table can lose a column", function()
        local app = project.new(example("docs/reference/sqlite.md", "yaml"))
        local db = app:sqlite("app.db")
        db:sql("CREATE TABLE users (id int PRIMARY KEY, nickname text)")
        app:start_host()
        db:sql("ALTER TABLE users DROP nickname; INSERT INTO users VALUES (1)")
        assert.equal(1, app:start({ "tail", "changes", "--since", "1h" }):wait_json(1)[1].after.id)
    end)

    it("has a script in README.md that runs in the project of `init`", function()
        local app = project.new()
        manual.run(app, "rm moontail.yaml; moontail init")
        app:start_host():wait_for("hello, world"):stop():succeed()
        assert.same({ 'snapshot\tmain.notes\t{"id":1,"text":"hello, world"}' },
            app:start_exec(example("README.md", "lua")):wait_lines(1))
    end)

    it("has command lines for exec", function()
        local app = project.new({ { name = "audit", kind = "process.lua", source = "audit.lua" } },
            { ["report.lua"] = "print(arg[1])", ["audit.lua"] = "print('audit')" })
        assert.equal("2024-02\naudit\n--help\n", manual.run(app, example("docs/reference/commands.md", "sh")))
    end)

    it("has two sources that shard a database", function()
        local db, app, options = manual.shop([[
            CREATE TABLE orders (id int PRIMARY KEY);
            CREATE TABLE order_lines (id int PRIMARY KEY);
            CREATE TABLE page_views (id int PRIMARY KEY)
        ]], "entries:\n", example("docs/guides/scaling.md", "yaml"))
        app:start_host(options)
        db:sql("INSERT INTO orders VALUES (1); INSERT INTO page_views VALUES (2)")
        for source, name in pairs({ orders = "orders", events = "page_views" }) do
            assert.equal(name, app:start({ "tail", source, "--since", "1h" }, options):wait_json(1)[1].table)
        end
    end)

    it("has a feed that curl and an MCP client can read", function()
        local port = tcp.free_port()
        local function on_port(page, language) return (example(page, language):gsub("8080", port)) end
        local app, options = project.new(on_port("docs/reference/feed.md", "yaml")), { env = { FEED_TOKEN = "token" } }
        app:sqlite("app.db"):sql("CREATE TABLE posts (id int PRIMARY KEY)")
        app:start_host(options)
        app:sqlite("app.db"):sql("INSERT INTO posts VALUES (7)")
        assert.equal("7", json.decode(manual.run(app, on_port("docs/reference/feed.md", "sh"), options)).data[1].itemId)

        local server = json.decode(on_port("docs/reference/mcp.md", "json")).mcpServers.shop
        local call = { jsonrpc = "2.0", id = 1, method = "tools/call", params = { name = "cdc_events_read" } }
        local mcp = app:run(server.args, {
            env = { [next(server.env)] = "token" }, input = json.encode(call) .. "\n",
        })
        assert.equal("7", json.decode(mcp:succeed():json()[1].result.content[1].text).data[1].itemId)
    end)

    it("has a server that gives the host's verdict", function()
        local port, options = tcp.free_port(), { env = { OPERATOR_TOKEN = "one", METRICS_TOKEN = "two" } }
        local app = project.new((example("docs/reference/server.md", "yaml"):gsub("8080", port)))
        app:start_host(options)
        local answer = manual.run(app, (example("docs/reference/server.md", "sh"):gsub("8080", port)), options)
        assert.equal("healthy", json.decode(answer).data.verdict.health)
    end)
end)

describe("the spec in docs/development.md:", assert(load(example("docs/development.md", "lua"), "=example", "t", _ENV)))
