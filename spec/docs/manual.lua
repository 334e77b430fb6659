-- The manual's examples, as text to run.
--
--   manual.example(page, language, [nth])   a fenced block of a page, such as "docs/reference/sql.md"
--   manual.shop(tables, ...)                a Postgres database made by the SQL `tables`, a project
--                                           whose manifest is the given texts in a row, and the
--                                           options that lead its commands to that database
--   manual.run(app, script, [options])      the output of a shell example, run in the project
local files = require("spec.support.files")
local postgres = require("spec.support.postgres")
local process = require("spec.support.process")
local project = require("spec.support.project")

local manual = {}

function manual.example(page, language, nth)
    local blocks = {}
    for block in files.read(files.root .. "/" .. page):gmatch("```" .. language .. "\n(.-)```") do
        blocks[#blocks + 1] = block
    end
    return (assert(blocks[nth or 1], page .. " lacks that example"))
end

function manual.shop(tables, ...)
    local db = postgres.database()
    db:sql(tables)
    return db, project.new(table.concat({ ... })), { env = { DATABASE_URL = db.url } }
end

function manual.run(app, script, options)
    local path = project.binary:match("^(.*)/") .. ":" .. os.getenv("PATH")
    local env = process.merged({ PATH = path }, options and options.env)
    return process.output({ "sh", "-ec", script }, { cwd = app.dir, env = env })
end

return manual
