-- Follows a guide from top to bottom, as its reader would.
--
--   local db, app, options = guide.follow(name, [setup])   docs/guides/NAME.md, in an empty folder
--
-- The host that it started is `app.host`.
--
--   setup.db       the database of DATABASE_URL; by default a new one
--   setup.env      the reader's own values, which take the place of the page's `export` lines
--   setup.ports    maps each port that the page names to one that the test may use
--
-- The steps are the fenced blocks under the page's numbered headings. The paragraph before a block says what it is:
--
--   "Save this as `NAME`"     the block is that file
--   "leave it running"        the block is a command that does not end
--   otherwise                 `sql` goes to the database, and `sh` to a shell
--
-- A `text` block is what the command before it prints, where … stands for anything. That command is repeated until it
-- does, since changes take a moment to arrive.
local files = require("spec.support.files")
local manual = require("spec.docs.manual")
local postgres = require("spec.support.postgres")
local process = require("spec.support.process")
local project = require("spec.support.project")
local wait = require("spec.support.wait")

local guide = {}

local function steps_of(page)
    local steps = {}
    for section in page:gsub("\n## ", "\0"):gmatch("%z%d+%. ([^\0]*)") do
        for prose, language, text in section:gmatch("(.-)\n\n```(%l+)\n(.-)```") do
            local paragraph = prose:gsub("^.*\n\n", ""):gsub("\n", " ")
            if language == "text" then
                steps[#steps].prints = text
            else
                steps[#steps + 1] = {
                    language = language,
                    text = text,
                    file = paragraph:match("[Ss]ave this as `([^`]+)`"),
                    stays = paragraph:find("leave it running") ~= nil,
                }
            end
        end
    end
    assert(steps[1] and steps[#steps].prints, "a guide must end in a result")
    return steps
end

local function squeezed(text)
    return text:gsub("%s+", " "):match("^ ?(.-) ?$")
end

local function await_output(app, step, options)
    local pattern = "^" .. squeezed(step.prints):gsub("%p", "%%%0"):gsub("…", ".-") .. "$"
    wait.passes(function()
        local printed = manual.run(app, step.text, options)
        assert(squeezed(printed):find(pattern), ("%sprinted\n%sand not\n%s"):format(step.text, printed, step.prints))
    end)
end

-- Takes the `export` lines out of a step. Their variables hold from there on, unless they have a value already.
local function take_exports(step, env)
    step.text = step.text:gsub("export ([%u_]+)=(%S+)\n", function(name, value)
        env[name] = env[name] or value
        return ""
    end)
end

local function take(step, db, app, options)
    if step.file then
        app:write(step.file, step.text)
    elseif step.language == "sql" then
        db:sql(step.text)
    elseif step.language ~= "sh" then
        error("the page does not say what to do with this:\n" .. step.text)
    elseif step.stays and step.text == "moontail run\n" then
        app.host = app:start_host(options)
    elseif step.stays then
        process.start({ "sh", "-c", "exec " .. step.text }, { cwd = app.dir, env = options.env })
    elseif step.prints then
        await_output(app, step, options)
    else
        manual.run(app, step.text, options)
    end
end

function guide.follow(name, setup)
    setup = setup or {}
    local page = files.read(("%s/docs/guides/%s.md"):format(files.root, name))
    page = page:gsub("%d+", function(number) return (setup.ports or {})[tonumber(number)] end)
    local db, app = setup.db or postgres.database(), project.new()
    local options = { env = process.merged({ DATABASE_URL = db.url }, setup.env) }
    for _, step in ipairs(steps_of(page)) do
        take_exports(step, options.env)
        take(step, db, app, options)
    end
    return db, app, options
end

return guide
