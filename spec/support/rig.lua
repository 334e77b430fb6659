-- What the fixtures that hold a project and its host have in common.
--
--   local Rig = rig.class()       a metatable for objects that have an `app`
--   object:start([options])       starts the host, as `object.host`, and returns the object
--   rig.database(app, engine, name, [db])   a "postgres" or "sqlite" database (`db`, or a new one),
--                                           and its db.sql entry
--   rig.source(db, entry, tables)           the entry of a source of its "public.NAME" tables, named
--                                           "changes"; on SQLite it uses triggers
local postgres = require("spec.support.postgres")

local rig = {}

local function start(self, options)
    self.host = self.app:start_host(options)
    return self
end

function rig.class()
    local class = { start = start }
    class.__index = class
    return class
end

function rig.database(app, engine, name, db)
    if engine == "postgres" then
        db = db or postgres.database()
        return db, { name = name, kind = "db.sql.postgres", url = db.url }
    end
    db = app:sqlite(name .. ".db")
    db:sql("PRAGMA journal_mode = WAL")
    return db, { name = name, kind = "db.sql.sqlite", file = name .. ".db" }
end

function rig.source(db, entry, tables)
    if entry.url then
        return { name = "changes", kind = "db.cdc.postgres", url = db.url, slot_name = db.name, tables = tables }
    end
    local source = { name = "changes", kind = "db.cdc.sqlite", db_resource = "app:" .. entry.name }
    source.capture, source.tables = "triggers", {}
    for i, name in ipairs(tables) do
        source.tables[i] = name:match("[^.]*$")
    end
    return source
end

return rig
