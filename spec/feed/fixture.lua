-- A host with a source, a server and the feed app:shop, and a client for its API.
--
--   local shop = fixture.new(options)    shop:start() runs it; fixture.start(options) does both
--       engine    "sqlite" (the default) or "postgres"
--       tables    SQL; by default the table `posts`
--       published what the Postgres publication is for; by default ALL TABLES
--       source, server, feed    fields for those entries
--       entries, files          more of the project
--   shop.app  shop.db  shop.host  shop.url  shop.port  shop.feed  shop:save()  shop:sql(text)  shop:restart()
--   shop.api                    a client with the key "admin", for the site "eu"
--   shop:client(token, site)    or fixture.client(url, token, site), for any host
--
--   client:get(path)  :post(path, value)  :patch(path, value)  :delete(path)   a response, as in http.lua
--   client:start(path)          a GET that is under way
--   client:poll(path)           the same, once the host has it
--   client:at_once(requests)    sends each {method, path, value} before any answer; counts their outcomes
--   client:data(path)           the `data` of a GET that must succeed
--   client:events(count, [query])   every event, paged, once there are at least so many
--   client:subscribe(fields)    the record of a new subscription, by default of the kind pull
--   client:hook(receiver, [fields])   the same for a webhook with fixture.secret
--   client:await(id, status)    the record, once it has that status
--
-- A path that does not begin with / is under /api/v1/cdc/.
local http = require("spec.support.http")
local postgres = require("spec.support.postgres")
local process = require("spec.support.process")
local project = require("spec.support.project")
local tcp = require("spec.support.tcp")
local wait = require("spec.support.wait")

local fixture = { engines = { "postgres", "sqlite" }, secret = "whsec-spec" }

local POSTS = "CREATE TABLE posts (id int PRIMARY KEY, title text, body text);"
local QUICK = { restart = { initial_delay = "50ms", max_delay = "200ms" } }

local Client = {}
Client.__index = Client

function Client:send(method, path, value)
    local url = self.url .. (path:find("^/") and path or "/api/v1/cdc/" .. path)
    return http.start(method, url, { headers = self.headers, json = value })
end

function Client:start(path)
    return self:send("GET", path)
end

for _, method in ipairs({ "get", "post", "patch", "delete" }) do
    Client[method] = function(self, path, value) return self:send(method:upper(), path, value):wait() end
end

-- The host takes connections in order, so it has the first request when it has answered the second.
function Client:poll(path)
    local request = self:start(path)
    self:get("/healthz")
    return request
end

function Client:at_once(requests)
    local pending, counts = {}, {}
    for i, request in ipairs(requests) do
        pending[i] = self:send(table.unpack(request))
    end
    for _, request in ipairs(pending) do
        local result = fixture.outcome(request:wait())
        counts[result] = (counts[result] or 0) + 1
    end
    return counts
end

local function data_of(response, status)
    if response.status ~= status then
        error(("expected %d, got %d %s"):format(status, response.status, response.body), 3)
    end
    return response.json.data, response.json.meta
end

function Client:data(path)
    return data_of(self:get(path), 200)
end

