-- The objects of one table and hour whose cursors sort in the order of their events. Each event is stored once.
--
-- An object is named by its lowest cursor, has its highest in its metadata, and is never replaced. So:
--
-- * After a start or a failure, the bucket itself tells which events are stored, wherever the batches now end.
-- * An upload that was given up may still land. The retry begins with the same event and so has the same name, and S3
--   takes only one of the two.
--
-- An object is `.late` if a higher cursor was stored before it, as happens to a dead letter. The others do not overlap,
-- so of those that begin before an event, only the last can hold it.
local batch = require("cdc.batch")
local compress = require("compress")
local failure = require("connectors.shared.failure")
local json = require("json")

local FORMATS = {
    gzip = { extension = ".jsonl.gz", type = "application/gzip" },
    zstd = { extension = ".jsonl.zst", type = "application/zstd" },
}
local LAST_CURSOR = "x-amz-meta-last-cursor"
--- Lines of changes repeat so much that higher levels gain little.
local LEVEL = 1
--- An object ends once its lines pass this size, so that a script has the memory to read it back.
local OBJECT_BYTES, STEP_EVENTS = 32 << 20, 500

---@class s3.Series
---@field bucket s3.Bucket
---@field config S3Config
---@field folder string
---@field start string What its cursors begin with
---@field last? string The highest cursor that is stored, if that is known
local Series = {}
Series.__index = Series

---@param bucket s3.Bucket
---@param config S3Config
---@param folder string
---@param start string
---@return s3.Series
function Series.new(bucket, config, folder, start)
    return setmetatable({ bucket = bucket, config = config, folder = folder, start = start }, Series)
end

---@param indices integer[]
---@param cursors string[]
---@return string lowest
---@return string highest
local function range_of(indices, cursors)
    local low, high = cursors[indices[1]], cursors[indices[1]]
    for i = 2, #indices do
        local cursor = cursors[indices[i]]
        if cursor > high then
            high = cursor
        elseif cursor < low then
            low = cursor
        end
    end
    return low, high
end

--- The objects that may hold a cursor of a range, and the cursor at which the last object of all begins.
---@param low string
---@param high string
---@return string[] names
---@return string latest
function Series:candidates(low, high)
    local names, before, latest = {}, nil, ""
    for _, name in ipairs(self.bucket:list(self.folder, self.start)) do
        local first, late = name:match("^([%w-]+)([.late]-)%.jsonl%.%l+$")
        latest = first or latest
        if first and first < low and late == "" then
            before = name
        elseif first and first <= high then
            names[#names + 1] = name
        end
    end
    names[#names + 1] = before
    return names, latest
end

---@param name string
---@param stored table<string, true> Gains the object's cursors
function Series:read_cursors(name, stored)
    local codec = name:find("%.zst$") and compress.zstd or compress.gzip
    local text, err = codec.decode(self.bucket:read(self.folder .. name), math.maxinteger)
    if not text then
        error(failure.outage(errors.wrap(err, "cannot read back " .. self.folder .. name)))
    end
    for line in text:gmatch("[^\n]+") do
        stored[assert(json.decode(line)).cursor] = true
    end
end

--- Asks the bucket which events it lacks.
---@param indices integer[]
---@param cursors string[]
---@return integer[] missing
---@return string last The highest stored cursor, or at least one that is above an event if any is
function Series:missing(indices, cursors)
    local low, high = range_of(indices, cursors)
    local names, last = self:candidates(low, high)
    local stored = {}
    for _, name in ipairs(names) do
        local first, final = name:match("^[^.]*"), self.bucket:headers(self.folder .. name)[LAST_CURSOR]
        if not final or first ~= final and final >= low then
            self:read_cursors(name, stored)
        end
        stored[first], last = true, final and final > last and final or last
    end
    local missing = {}
    for _, index in ipairs(indices) do
        if not stored[cursors[index]] then
            missing[#missing + 1] = index
        end
    end
    return missing, last
end

--- Compresses as many of the events as make one object. Each piece is a frame of its own, which readers join.
---@param events table[]
---@param indices integer[]
---@return string body
---@return integer count
function Series:pack(events, indices)
    local codec, chosen = compress[self.config.compression], batch.select(events, indices)
    local frames, bytes, count = {}, 0, 0
    while count < #indices and bytes < OBJECT_BYTES do
        local step = batch.select(chosen, count + 1, math.min(count + STEP_EVENTS, #indices))
        for piece in batch.pieces(step, { columns = self.config.columns }) do
            frames[#frames + 1], bytes = assert(codec.encode(piece, LEVEL)), bytes + #piece
        end
        count = count + #step
    end
    return table.concat(frames), count
end

---@param events table[]
---@param indices integer[] The events that belong to this series
---@param cursors string[] Of all the events
function Series:store(events, indices, cursors)
    local format = FORMATS[self.config.compression]
    local taken
    while indices[1] do
        local last = self.last
        self.last = nil
        if not last or range_of(indices, cursors) <= last then
            indices, last = self:missing(indices, cursors)
        end
        if not indices[1] then
            return
        end
        local body, count = self:pack(events, indices)
        local low, high = range_of(table.move(indices, 1, count, 1, {}), cursors)
        local key = self.folder .. low .. (low < last and ".late" or "") .. format.extension
        if key == taken then
            error(failure.outage(("S3 has %s, but does not list it"):format(key)))
        elseif self.bucket:create(key, body, { ["Content-Type"] = format.type, [LAST_CURSOR] = high }) then
            self.last = low > last and high or nil
            indices = table.move(indices, count + 1, #indices, 1, {})
        else
            taken = key
        end
    end
end

return Series
