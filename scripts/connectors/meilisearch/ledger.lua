-- Tells the connector's own tasks on the documents of one index from any others.
--
-- Meilisearch has no conditional write. A request that timed out, or that a killed host had sent, can therefore arrive
-- after later ones and undo them. It still leaves a task, whose number the connector was never told.

---@class meilisearch.Ledger
---@field service connectors.Service
---@field index string
---@field own table<integer, true> The tasks that it made, and has not checked yet
---@field first? integer The first task that is yet to be checked
---@field sending integer The requests whose task is not known yet
local Ledger = {}
Ledger.__index = Ledger

local QUERY = "/tasks?indexUids=%s&types=documentAdditionOrUpdate,documentDeletion&limit=%d"
local PAGE = 100

---@param service connectors.Service
---@param index string
---@return meilisearch.Ledger
function Ledger.new(service, index)
    return setmetatable({ service = service, index = index, own = {}, sending = 0 }, Ledger)
end

--- Posts a request that makes a task, and notes that task.
---@param path string
---@param body string|table
---@return {taskUid: integer}
function Ledger:post(path, body)
    self.sending = self.sending + 1
    local _ <close> = setmetatable({}, { __close = function() self.sending = self.sending - 1 end })
    local task = self.service:call("POST", path, body)
    -- The numbers begin again in a server that was emptied.
    self.own[task.taskUid], self.first = true, math.min(self.first or task.taskUid, task.taskUid)
    return task
end

--- The numbers of the tasks that are yet to be checked, the newest first. Those from before the ledger began
--- cannot undo a write that it has seen, and are passed over.
---@return integer[]
function Ledger:unchecked()
    local uids, from = {}, ""
    repeat
        local page = self.service:call("GET", QUERY:format(self.index, PAGE) .. from)
        self.first = self.first or (page.results[1] and page.results[1].uid + 1 or 0)
        for _, task in ipairs(page.results) do
            if task.uid < self.first then
                return uids
            end
            uids[#uids + 1] = task.uid
        end
        from = math.type(page.next) and "&from=" .. page.next
    until not from
    return uids
end

--- Whether a task that is not the connector's has come since the last call. While another lane awaits the number of its
--- task, that cannot be told, and is left to a later call.
---@return boolean
function Ledger:has_stray_task()
    local uids, found = self:unchecked(), false
    if self.sending > 0 then
        return false
    end
    for _, uid in ipairs(uids) do
        found, self.own[uid] = found or not self.own[uid], nil
    end
    self.first = uids[1] and uids[1] + 1 or self.first
    return found
end

return Ledger
