-- Writes changes as compressed JSON Lines, under PREFIX/SCHEMA.TABLE/date=DATE/hour=HOUR/ by the time of their commit.
local Bucket = require("connectors.s3.bucket")
local Series = require("connectors.s3.series")
local required = require("connectors.shared.required")
local token = require("connectors.shared.token")

---@class S3Config
---@field url string The bucket's
---@field region string
---@field access_key_id string
---@field secret_access_key string
---@field session_token? string
---@field prefix string
---@field compression "gzip"|"zstd"
---@field columns "full"|"brief"|"none"

local UPLOADS_AT_ONCE = 4
--- Cursors sort among those of one journal, and a backfill's rows apart from the changes. So many bytes tell which.
local SERIES_BYTES = 9

local bucket ---@type s3.Bucket
--- For each table and start of a cursor, the series of the hour that was last written.
local recent = {} ---@type table<string, s3.Series>

---@param ctx SinkContext
local function init(ctx)
    bucket = Bucket.new(ctx.config, ctx.heartbeat)
end

---@class s3.Group: { [integer]: integer } The numbers of a batch's events
---@field series s3.Series

---@param events table[]
---@param cursors string[]
---@param config S3Config
---@return s3.Group[]
local function groups_of(events, cursors, config)
    local schemas, names = required(events, "schema"), required(events, "table")
    local times = required(events, "commit_time")
    local groups, by_prefix, group = {}, {}, nil
    for i, cursor in ipairs(cursors) do
        local start = cursor:sub(1, SERIES_BYTES)
        if not (group and times[i] == times[i - 1] and names[i] == names[i - 1] and schemas[i] == schemas[i - 1]
            and start == group.series.start) then
            local path = (config.prefix:gsub("[^/]$", "%0/")) .. token(schemas[i], names[i])
            local folder = ("%s/date=%s/hour=%s/"):format(path, times[i]:match("^([%d-]+)T(%d%d)"))
            group = by_prefix[folder .. start]
            if not group then
                local series = recent[path .. start]
                series = series and series.folder == folder and series or Series.new(bucket, config, folder, start)
                group = { series = series }
                recent[path .. start], by_prefix[folder .. start], groups[#groups + 1] = series, group, group
            end
        end
        group[#group + 1] = i
    end
    return groups
end

---@param events table[]
---@param ctx SinkContext
---@return true?, Error?
local function handler(events, ctx)
    local cursors = required(events, "cursor")
    local groups, failed = groups_of(events, cursors, ctx.config), nil
    local tasks = math.min(#groups, UPLOADS_AT_ONCE)
    local ended = channel.new(tasks)
    for _ = 1, tasks do
        coroutine.spawn(function()
            while groups[1] and not failed do
                local group = table.remove(groups)
                failed = select(2, pcall(Series.store, group.series, events, group, cursors)) or failed
            end
            ended:send(true)
        end)
    end
    for _ = 1, tasks do
        ended:receive()
    end
    return not failed or nil, failed
end

---@type Sink
return { lazy = true, serial = true, init = init, handler = handler }
