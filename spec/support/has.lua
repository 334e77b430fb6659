-- has(text, part)    asserts that the text holds the part, which is no pattern
local assert = require("luassert")

return function(text, part)
    assert.truthy(text:find(part, 1, true), ("expected %q in: %s"):format(part, text))
end
