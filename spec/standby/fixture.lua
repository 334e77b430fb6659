-- Hosts that share a store, each in a folder of its own and behind proxies of its own. They keep a
-- mirror of `t` and `log`, and post every change to a receiver.
--
--   local pair = fixture.new({ lease = "2s", sql = ..., store = function(source) ... end, source = {...},
--                              entries = function(node) ... end, direct = true (no proxies) })
--   pair.source  pair.replica  pair.store  pair.receiver
--   pair:add([options])      a running node: .app  .host  .to_store  .to_source  .url  :role()  :await(role)
--   pair:prepare()           the same, not started
--   pair:write(count)        commits so many transactions, each with one new row of `log`
--   pair:start_load(rate)    such transactions, until the process is stopped
--   pair:await_delivery(node)    until that node has posted a change that is written now
--   pair:verify()            every change was posted, under one cursor, and the mirror is equal
--   fixture.faults[name](node)   takes a leader away, and returns what brings a standby back
local assert = require("luassert")
local cjson = require("cjson")
local files = require("spec.support.files")
local http = require("spec.support.http")
local mirror = require("spec.sql.mirror")
local postgres = require("spec.support.postgres")
local process = require("spec.support.process")
local project = require("spec.support.project")
local proxy = require("spec.support.proxy")
local tcp = require("spec.support.tcp")
local wait = require("spec.support.wait")

local fixture = {}

local TABLES = [[
    CREATE TABLE t (id int PRIMARY KEY, n bigint);
    INSERT INTO t SELECT i, 0 FROM generate_series(0, 9) i;
    CREATE TABLE log (id serial PRIMARY KEY);]]
local WRITE = [[WITH new AS (INSERT INTO log DEFAULT VALUES RETURNING id)
    UPDATE t SET n = n + new.id FROM new WHERE t.id = new.id % 10 RETURNING new.id;]]
local QUICK = { initial_delay = "50ms", max_delay = "200ms" }

local Node = {}
Node.__index = Node

function Node:status()
    return self.app:run({ "status", "--json" }):succeed():json()[1]
end

function Node:role()
    return self:status().role
end

function Node:await(role)
    wait.eventually(function()
        local status = self:status()
        return status.role == role and status.ready
    end, ("%s to be the %s"):format(self.name, role))
    return self
end

function Node:start(options)
    self.host = self.app:start_host(options)
    return self
end

local Pair = {}
Pair.__index = Pair

function fixture.new(options)
    options = options or {}
    local self = setmetatable({ options = options, nodes = 0, updates = 0 }, Pair)
    self.cursors, self.posters, self.cursor_of, self.change_at = {}, {}, {}, {}
    self.source, self.replica = postgres.database(), postgres.database()
    self.store = (options.store or function() return postgres.database() end)(self.source)
    self.source:sql(TABLES .. (options.sql or ""))
    self.receiver = http.receiver(function(request) self:record(request) end)
    return self
end

-- A change is known by its row's values, since `n` only grows. The proxies pass nothing on while this
-- runs, so it uses cjson: the exact decoder is slow enough to cost a leader its lease.
function Pair:record(request)
    for _, event in ipairs(cjson.decode(request.body).events) do
        if event.op == "gap" then
            self.conflict = "there was a gap"
        elseif event.table == "log" and event.op == "insert" or event.table == "t" and event.op == "update" then
            local change, cursor = ("%s %s %s"):format(event.table, event.after.id, event.after.n), event.cursor
            if (self.cursor_of[change] or cursor) ~= cursor or (self.change_at[cursor] or change) ~= change then
                self.conflict = ("%s came with the cursor %s"):format(change, cursor)
            end
            if event.table == "log" then
                self.cursors[event.after.id], self.posters[event.after.id] = cursor, request.path
            elseif not self.cursor_of[change] then
                self.updates = self.updates + 1
            end
            self.cursor_of[change], self.change_at[cursor] = cursor, change
        end
    end
    request.body = nil
end

