local files = require("spec.support.files")
local project = require("spec.support.project")

describe("docs/reference/fields.md", function()
    local function generated()
        return project.new():run({ "generate", "reference" }):succeed().stdout
    end

    it("is what the schemas say", function()
        assert.is_true(generated() == files.read(files.root .. "/docs/reference/fields.md"),
            "it is out of date: run build/moontail generate reference > docs/reference/fields.md")
    end)

    it("gives a meaning for every field", function()
        assert.is_nil(generated():match("\n(| `[^\n]*|  |)\n"))
    end)
end)