function Client:events(count, query)
    local events, cursor, deadline = {}, "", wait.now() + wait.deadline
    repeat
        local page, meta = self:data(("events?wait=%d%s&%s"):format(#events < count and 1 or 0, cursor, query or ""))
        table.move(page, 1, #page, #events + 1, events)
        cursor = "&cursor=" .. meta.nextCursor
        assert(wait.now() < deadline, ("got %d of %d events"):format(#events, count))
    until #events >= count and not meta.hasMore
    return events
end

function Client:subscribe(fields)
    return (data_of(self:post("subscriptions", process.merged({ name = "reader", kind = "pull" }, fields)), 201))
end

function Client:webhook(fields)
    local all = process.merged({ name = "hook", secret = fixture.secret }, fields)
    return (data_of(self:post("/api/v1/webhooks", all), 201))
end

function Client:hook(receiver, fields)
    local webhook = self:webhook({ url = receiver.url .. "/hook" })
    return self:subscribe(process.merged({ name = "hooked", kind = "webhook", webhook_id = webhook.id }, fields))
end

function Client:await(id, status)
    return wait.eventually(function()
        local record = self:data("subscriptions/" .. id)
        return record.status == status and record, record.status
    end, "the subscription to be " .. status)
end

local Shop = {}
Shop.__index = Shop

local function add_database(shop, options)
    local tables = options.tables or POSTS
    if options.engine == "postgres" then
        shop.db = postgres.database()
        shop.db:sql(tables .. "CREATE PUBLICATION everything FOR " .. (options.published or "ALL TABLES"))
        return { kind = "db.sql.postgres", url = shop.db.url },
            { kind = "db.cdc.postgres", url = shop.db.url, slot_name = "spec", publication = "everything" }
    end
    shop.db = shop.app:sqlite("app.db")
    shop.db:sql("PRAGMA journal_mode = WAL;" .. tables)
    return { kind = "db.sql.sqlite", file = "app.db" },
        { kind = "db.cdc.sqlite", db_resource = "app:db", capture = "triggers" }
end

function fixture.new(options)
    options = options or {}
    local shop = setmetatable({ app = project.new({}, options.files), port = tcp.free_port() }, Shop)
    local database, source = add_database(shop, options)
    shop.url = "http://127.0.0.1:" .. shop.port
    shop.api = shop:client("admin", "eu")
    shop.feed = process.merged({
        name = "shop",
        kind = "cdc.feed",
        from = "app:src",
        server = "app:api",
        site = "eu",
        payload_mode = "snapshot",
        api_keys = { fixture.key("admin", "admin") },
        lifecycle = QUICK,
    }, options.feed)
    shop.entries = {
        process.merged(database, { name = "db" }),
        process.merged(process.merged(source, { name = "src", lifecycle = QUICK }), options.source),
        process.merged({ name = "api", kind = "http.server", listen = "127.0.0.1:" .. shop.port }, options.server),
        shop.feed,
        table.unpack(options.entries or {}),
    }
    shop:save()
    return shop
end

function fixture.start(options)
    return fixture.new(options):start()
end

function fixture.key(token, capabilities, site)
    return { id = "key_" .. token, token = token, capabilities = capabilities, site = site }
end

-- "400 VALIDATION_ERROR" for a refusal, else the status alone.
function fixture.outcome(response)
    local errors = response.json and response.json.errors
    return response.status .. (errors and " " .. errors[1].code or "")
end

-- "items.create posts 1, items.delete posts 1"
function fixture.summary(events)
    local lines = {}
    for i, event in ipairs(events) do
        lines[i] = ("%s %s %s"):format(event.type, event.collection, event.itemId)
    end
    return table.concat(lines, ", ")
end

-- Every event that a receiver of http.lua was sent.
function fixture.received(receiver)
    local events = {}
    for _, request in ipairs(receiver.requests) do
        table.move(request.json.events, 1, #request.json.events, #events + 1, events)
    end
    return events
end

function Shop:save()
    self.app:manifest(self.entries)
end

function Shop:start()
    self.host = self.app:start_host()
    return self
end

function Shop:restart()
    self.host = self.host:restart()
end

function Shop:sql(text)
    return self.db:sql(text)
end

-- Inserts the posts with these ids, in one transaction.
function Shop:insert(first, last)
    self:sql(("WITH RECURSIVE n(i) AS (SELECT %d UNION ALL SELECT i + 1 FROM n WHERE i < %d) "
        .. "INSERT INTO posts (id, title) SELECT i, 'post ' || i FROM n;"):format(first, last or first))
end

function fixture.client(url, token, site)
    local headers = { Authorization = token and "Bearer " .. token, ["X-Lumi-Site"] = site }
    return setmetatable({ url = url, headers = headers }, Client)
end

function Shop:client(token, site)
    return fixture.client(self.url, token, site)
end

return fixture
