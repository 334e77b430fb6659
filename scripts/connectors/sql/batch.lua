-- A transaction that begins only when it has a second statement: a single one is atomic by itself, and takes one
-- round trip in place of three.

---@class mirror.Batch
---@field db sql.Database
---@field tx? sql.Transaction
---@field held? {statement: string, params: any[]}
local Batch = {}
Batch.__index = Batch

---@param db sql.Database
---@return mirror.Batch
function Batch.new(db)
    return setmetatable({ db = db }, Batch)
end

--- Begins if need be, and runs the statement that was held.
---@return sql.Transaction
function Batch:open()
    local tx, held = self.tx or assert(self.db:begin()), self.held
    self.tx, self.held = tx, nil
    if held then
        assert(tx:execute(held.statement, held.params))
    end
    return tx
end

---@param statement string
---@param params? any[]
---@return sql.Summary?
---@return Error?
function Batch:execute(statement, params)
    return self:open():execute(statement, params)
end

--- For a statement whose result is not needed.
---@param statement string
---@param params any[]
function Batch:defer(statement, params)
    if self.held then
        self:open()
    end
    self.held = { statement = statement, params = params }
end

function Batch:commit()
    if self.tx then
        assert(self:open():commit())
    elseif self.held then
        assert(self.db:execute(self.held.statement, self.held.params))
    end
end

--- Rolls back what was not committed.
function Batch:__close()
    local _ <close> = self.tx
end

return Batch
