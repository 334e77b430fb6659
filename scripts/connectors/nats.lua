-- Publishes each change to JetStream under PREFIX.SCHEMA.TABLE, and returns once all are acknowledged.
--
-- Many messages are in flight at once, but never two of one row. JetStream may refuse one message and store the next,
-- and the retry would then put that row's changes in the wrong order.
local Connection = require("connectors.nats.connection")
local batch = require("cdc.batch")
local failure = require("connectors.shared.failure")
local json = require("json")
local required = require("connectors.shared.required")
local token = require("connectors.shared.token")

---@class NatsConfig
---@field url string
---@field user? string
---@field password? string
---@field token? string
---@field tls? TlsOptions
---@field subject_prefix string
---@field stream? string
---@field columns "full"|"brief"|"none"

--- The server stores one write's messages while the next write is being made.
local WRITE_MESSAGES = 200
--- From 10,000 waiting messages, a stream refuses more.
local MOST_IN_FLIGHT = 4000
--- Of a stream that the connector creates. A host that was killed has this long to come back without repeating itself.
local DUPLICATE_WINDOW_NS = 600 * 1000000000
--- JetStream's codes for a message, and for its headers, being larger than the stream allows.
local TOO_LARGE = { [10054] = true, [10097] = true }
local STREAM_NOT_FOUND = 10059

local connections = {} ---@type table<integer, nats.Connection> By lane

---@param connection nats.Connection
---@param config NatsConfig
local function ensure_stream(connection, config)
    local answer = json.decode(connection:request("$JS.API.STREAM.INFO." .. config.stream, ""))
    if answer and answer.error and answer.error.err_code == STREAM_NOT_FOUND then
        local subjects = { config.subject_prefix .. ".>" }
        local stream = { name = config.stream, subjects = subjects, duplicate_window = DUPLICATE_WINDOW_NS }
        answer = json.decode(connection:request("$JS.API.STREAM.CREATE." .. config.stream, assert(json.encode(stream))))
    end
    if not answer or answer.error then
        local reason = answer and answer.error.description or "the server does not run JetStream"
        error(failure.outage(("cannot find or create the stream %s: %s"):format(config.stream, reason)))
    end
end

--- A connection that failed may still get replies, so only one that succeeded is used again.
---@param ctx SinkContext
---@param lane integer
---@param use fun(connection: nats.Connection, ...)
---@param ... any
local function with_connection(ctx, lane, use, ...)
    local kept = connections[lane]
    connections[lane] = nil
    local connection = kept or Connection.open(ctx.config)
    local _ <close> = setmetatable({}, { __close = function(_, err) return err and connection:close() end })
    if not kept and ctx.config.stream then
        ensure_stream(connection, ctx.config)
    end
    use(connection, ...)
    connections[lane] = connection
end

---@param reply string Anything but an acknowledgment
---@param subject string
---@return Error
local function refusal(reply, subject)
    local answer = json.decode(reply)
    local problem = type(answer) == "table" and answer.error
    if type(problem) ~= "table" then
        return failure.outage(("no JetStream stream takes %s: create one, or set `config.stream`"):format(subject))
    end
    local message = ("JetStream refused a message to %s: %s"):format(subject, problem.description)
    return TOO_LARGE[problem.err_code] and failure.refusal(message) or failure.outage(message)
end

---@param connection nats.Connection
---@param count integer
---@param subjects string[] Of the batch's events
local function await_acknowledgments(connection, count, subjects)
    for _ = 1, count do
        local index, reply = connection:reply()
        if not reply:find('^{"stream":') or reply:find('"error":', 1, true) then
            error(refusal(reply, subjects[tonumber(index)]))
        end
    end
end

--- Rows that differ may get one text, which only costs a wait.
---@param rows table[]
---@param i integer
---@param key string[]
---@param subject string
---@return string? Nil if the change has no such row
local function row_of(rows, i, key, subject)
    local text = subject
    for column = 1, #key do
        local value, exists = batch.get(rows, i, key[column])
        if not exists then
            return nil
        end
        text = text .. (type(value) == "table" and json.encode(value) or tostring(value))
    end
    return text
end

---@param events table[]
---@param prefix string
---@return string[]
local function subjects_of(events, prefix)
    local schemas, names, subjects = required(events, "schema"), required(events, "table"), {}
    for i = 1, #events do
        local same = names[i] == names[i - 1] and schemas[i] == schemas[i - 1]
        subjects[i] = same and subjects[i - 1] or prefix .. "." .. token(schemas[i], names[i])
    end
    return subjects
end

--- The events before which all earlier ones must be acknowledged.
---@param events table[]
---@param subjects string[]
---@return table<integer, true>
local function barriers_of(events, subjects)
    local ops, keys = required(events, "op"), batch.pluck(events, "primary_key")
    local olds, news = batch.rows(events, "before"), batch.rows(events, "after")
    local barriers, in_flight, first = {}, {}, 1
    for i, op in ipairs(ops) do
        local key, old, new = keys[i], nil, nil
        if key and key[1] then
            old = op ~= "insert" and row_of(olds, i, key, subjects[i]) or nil
            new = row_of(news, i, key, subjects[i])
        end
        if in_flight[old] or in_flight[new] or op == "truncate" or ops[i - 1] == "truncate"
            or i - first == MOST_IN_FLIGHT then
            barriers[i], in_flight, first = true, {}, i
        end
        in_flight[old or 0], in_flight[new or 0] = true, true
    end
    return barriers
end

---@param connection nats.Connection
---@param events table[]
---@param ctx SinkContext
local function publish(connection, events, ctx)
    local subjects, cursors = subjects_of(events, ctx.config.subject_prefix), required(events, "cursor")
    local barriers = barriers_of(events, subjects)
    -- Another sink may publish the same change to the same stream, and that is no duplicate.
    local header = "NATS/1.0\r\nNats-Msg-Id: " .. ctx.id .. "/"
    local frames, in_flight = {}, 0
    for first = 1, #events, WRITE_MESSAGES do
        local part = batch.select(events, first, math.min(first + WRITE_MESSAGES - 1, #events))
        for offset, body in ipairs(batch.encode_each(part, { columns = ctx.config.columns })) do
            local i = first + offset - 1
            if barriers[i] then
                connection:send(table.concat(frames))
                await_acknowledgments(connection, in_flight, subjects)
                ctx.heartbeat()
                frames, in_flight = {}, 0
            end
            local head = #header + #cursors[i] + 4
            if head + #body > connection.max_payload then
                local message = "a message of %d bytes to %s is larger than the server's max_payload of %d"
                error(failure.refusal(message:format(head + #body, subjects[i], connection.max_payload)))
            end
            in_flight = in_flight + 1
            frames[#frames + 1] = ("HPUB %s %s.%d %d %d\r\n%s%s\r\n\r\n%s\r\n")
                :format(subjects[i], connection.inbox, i, head, head + #body, header, cursors[i], body)
        end
        connection:send(table.concat(frames))
        frames = {}
    end
    await_acknowledgments(connection, in_flight, subjects)
end

---@type Sink
return {
    lazy = true,
    handler = function(events, ctx)
        with_connection(ctx, ctx.lane, publish, events, ctx)
    end,
    idle = function(ctx)
        for lane = 1, ctx.concurrency do
            if connections[lane] then
                with_connection(ctx, lane, Connection.ping)
            end
        end
    end,
}
