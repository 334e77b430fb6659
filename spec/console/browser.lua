-- The console in headless Chromium. One browser serves the whole spec file, with one tab at a time.
--
--   local tab = browser.open(url)   the test fails on a script's error or a refusal by the page's policy
--   tab:run(code, ...)              Playwright code; each %s is an argument, as JSON
--   tab:sign_in(site, token)
--   tab:see(selector, [text])       waits until such an element is visible, and gives its text
--   tab:click(name, [within])       a button; `within` is a selector
--   tab:count(selector)
local cleanup = require("spec.support.cleanup")
local files = require("spec.support.files")
local json = require("spec.support.json")
local process = require("spec.support.process")
local vendor = require("spec.support.vendor")
local wait = require("spec.support.wait")

local browser = {}

local driver
local answers = 0

local function ask(message)
    driver:write(json.encode(message) .. "\n")
    answers = answers + 1
    local answer = driver:wait_json(answers, wait.deadline * 2)[answers]
    assert(not answer.error, answer.error)
    return answer.value
end

local Tab = {}

function Tab.run(_, code, ...)
    local values = { ... }
    for i, value in ipairs(values) do
        values[i] = json.encode(value)
    end
    return ask({ code = code:format(table.unpack(values)) })
end

function Tab:sign_in(site, token)
    self:run('await page.fill("#site", %s); await page.fill("#token", %s); await page.keyboard.press("Enter")', site,
        token)
    return self
end

function Tab:see(selector, text)
    return self:run("return page.locator(%s).filter({ hasText: %s, visible: true }).first().innerText()", selector,
        text or "")
end

function Tab:click(name, within)
    self:run('await page.locator(%s).getByRole("button", { name: %s }).click()', within or "body", name)
end

function Tab:count(selector)
    return self:run("return page.locator(%s).filter({ visible: true }).count()", selector)
end

function browser.open(url)
    if not driver then
        vendor.debian("browser")
        local argv = vendor.node(files.root .. "/spec/console/browser.js", tostring(wait.deadline))
        cleanup.at_exit(function()
            driver = process.start(argv, { input = true })
            cleanup.defer(function()
                driver:close_input()
                driver:succeed()
            end)
        end)
    end
    ask({ fresh = true, code = ("await page.goto(%s)"):format(json.encode(url)) })
    cleanup.defer(function()
        local problems = ask({ code = 'await page.goto("about:blank"); return problems' })
        assert(#problems == 0, table.concat(problems, "\n"))
    end)
    return setmetatable({}, { __index = Tab })
end

return browser
