-- A source named app:src on either engine, with the tables `users` and `orders`, and a way to write to it.
--
--   local site = fixture.new(engine, [source fields], [more entries])
--   site.app  site.source (the entry)  site:save()   rewrites the manifest after a change to `source`
--   site:sql(text)           writes from outside; on SQLite that needs `capture = "triggers"`
--   site:run(lua, options)   site:start(lua, options)   see PRELUDE for what the script has
--   site:status()            the source's record in `moontail status`
--   site:await(state)        waits until it has that state, and gives the record
local inside = require("spec.script.inside")
local postgres = require("spec.support.postgres")
local process = require("spec.support.process")
local wait = require("spec.support.wait")

local fixture = { engines = { "postgres", "sqlite" }, schema = { postgres = "public", sqlite = "main" } }

local TABLES = [[
CREATE TABLE users (id int PRIMARY KEY, name text, email text);
CREATE TABLE orders (shop int, id int, total int, PRIMARY KEY (id, shop));
]]

local PRELUDE = ([[
local expect, json, time, cdc = require("expect"), require("json"), require("time"), require("cdc")
local function write(text) assert(assert(require("sql").get("app:db")):execute(text)) end
local function open(options) return assert(assert(cdc.stream("app:src", options)):channel()) end
local function take(channel, count)
    local taken = {}
    for i = 1, count do
        local change = assert(channel:receive())
        taken[i] = change.error or (change.op .. " " .. change.table .. " " .. (change.after or change.before).id)
    end
    return table.concat(taken, ", ")
end
]]):gsub("\n", " ")

local Site = {}
Site.__index = Site

function fixture.new(engine, fields, more)
    local site = setmetatable({ more = more or {} }, Site)
    site.app = inside.project({})
    if engine == "postgres" then
        site.db = postgres.database()
        site.resource = { name = "db", kind = "db.sql.postgres", url = site.db.url }
        site.source = { kind = "db.cdc.postgres", url = site.db.url, slot_name = "spec" }
        site.source.tables = { "public.users", "public.orders" }
    else
        site.db = site.app:sqlite("app.db")
        site.db:sql("PRAGMA journal_mode = WAL")
        site.resource = { name = "db", kind = "db.sql.sqlite", file = "app.db" }
        site.source = { kind = "db.cdc.sqlite", db_resource = "app:db" }
    end
    site.db:sql(TABLES)
    local quick = { name = "src", lifecycle = { restart = { initial_delay = "50ms", max_delay = "200ms" } } }
    site.source = process.merged(process.merged(site.source, quick), fields)
    site:save()
    return site
end

-- A source that sees what site:sql writes.
function fixture.external(engine, fields, more)
    return fixture.new(engine, process.merged(engine == "sqlite" and { capture = "triggers" } or {}, fields), more)
end

function fixture.script(source)
    return PRELUDE .. source
end

function Site:save()
    self.app:manifest({ self.resource, self.source, table.unpack(self.more) })
end

function Site:sql(text)
    return self.db:sql(text)
end

function Site:start(source, options)
    return self.app:start_exec(PRELUDE .. source, options)
end

function Site:run(source, options)
    return self:start(source, options):succeed()
end

function Site:status()
    return self.app:entry("app:src")
end

function Site:await(state)
    return wait.eventually(function()
        local status = self:status()
        return status.state == state and status
    end, "the source to be " .. state)
end

-- A running `moontail tail app:src`, once it listens.
function Site:tail(...)
    return self.app:start({ "tail", "app:src", ... }):wait_for("listening")
end

return fixture
