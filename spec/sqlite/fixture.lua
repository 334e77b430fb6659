-- A project with one SQLite database, app:db in app.db, and one source on it, app:changes.
--
--   local app, db = fixture.new(schema, [source fields], [database fields])
--   fixture.manifest([source fields], [database fields])    its entries
--   fixture.script(body)       Lua with the helpers of scripts/prelude.lua in scope
--   fixture.run(app, body)     runs such a script, and returns the lines that it printed
--   fixture.watch(app, [options])   a running script that prints each change, as prelude.show does
--   fixture.cursor(app)        a cursor after all that has happened so far
--   fixture.changes_since(app, cursor)   the lines that fixture.watch would print for them
--   fixture.events_since(app, cursor)    the same with schema events, which fixture.ALL_OPS asks for
--   fixture.status(app)        the source's entry in the running host's status
local files = require("spec.support.files")
local json = require("spec.support.json")
local process = require("spec.support.process")
local project = require("spec.support.project")

local fixture = { ALL_OPS = { "insert", "update", "delete", "schema" } }

function fixture.manifest(source, database)
    return {
        process.merged({ name = "db", kind = "db.sql.sqlite", file = "app.db" }, database),
        process.merged({ name = "changes", kind = "db.cdc.sqlite", db_resource = "app:db" }, source),
    }
end

function fixture.new(schema, source, database)
    local app = project.new(fixture.manifest(source, database))
    for _, name in ipairs({ "prelude.lua", "model.lua" }) do
        app:write(name, files.read(files.root .. "/spec/sqlite/scripts/" .. name))
    end
    local db = app:sqlite("app.db")
    db:sql(schema .. ";CREATE TABLE marks (id INTEGER PRIMARY KEY)")
    return app, db
end

function fixture.script(body)
    return [[local prelude = require("prelude")
        local db, run, open, show, drain = prelude.db, prelude.run, prelude.open, prelude.show, prelude.drain
    ]] .. body
end

function fixture.run(app, body, options)
    return app:exec(fixture.script(body), options):lines()
end

function fixture.watch(app, options)
    return app:start_exec(fixture.script([[
        local changes = open(require("json").decode(arg[1]))
        require("logger"):info("attached")
        for change in changes.receive, changes do
            print(show(change))
        end
    ]]), { args = { json.encode(json.object(options)) } }):wait_for("attached")
end

function fixture.cursor(app)
    return fixture.run(app, "print(prelude.until_mark(open(), function() end).cursor)")[1]
end

function fixture.changes_since(app, cursor)
    return fixture.run(app, "drain(open({ after = arg[1] }))", { args = { cursor } })
end

function fixture.events_since(app, cursor)
    return fixture.run(app, "drain(open({ after = arg[1], ops = prelude.ALL_OPS }))", { args = { cursor } })
end

function fixture.status(app)
    return app:entry("app:changes")
end

return fixture
