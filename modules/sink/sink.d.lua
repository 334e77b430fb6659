---@meta

---@class SinkContext
---@field config any The entry's `config`, or an empty table
---@field logger Logger

--- A table of a snapshot. From a feed it has only `collection`.
---@class SinkTable
---@field schema string
---@field table string
---@field relation string
---@field primary_key string[]
---@field columns {name: string, type: string, masked: true?, identity: true?}[]
---@field has_lsn boolean Whether its changes have `commit_lsn`, as those of Postgres do
---@field collection? string

--- What a sink's script returns. A function fails by raising, or by returning `nil, err` or `false`.
---@class Sink
---@field handler fun(events: table[], ctx: SinkContext): any, any Changes, or a feed's envelopes
---@field init? fun(ctx: SinkContext): any, any
---@field close? fun(ctx: SinkContext): any, any
---@field snapshot_begin? fun(tables: SinkTable[], ctx: SinkContext): any, any
---@field snapshot_end? fun(tables: SinkTable[], ctx: SinkContext): any, any
---@field tables? string[] Narrows the tables that the entry grants
---@field collections? string[] The same, for a feed
