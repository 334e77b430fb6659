-- Writes to a table, and prints each change that comes back. Ctrl-C stops the host.
local cdc = require("cdc")
local json = require("json")
local sql = require("sql")

local db = assert(sql.get("app:db"))
assert(db:execute("CREATE TABLE IF NOT EXISTS notes (id INTEGER PRIMARY KEY, text TEXT)"))

-- The channel gets every change that is committed from here on.
local stream = assert(cdc.stream("app:changes", { tables = { "notes" } }))
local changes = assert(stream:channel())

local id = assert(db:execute("INSERT INTO notes (text) VALUES (?)", { "hello" })).last_insert_id

for change in changes.receive, changes do
    if change.op == "error" then
        error(change) -- the host starts the script again
    end
    print(change.op, change.relation, json.encode(change.after or change.before))
    if change.op == "insert" and change.after.id == id then
        assert(db:execute("UPDATE notes SET text = ? WHERE id = ?", { "hello, world", id }))
    end
end
