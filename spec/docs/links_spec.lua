local uv = require("luv")
local files = require("spec.support.files")

describe("the manual", function()
    it("links only to pages and headings that exist", function()
        local pages = { files.root .. "/README.md", table.unpack(files.list(files.root .. "/docs")) }
        for _, page in ipairs(pages) do
            local text = page:find("%.md$") and files.read(page):gsub("```.-```", "") or ""
            for path, anchor in text:gmatch("%]%(([%w_./-]*)#?([%w_-]*)%)") do
                local target = path == "" and page or page:gsub("[^/]*$", "") .. path
                assert.truthy(uv.fs_stat(target), ("%s links to %s"):format(page, path))
                local found = anchor == ""
                for heading in ("\n" .. (files.read(target) or "")):gmatch("\n#+ ([^\n]*)") do
                    found = found or heading:lower():gsub("[^%w _-]", ""):gsub(" ", "-") == anchor
                end
                assert.is_true(found, ("%s links to %s#%s"):format(page, path, anchor))
            end
        end
    end)
end)
