---@meta _
-- What the engine's files hand to one another.

--- What errand.c gives the engine.
---@class projection.Host
---@field id string
---@field settings string The entry's, as JSON
---@field db sql.Database
---@field is_input boolean Whether it reads an input, and not a source
---@field load fun(path: string): function Compiles a file; a relative path names an embedded one
---@field embedded fun(path: string): string
---@field source_text fun(): string The user's script
---@field report fun(status: string) Sets the entry's fields in `status`, as a JSON object
---@field is_behind fun(): boolean Whether the subscription has changes yet to handle
---@field set_read_only fun(tx: sql.Transaction, read_only: boolean)

---@class projection.Settings
---@field group_id string
---@field tables table<string, {column: string[], via: string?}>
---@field output string
---@field key string[]
---@field query? string
---@field source? string
---@field deletes? "ignore"
---@field config? string
---@field retry? {initial_delay: integer?, max_delay: integer?}

--- A unit of work, which can fail alone: a target, a routing row, or a message that could not be read.
---@class projection.Item
---@field kind "target"|"row"|"deleted"|"message"
---@field value any
---@field table string The entry's name for the table that it came from
---@field relation? string For a row: `schema.table`
---@field key? string The value as text; a target always has it
---@field error? any Why it failed
---@field attempts? integer How often it had failed when it was taken for a retry

---@class projection.Table
---@field quoted string
---@field relation string

--- What differs between the engines. Every function raises if it fails.
---@class projection.Dialect
---@field find_table fun(tx: sql.Runner, name: string): projection.Table?
---@field describe_table fun(tx: sql.Runner, name: string): string? Text that changes when its columns do
---@field lock_setup fun(tx: sql.Transaction) Keeps other workers from making tables
---@field lock_targets fun(tx: sql.Transaction, output: string, targets: projection.Item[])
---@field lock_output fun(tx: sql.Transaction, output: string) Locks all targets
---@field set_read_only fun(tx: sql.Transaction, read_only: boolean) On Postgres, a rollback to a savepoint undoes it
---@field scan fun(tx: sql.Transaction, query: string, visit: fun(rows: sql.Row[])) A result of any size, in pages
---@field changes fun(tx: sql.Transaction, output: string, action: fun()): boolean Whether the action changed the table
---@field await_visible fun(db: sql.Database, xids: string) Until these committed transactions can be seen
---@field await_commits fun(db: sql.Database) The same for all that have committed so far
---@field check_identity fun(db: sql.Database, name: string, column: string)
--- Gives the output's column definitions, and the function that brings a list of targets up to date.
---@field compile_query fun(tx: sql.Transaction, settings: projection.Settings): string, projection.Upsert
--- Gives the way from a table's routing columns to keys, or nothing if they are keys as they stand.
---@field compile_via fun(tx: sql.Transaction, settings: projection.Settings, name: string): projection.Via?

--- Returns false if the query gave a target several rows.
---@alias projection.Upsert fun(tx: sql.Transaction, output: string, targets: table[]): boolean

---@alias projection.Via fun(db: projection.Reader, rows: table[]): sql.Row[]

--- The query form or the script form. Every function raises if it fails.
---@class projection.Form
---@field step integer How many items to try at once
---@field per_transaction integer How many targets
---@field definition string What decides the results
---@field clears boolean Whether a rebuild starts from an empty output, for want of a key to find old targets by
--- Given the columns that the output was last made with, returns the output, its columns now, and whether it is new.
---@field set_up fun(tx: sql.Transaction, shape: string?): string, string?, boolean
---@field route_value fun(name: string, row: sql.Row): table
---@field reads fun(name: string): boolean Whether deriving from this table needs its `db`
---@field derive fun(db: projection.Reader, routes: projection.Item[]): any[] The routes are of one table
---@field recompute fun(tx: sql.Transaction, targets: projection.Item[])
---@field all_targets? fun(db: projection.Reader): any[]
