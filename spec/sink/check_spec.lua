local postgres = require("spec.support.postgres")
local project = require("spec.support.project")

-- The sink's settings begin on line 10.
local MANIFEST = [[
entries:
  - {name: db, kind: db.sql.sqlite, file: app.db}
  - {name: copy, kind: db.sql.sqlite, file: copy.db}
  - {name: out, kind: fs.directory, directory: out}
  - {name: changes, %s}
  - {name: api, kind: http.server}
  - {name: feed, kind: cdc.feed, from: changes, server: api, site: s, collections: {people: users}}
  - name: a
    kind: cdc.sink
    %s
]]
local EVERY_TABLE = "kind: db.cdc.sqlite, db_resource: db"
local LISTED = EVERY_TABLE .. ", tables: [users, later]"

local function configure(app, source, lines, more)
    local text = MANIFEST:format(source, table.concat(lines, "\n    ")) .. (more or "")
    app:manifest((text:gsub("http.server", "%0, lifecycle: {auto_start: false}")
        :gsub("cdc.feed", "%0, lifecycle: {auto_start: false}")))
    return app
end

local function new(source, lines, more)
    local app = project.new(nil, { ["a.lua"] = "return { handler = function() end }" })
    app:sqlite("app.db"):sql("PRAGMA journal_mode = WAL; CREATE TABLE users (id INTEGER PRIMARY KEY)")
    return configure(app, source, lines, more)
end

-- The name is on line 14.
local function subscribing(name, from)
    return { "from: " .. (from or "changes"), "source: a.lua", "capabilities:", "  - env:HOME",
        "  - cdc:subscribe:" .. name }
end

local function assert_refused(app, command, line, message)
    local result = app:run({ command })
    local output = result.stdout .. result.stderr
    assert(result.code ~= 0, output)
    assert.matches(("moontail.yaml:%d: [^\n]*%s"):format(line, message), output)
end

describe("a table in cdc:subscribe", function()
    it("is refused with its line when the source does not list it", function()
        local app = new(LISTED, subscribing("usres"))
        assert_refused(app, "check", 14, 'did you mean "users"')
        assert_refused(app, "run", 14, 'did you mean "users"')
        assert_refused(configure(app, LISTED, subscribing("main.order_*")), "check", 14, "none of the `tables`")
        assert_refused(configure(app, LISTED, subscribing("users", "feed")), "check", 14, "none of the `collections`")
    end)

    it("is refused by a reload, which leaves the sink running", function()
        local app = new(LISTED, subscribing("users"))
        app:start_host()
        assert_refused(configure(app, LISTED, subscribing("usres")), "reload", 14, "usres")
        assert.equal("running", app:entry("app:a").state)
    end)

    it("may be one that the source lists and that does not exist yet", function()
        for _, name in ipairs({ "later", "main.later", "lat*" }) do
            local app = new(LISTED, subscribing(name))
            app:run({ "check" }):succeed()
            app:start_host()
            assert.equal("running", app:entry("app:a").state)
        end
    end)

    it("may be one that is listed beside a whole schema", function()
        local source = EVERY_TABLE .. ', tables: ["main.*", later]'
        local app = new(source, subscribing("later"))
        app:run({ "check" }):succeed()
        configure(app, source, subscribing("users")):run({ "check" }):succeed()
        assert_refused(configure(app, source, subscribing("usres")), "check", 14, 'did you mean "users"')
    end)

    it("is held against the database by check when the source lists none", function()
        local app = new(EVERY_TABLE, subscribing("usres"))
        assert_refused(app, "check", 14, 'did you mean "users"')
        for _, lines in ipairs({ subscribing("main.users"), subscribing("people", "feed"), subscribing("audit_*") }) do
            configure(app, EVERY_TABLE, lines):run({ "check" }):succeed()
        end
    end)

    it("is refused when only the database shows that its case or schema is wrong", function()
        local db = postgres.database()
        db:sql("CREATE TABLE users (id int PRIMARY KEY)")
        local source = ('kind: db.cdc.postgres, url: "%s", slot_name: %s, tables: [users]'):format(db.url, db.name)
        local app = new(source, subscribing("pubilc.users"))
        assert_refused(app, "check", 14, 'did you mean "public.users"')
        assert_refused(configure(app, source, subscribing("Users")), "check", 14, 'did you mean "users"')
        app:start_host()
        assert.matches("moontail.yaml:14: .*fits no captured table", app:entry("app:a").error)
    end)

    it("is refused in an API key too", function()
        local app = new(LISTED, subscribing("users"), [[
  - {name: keyed, kind: cdc.feed, from: changes, server: api, site: s,
     api_keys: [{id: k, token: t, capabilities: "cdc:subscribe:usres"}]}
]])
        assert_refused(app, "check", 16, 'did you mean "users"')
    end)
end)

