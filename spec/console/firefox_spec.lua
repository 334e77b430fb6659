local browser = require("spec.console.browser")("firefox")

describe("the console in Firefox #release", function()
    for _, part in ipairs({ "session", "host", "feed" }) do
        require("spec.console." .. part)(browser, it, assert)
    end
end)
