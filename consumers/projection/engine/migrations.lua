-- Decides what schema events mean for the output: nothing, the targets of some rows, or all of them.

--- A schema event of a listed table, as routes.c sums it up.
---@class projection.Migration
---@field table string
---@field rows "same"|"added"|"rewritten"|"removed"|"unknown"
---@field reason? string
---@field where? string
---@field lost? string[] Column names that no longer mean what they did. None if the table's own name does not.
---@field gained? string[] Those that are new, or mean another column

---@param migration projection.Migration
---@param form projection.Form
---@return string? reason Why any target may have changed
local function judge_definition(migration, form)
    if not migration.lost then
        return "the table was made, renamed or dropped"
    end
    for _, name in ipairs(migration.lost) do
        if form.may_read(name) then
            return ("its column %s was renamed or dropped"):format(name)
        end
    end
    return migration.gained[1] and form.reads_whole_rows and "a column was added" or nil
end

---@param migrations projection.Migration[]
---@param form projection.Form
---@return projection.Request[]
return function(migrations, form)
    local requests = {}
    for _, migration in ipairs(migrations) do
        local reason, parts = judge_definition(migration, form), nil
        if not reason and migration.rows ~= "same" then
            reason = migration.reason or "its rows changed with no change to tell of it"
            -- Added rows can be read, so only their targets are rebuilt. Rows that were removed or changed no longer
            -- show which targets they led to, so then all are.
            if migration.rows == "added" and migration.where then
                parts = { { table = migration.table, where = migration.where, prunes = true } }
            end
        end
        requests[#requests + 1] = reason
            and { reason = migration.table .. ": " .. reason, parts = parts, needed = true, settles = true }
    end
    return requests
end
