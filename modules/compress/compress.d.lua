---@meta compress

--- The script's other tasks run while a large input is worked on.
---@class compress
local compress = {}

compress.gzip = {}

---@param bytes string
---@param level? integer From 1, the quickest, to 9; 6 unless given
---@return string? compressed
---@return Error? err
function compress.gzip.encode(bytes, level) end

---@param compressed string
---@param limit? integer The most bytes that it may give; 64 MiB unless given
---@return string? bytes
---@return Error? err
function compress.gzip.decode(compressed, limit) end

compress.zstd = {}

---@param bytes string
---@param level? integer From 1, the quickest, to 9; 3 unless given
---@return string? compressed
---@return Error? err
function compress.zstd.encode(bytes, level) end

---@param compressed string
---@param limit? integer The most bytes that it may give; 64 MiB unless given
---@return string? bytes
---@return Error? err
function compress.zstd.decode(compressed, limit) end

return compress
