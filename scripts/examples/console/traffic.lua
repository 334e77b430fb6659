-- Places and ships orders, at a rate that rises and falls.
local sql = require("sql")
local time = require("time")

local CUSTOMERS, KEPT_ORDERS = 200, 20000

local db = assert(sql.get("shop:db"))
assert(db:execute("CREATE TABLE IF NOT EXISTS customers (id INTEGER PRIMARY KEY, name TEXT, region TEXT)"))
assert(db:execute([[CREATE TABLE IF NOT EXISTS orders (
    id INTEGER PRIMARY KEY, customer_id INTEGER, region TEXT, cents INTEGER, status TEXT)]]))
assert(db:execute("CREATE INDEX IF NOT EXISTS orders_customer ON orders (customer_id)"))
assert(db:execute([[
    WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < ?)
    INSERT OR IGNORE INTO customers SELECT i, 'Customer ' || i, iif(i % 3, 'europe', 'america') FROM n
]], { CUSTOMERS }))

for step = 1, math.maxinteger do
    local count = math.floor(6 + 4 * math.sin(step / 40)) + math.random(0, 2)
    assert(db:execute("UPDATE orders SET status = 'shipped' WHERE status = 'new'"))
    assert(db:execute([[
        INSERT INTO orders (customer_id, region, cents, status)
        SELECT id, region, 500 + abs(random() % 9500), 'new' FROM customers ORDER BY random() LIMIT ?
    ]], { count }))
    assert(db:execute("DELETE FROM orders WHERE id <= (SELECT max(id) FROM orders) - ?", { KEPT_ORDERS }))
    time.sleep("250ms")
end
