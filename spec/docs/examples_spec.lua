-- The examples of the README and of pages that have no spec folder of their own.
local files = require("spec.support.files")
local postgres = require("spec.support.postgres")
local project = require("spec.support.project")
local wait = require("spec.support.wait")

local function example(page, language)
    return assert(files.read(files.root .. "/" .. page):match("```" .. language .. "\n(.-)```"))
end

local function shop()
    local db = postgres.database()
    db:sql("CREATE TABLE users (id int PRIMARY KEY, name text); INSERT INTO users VALUES (1, 'Ada')")
    return db, project.new(example("README.md", "yaml")), { env = { DATABASE_URL = db.url } }
end

describe("the manual", function()
    for _, page in ipairs({ "README.md", "docs/cdc.md" }) do
        it("has a script in " .. page .. " that prints changes", function()
            local db, app, options = shop()
            local script = app:start_exec(example(page, "lua"), options)
            script:wait_lines(1)
            db:sql("DELETE FROM users")
            assert.same(
                { 'snapshot\tpublic.users\t{"id":1,"name":"Ada"}', 'delete\tpublic.users\t{"id":1}' },
                script:wait_lines(2)
            )
        end)
    end

    it("has a manifest that keeps a replica, and a query that shows its slot", function()
        local db, app, options = shop()
        app:start_host(options)
        db:sql("INSERT INTO users VALUES (2, 'Grace')")
        wait.eventually(function()
            assert.same(db:query("SELECT * FROM users"), app:sqlite("copy.db"):query("SELECT * FROM users"))
        end)
        assert.matches("app_changes|t|", db:sql(example("docs/operations.md", "sql")))
    end)

    it("links only to pages and headings that exist", function()
        local pages = { files.root .. "/README.md", table.unpack(files.list(files.root .. "/docs")) }
        for _, page in ipairs(pages) do
            local text = page:find("%.md$") and files.read(page):gsub("```.-```", "") or ""
            for path, anchor in text:gmatch("%]%(([%w_./-]*)#?([%w_-]*)%)") do
                local target = files.read(path == "" and page or page:gsub("[^/]*$", "") .. path)
                assert.truthy(target, ("%s links to %s"):format(page, path))
                local found = anchor == ""
                for heading in ("\n" .. target):gmatch("\n#+ ([^\n]*)") do
                    found = found or heading:lower():gsub("[^%w _-]", ""):gsub(" ", "-") == anchor
                end
                assert.is_true(found, ("%s links to %s#%s"):format(page, path, anchor))
            end
        end
    end)
end)
