---@meta sql

--- SQL on the manifest's `db.sql.postgres` and `db.sql.sqlite` entries.
---@class sql
local sql = {}

--- A parameter. A list is an array; `nil` and `sql.NULL` are NULL.
---@alias sql.Value nil|boolean|number|string|lightuserdata|table

--- Values by column name. NULL columns are absent.
---@alias sql.Row table<string, any>

---@class sql.Summary
---@field rows_affected integer
---@field last_insert_id? integer SQLite: the last rowid. Postgres: the first column of `RETURNING`, if it is an integer.

--- What databases and transactions have in common.
---@class sql.Runner
local Runner = {}

--- Runs one statement and returns its rows.
---@param text string
---@param params? sql.Value[]
---@return sql.Row[]? rows
---@return Error? err
function Runner:query(text, params) end

--- Runs a statement, or several, and drops any rows.
---@param text string
---@param params? sql.Value[]
---@return sql.Summary? summary
---@return Error? err
function Runner:execute(text, params) end

--- Checks a statement and keeps it for use here.
---@param text string
---@return sql.Statement? statement
---@return Error? err
function Runner:prepare(text) end

---@class sql.Database: sql.Runner
local Database = {}

--- Starts a transaction, which holds a connection until it ends.
---@param options? {read_only?: boolean, isolation?: "read_committed"|"repeatable_read"|"serializable"}
---@return sql.Transaction? transaction
---@return Error? err
function Database:begin(options) end

---@return "postgres"|"sqlite"|nil engine
---@return Error? err
function Database:type() end

--- It is rolled back if it is still open when its task ends, or its `<close>` variable goes out of scope.
---@class sql.Transaction: sql.Runner
local Transaction = {}

--- A text, as `execute` takes without parameters, or a table.
---@class sql.Step
---@field [1]? string One statement
---@field [2]? sql.Value[] Its parameters
---@field rows? sql.Row[] Gives the parameters instead: these `fields` of one row after another
---@field fields? string[]
---@field arrays? boolean Gives an array of all rows' values for each field
---@field copy? string In place of a statement, the table into which to copy the rows
---@field columns? string[] As for `copy`
---@field binary? boolean Copies in Postgres's binary format where that stores the same; it needs SELECT on the columns

--- Runs steps in order, up to the first that fails, and sends them together where it can. The error's detail `step` is
--- that one's number.
---@param steps (string|sql.Step)[]
---@return sql.Summary? summary Of them all
---@return Error? err
function Transaction:pipeline(steps) end

--- Adds rows to a table; on Postgres, with COPY.
---@param target string The table's name as SQL, so quoted where it needs to be
---@param rows sql.Row[] A list of tables, or what `cdc.batch` gives
---@param fields string[] Those of each row that are written
---@param columns? string[] The columns that get them, if their names differ
---@return sql.Summary? summary
---@return Error? err
function Transaction:copy(target, rows, fields, columns) end

--- Ends the transaction, also when it fails.
---@return true? committed
---@return Error? err
function Transaction:commit() end

---@return true? rolled_back
---@return Error? err
function Transaction:rollback() end

---@param name string
---@return true? done
---@return Error? err
function Transaction:savepoint(name) end

--- Undoes what followed a savepoint, and keeps the savepoint.
---@param name string
---@return true? done
---@return Error? err
function Transaction:rollback_to(name) end

--- Forgets a savepoint, and keeps what followed it.
---@param name string
---@return true? done
---@return Error? err
function Transaction:release(name) end

---@class sql.Statement
local Statement = {}

---@param params? sql.Value[]
---@return sql.Row[]? rows
---@return Error? err
function Statement:query(params) end

---@param params? sql.Value[]
---@return sql.Summary? summary
---@return Error? err
function Statement:execute(params) end

---@return true
function Statement:close() end

--- Needs `db.get` on the id.
---@param id string
---@return sql.Database? database
---@return Error? err
function sql.get(id) end

--- Appends columns of a row to a list of parameters, so that they write the same values back: NULL becomes
--- `sql.NULL`, and a BLOB stays one.
---@param row sql.Row From a change or a query
---@param columns string[]
---@param params? sql.Value[] A new list by default
---@return any[] params
function sql.pick(row, columns, params) end

--- A name as a quoted identifier, for either engine.
---@param name string
---@return string
function sql.quote_ident(name) end

--- NULL, where `nil` cannot stand. The same value as `json.null`.
---@type lightuserdata
sql.NULL = nil

sql.as = {}

--- Marks a string as bytes, so that SQLite stores a BLOB. `nil` stays NULL.
---@param bytes string?
---@return {bytes: string}|lightuserdata
function sql.as.binary(bytes) end

return sql
