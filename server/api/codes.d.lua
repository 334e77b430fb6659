---@meta server.api.codes

--- The list in runtime/base/codes.c, for the modules that describe.c runs.
---@type { name: string, http_status: integer, meaning: string }[]
local codes = {}

return codes
