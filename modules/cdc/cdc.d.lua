---@meta cdc

---@class cdc
local cdc = {}

--- A type that belongs to no engine. Values of `other` come as text; `any` is an SQLite column that declares no kind.
---@alias cdc.Kind "boolean"|"integer"|"float"|"decimal"|"text"|"bytes"|"date"|"time"|"timetz"|"timestamp"
---| "timestamptz"|"interval"|"uuid"|"json"|"array"|"other"|"any"

---@class cdc.Column
---@field name string
---@field id integer Survives a rename, and differs after a drop and an add. It is 0 where that is not known.
---@field type string The engine's own name for the type
---@field kind cdc.Kind A domain has the kind of its base type
---@field element? cdc.Kind Of an array, whose `precision` and `scale` are its elements'
---@field precision? integer Bits of an integer or a float, digits of a decimal, or the most characters of text
---@field scale? integer Of a decimal with a precision
---@field not_null? true
---@field deferrable? true It is in a deferrable key, which rows may share for a moment
---@field masked? true
---@field identity? true

---@class cdc.Table
---@field schema string
---@field table string
---@field relation string
---@field table_id integer As a column's `id`
---@field primary_key string[]
---@field columns cdc.Column[]

--- Rows whose `column` is one of `values`, or else is at least `from` and below `to`. Either limit may be absent.
---@class cdc.Bound
---@field column string
---@field values? any[]
---@field from? any
---@field to? any

--- One committed change, or one row of a snapshot. The last value of a stream that failed is an Error with
--- `op == "error"` and the text in `error`.
---@class cdc.Change
---@field op "insert"|"update"|"delete"|"truncate"|"snapshot"|"schema"|"message"|"error"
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
---@field ends_transaction? boolean True for the last change of its transaction that this consumer gets
---@field actor? {type: "user"|"api_key"|"agent"|"system", id: string?} As the writer claims. Shared: do not modify it.
---@field prefix? string This and the next three are a message's
---@field content? string
---@field content_base64? string
---@field transactional? boolean
---@field primary_key string[] Shared between changes: do not modify it
---@field columns cdc.Column[] Shared: do not modify it
---@field table_id? integer This and the fields down to `bounds` are a schema event's
---@field previous? cdc.Table Absent for a table that is new or dropped
---@field dropped? true
---@field uncaptured? true With `dropped`: the table still exists
---@field rows? "same"|"added"|"rewritten"|"removed"|"unknown" What happened to its rows without a change to tell of it
---@field reason? string
---@field bounds? cdc.Bound[] Only the rows within all of these are concerned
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
---@field ops? ("insert"|"update"|"delete"|"truncate"|"schema"|"message")[] By default, the first four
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
