local conformance = require("spec.connectors.conformance")
local meilisearch = require("spec.support.meilisearch")

describe("the meilisearch connector #conda", function()
    conformance.copy(meilisearch.start)
end)
