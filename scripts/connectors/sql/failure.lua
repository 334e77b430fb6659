-- Turns a replica's error into one that names the table and the column, and tells the host whether a row is to blame.
--
-- Only then does the host look for that row and offer to skip it. Anything else is an OUTAGE, which it waits out.
local Checkpoint = require("connectors.sql.checkpoint")
local names = require("connectors.sql.names")
local statements = require("connectors.sql.statements")

local failure = {}

local ROW_REFUSED = "ROW_REFUSED"

---@param problem Error|string
---@param context string
---@param details table
---@param advice? string
---@return Error
local function explain(problem, context, details, advice)
    local cause = type(problem) == "string" and errors.new(problem) or problem --[[@as Error]]
    details.sqlstate = cause:details().sqlstate
    return errors.new({
        message = context .. ": " .. cause:message() .. (advice or ""),
        kind = cause:kind(),
        retryable = cause:retryable(),
        details = details,
    })
end

---@param problem Error|string
---@return boolean
local function is_explained(problem)
    local code = type(problem) ~= "string" and problem:details().code
    return code == "OUTAGE" or code == ROW_REFUSED
end

---@param source {schema: string, table: string}
---@param ok boolean
---@param ... any
---@return ...
local function raise_unless(source, ok, ...)
    if ok then
        return ...
    end
    local problem, context = ..., ("the copy of %s.%s"):format(source.schema, source.table)
    error(is_explained(problem) and problem or explain(problem, context, { code = "OUTAGE" }), 0)
end

--- Calls a function that works on one table, and has any error name that.
---@param source {schema: string, table: string}
---@param work function
---@param ... any
---@return ...
function failure.naming(source, work, ...)
    return raise_unless(source, pcall(work, ...))
end

--- The error that the host gets for whatever was raised.
---@param problem Error|string
---@return Error|string
function failure.of_call(problem)
    local has_moved = type(problem) ~= "string" and Checkpoint.has_moved(problem --[[@as Error]])
    local context = has_moved and "the replica's position is not where this sink left it, and is read again"
    return is_explained(problem) and problem or explain(problem, context or "the replica", { code = "OUTAGE" })
end

--- Postgres does not say which column a value did not fit, so each is tried by itself.
---@param replica mirror.Replica
---@param work mirror.Work
---@return string?
local function find_column(replica, work)
    local rows = table.move(work.insert, 1, #work.insert, 1, {})
    table.move(work.upsert, 1, #work.upsert, #rows + 1, rows)
    for row in pairs(work.partial) do
        rows[#rows + 1] = row
    end
    for _, column in ipairs(work.layout.columns) do
        local fits = replica.tx:attempt(function()
            replica.tx:queue(("CREATE TEMPORARY TABLE moontail_trial (%s %s)"):format(column.quoted, column.found.type))
            statements.note(replica, "moontail_trial", { column }, rows)
            replica.tx:run("DROP TABLE moontail_trial")
        end)
        if not fits then
            return column.found.name
        end
    end
    return nil
end

--- The error for a write that the replica refused. A column of its own that needs a value would refuse every row.
---@param replica mirror.Replica
---@param work mirror.Work
---@param refusal Error
---@return Error
function failure.of_write(replica, work, refusal)
    local record, details, cause, column = work.layout.record, refusal:details(), replica.engine.refusal(refusal)
    if not column and not details.constraint and cause == "value" and replica.engine.name == "postgres" then
        column = find_column(replica, work)
    end
    local is_mirrored = not column or statements.filter(work.layout.columns, function(each)
        return each.found.name == column
    end)[1]
    local context = ("the copy of %s.%s, %s%s")
        :format(record.schema, record.table, names.quoted(record.target), column and ", column " .. column or "")
    local code = cause and is_mirrored and ROW_REFUSED or "OUTAGE"
    local advice = details.constraint
        and (" If the source no longer has %s, drop it in the replica too, since a skip would lose the row.")
            :format(details.constraint)
    return explain(refusal, context, { code = code, table = record.target.name, column = column }, advice)
end

return failure
