local needs = require("consumers.sink.needs")
local options = require("consumers.sink.options")
local schema = require("runtime.manifest.schema")

---@type Connector
return {
    fields = {
        fs = schema.reference({ doc = "The directory.", kinds = { "fs.directory" }, required = true }),
        path = schema.string({ doc = "The file, within that directory.", required = true }),
        rotate_bytes = schema.size({ doc = "The size at which a file is full; 0 for never.", default = "256MiB" }),
        columns = options.columns("full"),
    },
    serial = true,
    reaches = "fs",
    needs = needs.entry("fs"),
    defaults = function() return { batch_size = 10000 } end,
}
