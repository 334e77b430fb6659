-- The console in a headless browser. One browser serves a whole spec file, with one page at a time.
--
--   local browser = require("spec.console.browser")("firefox")
--   local tab = browser.open(url)     the test fails on a script's error or a refusal by the page's policy
--   tab:sign_in(token)
--   tab:see(selector, [text])         waits until such an element is visible, and gives its text
--   tab:gone(selector, [text])        waits until none is
--   tab:texts(selector, [text])       those that are visible now
--   tab:click(name, [within])         a button, link or checkbox that is not off; `within` is a selector
--   tab:double_click(name, milliseconds)
--   tab:fill(selector, text)          a field, or the option of a list that begins with the text
--   tab:press(key)  tab:reload()  tab:resize(width, height)  tab:evaluate(code)  tab:screenshot(path, [whole])
local cleanup = require("spec.support.cleanup")
local files = require("spec.support.files")
local json = require("spec.support.json")
local process = require("spec.support.process")
local vendor = require("spec.support.vendor")
local wait = require("spec.support.wait")

-- `name` is "chromium" or "firefox".
return function(name)
    local driver
    local answers = 0

    local function ask(...)
        driver:write(json.encode({ ... }) .. "\n")
        answers = answers + 1
        local answer = driver:wait_json(answers, wait.deadline * 2)[answers]
        assert(not answer.error, answer.error)
        return answer.value
    end

    local tab = setmetatable({}, {
        __index = function(_, command)
            return function(_, ...) return ask(command, ...) end
        end,
    })

    function tab:sign_in(token)
        self:fill("#token", token)
        self:press("Enter")
        return self
    end

    local function open(url)
        if not driver then
            vendor.debian("browser")
            local argv = vendor.node(files.root .. "/spec/console/browser.js", name, tostring(wait.deadline))
            cleanup.at_exit(function()
                driver = process.start(argv, { input = true })
                cleanup.defer(function()
                    driver:close_input()
                    driver:succeed()
                end)
            end)
        end
        ask("open", url)
        cleanup.defer(function()
            local problems = ask("close")
            assert(#problems == 0, table.concat(problems, "\n"))
        end)
        return tab
    end

    return { open = open, is_dark = name == "firefox" }
end
