-- Receives a table's existing rows and then its live changes. It makes the changes itself, so that
-- there is something to see:
--
--   moontail exec -c scripts/examples/sqlite.yaml scripts/examples/watch.lua
local cdc = require("cdc")
local json = require("json")
local sql = require("sql")

local db = assert(sql.get("demo:db"))
assert(db:execute("CREATE TABLE users (id integer PRIMARY KEY, name text, plan text)"))
assert(db:execute("INSERT INTO users VALUES (1, 'Ada', 'free'), (2, 'Grace', 'pro')"))

local stream <close> = assert(cdc.stream("demo:changes", { tables = { "users" }, snapshot = true }))
local changes = assert(stream:channel())

local function show_next_change()
    local change = assert(changes:receive())
    assert(change.op ~= "error", change.error)
    print(("  %-8s  %s  %s"):format(change.op, change.table, json.encode(change.after or change.before)))
end

print("Rows that were already there:")
show_next_change()
show_next_change()

for _, statement in ipairs({
    "INSERT INTO users VALUES (3, 'Edsger', 'free')",
    "UPDATE users SET plan = 'pro' WHERE id = 1",
    "DELETE FROM users WHERE id = 2",
}) do
    print("\n" .. statement)
    assert(db:execute(statement))
    show_next_change()
end
