---@meta cdc

---@class cdc
local cdc = {}

--- One committed change, or one row of a snapshot. The last value of a stream that failed is an Error with
--- `op == "error"` and the text in `error`.
---@class cdc.Change
---@field op "insert"|"update"|"delete"|"truncate"|"snapshot"|"error"
---@field schema string `main` for SQLite
---@field table string
---@field relation string `schema.table`
---@field before? table<string, any> What the database sent of the old row
---@field after? table<string, any>
---@field unchanged? string[] TOASTed columns that the update left alone, and that were not sent
---@field source string The source's id
---@field source_id string The same
---@field generation string Changes when the source is replaced or the host restarts
---@field cursor string For the option `after`
---@field transaction string
---@field commit_time string ISO 8601
---@field lsn? string Postgres only
---@field commit_lsn? string Postgres only
---@field xid? integer Postgres only, and not in snapshots
---@field primary_key string[] Shared between changes: do not modify it
---@field columns {name: string, type: string, masked: true?, identity: true?}[] Shared: do not modify it
---@field error? string

---@class cdc.Capabilities
---@field snapshot boolean
---@field capture_resume boolean
---@field replayable boolean
---@field captures_external_writes boolean
---@field before_images boolean
---@field coalesced boolean

---@class cdc.Source
---@field id string
---@field name string
---@field kind string
---@field state "unknown"|"starting"|"running"|"faulted"|"stopped"
---@field generation string
---@field epoch string The same
---@field engine "postgres"|"sqlite"
---@field db_resource? string
---@field slot? string
---@field publication? string
---@field tables string[]
---@field streaming boolean SQLite: whether it runs. Postgres: the setting.
---@field failover boolean
---@field temporary boolean
---@field snapshot boolean
---@field faulted boolean
---@field error? string
---@field admission {active: integer, snapshots: integer, reserved_bytes: integer, rejected: integer}
---@field capabilities cdc.Capabilities

---@class cdc.Options
---@field tables? string[] `schema.table` or bare names, in any case
---@field ops? ("insert"|"update"|"delete"|"truncate")[] Does not apply to snapshot rows
---@field buffer? integer 1 to 65536. Every value acts the same: a change is made only when it is received.
---@field max_bytes? integer Bytes read ahead, reserved from the source's budget
---@field snapshot? boolean Existing rows first
---@field after? string The cursor to resume after

---@class cdc.Channel: Channel
---@field receive fun(self: cdc.Channel): cdc.Change?, boolean

---@class cdc.Stream
local Stream = {}

--- Attaches on first use, and gives the same channel from then on.
---@return cdc.Channel? channel
---@return Error? err
function Stream:channel() end

--- The same as `channel`.
---@return cdc.Channel? channel
---@return Error? err
function Stream:receive() end

--- Ends the stream, and wakes a blocked receiver.
---@return true
function Stream:close() end

--- The same as `close`.
---@return true
function Stream:release() end

--- The sources on which the script holds `cdc.source`.
---@return cdc.Source[]? sources
---@return Error? err
function cdc.list_sources() end

--- `nil, nil` when there is no such source.
---@param id string
---@return cdc.Source? source
---@return Error? err
function cdc.source(id) end

--- A stream that takes nothing until its channel is asked for.
---@param id string
---@param options? cdc.Options
---@return cdc.Stream? stream
---@return Error? err
function cdc.stream(id, options) end

return cdc