function Pair:entries(node, source_url)
    return {
        process.merged({ name = "changes", kind = "db.cdc.postgres", url = source_url, slot_name = self.source.name,
            tables = { "public.t", "public.log" }, lifecycle = { restart = QUICK } }, self.options.source),
        { name = "replica", kind = "db.sql.postgres", url = self.replica.url },
        { name = "mirror", kind = "cdc.sink", from = "app:changes", use = "sql", config = { db = "app:replica" },
            capabilities = { "cdc:subscribe:*", "db:app:replica" }, snapshot = true, retry = QUICK },
        { name = "out", kind = "cdc.sink", from = "app:changes", use = "http", retry = QUICK,
            config = { url = self.receiver.url .. "/" .. node.name },
            capabilities = { "cdc:subscribe:*", "http:fetch:" .. tcp.host .. ":" .. self.receiver.port } },
        { name = "server", kind = "http.server", listen = node.url:match("//(.*)") },
        table.unpack(self.options.entries and self.options.entries(node) or {}),
    }
end

function Pair:prepare()
    self.nodes = self.nodes + 1
    local node = setmetatable({ name = "node" .. self.nodes, app = project.new("{}") }, Node)
    node.url = ("http://%s:%d"):format(tcp.host, tcp.free_port())
    if not self.options.direct then
        node.to_store, node.to_source = proxy.start(self.store.port), proxy.start(self.source.port)
    end
    node.manifest = {
        state_url = self.store:url_with({ port = node.to_store and node.to_store.port }),
        state_lease = self.options.lease or "2s",
        entries = self:entries(node, self.source:url_with({ port = node.to_source and node.to_source.port })),
    }
    node.app:manifest(node.manifest)
    return node
end

function Pair:add(options)
    return self:prepare():start(options)
end

-- A leader that has delivered a change, and a standby.
function Pair:start()
    local leader = self:add():await("leader")
    self:await_delivery(leader)
    return leader, self:add():await("standby")
end

function Pair:write(count)
    return tonumber(self.source:sql(WRITE:rep(count)):match("%d+$"))
end

function Pair:start_load(rate)
    local script = files.temporary_folder() .. "/write.sql"
    files.write(script, WRITE)
    return self.source:start_pgbench({ "-n", "-f", script, "-R", rate, "-T", 86400 })
end

function Pair:await_delivery(node)
    local id = self:write(1)
    wait.event(function() return self.posters[id] == "/" .. node.name end,
        function() return ("row %d from %s"):format(id, node.host:describe()) end)
end

function Pair:verify()
    wait.passes(function()
        for id in self.source:sql("SELECT id FROM log"):gmatch("%d+") do
            assert(self.cursors[tonumber(id)], "row " .. id .. " was not delivered")
        end
        assert.equal(self.source:value("SELECT count(*) FROM log"), self.updates)
        assert.equal(mirror.contents(self.source), mirror.contents(self.replica))
    end, "every row, and an equal mirror")
    assert.is_nil(self.conflict)
end

local function cut_off(how, ...)
    local names = { ... }
    return function(node)
        for _, name in ipairs(names) do
            node[name][how](node[name])
        end
        return function()
            node.to_store:resume()
            node.to_source:resume()
        end
    end
end

fixture.faults = {
    ["kill -9, with its directory deleted"] = function(node)
        node.host:kill()
        process.output({ "mv", node.app:path(".moontail"), files.temporary_folder() })
        return function() node:start() end
    end,
    ["a clean stop"] = function(node)
        node.host:stop():succeed()
        return function() node:start() end
    end,
    ["SIGSTOP"] = function(node)
        node.host:signal("sigstop")
        return function() node.host:signal("sigcont") end
    end,
    ["a silent store"] = cut_off("stall", "to_store"),
    ["a store that refuses it"] = cut_off("refuse", "to_store"),
    ["a silent source"] = cut_off("stall", "to_source"),
    ["a source that refuses it"] = cut_off("refuse", "to_source"),
    ["silence from both"] = cut_off("stall", "to_store", "to_source"),
    ["refusal by both"] = cut_off("refuse", "to_store", "to_source"),
}

fixture.fault_names = {}
for name in pairs(fixture.faults) do
    table.insert(fixture.fault_names, name)
end
table.sort(fixture.fault_names)

return fixture
