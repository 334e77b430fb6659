local conformance = require("spec.connectors.conformance")
local opensearch = require("spec.support.opensearch")

describe("the opensearch connector #conda", function()
    conformance.copy(opensearch.start)
end)
