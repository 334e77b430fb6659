-- The two `db` objects that a script is given. The one for deriving only reads, and the one for recomputing cannot end
-- its transaction. Both remember a failed statement, so the call fails even if the script ignores the error.
---@type fun(name: string): any, projection.Host
local import, host = ...
local text = import("text") ---@type projection.Text

---@class projection.Handles
local handles = {}

local READS = { SELECT = true, WITH = true, VALUES = true, TABLE = true }
local CONTROLS = { ABORT = true, BEGIN = true, COMMIT = true, END = true, ROLLBACK = true, START = true }

---@param message string
---@return Error
local function denied(message)
    return errors.new({ kind = errors.PERMISSION_DENIED, message = message })
end

--- A database for a script, whose calls go to `run`.
---@param run fun(method: string, statement: string, params: any[]?): any, Error?
---@param methods string[]
---@return table
local function facade(run, methods)
    local db = {}
    for _, method in ipairs(methods) do
        db[method] = function(_, statement, params)
            return run(method, statement, params)
        end
    end
    function db.prepare(_, statement)
        return {
            query = function(_, params)
                return run("query", statement, params)
            end,
            execute = function(_, params)
                return run("execute", statement, params)
            end,
            close = function()
                return true
            end,
        }
    end
    function db.type()
        return host.db:type()
    end
    return db
end

---@class projection.Reader
---@field query fun(self: projection.Reader, statement: string, params: any[]?): sql.Row[]?, Error?

--- Calls `body` with `attempt`, which runs a function on the read-only `db` and returns as `pcall` does. If the
--- database itself is lost, `attempt` raises.
---@param dialect projection.Dialect
---@param body fun(attempt: fun(action: fun(db: projection.Reader): any): boolean, any)
function handles.reading(dialect, body)
    local tx <close> = assert(host.db:begin({ read_only = true }))
    local failure, is_over
    dialect.limit_lock_waits(tx)
    assert(tx:savepoint("moontail_reading"))
    local function run(method, statement, params)
        local rows, err
        if is_over or method ~= "query" or not READS[text.verb(statement)] then
            err = denied("this db is read-only: deriving only names targets, and recompute_target writes them")
        else
            rows, err = tx:query(statement, params)
        end
        failure = failure or err
        return rows, err
    end
    local db = facade(run, { "query", "execute" })

    body(function(action)
        local ok, result = pcall(action, db)
        if failure then
            ok, result, failure = false, failure, nil
            assert(tx:rollback_to("moontail_reading"))
        end
        return ok, result
    end)
    is_over = true
    assert(tx:rollback())
end

--- Runs `action` on a `db` inside `tx`, and raises if that failed.
---@param tx sql.Transaction
---@param action fun(db: table)
---@param rewrite? fun(statement: string): string
function handles.writing(tx, action, rewrite)
    local failure, is_over
    local function run(method, statement, params)
        local is_statement = method == "query" or method == "execute"
        if is_over or is_statement and CONTROLS[text.verb(statement)] then
            failure = denied("recompute_target runs inside the host's transaction, and only until it returns")
            return nil, failure
        end
        local result, err = tx[method](tx, is_statement and rewrite and rewrite(statement) or statement, params)
        failure = failure or err
        if result and method == "rollback_to" then
            failure = nil
        end
        return result, err
    end
    local ok, err = pcall(action, facade(run, { "query", "execute", "savepoint", "rollback_to", "release" }))
    is_over = true
    if failure or not ok then
        error(failure or err, 0)
    end
end

return handles
