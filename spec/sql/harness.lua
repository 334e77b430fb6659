-- A project with one database, `app:db`, on either engine, and scripts that find it in `db`.
local postgres = require("spec.support.postgres")
local process = require("spec.support.process")
local project = require("spec.support.project")

local harness = { engines = { "postgres", "sqlite" } }

harness.prelude = [[
local sql, json, time = require("sql"), require("json"), require("time")
local db = assert(sql.get("app:db"))
local function count() return assert(db:query("SELECT count(*) AS n FROM t"))[1].n end
local function fails(kind, value, err)
    assert(value == nil, "it did not fail")
    assert(err:kind() == errors[kind], tostring(err:kind()) .. ": " .. tostring(err))
    return err
end
]]

-- Returns the project, and the database as another process sees it.
function harness.new(engine, fields)
    local outside = engine == "postgres" and postgres.database() or nil
    local entry = { name = "db", kind = "db.sql." .. engine, url = outside and outside.url }
    entry.file = not outside and "app.db" or nil
    entry = process.merged(entry, fields)
    local app = project.new({ entry })
    outside = outside or app:sqlite("app.db")
    outside:sql("CREATE TABLE t (id int PRIMARY KEY, v text)")
    return app, outside, entry
end

function harness.run(app, script)
    return app:exec(harness.prelude .. script)
end

return harness
