-- Appends one JSON line for each event to a file, and syncs it before the checkpoint moves. A full
-- file is renamed with a rising number: changes.jsonl becomes changes.000001.jsonl.
local batch = require("cdc.batch")
local failure = require("connectors.shared.failure")
local fs = require("fs")

---@class JsonlSinkConfig
---@field fs string The id of an fs.directory entry
---@field path string
---@field rotate_bytes integer The size at which a file is full; 0 for never

--- A file takes any line, so no event is to blame when the disk is full or the folder is gone.
local reached = failure.reached

local BLOCK_BYTES = 64 << 10

local directory ---@type fs.Directory
local path, folder, stem, extension ---@type string, string, string, string
local rotate_bytes ---@type integer
--- Unknown after a failure, when the file may end in part of a line.
local size ---@type integer?

--- Cuts off what follows the last complete line. That batch was not checkpointed, so it comes again.
---@return integer size
local function repair()
    local file, err = directory:stat(path)
    if not file then
        return reached(errors.is(err, errors.NOT_FOUND) and 0 or nil, err)
    end
    local whole = file.size
    while whole > 0 do
        local offset = math.max(whole - BLOCK_BYTES, 0)
        local lines = reached(directory:read(path, offset, whole - offset)):match("^.*\n")
        whole = offset + #(lines or "")
        if lines then
            break
        end
    end
    if whole < file.size then
        reached(directory:truncate(path, whole))
    end
    return whole
end

local function rotate()
    local last = 0
    for _, file in ipairs(reached(directory:list(folder ~= "" and folder or nil))) do
        local number, rest = file.name:match("^%.(%d+)(.*)$", #stem + 1)
        if file.name:sub(1, #stem) == stem and rest == extension then
            last = math.max(last, math.tointeger(tonumber(number)) or 0)
        end
    end
    reached(directory:rename(path, ("%s%s.%06d%s"):format(folder, stem, last + 1, extension)))
end

---@param ctx SinkContext
local function init(ctx)
    local config = ctx.config --[[@as JsonlSinkConfig]]
    rotate_bytes = config.rotate_bytes
    directory, path = assert(fs.get(config.fs)), config.path
    local name
    folder, name = path:match("^(.-)([^/]*)$")
    stem = name:match("^(.+)%.") or name
    extension = name:sub(#stem + 1)
    if folder ~= "" then
        assert(directory:mkdir(folder))
    end
    size = repair()
end

--- A rotated file is synced first, since the checkpoint will cover its lines too.
---@param events table[]
---@param ctx SinkContext
local function handler(events, ctx)
    local written = size or repair()
    size = nil
    for piece, lines_bytes in batch.pieces(events, { columns = ctx.config.columns }) do
        if lines_bytes and rotate_bytes > 0 and written > 0 and written + lines_bytes > rotate_bytes then
            reached(directory:sync(path))
            rotate()
        end
        written = reached(directory:append(path, piece))
        ctx.heartbeat()
    end
    reached(directory:sync(path))
    size = written
end

return { lazy = true, init = init, handler = handler }