describe("a shipped connector", function()
    -- The capabilities are on line 12, and the config is on line 13.
    local function using(name, capability, config, more)
        return { "from: changes", "use: " .. name, ('capabilities: ["cdc:subscribe:*", "%s"]'):format(capability),
            "config: " .. config, more }
    end

    for _, case in ipairs({
        { "sql", "db:copy", "db: copy", "db:app:db", "db:app:copy" },
        { "jsonl", "fs:app:out", 'fs: "app:out", path: a.jsonl', "env:HOME", "fs:app:out" },
        { "http", "http:fetch:LocalHost", "url: http://localhost:9/x", "http:fetch:localhost:8", "fetch:localhost:9" },
    }) do
        local name, capability, config, wrong, needed = table.unpack(case)

        it(name .. " is refused without its capability, or with a key that it does not know", function()
            local app = new(LISTED, using(name, capability, "{" .. config .. "}"))
            app:run({ "check" }):succeed()
            for _, command in ipairs({ "check", "run" }) do
                configure(app, LISTED, using(name, wrong, "{" .. config .. "}"))
                assert_refused(app, command, 12, "needs the capability .*" .. needed)
                configure(app, LISTED, using(name, capability, "{" .. config .. ",\n      exclude_columns: [ssn]}"))
                assert_refused(app, command, 14, 'unknown key "exclude_columns"')
            end
            assert_refused(configure(app, LISTED, using(name, capability, "null")), "check", 8, "is required")
        end)
    end

    it("is refused with a value that it cannot use", function()
        local app = new(LISTED, using("http", "http:fetch:*", "{url: localhost/x}"))
        assert_refused(app, "check", 13, "must start with http")
        configure(app, LISTED, using("sql", "db:copy", "{db: copy, on_drop: kepe}"))
        assert_refused(app, "check", 13, 'did you mean "keep"')
        assert_refused(configure(app, LISTED, using("sql", "db:*", "{db: out}")), "check", 13, "not a db.sql")
    end)

    it("may be allowed or denied by a policy", function()
        local policy = "  - {name: p, kind: security.policy, policy: {effect: %s, actions: db.get, resources: %s}}"
        local lines = using("sql", "env:HOME", "{db: copy}", "security: {policies: p}")
        local app = new(LISTED, lines, policy:format("allow", "copy"))
        app:run({ "check" }):succeed()
        assert_refused(configure(app, LISTED, lines, policy:format("allow", "db")), "check", 12, "needs the capability")
        lines = using("sql", "db:copy", "{db: copy}", "security: {policies: p}")
        assert_refused(configure(app, LISTED, lines, policy:format("deny", "copy")), "check", 12, "app:p denies")
    end)
end)

it("check says that a sink which is granted a parent by inheritance does not get its child's rows", function()
    local db = postgres.database()
    db:sql("CREATE TABLE parent (id int PRIMARY KEY); CREATE TABLE child (PRIMARY KEY (id)) INHERITS (parent)")
    local source = ('kind: db.cdc.postgres, url: "%s", tables: [public.parent, public.child]'):format(db.url)
    local app = new(source, subscribing("public.parent"))
    assert.matches("add the capability cdc:subscribe:public.child", app:run({ "check" }):succeed().stdout)
    assert.not_matches("inheritance", configure(app, source, subscribing("public.*")):run({ "check" }):succeed().stdout)
end)
