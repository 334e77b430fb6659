local browser = require("spec.console.browser")("chromium")

describe("the console in Chromium #release", function()
    for _, part in ipairs({ "session", "host", "feed" }) do
        require("spec.console." .. part)(browser, it, assert)
    end
end)
