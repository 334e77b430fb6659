-- Places and ships orders, at a rate that rises and falls.
local sql = require("sql")
local time = require("time")

local KEPT_ORDERS = 20000

local db = assert(sql.get("shop:db"))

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
