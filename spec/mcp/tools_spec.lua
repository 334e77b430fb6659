local files = require("spec.support.files")
local fixture = require("spec.feed.fixture")
local json = require("spec.support.json")
local process = require("spec.support.process")
local project = require("spec.support.project")
local vendor = require("spec.support.vendor")

local Client = {}
Client.__index = Client

-- It names no URL or site, so they come from the running host.
local function connect(shop, token, ...)
    local argv = vendor.node(files.root .. "/spec/mcp/client.js", project.binary, "mcp", ...)
    local child = process.start(argv, { cwd = shop.app.dir, input = true, env = { MOONTAIL_TOKEN = token } })
    return setmetatable({ child = child, answers = 1, greeting = child:wait_json(1)[1] }, Client)
end

function Client:ask(method, params)
    self.child:write(json.encode({ method, params }) .. "\n")
    self.answers = self.answers + 1
    return self.child:wait_json(self.answers)[self.answers]
end

function Client:text(name, arguments, fails)
    local result = self:ask("callTool", { name = name, arguments = arguments }).result
    assert.equal(fails or false, result.isError, result.content[1].text)
    return result.content[1].text
end

function Client:call(name, arguments)
    return json.decode(self:text(name, arguments))
end

function Client:refusal(name, arguments)
    return self:text(name, arguments, true)
end

function Client:tools()
    local by_name, count = {}, 0
    for _, tool in ipairs(self:ask("listTools").result.tools) do
        by_name[tool.name], count = tool, count + 1
    end
    return by_name, count
end

describe("moontail mcp, with the official client,", function()
    it("reads events and operates a subscription", function()
        local shop = fixture.start()
        shop:insert(1, 2)
        shop:sql("INSERT INTO posts (id) VALUES (9223372036854775807)")
        local events = shop.api:events(3)
        local client = connect(shop, "admin")
        assert.equal("moontail", client.greeting.server.name)
        assert.same({ tools = {} }, client.greeting.capabilities)
        assert.same({}, client:ask("ping").result)

        local filter = { collections = { "posts" }, operations = { "create", "delete" }, limit = 2 }
        local page = client:call("cdc_events_read", filter)
        assert.same({ events[1], events[2] }, page.data)
        local rest = client:call("cdc_events_read", { cursor = page.meta.nextCursor, collections = {} })
        assert.equal(math.maxinteger, rest.data[1].data.id)

        local id = client:call("cdc_create_subscription", { name = "a&b ✓", kind = "pull", start = "now" }).data.id
        assert.equal("a&b ✓", client:call("cdc_list_subscriptions").data[1].name)
        client:call("cdc_update_subscription", { id = id, status = "paused" })
        assert.equal("paused", client:call("cdc_get_subscription_status", { id = id }).data.status)
        client:call("cdc_replay_subscription", { id = id, cursor = events[2].cursor })
        assert.same({ events[3] }, client:call("cdc_events_read", { subscription = id }).data)

        shop.host:kill()
        assert.matches("127.0.0.1:" .. shop.port, client:refusal("cdc_list_subscriptions"), 1, true)
        shop:restart()
        assert.equal(1, client:call("cdc_list_subscriptions").meta.total)
    end)

    it("asks for a backfill, cancels it, and accepts what that leaves", function()
        local shop = fixture.start()
        local client = connect(shop, "admin")
        local created = client:call("cdc_create_subscription",
            { name = "copy", kind = "pull", start = "snapshot", refresh = false }).data
        local id = created.id
        assert.same({ "due" }, { created.backfill.collections[1].state, created.refresh })
        assert.equal("posts", client:call("cdc_cancel_backfill", { id = id }).data.needsBackfill[1].collection)
        assert.is_nil(client:call("cdc_accept_subscription", { id = id }).data.needsBackfill)
        local asked = client:call("cdc_backfill_subscription", { id = id, collections = { "posts" } }).data
        assert.equal("posts", asked.backfill.collections[1].collection)
    end)

    it("deletes only with --allow-delete and confirm", function()
        local shop = fixture.start()
        local id, delete = shop.api:subscribe().id, "cdc_delete_subscription"
        local client = connect(shop, "admin")
        assert.equal(9, select(2, client:tools()))
        local unoffered = client:ask("callTool", { name = delete, arguments = { id = id, confirm = true } })
        assert.same({ error = -32602 }, unoffered)

        client = connect(shop, "admin", "--allow-delete")
        local tools, count = client:tools()
        assert.equal(10, count)
        assert.same({ "confirm", "id" }, tools[delete].inputSchema.required)
        assert.is_true(tools[delete].annotations.destructiveHint)
        assert.is_false(tools[delete].annotations.readOnlyHint)
        assert.is_true(tools.cdc_events_read.annotations.readOnlyHint)
        assert.equal("confirm is required", client:refusal(delete, { id = id }))
        for _, confirm in ipairs({ false, "true", 1 }) do
            assert.equal("confirm must be true", client:refusal(delete, { id = id, confirm = confirm }))
        end
        assert.equal(200, shop.api:get("subscriptions/" .. id).status)
        client:call(delete, { id = id, confirm = true })
        assert.equal(404, shop.api:get("subscriptions/" .. id).status)
    end)

    it("can do only what its key may", function()
        local shop = fixture.start({ feed = { api_keys = { fixture.key("reader", "cdc:subscribe:posts") } } })
        local client = connect(shop, "reader")
        assert.same({}, client:call("cdc_events_read").data)
        assert.matches("FORBIDDEN", client:refusal("cdc_events_read", { collections = { "users" } }))
        assert.matches("FORBIDDEN", client:refusal("cdc_create_subscription", { name = "a", kind = "pull" }))
        assert.matches("VALIDATION_ERROR", client:refusal("cdc_events_read", { limit = 501 }))
    end)
end)
